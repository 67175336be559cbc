//! Host memory that stands in for a device's.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ferrule_program::ALIGNMENT;

use crate::{Error, Result};

/// Bytes that are aligned like a device's own, and whose allocation may fail.
pub struct HostBytes {
    start: NonNull<u8>,
    length: usize,
}

/// At the allocator's own alignment, large zeroed blocks are fresh pages that need no clearing.
fn layout(length: usize) -> Option<Layout> {
    Layout::array::<u8>(length.checked_add(ALIGNMENT)?).ok()
}

// SAFETY: it owns its bytes, as a vector does.
unsafe impl Send for HostBytes {}

impl HostBytes {
    pub fn zeroed(length: usize) -> Result<Self> {
        // SAFETY: the layout is not empty.
        let start = layout(length).and_then(|layout| NonNull::new(unsafe { alloc_zeroed(layout) }));
        Ok(Self { start: start.ok_or_else(|| Error::out_of_memory(length))?, length })
    }

    fn aligned(&self) -> *mut u8 {
        self.start.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }
}

impl Deref for HostBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the allocation has room for the length, from its first aligned byte.
        unsafe { std::slice::from_raw_parts(self.aligned(), self.length) }
    }
}

impl DerefMut for HostBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.aligned(), self.length) }
    }
}

impl Drop for HostBytes {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.start.as_ptr(), layout(self.length).expect("it was allocated")) };
    }
}
