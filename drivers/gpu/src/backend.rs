//! The part of a GPU driver that calls the vendor's API.

use std::ops::Range;
use std::sync::Arc;

use ferrule_hal::{Executable, Result};

/// A GPU as one queue of work, which runs in the order in which it was enqueued. Any thread may
/// call any method at any time. Addresses are those of the device's allocator.
pub trait Backend: Send + Sync + 'static {
    /// Straight-line work in the driver's own form, such as a command buffer or a graph.
    type Batch: Send + Sync;
    /// A place in the queue.
    type Mark: Send;

    /// Fails for good once the device is lost. It takes no lock.
    fn health(&self) -> Result<()>;

    /// Loads the first variant that suits the device.
    fn load(&self, executable: &ferrule_program::Executable) -> Result<Arc<dyn Executable>>;

    /// `work` is not empty, and refers to `address_count` addresses.
    fn record(&self, work: Vec<Work>, address_count: usize) -> Result<Self::Batch>;

    /// Runs a batch after all that was enqueued or written before, and does not wait for it. A
    /// batch may be in the queue many times at once; a loop gives it the same addresses each time.
    ///
    /// # Safety
    /// The batch and the memory stay alive until the mark is reached.
    unsafe fn enqueue(&self, batch: &Self::Batch, addresses: &[u64]) -> Result<Self::Mark>;

    /// Sleeps until all the work up to a mark has ended.
    fn wait(&self, mark: &Self::Mark) -> Result<()>;

    /// Copies bytes, never none, to the device. They may still be on their way when this returns,
    /// but every later call sees them, and freeing the memory is safe.
    ///
    /// # Safety
    /// The memory is allocated, and no batch in the queue uses it.
    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()>;

    /// Copies bytes, never none, from the device, once `after` is reached. It need not wait for
    /// any other batch.
    ///
    /// # Safety
    /// The memory is allocated, and no batch past `after` writes it.
    unsafe fn read(&self, from: u64, data: &mut [u8], after: Option<&Self::Mark>) -> Result<()>;

    /// As [`ferrule_hal::Device::send`], for bytes that are never none.
    ///
    /// # Safety
    /// As there.
    unsafe fn send(&self, _from: u64, _peer: &Self, _to: u64, _bytes: usize) -> Result<bool> {
        Ok(false)
    }

    /// As [`ferrule_hal::Device::fabric`].
    fn fabric(&self) -> Option<Arc<dyn ferrule_hal::Fabric>> {
        None
    }
}

/// A piece of a batch. Pieces may overlap unless a barrier or an event stands between them, so
/// running them one by one is always right.
#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    /// `from` and `to` are indices into the batch's addresses. `bytes` is not zero.
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Barrier,
    /// The events of a batch are signalled once each, and numbered from zero in that order.
    Signal(usize),
    Wait(usize),
}

#[derive(Clone)]
pub struct Launch {
    /// What [`Backend::load`] gave, though perhaps on another device.
    pub executable: Arc<dyn Executable>,
    pub kernel: usize,
    /// None is zero.
    pub workgroups: [u32; 3],
    /// Which of the batch's addresses are the kernel's bindings.
    pub bindings: Range<usize>,
    pub constants: Arc<[u64]>,
}
