//! Timeline semaphores.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{Error, Result, catch_panic};

bitflags::bitflags! {
    /// Promises about a semaphore's use, which let a driver pick a cheaper form.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SemaphoreFlags: u32 {
        /// Only the queues of the device that made it wait for it or signal it.
        const DEVICE_LOCAL = 1;
        /// Only the host signals it.
        const HOST_SIGNALLED = 1 << 1;
        /// Each signal is ordered after the one before, so signals never race.
        const SINGLE_PRODUCER = 1 << 2;
    }
}

/// Is told whether a value was reached. It runs with no lock held, on whichever thread finds out.
pub type Listener = Box<dyn FnOnce(Result<()>) + Send>;

/// Names a listener that has yet to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub value: u64,
    pub serial: u64,
}

/// A counter that only rises. The host and queues may wait for a value before or after its signal,
/// and see all that was written before that signal.
///
/// Failure is permanent and keeps the first error. Values that were reached stay reached; every
/// wait for a later one gets the error.
pub trait Semaphore: Any + Send + Sync {
    fn flags(&self) -> SemaphoreFlags;

    fn value(&self) -> Result<u64>;

    /// How a wait for `value` would end, if it would end now.
    fn poll(&self, value: u64) -> Option<Result<()>>;

    /// Refuses a value that is not above the current one.
    fn signal(&self, value: u64) -> Result<()>;

    fn fail(&self, error: Error);

    /// Gives no ticket if the listener ran at once.
    fn listen(&self, value: u64, listener: Listener) -> Option<Ticket>;

    /// Drops a listener, unless it has run.
    fn cancel(&self, ticket: Ticket);
}

/// A value on a timeline.
#[derive(Clone)]
pub struct Timepoint {
    pub semaphore: Arc<dyn Semaphore>,
    pub value: u64,
}

impl Timepoint {
    pub fn new(semaphore: &Arc<dyn Semaphore>, value: u64) -> Self {
        Self { semaphore: semaphore.clone(), value }
    }

    pub fn poll(&self) -> Option<Result<()>> {
        self.semaphore.poll(self.value)
    }
}

/// A semaphore in host memory. Polling takes no lock.
pub struct HostSemaphore {
    flags: SemaphoreFlags,
    /// This and `failure` change only under the lock of `listeners`.
    value: AtomicU64,
    failure: OnceLock<Error>,
    listeners: Mutex<Listeners>,
}

#[derive(Default)]
struct Listeners {
    waiting: BTreeMap<Ticket, Listener>,
    next_serial: u64,
}

impl HostSemaphore {
    pub fn new(initial: u64, flags: SemaphoreFlags) -> Self {
        Self { flags, value: initial.into(), failure: OnceLock::new(), listeners: Mutex::default() }
    }
}

impl Semaphore for HostSemaphore {
    fn flags(&self) -> SemaphoreFlags {
        self.flags
    }

    fn value(&self) -> Result<u64> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(self.value.load(Ordering::Acquire)),
        }
    }

    fn poll(&self, value: u64) -> Option<Result<()>> {
        // Read first: once a failure is visible, so is the last value before it.
        let failure = self.failure.get();
        if self.value.load(Ordering::Acquire) >= value {
            return Some(Ok(()));
        }
        failure.cloned().map(Err)
    }

    fn signal(&self, value: u64) -> Result<()> {
        let mut listeners = self.listeners.lock();
        let current = self.value()?;
        if value <= current {
            return Err(Error::invalid(format!("a semaphore at {current} cannot rise to {value}")));
        }
        self.value.store(value, Ordering::Release);
        let mut due = SmallVec::<[Listener; 4]>::new();
        while let Some(first) = listeners.waiting.first_entry()
            && first.key().value <= value
        {
            due.push(first.remove());
        }
        drop(listeners);
        tell(due, &Ok(()));
        Ok(())
    }

    fn fail(&self, error: Error) {
        let mut listeners = self.listeners.lock();
        let first = self.failure.get_or_init(|| error).clone();
        let due = std::mem::take(&mut listeners.waiting);
        drop(listeners);
        tell(due.into_values(), &Err(first));
    }

    fn listen(&self, value: u64, listener: Listener) -> Option<Ticket> {
        let mut listeners = self.listeners.lock();
        if let Some(result) = self.poll(value) {
            drop(listeners);
            listener(result);
            return None;
        }
        let ticket = Ticket { value, serial: listeners.next_serial };
        listeners.next_serial += 1;
        listeners.waiting.insert(ticket, listener);
        Some(ticket)
    }

    fn cancel(&self, ticket: Ticket) {
        let listener = self.listeners.lock().waiting.remove(&ticket);
        drop(listener);
    }
}

/// A listener that panics must not leave the others waiting.
fn tell(listeners: impl IntoIterator<Item = Listener>, result: &Result<()>) {
    for listener in listeners {
        let told = catch_panic(|| {
            listener(result.clone());
            Ok(())
        });
        if let Err(error) = told {
            tracing::error!(%error, "a semaphore's listener failed");
        }
    }
}
