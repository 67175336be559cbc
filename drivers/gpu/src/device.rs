//! A GPU as a HAL device.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrule_hal::{
    self as hal, CommandBuffer, Executable, MemoryPool, QueueAffinity, Result, Semaphore,
    SemaphoreFlags, Submission, Timepoint, ValidRecording, WaitMode, fork,
};
use ferrule_program::DeviceTarget;

use crate::job::{self, Queue};
use crate::semaphore::{GpuSemaphore, QueueId};
use crate::walk::GpuCommandBuffer;
use crate::{Backend, process, threads};

pub struct GpuDevice<B> {
    description: String,
    target: DeviceTarget,
    queue: Arc<Queue<B>>,
}

impl<B: Backend> GpuDevice<B> {
    pub fn new(
        backend: B,
        description: String,
        target: DeviceTarget,
        memory: Arc<MemoryPool>,
    ) -> Arc<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        process::watch();
        let id = QueueId(OPENED.fetch_add(1, Ordering::Relaxed));
        let queue = Queue { id, threads: Arc::default(), memory, backend: Arc::new(backend) };
        Arc::new(Self { description, target, queue: Arc::new(queue) })
    }

    pub fn backend(&self) -> &B {
        &self.queue.backend
    }

    fn permit(&self) -> Result<process::Permit> {
        self.backend().health().and(process::permit())
    }
}

impl<B: Backend> hal::Device for GpuDevice<B> {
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
        fork::check().and_then(|()| self.backend().health())
    }

    fn memory(&self) -> &Arc<MemoryPool> {
        &self.queue.memory
    }

    fn shares_host_memory(&self) -> bool {
        false
    }

    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        let _permit = self.permit()?;
        // SAFETY: the caller's promise.
        if data.is_empty() { Ok(()) } else { unsafe { self.backend().write(to, data) } }
    }

    unsafe fn read(&self, from: u64, data: &mut [u8]) -> Result<()> {
        let _permit = self.permit()?;
        // SAFETY: the caller's promise.
        if data.is_empty() { Ok(()) } else { unsafe { self.backend().read(from, data, None) } }
    }

    unsafe fn send(
        &self,
        from: u64,
        peer: &dyn hal::Device,
        to: u64,
        bytes: usize,
    ) -> Result<bool> {
        let _permit = peer.health().and(self.permit())?;
        match (peer as &dyn Any).downcast_ref::<Self>() {
            // SAFETY: the caller's promise.
            Some(peer) if bytes > 0 => unsafe {
                self.backend().send(from, peer.backend(), to, bytes)
            },
            _ => Ok(false),
        }
    }

    fn fabric(&self) -> Option<Arc<dyn hal::Fabric>> {
        self.backend().fabric()
    }

    fn create_semaphore(&self, initial: u64, flags: SemaphoreFlags) -> Result<Arc<dyn Semaphore>> {
        Ok(Arc::new(GpuSemaphore::new(self.queue.id, initial, flags)))
    }

    fn load_executable(
        &self,
        executable: &ferrule_program::Executable,
    ) -> Result<Arc<dyn Executable>> {
        let _permit = self.permit()?;
        self.backend().load(executable)
    }

    fn create_command_buffer(&self, recording: ValidRecording) -> Result<Arc<dyn CommandBuffer>> {
        let _permit = self.permit()?;
        Ok(Arc::new(GpuCommandBuffer::new(&self.queue.backend, self.memory(), recording)?))
    }

    fn submit(&self, submission: Submission) {
        match fork::check() {
            Ok(()) => job::submit(&self.queue, submission),
            forked => submission.complete(forked),
        }
    }

    fn wait(&self, points: &[Timepoint], mode: WaitMode, timeout: Option<Duration>) -> Result<()> {
        fork::check()?;
        threads::leave_seat();
        hal::wait(points, mode, timeout)
    }
}
