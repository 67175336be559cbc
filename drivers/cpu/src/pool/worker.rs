//! The life of a worker: help, walk the jobs that are queued, park.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferrule_program::FloatMode;
use parking_lot::MutexGuard;

use super::board::SPINS_PER_YIELD;
use super::{ABOUT_TO_LOOK, Pool, SEAT};

/// The client's callbacks run on workers, and expect a stack like that of a main thread.
const STACK_BYTES: usize = 8 << 20;

/// How long a helper spins without work: through a walker's serial stretch, and between runs.
const PATIENCE_DURING_RUN: Duration = Duration::from_micros(400);
const PATIENCE_BETWEEN_RUNS: Duration = Duration::from_micros(100);

/// Looking into other lanes slows their owners, so an idle helper does it only now and then.
const SPINS_PER_SEARCH: u32 = 32;

const NO_SEAT: usize = usize::MAX;

pub struct Sleeper {
    thread: Thread,
    seat: AtomicUsize,
}

impl Sleeper {
    pub fn wake(&self, seat: usize) {
        self.seat.store(seat, Ordering::Release);
        self.thread.unpark();
    }

    fn sleep(&self) -> usize {
        loop {
            match self.seat.swap(NO_SEAT, Ordering::Acquire) {
                NO_SEAT => thread::park(),
                seat => return seat,
            }
        }
    }
}

/// The worker starts as a helper in `seat`.
pub fn spawn(pool: &'static Pool, seat: usize) -> std::io::Result<()> {
    let builder = thread::Builder::new().name("ferrule-worker".into()).stack_size(STACK_BYTES);
    builder.spawn(move || live(pool, seat)).map(drop)
}

fn live(pool: &'static Pool, seat: usize) {
    // A thread inherits the mode of the one that started it, which may have been in a kernel's.
    let _mode = FloatMode::standard();
    let me = Arc::new(Sleeper { thread: thread::current(), seat: seat.into() });
    loop {
        SEAT.set(Some((pool, me.sleep())));
        // Passing the call on wakes a large pool in logarithmic time, and not at the walker's cost.
        for _ in 0..2 {
            if pool.hints.open_boards.load(Ordering::Relaxed) != 0 {
                pool.call_for_help(pool.hints.wanted_seats.load(Ordering::Relaxed));
            }
        }
        work(pool, &me);
    }
}

/// Returns once the worker has left its seat and is listed as a sleeper.
fn work(pool: &'static Pool, me: &Arc<Sleeper>) {
    while let Some(seat) = pool.own_seat() {
        let mut is_busy = help(pool, seat);
        let mut state = pool.state.lock();
        state.helpers -= 1;
        while pool.own_seat().is_some()
            && let Some(mut job) = pool.next_job(&mut state)
        {
            MutexGuard::unlocked(&mut state, || {
                let result = job.execute(Some(pool));
                ABOUT_TO_LOOK.set(true);
                job.submission.complete(result);
                ABOUT_TO_LOOK.set(false);
            });
            pool.sit_down(&mut state);
            is_busy = true;
        }
        // When nobody walks, one core is left to the host thread that has just been woken.
        if is_busy && pool.own_seat().is_some() && state.helpers + 1 < pool.threads {
            state.helpers += 1;
            continue;
        }
        if let Some((_, seat)) = SEAT.take() {
            pool.free_seat(&mut state, seat);
        }
        state.sleepers.push(me.clone());
    }
}

/// Spins and takes part in dispatches. Returns true when a job is queued, or false when there has
/// been nothing to do for a while.
fn help(pool: &Pool, seat: usize) -> bool {
    let _mode = FloatMode::for_kernels();
    let (mut spins, mut idle_since) = (0_u32, None);
    while !pool.hints.has_jobs.load(Ordering::Relaxed) {
        let open = pool.hints.open_boards.load(Ordering::Relaxed);
        spins += 1;
        let boards = pool.boards.iter().enumerate().filter(|(index, _)| open >> index & 1 == 1);
        for (_, board) in boards {
            if board.help(seat, spins.is_multiple_of(SPINS_PER_SEARCH)) {
                (spins, idle_since) = (1, None);
            }
        }
        if spins.is_multiple_of(SPINS_PER_YIELD) {
            let patience = if open == 0 { PATIENCE_BETWEEN_RUNS } else { PATIENCE_DURING_RUN };
            if idle_since.get_or_insert_with(Instant::now).elapsed() > patience {
                return false;
            }
            thread::yield_now();
        }
        std::hint::spin_loop();
    }
    true
}
