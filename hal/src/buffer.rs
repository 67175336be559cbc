//! Device memory and its owners.

use std::sync::Arc;

use crate::{MemoryPool, Result};

/// A stretch of a device's address space. It keeps nothing alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub bytes: usize,
}

/// Memory as a driver allocates it.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub span: Span,
    /// Whatever the driver needs to free it.
    pub handle: u64,
}

/// A driver's source of memory, beneath the caching [`MemoryPool`].
pub trait Allocator: Send + Sync {
    /// Gives exactly `bytes`, never zero, at [`ferrule_program::ALIGNMENT`].
    fn allocate(&self, bytes: usize) -> Result<Block>;

    /// # Safety
    /// The block came from this allocator, and nothing uses it any more.
    unsafe fn free(&self, block: Block);
}

/// Owns device memory. It must outlive all work that uses it.
pub struct Buffer {
    span: Span,
    origin: Origin,
}

enum Origin {
    Pool(Arc<MemoryPool>, Block),
    Foreign { _owner: Box<dyn Send + Sync> },
}

impl Buffer {
    pub(crate) fn pooled(pool: Arc<MemoryPool>, block: Block, bytes: usize) -> Self {
        Self { span: Span { bytes, ..block.span }, origin: Origin::Pool(pool, block) }
    }

    /// Wraps memory that someone else allocated.
    ///
    /// # Safety
    /// The span is valid on the device until `owner` is dropped.
    pub unsafe fn foreign(span: Span, owner: Box<dyn Send + Sync>) -> Self {
        Self { span, origin: Origin::Foreign { _owner: owner } }
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.origin, Origin::Foreign { .. })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Origin::Pool(pool, block) = &self.origin {
            pool.recycle(*block, self.span.bytes);
        }
    }
}
