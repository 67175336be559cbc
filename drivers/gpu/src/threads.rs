//! The threads that run one device's submissions.
//!
//! A thread needs one of a few *seats* to take a job. It gives the seat up before it does anything
//! that may wait for a job that has yet to start, and another thread then takes its place.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ferrule_hal::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// Enough to keep the queue full while transfers run beside it.
const SEATS: usize = 8;
const IDLE_LIFE: Duration = Duration::from_secs(10);
/// Waking a thread takes longer than a small program, so one stays awake this long for the next.
const ALERT_TIME: Duration = Duration::from_micros(150);
/// A client's callback may compile a program.
const STACK_BYTES: usize = 16 << 20;

/// It is given an error if no thread can be had.
pub type Task = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub struct Threads {
    state: Mutex<State>,
    has_task: Condvar,
    /// Whether a thread is awake and unclaimed. It changes only under the lock.
    is_alert: AtomicBool,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// Counts the threads that are on their way to a seat.
    seated: usize,
}

thread_local! {
    static SEAT: RefCell<Option<Arc<Threads>>> = const { RefCell::new(None) };
}

pub fn leave_seat() {
    if let Some(threads) = SEAT.take() {
        let mut state = threads.state.lock();
        state.seated -= 1;
        threads.fill_seat(state);
    }
}

impl Threads {
    pub fn run(self: &Arc<Self>, task: Task) {
        let mut state = self.state.lock();
        state.tasks.push_back(task);
        self.fill_seat(state);
    }

    fn fill_seat(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.tasks.is_empty() || state.seated == SEATS {
            return;
        }
        state.seated += 1;
        if self.is_alert.swap(false, Relaxed) || self.has_task.notify_one() {
            return;
        }
        let threads = self.clone();
        let builder = std::thread::Builder::new().name("ferrule-gpu".into());
        if let Err(why) = builder.stack_size(STACK_BYTES).spawn(move || threads.serve()) {
            state.seated -= 1;
            let task = state.tasks.pop_back();
            drop(state);
            let error = Error::new(ErrorKind::ResourceExhausted, format!("no thread: {why}"));
            task.into_iter().for_each(|task| task(Err(error.clone())));
        }
    }

    /// Starts in a seat, as does a thread that is woken.
    fn serve(self: Arc<Self>) {
        let _mode = ferrule_program::FloatMode::standard();
        let mut state = self.state.lock();
        loop {
            let mut is_seated = true;
            while is_seated && let Some(task) = state.tasks.pop_front() {
                SEAT.set(Some(self.clone()));
                MutexGuard::unlocked(&mut state, || task(Ok(())));
                is_seated = SEAT.take().is_some();
                if !is_seated && state.seated < SEATS {
                    (state.seated, is_seated) = (state.seated + 1, true);
                }
            }
            state.seated -= usize::from(is_seated);
            if !self.stay_alert(&mut state)
                && self.has_task.wait_for(&mut state, IDLE_LIFE).timed_out()
            {
                return;
            }
        }
    }

    /// Says whether the thread was called to a seat meanwhile.
    fn stay_alert(&self, state: &mut MutexGuard<State>) -> bool {
        if self.is_alert.swap(true, Relaxed) {
            return false;
        }
        let since = Instant::now();
        MutexGuard::unlocked(state, || {
            while self.is_alert.load(Relaxed) && since.elapsed() < ALERT_TIME {
                std::thread::yield_now();
            }
        });
        !self.is_alert.swap(false, Relaxed)
    }
}
