//! The device's queues, and the transfers that run beside its kernels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrule_hal::Result;

use crate::buffer::Buffer;
use crate::commands::Commands;
use crate::context::Context;
use crate::memory::{Heaps, Place};
use crate::queue::Queue;

/// A long transfer goes in chunks, so that the host's copy of one overlaps the device's of another.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNKS_IN_FLIGHT: usize = 3;

/// Up to this size, a read that must wait for kernels follows them in their own queue.
const INLINE_READ_BYTES: usize = 64 << 10;

pub struct Queues {
    pub compute: Queue,
    copier: Queue,
    /// The point on the copier's timeline that later kernels must follow.
    written: AtomicU64,
    heaps: Arc<Heaps>,
}

impl Queues {
    pub fn new(context: &Arc<Context>, heaps: Arc<Heaps>) -> Result<Self> {
        let compute = Queue::new(context, &context.compute)?;
        Ok(Self { compute, copier: Queue::new(context, &context.copy)?, written: 0.into(), heaps })
    }

    /// Submits to either queue, after what the other is known to have written.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    pub unsafe fn submit(
        &self,
        queue: &Queue,
        commands: Vec<Arc<Commands>>,
        used: impl Send + 'static,
    ) -> Result<u64> {
        let after = match std::ptr::eq(queue, &self.copier) {
            true => (&self.compute, self.compute.reached()),
            false => (&self.copier, self.written.load(Ordering::Acquire)),
        };
        // SAFETY: the caller's promise.
        unsafe { queue.submit(after, commands, used) }
    }

    /// # Safety
    /// Both places have room for the bytes, and nothing else writes either.
    unsafe fn copy(&self, queue: &Queue, from: Place, to: Place, bytes: usize) -> Result<u64> {
        let commands = queue.pool.record_once(|encoder| {
            // SAFETY: the caller's promise.
            unsafe {
                encoder.copy((from.buffer.raw, from.offset), (to.buffer.raw, to.offset), bytes)
            };
            encoder.last_barrier();
        })?;
        // SAFETY: the queue holds both buffers.
        unsafe { self.submit(queue, vec![commands], (from, to)) }
    }

    /// # Safety
    /// As for [`ferrule_gpu::Backend::write`].
    pub unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        let Place { buffer, offset } = self.heaps.find(to, data.len())?;
        if let Some(start) = buffer.pointer() {
            // SAFETY: the stretch lies in the buffer, and is not in use.
            unsafe { start.add(offset as usize).copy_from(data.as_ptr(), data.len()) };
            return Ok(());
        }
        let (queue, mut in_flight) = (&self.copier, VecDeque::new());
        queue.poll()?;
        for (chunk, offset) in data.chunks(CHUNK_BYTES).zip((offset..).step_by(CHUNK_BYTES)) {
            if in_flight.len() == CHUNKS_IN_FLIGHT {
                in_flight.pop_front().map_or(Ok(()), |oldest| queue.wait(oldest))?;
            }
            let (staging, staged) = self.heaps.staging_buffer(chunk.len())?;
            let from = Place { buffer: staging, offset: 0 };
            let to = Place { buffer: buffer.clone(), offset };
            // SAFETY: the staging buffer is new, and both have room for the chunk.
            in_flight.push_back(unsafe {
                staged.copy_from(chunk.as_ptr(), chunk.len());
                self.copy(queue, from, to, chunk.len())?
            });
        }
        let last = in_flight.back().copied().unwrap_or(0);
        // Every kernel follows a write that has returned, and none should wait for a long one.
        if in_flight.len() > 1 {
            queue.wait(last)?;
        }
        self.written.fetch_max(last, Ordering::Release);
        Ok(())
    }

    /// # Safety
    /// As for [`ferrule_gpu::Backend::read`].
    pub unsafe fn read(&self, from: u64, data: &mut [u8], after: u64) -> Result<()> {
        let Place { buffer, offset } = self.heaps.find(from, data.len())?;
        let is_inline = after > self.compute.reached() && data.len() <= INLINE_READ_BYTES;
        if buffer.pointer().is_some() || !is_inline {
            self.compute.wait(after)?;
        }
        if let Some(start) = buffer.pointer() {
            // SAFETY: the stretch lies in the buffer, and its writers have ended.
            unsafe { start.add(offset as usize).copy_to(data.as_mut_ptr(), data.len()) };
            return Ok(());
        }
        let queue = if is_inline { &self.compute } else { &self.copier };
        let receive = |(end, _staging, staged, chunk): (u64, Arc<Buffer>, *mut u8, &mut [u8])| {
            // SAFETY: the staging buffer is as long as the chunk, and the copy into it has ended.
            queue.wait(end).map(|()| unsafe { staged.copy_to(chunk.as_mut_ptr(), chunk.len()) })
        };
        let mut in_flight = VecDeque::new();
        for (chunk, offset) in data.chunks_mut(CHUNK_BYTES).zip((offset..).step_by(CHUNK_BYTES)) {
            if in_flight.len() == CHUNKS_IN_FLIGHT {
                in_flight.pop_front().map_or(Ok(()), receive)?;
            }
            let (staging, staged) = self.heaps.staging_buffer(chunk.len())?;
            let from = Place { buffer: buffer.clone(), offset };
            let to = Place { buffer: staging.clone(), offset: 0 };
            // SAFETY: the staging buffer is new, and both have room for the chunk.
            let end = unsafe { self.copy(queue, from, to, chunk.len()) }?;
            in_flight.push_back((end, staging, staged, chunk));
        }
        in_flight.into_iter().try_for_each(receive)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // Each may be waiting for the other's semaphore.
        self.compute.finish();
        self.copier.finish();
    }
}
