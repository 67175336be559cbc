//! A Vulkan device as the queue that the shared GPU layer drives.

use std::sync::Arc;

use ferrule_gpu::{Backend, Work};
use ferrule_hal::{Executable, Result};

use crate::adapter::Adapter;
use crate::batch::Batch;
use crate::commands::CommandPool;
use crate::context::Context;
use crate::memory::Heaps;
use crate::pipeline::Loader;
use crate::transfer::Queues;

pub struct VulkanBackend {
    queues: Queues,
    loader: Loader,
    /// Apart from the queues' own, so that a long recording holds up no transfer.
    batch_pool: Arc<CommandPool>,
    heaps: Arc<Heaps>,
    context: Arc<Context>,
}

impl VulkanBackend {
    pub fn new(context: Arc<Context>, heaps: Arc<Heaps>, adapter: &Adapter) -> Result<Self> {
        Ok(Self {
            queues: Queues::new(&context, heaps.clone())?,
            loader: Loader::new(&context, adapter)?,
            batch_pool: CommandPool::new(&context, context.compute.family)?,
            heaps,
            context,
        })
    }
}

impl Backend for VulkanBackend {
    type Batch = Batch;
    /// A value on the compute queue's timeline.
    type Mark = u64;

    fn health(&self) -> Result<()> {
        self.context.health()
    }

    fn load(&self, executable: &ferrule_program::Executable) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(self.loader.load(executable)?))
    }

    fn record(&self, work: Vec<Work>, address_count: usize) -> Result<Batch> {
        Batch::new(&self.context, &self.heaps, work, address_count)
    }

    unsafe fn enqueue(&self, batch: &Batch, addresses: &[u64]) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { batch.enqueue(&self.queues, &self.heaps, &self.batch_pool, addresses) }
    }

    fn wait(&self, mark: &u64) -> Result<()> {
        self.queues.compute.wait(*mark)
    }

    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queues.write(to, data) }
    }

    unsafe fn read(&self, from: u64, data: &mut [u8], after: Option<&u64>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queues.read(from, data, after.copied().unwrap_or(0)) }
    }
}
