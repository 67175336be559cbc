//! The process's worker threads.
//!
//! The pool has one *seat* for each thread that may run at once. A seated worker either walks a
//! job, or helps: it spins, and joins in the dispatches of those who walk. A host thread that runs
//! a brief command buffer takes a seat too. A thread that is about to block leaves its seat to
//! another, started if need be, so work that it waits for always finds a thread.
//!
//! Workers are never joined: the process may exit while they run.

mod board;
mod team;
mod worker;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::job::Job;
use board::Board;
pub use team::Team;
use worker::Sleeper;

/// How many walkers can have help at once. Beyond that, few seats are left to help from.
const BOARDS: usize = 8;

pub struct Pool {
    threads: usize,
    state: Mutex<State>,
    hints: Hints,
    boards: [Board; BOARDS],
}

struct State {
    jobs: VecDeque<Job>,
    free_seats: BTreeSet<usize>,
    /// The most recently parked, whose caches are warmest, come last.
    sleepers: Vec<Arc<Sleeper>>,
    /// Seated workers without a job. Each looks at the queue before it parks.
    helpers: usize,
}

/// What spinning threads read, on cache lines apart from the lock.
#[derive(Default)]
#[repr(align(128))]
struct Hints {
    has_jobs: AtomicBool,
    /// `usize::MAX` if all are taken.
    lowest_free_seat: AtomicUsize,
    /// A bit for each board that a walker holds.
    open_boards: AtomicU32,
    /// How many seats the walker that last called for help wanted filled.
    wanted_seats: AtomicUsize,
}

thread_local! {
    static SEAT: Cell<Option<(&'static Pool, usize)>> = const { Cell::new(None) };
    /// Set while a worker signals the end of a job, and is about to look for the next.
    static ABOUT_TO_LOOK: Cell<bool> = const { Cell::new(false) };
}

impl Pool {
    /// Devices that ask for the same number of threads share them. None starts until it is needed.
    pub fn shared(threads: usize) -> &'static Self {
        static POOLS: Mutex<Vec<&'static Pool>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock();
        pools.iter().copied().find(|pool| pool.threads == threads).unwrap_or_else(|| {
            let state = State {
                jobs: VecDeque::new(),
                free_seats: (0..threads).collect(),
                sleepers: Vec::new(),
                helpers: 0,
            };
            let boards = std::array::from_fn(|_| Board::new(threads));
            let pool = Self { threads, state: state.into(), hints: Hints::default(), boards };
            let pool = &*Box::leak(Box::new(pool));
            pools.push(pool);
            pool
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn enqueue(&'static self, job: Job) {
        // The worker that released a job takes it next, so a chain wakes nobody.
        let is_spoken_for = job.was_held && self.own_seat().is_some() && ABOUT_TO_LOOK.take();
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        self.hints.has_jobs.store(true, Relaxed);
        if !is_spoken_for {
            self.staff_queue(state);
        }
    }

    /// Sees to it that a thread is on its way to each job, as far as there are seats.
    fn staff_queue(&'static self, state: MutexGuard<State>) {
        if state.jobs.len() > state.helpers
            && let Err(error) = self.recruit(state)
        {
            tracing::warn!(%error, "cannot start a worker; running its work on this thread");
            while let Some(job) = { self.next_job(&mut self.state.lock()) } {
                job.run_here();
            }
        }
    }

    fn next_job(&self, state: &mut State) -> Option<Job> {
        let job = state.jobs.pop_front()?;
        self.hints.has_jobs.store(!state.jobs.is_empty(), Relaxed);
        Some(job)
    }

    /// Wakes or starts a helper for the lowest free seat, if there is one. Does not wait for it.
    fn recruit(&'static self, mut state: MutexGuard<State>) -> std::io::Result<()> {
        let Some(seat) = self.take_seat(&mut state) else { return Ok(()) };
        state.helpers += 1;
        let sleeper = state.sleepers.pop();
        drop(state);
        match sleeper {
            Some(sleeper) => sleeper.wake(seat),
            None => worker::spawn(self, seat).inspect_err(|_| {
                let mut state = self.state.lock();
                state.helpers -= 1;
                self.free_seat(&mut state, seat);
            })?,
        }
        Ok(())
    }

    /// Fills one more of the first `seats` seats. A dispatch gets done without, if that fails.
    fn call_for_help(&'static self, seats: usize) {
        if self.hints.lowest_free_seat.load(Relaxed) < seats {
            self.hints.wanted_seats.store(seats, Relaxed);
            _ = self.recruit(self.state.lock());
        }
    }

    fn take_seat(&self, state: &mut State) -> Option<usize> {
        let seat = state.free_seats.pop_first();
        self.publish_seats(state);
        seat
    }

    fn free_seat(&self, state: &mut State, seat: usize) {
        state.free_seats.insert(seat);
        self.publish_seats(state);
    }

    fn publish_seats(&self, state: &State) {
        let lowest = state.free_seats.first().copied().unwrap_or(usize::MAX);
        self.hints.lowest_free_seat.store(lowest, Relaxed);
    }

    fn own_seat(&self) -> Option<usize> {
        SEAT.get().filter(|(pool, _)| std::ptr::eq(*pool, self)).map(|(_, seat)| seat)
    }

    /// Seats the calling thread, if it has no seat and one is free.
    fn sit_down(&'static self, state: &mut State) {
        if SEAT.get().is_none() {
            SEAT.set(self.take_seat(state).map(|seat| (self, seat)));
        }
    }
}

/// Gives up the calling thread's seat, if it has one.
pub fn leave_seat() {
    if let Some((pool, seat)) = SEAT.take() {
        let mut state = pool.state.lock();
        pool.free_seat(&mut state, seat);
        pool.staff_queue(state);
    }
}
