//! Carries host memory through UCC, with one thread to make its progress.

use std::slice::from_ref;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use ferrule_hal::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Job, Message, Transport, blame, spawn, too_slow, ucc};

/// How long the progress thread spins after anything has happened, before it starts to nap.
const SPIN: Duration = Duration::from_micros(500);
const NAP: Duration = Duration::from_micros(50);
/// UCC needs progress even with no message pending, to accept connections and flush what was sent.
const IDLE_NAP: Duration = Duration::from_millis(5);

pub struct Courier {
    process: usize,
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

impl Courier {
    pub fn start(team: ucc::Team, job: &Job) -> Result<Arc<Self>> {
        let state = Mutex::new(State { team: Some(team), pending: Vec::new(), failure: None });
        let (process, timeout) = (job.process, job.timeout);
        let courier = Arc::new(Self { process, timeout, state, has_work: Condvar::new() });
        let served = courier.clone();
        spawn(move || served.serve())?;
        stop_at_exit(courier.clone());
        Ok(courier)
    }

    fn serve(&self) {
        let (mut state, mut last_news) = (self.state.lock(), Instant::now());
        while state.team.is_some() {
            let mut ended = Vec::new();
            let progressed = self.progress(&mut state, &mut ended);
            last_news = if ended.is_empty() { last_news } else { Instant::now() };
            MutexGuard::unlocked(&mut state, || {
                progressed.inspect_err(|error| self.abort(error.clone())).ok();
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
                    let error = failed.err().unwrap_or_else(|| too_slow(self.timeout));
                    let error = blame(self.process, from_ref(&message), &error);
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

impl Transport for Courier {
    unsafe fn post(&self, batch: Vec<Message>) {
        let (mut state, mut refused) = (self.state.lock(), Vec::new());
        for message in batch {
            let posted = match (&state.failure, &state.team) {
                (None, Some(team)) => {
                    // SAFETY: the caller's promise.
                    let posted = unsafe { team.post(&message) };
                    posted.map_err(|error| blame(self.process, from_ref(&message), &error))
                }
                (failure, _) => Err(failure.clone().expect("only a failure takes the team away")),
            };
            match posted {
                Ok(request) => state.pending.push((request, Instant::now(), message)),
                Err(error) => refused.push((message, state.failure.get_or_insert(error).clone())),
            }
        }
        drop(state);
        self.has_work.notify_one();
        refused.into_iter().for_each(|(message, error)| (message.done)(Err(error)));
    }

    fn close(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
    }

    fn abort(&self, error: Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(error.clone());
        state.team = None;
        let pending = std::mem::take(&mut state.pending);
        drop(state);
        pending.into_iter().for_each(|(.., message)| (message.done)(Err(error.clone())));
    }
}

/// UCC's own destructors run after this, and must find no thread inside it.
fn stop_at_exit(courier: Arc<Courier>) {
    static COURIERS: Mutex<Vec<Arc<Courier>>> = Mutex::new(Vec::new());
    static REGISTERED: Once = Once::new();
    extern "C" fn stop() {
        for courier in COURIERS.lock().iter().filter(|_| ferrule_hal::fork::check().is_ok()) {
            let mut state = courier.state.lock();
            state
                .failure
                .get_or_insert(Error::new(ErrorKind::Unavailable, "the process is ending"));
            state.team = None;
        }
    }
    COURIERS.lock().push(courier);
    // SAFETY: the function stays loaded, since its library is never closed.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(stop) });
}
