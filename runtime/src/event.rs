//! The completion of one piece of work.

use std::sync::{Arc, OnceLock};

use ferrule_hal::{self as hal, Error, ErrorKind, Result, SemaphoreFlags, Timepoint, WaitMode};

use crate::Device;

/// A point on a timeline, and the result of the work that reaches it. The timeline itself fails
/// only with the device.
#[derive(Clone)]
pub struct Event(State);

#[derive(Clone)]
enum State {
    /// The work ended before anyone could wait for it.
    Settled(Result<()>),
    Submitted(Arc<Completion>),
}

pub(crate) struct Completion {
    pub device: Arc<dyn hal::Device>,
    pub point: Timepoint,
    /// Set before the point is reached.
    pub result: OnceLock<Result<()>>,
}

impl Completion {
    pub fn new(device: &Device, point: Timepoint) -> Arc<Self> {
        Arc::new(Self { device: device.hal().clone(), point, result: OnceLock::new() })
    }

    fn outcome(&self, reached: Result<()>) -> Result<()> {
        self.result.get().cloned().unwrap_or(reached)
    }
}

impl Event {
    pub fn settled(result: Result<()>) -> Self {
        Self(State::Settled(result))
    }

    pub(crate) fn submitted(completion: Arc<Completion>) -> Self {
        Self(State::Submitted(completion))
    }

    pub(crate) fn completion(&self) -> Option<&Arc<Completion>> {
        match &self.0 {
            State::Settled(_) => None,
            State::Submitted(completion) => Some(completion),
        }
    }

    /// The result, if the work has ended.
    pub fn poll(&self) -> Option<Result<()>> {
        match &self.0 {
            State::Settled(result) => Some(result.clone()),
            State::Submitted(completion) => match completion.point.poll() {
                Some(reached) => Some(completion.outcome(reached)),
                None => completion.device.health().err().map(Err),
            },
        }
    }

    pub fn is_ready(&self) -> bool {
        self.poll().is_some()
    }

    pub fn wait(&self) -> Result<()> {
        self.progress().unwrap_or_else(|pending| {
            let points = std::slice::from_ref(&pending.point);
            pending.outcome(pending.device.wait(points, WaitMode::All, None))
        })
    }

    /// Calls `callback` with no lock held: at once if the work has ended, else on the thread that
    /// ends it. It may submit work, but should block on nothing other than [`Event::wait`].
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        match self.progress() {
            Ok(result) => callback(result),
            Err(pending) => {
                let completion = pending.clone();
                let listener = move |reached| callback(completion.outcome(reached));
                pending.point.semaphore.listen(pending.point.value, Box::new(listener));
            }
        }
    }

    /// The result, or else what to wait for.
    fn progress(&self) -> Result<Result<()>, &Arc<Completion>> {
        match &self.0 {
            State::Settled(result) => Ok(result.clone()),
            State::Submitted(completion) => self.poll().ok_or(completion),
        }
    }
}

/// The host's side of an event. Dropping it unfulfilled fails the event.
pub struct Promise(pub(crate) Arc<Completion>);

impl Device {
    /// An event that the host completes.
    pub fn promise(&self) -> Result<(Promise, Event)> {
        let semaphore = self.hal().create_semaphore(0, SemaphoreFlags::HOST_SIGNALLED)?;
        let completion = Completion::new(self, Timepoint { semaphore, value: 1 });
        Ok((Promise(completion.clone()), Event::submitted(completion)))
    }
}

impl Promise {
    pub fn fulfil(self, result: Result<()>) {
        self.0.result.get_or_init(|| result);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let Completion { point, result, .. } = &*self.0;
        result.get_or_init(|| {
            Err(Error::new(ErrorKind::FailedPrecondition, "an event was dropped before it was set"))
        });
        if let Err(error) = point.semaphore.signal(point.value) {
            point.semaphore.fail(error);
        }
    }
}
