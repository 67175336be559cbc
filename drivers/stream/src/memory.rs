//! Device memory, from a stream-ordered pool: the vendors' plain `free` waits for the whole device.

use std::sync::Arc;

use ferrule_hal::{Allocator, Block, Error, ErrorKind, Result, Span};

use crate::api::release;
use crate::staging::Staging;

pub struct DeviceAllocator(pub Arc<Staging>);

impl Allocator for DeviceAllocator {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let context = &self.0.context;
        let _permit = context.health().and(ferrule_gpu::permit())?;
        if bytes > context.gpu.facts().memory_bytes {
            return Err(Error::out_of_memory(bytes));
        }
        let opened = context.opened()?;
        // SAFETY: the handles are the context's own.
        let address = unsafe { context.gpu.allocate(*opened.pool, *opened.allocations, bytes) };
        let address = address.map_err(|error| match error.kind() {
            ErrorKind::ResourceExhausted => Error::out_of_memory(bytes),
            _ => context.diagnose(error),
        })?;
        // SAFETY: as above. The stream holds no work; once it is passed, any stream may use the block.
        unsafe { context.gpu.synchronise(*opened.allocations) }?;
        Ok(Block { span: Span { address, bytes }, handle: 0 })
    }

    unsafe fn free(&self, block: Block) {
        let context = &self.0.context;
        release(|| {
            self.0.finish_uploads()?;
            let stream = *context.opened()?.allocations;
            // SAFETY: the caller's promise covers all but the uploads, which are over.
            unsafe { context.gpu.free(stream, block.span.address) }?;
            // SAFETY: the stream is the context's own. Only now may the pool release the block.
            unsafe { context.gpu.synchronise(stream) }
        });
    }
}
