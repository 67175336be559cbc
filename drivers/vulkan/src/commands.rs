//! Command pools and their buffers.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use ferrule_hal::Result;
use parking_lot::Mutex;

use crate::context::Context;

pub struct CommandPool {
    /// Recording into any of its buffers needs the lock.
    raw: Mutex<vk::CommandPool>,
    /// Those that its queue family has.
    stages: (Stage, Access),
    context: Arc<Context>,
}

pub struct Commands {
    pub raw: vk::CommandBuffer,
    pool: Arc<CommandPool>,
}

/// A command buffer that is being recorded.
pub struct Encoder<'a> {
    pub device: &'a ash::Device,
    pub raw: vk::CommandBuffer,
    pub stages: Stage,
    accesses: Access,
}

impl CommandPool {
    pub fn new(context: &Arc<Context>, family: u32) -> Result<Arc<Self>> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
        // SAFETY: the device has a queue of the family.
        let raw = context.check(unsafe { context.device.create_command_pool(&info, None) })?;
        let mut stages = (Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
        if family == context.compute.family {
            stages.0 |= Stage::COMPUTE_SHADER;
            stages.1 |= Access::SHADER_READ | Access::SHADER_WRITE;
        }
        Ok(Arc::new(Self { raw: Mutex::new(raw), stages, context: context.clone() }))
    }

    pub fn record_once(self: &Arc<Self>, write: impl FnOnce(&Encoder)) -> Result<Arc<Commands>> {
        self.record(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, write)
    }

    pub fn record_for_replay(
        self: &Arc<Self>,
        write: impl FnOnce(&Encoder),
    ) -> Result<Arc<Commands>> {
        self.record(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE, write)
    }

    fn record(
        self: &Arc<Self>,
        usage: vk::CommandBufferUsageFlags,
        write: impl FnOnce(&Encoder),
    ) -> Result<Arc<Commands>> {
        let (context, (stages, accesses)) = (&self.context, self.stages);
        // Declared first, so that on an error it is freed after the lock is released.
        let commands;
        let pool = self.raw.lock();
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(*pool).command_buffer_count(1);
        // SAFETY: the pool is locked, and the buffer is new.
        unsafe {
            let raw = context.check(context.device.allocate_command_buffers(&info))?[0];
            commands = Commands { raw, pool: self.clone() };
            let begin = vk::CommandBufferBeginInfo::default().flags(usage);
            context.check(context.device.begin_command_buffer(raw, &begin))?;
            write(&Encoder { device: &context.device, raw, stages, accesses });
            context.check(context.device.end_command_buffer(raw))?;
        }
        Ok(Arc::new(commands))
    }
}

impl Encoder<'_> {
    /// Makes all that earlier commands wrote visible to later ones.
    pub fn dependency(&self) -> vk::MemoryBarrier<'static> {
        let writes = self.accesses & (Access::SHADER_WRITE | Access::TRANSFER_WRITE);
        vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(self.accesses)
    }

    pub fn barrier(&self) {
        self.barrier_before(self.stages, self.dependency());
    }

    /// A barrier that serves the host too. Every submission ends with one.
    pub fn last_barrier(&self) {
        let dependency = self.dependency().dst_access_mask(self.accesses | Access::HOST_READ);
        self.barrier_before(self.stages | Stage::HOST, dependency);
    }

    fn barrier_before(&self, later: Stage, dependency: vk::MemoryBarrier) {
        let (raw, flags) = (self.raw, vk::DependencyFlags::empty());
        // SAFETY: the buffer is being recorded, and its queue has these stages.
        unsafe {
            self.device.cmd_pipeline_barrier(
                raw,
                self.stages,
                later,
                flags,
                &[dependency],
                &[],
                &[],
            );
        }
    }

    /// # Safety
    /// The two stretches, each a buffer and an offset, exist and do not overlap.
    pub unsafe fn copy(&self, from: (vk::Buffer, u64), to: (vk::Buffer, u64), bytes: usize) {
        let region = vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size: bytes as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.device.cmd_copy_buffer(self.raw, from.0, to.0, &[region]) };
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        self.pool.context.release(|device| {
            let pool = self.pool.raw.lock();
            // SAFETY: a queue holds the commands that it has yet to finish.
            unsafe { device.free_command_buffers(*pool, &[self.raw]) };
        });
    }
}

impl Drop for CommandPool {
    fn drop(&mut self) {
        // SAFETY: its buffers held it.
        self.context
            .release(|device| unsafe { device.destroy_command_pool(*self.raw.get_mut(), None) });
    }
}
