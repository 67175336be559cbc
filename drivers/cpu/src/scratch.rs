//! Each thread's scratch memory for kernels, which is kept and grown.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use ferrule_hal::{Buffer, MemoryPool, Result};

use crate::allocator::{HostAllocator, pointer};

/// Aligned memory that stays valid until this thread next asks for more.
pub fn reserve(bytes: usize) -> Result<*mut u8> {
    /// Without capacity it caches nothing, and scratch stays out of the devices' statistics.
    static MEMORY: LazyLock<Arc<MemoryPool>> =
        LazyLock::new(|| MemoryPool::new(HostAllocator::default(), 0));
    thread_local!(static SCRATCH: RefCell<Option<Buffer>> = const { RefCell::new(None) });

    if bytes == 0 {
        return Ok(pointer(ferrule_program::ALIGNMENT as u64));
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let buffer = match scratch {
            Some(buffer) if buffer.span().bytes >= bytes => buffer,
            _ => scratch.insert(MEMORY.allocate(bytes)?),
        };
        Ok(pointer(buffer.span().address))
    })
}
