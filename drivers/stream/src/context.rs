//! A GPU's streams and events, which are made when the device is first used.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_hal::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};

use crate::api::{Event, Gpu, Owned, Pool, Stream};

/// Work that ends within this time is noticed at once.
const EAGER: Duration = Duration::from_millis(2);

/// Longer work is noticed within this share of its time, and within [`EAGER`].
const PATIENCE: u32 = 64;

/// A stream. GPUs have an engine for each direction of copy, so all three can be busy at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Compute,
    Upload,
    Download,
}

pub struct Context {
    pub gpu: Arc<dyn Gpu>,
    opened: OnceLock<Result<Opened>>,
    spare_events: Mutex<Vec<Owned<Event>>>,
    loss: OnceLock<Error>,
    lines: [Line; 3],
}

/// The marks of one lane. They are reached in order, so only the earliest that is waited for is
/// asked about; more would contend for the vendor's locks with the thread that launches.
#[derive(Default)]
struct Line {
    marks: AtomicU64,
    awaited: Mutex<BTreeSet<u64>>,
    advanced: Condvar,
}

pub struct Opened {
    lanes: [Owned<Stream>; 3],
    /// Holds allocations and frees and nothing else, so they wait for no work.
    pub allocations: Owned<Stream>,
    pub pool: Owned<Pool>,
}

impl Context {
    pub fn new(gpu: Arc<dyn Gpu>) -> Arc<Self> {
        let (opened, spare_events, loss, lines) = Default::default();
        Arc::new(Self { gpu, opened, spare_events, loss, lines })
    }

    pub fn opened(&self) -> Result<&Opened> {
        let stream = || Ok::<_, Error>(Owned::new(&self.gpu, self.gpu.create_stream()?));
        let open = || {
            let (lanes, allocations) = ([stream()?, stream()?, stream()?], stream()?);
            Ok(Opened { lanes, allocations, pool: Owned::new(&self.gpu, self.gpu.create_pool()?) })
        };
        self.opened.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub fn stream(&self, lane: Lane) -> Result<Stream> {
        Ok(*self.opened()?.lanes[lane as usize])
    }

    pub fn health(&self) -> Result<()> {
        ferrule_hal::fork::check()?;
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// After an event fails, nothing says when queued work ends, so no more is accepted.
    fn lose(&self, cause: Error) -> Error {
        let name = &self.gpu.facts().name;
        let message = || format!("the {name} is lost until the process restarts: {cause}");
        self.loss.get_or_init(|| Error::new(ErrorKind::Unavailable, message())).clone()
    }

    /// Any call may be the first to report a kernel's fault. This tells that from a passing error.
    pub fn diagnose(self: &Arc<Self>, error: Error) -> Error {
        let probe = self.mark(Lane::Upload).and_then(|mark| mark.poll().transpose());
        probe.err().unwrap_or(error)
    }

    /// The end of all that a lane has been given so far.
    pub fn mark(self: &Arc<Self>, lane: Lane) -> Result<Mark> {
        let record = || {
            let spare = self.spare_events.lock().pop();
            let event = match spare {
                Some(event) => event,
                None => Owned::new(&self.gpu, self.gpu.create_event()?),
            };
            // SAFETY: both handles are this context's.
            unsafe { self.gpu.record(*event, self.stream(lane)?) }.map(|()| event)
        };
        let event = record().map_err(|error| self.lose(error))?;
        let serial = self.lines[lane as usize].marks.fetch_add(1, Relaxed) + 1;
        Ok(Mark { context: self.clone(), lane, serial, event: Some(event) })
    }

    /// Holds a lane's later work until a mark of any GPU of this vendor.
    pub fn follow(self: &Arc<Self>, lane: Lane, mark: &Mark) -> Result<()> {
        if Arc::ptr_eq(self, &mark.context) && lane == mark.lane {
            return Ok(());
        }
        // SAFETY: the mark owns its event, which may be recorded anew once the call returns.
        unsafe { self.gpu.wait(self.stream(lane)?, mark.event()) }
    }
}

/// A place in a stream.
pub struct Mark {
    context: Arc<Context>,
    lane: Lane,
    serial: u64,
    /// Taken only when it is dropped.
    event: Option<Owned<Event>>,
}

impl Mark {
    fn event(&self) -> Event {
        **self.event.as_ref().expect("a mark has its event")
    }

    pub fn poll(&self) -> Option<Result<()>> {
        // SAFETY: the mark owns its event.
        match unsafe { self.context.gpu.is_reached(self.event()) } {
            Ok(reached) => reached.then_some(Ok(())),
            Err(error) => Some(Err(self.context.lose(error))),
        }
    }

    fn line(&self) -> &Line {
        &self.context.lines[self.lane as usize]
    }

    pub fn is_latest(&self) -> bool {
        self.line().marks.load(Relaxed) == self.serial
    }

    pub fn wait(&self) -> Result<()> {
        let Line { awaited, advanced, .. } = self.line();
        let mut line = awaited.lock();
        line.insert(self.serial);
        advanced
            .wait_while(&mut line, |line| line.first().is_some_and(|&first| first < self.serial));
        drop(line);
        let result = self.watch();
        awaited.lock().remove(&self.serial);
        advanced.notify_all();
        result
    }

    /// The vendors' own waits either spin throughout or pay for an interrupt each time.
    fn watch(&self) -> Result<()> {
        let since = Instant::now();
        loop {
            match self.poll() {
                Some(result) => return result,
                None if since.elapsed() < EAGER => std::thread::yield_now(),
                None => std::thread::sleep((since.elapsed() / PATIENCE).min(EAGER)),
            }
        }
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.context.spare_events.lock().extend(self.event.take());
    }
}
