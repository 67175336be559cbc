//! Semaphores that also tell when a value is on its way.

use std::any::Any;
use std::sync::Arc;

use ferrule_hal::{
    Error, HostSemaphore, Listener, Result, Semaphore, SemaphoreFlags, Ticket, Timepoint,
};

/// Tells one device's queue from another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueId(pub u64);

pub struct GpuSemaphore {
    queue: QueueId,
    reached: HostSemaphore,
    /// Rises early, once all the work before a value is in the queue.
    enqueued: Arc<dyn Semaphore>,
}

impl GpuSemaphore {
    pub fn new(queue: QueueId, initial: u64, flags: SemaphoreFlags) -> Self {
        let timeline = || HostSemaphore::new(initial, flags);
        Self { queue, reached: timeline(), enqueued: Arc::new(timeline()) }
    }
}

/// The point from which whatever joins the queue comes after `point`, if it is that queue's own.
pub fn enqueued(point: &Timepoint, queue: QueueId) -> Option<Timepoint> {
    let semaphore = (&*point.semaphore as &dyn Any).downcast_ref::<GpuSemaphore>()?;
    (semaphore.queue == queue).then(|| Timepoint::new(&semaphore.enqueued, point.value))
}

impl Semaphore for GpuSemaphore {
    fn flags(&self) -> SemaphoreFlags {
        self.reached.flags()
    }

    fn value(&self) -> Result<u64> {
        self.reached.value()
    }

    fn poll(&self, value: u64) -> Option<Result<()>> {
        self.reached.poll(value)
    }

    fn signal(&self, value: u64) -> Result<()> {
        // In this order, the work that either releases sees how the earlier work ended.
        self.reached.signal(value)?;
        if self.enqueued.poll(value).is_none() {
            self.enqueued.signal(value).ok();
        }
        Ok(())
    }

    fn fail(&self, error: Error) {
        self.reached.fail(error.clone());
        self.enqueued.fail(error);
    }

    fn listen(&self, value: u64, listener: Listener) -> Option<Ticket> {
        self.reached.listen(value, listener)
    }

    fn cancel(&self, ticket: Ticket) {
        self.reached.cancel(ticket);
    }
}
