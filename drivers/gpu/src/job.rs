//! A submission's way from its waits to its signals.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use ferrule_hal::{
    Error, ErrorKind, MemoryPool, Result, Submission, Timepoint, catch_panic, when_settled,
};
use parking_lot::Mutex;

use crate::Backend;
use crate::semaphore::{QueueId, enqueued};
use crate::threads::Threads;
use crate::walk::GpuCommandBuffer;
use crate::workers::HostWorkers;

/// What a device's jobs share, and keep alive.
pub struct Queue<B> {
    pub id: QueueId,
    pub threads: Arc<Threads>,
    pub memory: Arc<MemoryPool>,
    pub backend: Arc<B>,
}

struct Job<B> {
    queue: Arc<Queue<B>>,
    /// Until it is released.
    held: Mutex<Option<Submission>>,
    /// How its waits ended.
    waited: OnceLock<Result<()>>,
}

pub fn submit<B: Backend>(queue: &Arc<Queue<B>>, mut submission: Submission) {
    let waits = std::mem::take(&mut submission.waits);
    let early = |point: &Timepoint| enqueued(point, queue.id).unwrap_or_else(|| point.clone());
    let is_pending = waits.iter().any(|point| point.poll().is_none());
    let early_waits = (is_pending && submission.operation.may_start_early())
        .then(|| waits.iter().map(early).collect());
    let held = Mutex::new(Some(submission));
    let job = Arc::new(Job { queue: queue.clone(), held, waited: OnceLock::new() });

    let early_job = job.clone();
    when_settled(waits, move |waited| {
        job.waited.get_or_init(|| waited);
        job.release();
    });
    if let Some(waits) = early_waits {
        when_settled(waits, move |waited| _ = waited.map(|()| early_job.release()));
    }
}

impl<B: Backend> Job<B> {
    fn release(self: Arc<Self>) {
        let Some(mut submission) = self.held.lock().take() else { return };
        self.queue.threads.clone().run(Box::new(move |has_thread| {
            let result = has_thread.and_then(|()| catch_panic(|| self.execute(&mut submission)));
            // Timelines rise in order, so even a job that failed early ends after its waits.
            submission.complete(self.await_earlier().and(result));
        }));
    }

    fn await_earlier(&self) -> Result<()> {
        self.waited.wait().clone()
    }

    fn execute(&self, submission: &mut Submission) -> Result<()> {
        let waited = self.waited.get().cloned();
        waited.clone().unwrap_or(Ok(()))?;
        self.queue.backend.health()?;
        let Submission { operation, signals, .. } = submission;
        let invocation = match operation.start(&HostWorkers::STANDARD) {
            // The earlier work may hold the memory that is lacking.
            Err(error) if error.kind() == ErrorKind::ResourceExhausted && waited.is_none() => {
                self.await_earlier()?;
                operation.start(&HostWorkers::STANDARD)?
            }
            started => started?,
        };
        let Some(invocation) = invocation else { return Ok(()) };
        let (commands, bindings, context) = invocation.into_parts();
        let commands = (commands as &dyn Any)
            .downcast_ref::<GpuCommandBuffer<B>>()
            .filter(|commands| Arc::ptr_eq(&commands.backend, &self.queue.backend))
            .ok_or_else(|| Error::invalid("the command buffer belongs to another device"))?;
        // SAFETY: whoever made the invocation vouched for its bindings.
        unsafe { commands.run(bindings, context, &|| self.await_earlier(), || self.admit(signals)) }
    }

    /// Lets the work that waits for `signals` join the queue.
    fn admit(&self, signals: &[Timepoint]) {
        // Each run in the queue holds memory, so when that is scarce only one waits there.
        let memory = self.queue.memory.stats();
        if memory.bytes_in_use > memory.capacity / 8 && self.await_earlier().is_err() {
            return;
        }
        for point in signals.iter().filter_map(|point| enqueued(point, self.queue.id)) {
            point.semaphore.signal(point.value).ok();
        }
    }
}
