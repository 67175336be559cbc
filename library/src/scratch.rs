//! Working memory that each thread keeps between calls, since fresh pages are slow to touch.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

const ALIGNMENT: usize = 64;
const KEPT_BYTES: usize = 64 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A slice with arbitrary contents that starts on a cache line.
pub struct Scratch<T> {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(length: usize) -> Self {
        let size = length * size_of::<T>();
        let mut bytes = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        if bytes.len() < size + ALIGNMENT {
            bytes = bytemuck::try_zeroed_vec(size + ALIGNMENT)
                .unwrap_or_else(|()| panic!("no memory for {size} bytes of working space"));
        }
        let start = bytes.as_ptr().align_offset(ALIGNMENT);
        Self { bytes, start, end: start + size, element: PhantomData }
    }

    pub fn copy_of(elements: &[T]) -> Self {
        let mut copy = Self::new(elements.len());
        copy.copy_from_slice(elements);
        copy
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes[self.start..self.end])
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes[self.start..self.end])
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| {
            if self.bytes.len() + spare.iter().map(Vec::len).sum::<usize>() <= KEPT_BYTES {
                spare.push(std::mem::take(&mut self.bytes));
            }
        });
    }
}
