//! A CPU as a HAL device.

use std::sync::Arc;
use std::time::Duration;

use ferrule_hal::{
    self as hal, CommandBuffer, Executable, HostSemaphore, MemoryPool, QueueAffinity, Result,
    Semaphore, SemaphoreFlags, Submission, Timepoint, ValidRecording, WaitMode,
};
use ferrule_program::DeviceTarget;

use crate::allocator::{self, HostAllocator};
use crate::code::CpuExecutable;
use crate::command_buffer::CpuCommandBuffer;
use crate::job::{self, Job};
use crate::pool::{self, Pool};
use crate::{fork, target};

pub struct CpuDevice {
    description: String,
    target: DeviceTarget,
    memory: Arc<MemoryPool>,
    /// Absent under `local-sync`.
    pool: Option<&'static Pool>,
}

impl CpuDevice {
    pub fn new(description: String, target: DeviceTarget, pool: Option<&'static Pool>) -> Self {
        let memory = MemoryPool::new(HostAllocator::default(), allocator::physical_bytes());
        Self { description, target, memory, pool }
    }
}

impl hal::Device for CpuDevice {
    fn description(&self) -> &str {
        &self.description
    }

    fn target(&self) -> &DeviceTarget {
        &self.target
    }

    fn queues(&self) -> QueueAffinity {
        QueueAffinity(1)
    }

    fn health(&self) -> Result<()> {
        fork::check()
    }

    fn memory(&self) -> &Arc<MemoryPool> {
        &self.memory
    }

    fn shares_host_memory(&self) -> bool {
        true
    }

    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { allocator::pointer(to).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    unsafe fn read(&self, from: u64, data: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { allocator::pointer(from).copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
        Ok(())
    }

    fn create_semaphore(&self, initial: u64, flags: SemaphoreFlags) -> Result<Arc<dyn Semaphore>> {
        Ok(Arc::new(HostSemaphore::new(initial, flags)))
    }

    fn load_executable(
        &self,
        executable: &ferrule_program::Executable,
    ) -> Result<Arc<dyn Executable>> {
        self.health()?;
        let features = &self.target.executable_targets[0].features;
        let variant = hal::select_variant(executable, target::FORMAT, features)?;
        Ok(Arc::new(CpuExecutable::load(variant)?))
    }

    fn create_command_buffer(&self, recording: ValidRecording) -> Result<Arc<dyn CommandBuffer>> {
        Ok(Arc::new(CpuCommandBuffer::new(recording, self.pool)?))
    }

    fn submit(&self, mut submission: Submission) {
        if let Err(error) = self.health() {
            return submission.complete(Err(error));
        }
        let (pool, waits) = (self.pool, std::mem::take(&mut submission.waits));
        let was_held = waits.iter().any(|point| point.poll().is_none());
        hal::when_settled(waits, move |waited| {
            let job = Job { submission, waited, was_held };
            match pool {
                Some(pool) => pool.enqueue(job),
                None => job.run_here(),
            }
        });
    }

    fn wait(&self, points: &[Timepoint], mode: WaitMode, timeout: Option<Duration>) -> Result<()> {
        self.health()?;
        job::run_backlog();
        pool::leave_seat();
        hal::wait(points, mode, timeout)
    }
}
