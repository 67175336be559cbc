//! Moves bytes between the processes of a job, through UCC, which is loaded at run time.
//!
//! It knows processes and host memory, and must not know tensors, programs, drivers or PJRT. It has
//! no protocol of its own. After any failure the two ends of a message may be out of step, so the
//! first one ends the network for good.

mod sys;
mod ucc;

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use ferrule_hal::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// In one process. A message's tag has 15 bits in which to name two.
const MOST_DEVICES: usize = 128;

/// How long the progress thread spins after anything has happened, before it starts to nap.
const SPIN: Duration = Duration::from_micros(500);
const NAP: Duration = Duration::from_micros(50);
/// UCC needs progress even with no message pending, to accept connections and flush what was sent.
const IDLE_NAP: Duration = Duration::from_millis(5);

/// A table that all the processes share, through which they first find each other.
pub trait Store {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits until the key is there.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;
}

/// A process's part in a job.
pub struct Job<'a> {
    /// Tells this network from the job's others.
    pub name: &'a str,
    pub store: &'a dyn Store,
    pub process: usize,
    pub processes: usize,
    pub devices: usize,
    pub library: PathBuf,
    /// How long to wait for another process.
    pub timeout: Duration,
}

impl Job<'_> {
    /// What each process says on a topic.
    fn all_gather(&self, topic: &str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = |process| format!("{}/{topic}/{process}", self.name);
        self.store.put(&key(self.process), own)?;
        (0..self.processes).map(|process| self.store.get(&key(process), self.timeout)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub process: usize,
    /// Counted within the process.
    pub device: usize,
}

/// One end of a transfer. Those between two devices pair up in the order in which they are posted.
pub struct Message {
    pub from: Address,
    pub to: Address,
    /// In host memory.
    pub address: usize,
    pub bytes: usize,
    /// Is called once, with no lock held.
    pub done: Box<dyn FnOnce(Result<()>) + Send>,
}

pub struct Network {
    name: String,
    process: usize,
    device_counts: Vec<usize>,
    timeout: Duration,
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    /// Absent once it may no longer touch any memory.
    team: Option<ucc::Team>,
    pending: Vec<(ucc::Request, Instant, Message)>,
    /// Why no more messages are taken.
    failure: Option<Error>,
}

/// A process joins each network once, and its later clients share that.
static NETWORKS: Mutex<Vec<Arc<Network>>> = Mutex::new(Vec::new());

impl Network {
    /// Returns once every process has called it. All must give the same `identity`.
    pub fn join(job: &Job, identity: &str) -> Result<Arc<Self>> {
        if job.process >= job.processes || job.devices > MOST_DEVICES {
            let Job { process, processes, devices, .. } = job;
            return Err(Error::invalid(format!(
                "process {process} of {processes} cannot join with {devices} devices; the most is {MOST_DEVICES}"
            )));
        }
        let known = NETWORKS.lock().iter().find(|network| network.name == job.name).cloned();
        if let Some(network) = known {
            let counts = &network.device_counts;
            let is_same = (network.process, counts.len(), counts[network.process])
                == (job.process, job.processes, job.devices);
            return is_same
                .then_some(network)
                .ok_or_else(|| Error::invalid("the process is in another job"));
        }
        let functions = ucc::load(job)?;
        let identities = job.all_gather("identity", identity.as_bytes())?;
        if let Some(other) = identities.iter().position(|other| other != identity.as_bytes()) {
            let theirs = String::from_utf8_lossy(&identities[other]);
            return Err(Error::invalid(format!(
                "the processes must be alike, but this one has {identity}, and process {other} has {theirs}"
            )));
        }
        let counts = job.all_gather("devices", &[job.devices as u8])?;
        let team = Some(ucc::Team::join(functions, job)?);
        let network = Arc::new(Self {
            name: job.name.into(),
            process: job.process,
            device_counts: counts.concat().into_iter().map(usize::from).collect(),
            timeout: job.timeout,
            state: Mutex::new(State { team, pending: Vec::new(), failure: None }),
            has_work: Condvar::new(),
        });
        let (served, thread) =
            (network.clone(), thread::Builder::new().name("ferrule-network".into()));
        (thread.spawn(move || served.serve()))
            .map_err(|error| Error::new(ErrorKind::ResourceExhausted, error.to_string()))?;
        NETWORKS.lock().push(network.clone());
        stop_at_exit();
        Ok(network)
    }

    pub fn process(&self) -> usize {
        self.process
    }

    /// For each process.
    pub fn device_counts(&self) -> &[usize] {
        &self.device_counts
    }

    /// # Safety
    /// The message's memory is valid, and left alone, until it is done.
    pub unsafe fn post(&self, message: Message) {
        let mut state = self.state.lock();
        let posted = match (&state.failure, &state.team) {
            (None, Some(team)) => {
                // SAFETY: the caller's promise.
                unsafe { team.post(&message) }.map_err(|error| self.blame(&message, &error))
            }
            (failure, _) => Err(failure.clone().expect("only a failure takes the team away")),
        };
        match posted {
            Ok(request) => {
                state.pending.push((request, Instant::now(), message));
                self.has_work.notify_one();
            }
            Err(error) => {
                state.failure.get_or_insert(error.clone());
                drop(state);
                (message.done)(Err(error));
            }
        }
    }

    /// Refuses all later messages, since some that peers expect will never be posted.
    pub fn close(&self, cause: &Error) {
        let message = format!("the processes are out of step since a run failed: {cause}");
        self.state.lock().failure.get_or_insert(Error::new(ErrorKind::FailedPrecondition, message));
    }

    /// Fails every message, pending or later.
    pub fn abort(&self, error: &Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(error.clone());
        state.team = None;
        let pending = std::mem::take(&mut state.pending);
        drop(state);
        pending.into_iter().for_each(|(.., message)| (message.done)(Err(error.clone())));
    }

    fn blame(&self, message: &Message, error: &Error) -> Error {
        let peer = message.from.process + message.to.process - self.process;
        Error::new(error.kind(), format!("cannot reach process {peer}: {error}"))
    }

    fn serve(&self) {
        let (mut state, mut last_news) = (self.state.lock(), Instant::now());
        while state.team.is_some() {
            let mut ended = Vec::new();
            let progressed = self.progress(&mut state, &mut ended);
            last_news = if ended.is_empty() { last_news } else { Instant::now() };
            MutexGuard::unlocked(&mut state, || {
                progressed.inspect_err(|error| self.abort(error)).ok();
                ended.into_iter().for_each(|(message, result)| (message.done)(result));
                thread::yield_now();
            });
            let nap = if state.pending.is_empty() { IDLE_NAP } else { NAP };
            if last_news.elapsed() > SPIN && !self.has_work.wait_for(&mut state, nap).timed_out() {
                last_news = Instant::now();
            }
        }
    }

    fn progress(&self, state: &mut State, ended: &mut Vec<(Message, Result<()>)>) -> Result<()> {
        let State { team: Some(team), pending, .. } = state else { return Ok(()) };
        let mut outcome = team.progress();
        for (request, posted, message) in std::mem::take(pending) {
            match team.poll(request) {
                Ok(Some(request)) if posted.elapsed() < self.timeout => {
                    pending.push((request, posted, message))
                }
                Ok(None) => ended.push((message, Ok(()))),
                failed => {
                    let silent = format!("it has not answered for {:?}", self.timeout);
                    let error = failed
                        .err()
                        .unwrap_or_else(|| Error::new(ErrorKind::DeadlineExceeded, silent));
                    let error = self.blame(&message, &error);
                    ended.push((message, Err(error.clone())));
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome.inspect_err(|error| {
            state.failure.get_or_insert(error.clone());
            state.team = None;
        })
    }
}

/// UCC's own destructors run after this, and must find no thread inside it.
fn stop_at_exit() {
    extern "C" fn stop() {
        for network in NETWORKS.lock().iter().filter(|_| ferrule_hal::fork::check().is_ok()) {
            let mut state = network.state.lock();
            state
                .failure
                .get_or_insert(Error::new(ErrorKind::Unavailable, "the process is ending"));
            state.team = None;
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the function stays loaded, since its library is never closed.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(stop) });
}
