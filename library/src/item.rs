//! Turns a caller's pointers into slices, one item of the batch at a time.

use std::cell::Cell;
use std::slice;

use bytemuck::Pod;

/// The bytes that one item takes in each operand and each result.
pub struct Sizes {
    pub operands: Vec<usize>,
    pub results: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    operands: &'a [*const u8],
    results: &'a [*mut u8],
    sizes: &'a Sizes,
}

// SAFETY: memory is reached only through items, and no two of them share a byte of a result.
unsafe impl Sync for Batch<'_> {}

impl<'a> Batch<'a> {
    /// # Safety
    ///
    /// The pointers are as [`crate::Prepared::run`] requires.
    pub unsafe fn new(operands: &'a [*const u8], results: &'a [*mut u8], sizes: &'a Sizes) -> Self {
        Self { operands, results, sizes }
    }

    /// # Safety
    ///
    /// The index is within the batch, and no other item has it.
    pub unsafe fn item(&'a self, index: usize) -> Item<'a> {
        Item { batch: self, index, taken: Cell::new(0) }
    }
}

pub struct Item<'a> {
    batch: &'a Batch<'a>,
    index: usize,
    /// A bit for each result that has been handed out.
    taken: Cell<u8>,
}

impl<'a> Item<'a> {
    #[inline]
    pub fn operand<T: Pod>(&self, position: usize) -> &'a [T] {
        let bytes = self.batch.sizes.operands[position];
        if bytes == 0 {
            return &[];
        }
        let start = self.batch.operands[position].wrapping_add(self.index * bytes);
        // SAFETY: the item is within the operand, which nothing writes.
        bytemuck::cast_slice(unsafe { slice::from_raw_parts(start, bytes) })
    }

    /// Each result can be taken once.
    #[inline]
    pub fn result<T: Pod>(&self, position: usize) -> &'a mut [T] {
        let bytes = self.batch.sizes.results[position];
        if bytes == 0 {
            return &mut [];
        }
        let taken = self.taken.replace(self.taken.get() | 1 << position);
        assert!(taken & 1 << position == 0, "a result was taken twice");
        let start = self.batch.results[position].wrapping_add(self.index * bytes);
        // SAFETY: the item is within the result, and this is the only slice of it.
        bytemuck::cast_slice_mut(unsafe { slice::from_raw_parts_mut(start, bytes) })
    }
}
