//! Fork and join among spinning threads.
//!
//! The walker splits a dispatch into one contiguous range for each seat, and posts it in that
//! seat's lane. The same seat gets the same range each time, so its data stays in one cache.
//! Owners claim chunks from the front of their lanes, then from the back of others'. The walker
//! takes all that nobody else does, so it waits only for chunks that are already running.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use ferrule_hal::{Error, Result, catch_panic};

/// A spinning thread gives way this often, in case one with work to do is waiting for its core.
pub const SPINS_PER_YIELD: u32 = 256;

/// Each claim takes this fraction of what is left in a lane.
const CLAIM_DIVISOR: u32 = 4;

pub type Body<'a> = dyn Fn(Range<u64>) -> Result<()> + Sync + 'a;

/// How a range of indices is to be shared.
pub struct Division {
    pub first: u64,
    pub count: u32,
    /// At least one, and at most the number of seats.
    pub lanes: usize,
    pub least_chunk: u32,
}

struct Task<'a> {
    body: &'a Body<'a>,
    first: u64,
    failure: OnceLock<Error>,
}

/// Everything that a helper polls or claims for one range, in one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Lane {
    /// The unclaimed indices: the first in the low half, and the end in the high.
    unclaimed: AtomicU64,
    unfinished: AtomicU32,
    least_chunk: AtomicU32,
    /// Valid for whoever holds a claim that it has not yet reported as finished.
    task: AtomicPtr<Task<'static>>,
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Lane {
    fn post(&self, task: &Task, range: Range<u32>, least_chunk: u32) {
        self.task.store(std::ptr::from_ref(task).cast_mut().cast(), Relaxed);
        self.least_chunk.store(least_chunk, Relaxed);
        self.unfinished.store(range.end - range.start, Relaxed);
        self.unclaimed.store(pack(range), Release);
    }

    /// A claim is good whichever dispatch it turns out to be for, so a late helper does no harm.
    fn claim(&self, end: End) -> Option<Range<u32>> {
        let mut chunk = 0..0;
        let shrink = |packed: u64| {
            let (front, back) = (packed as u32, (packed >> 32) as u32);
            let left = Some(back - front).filter(|&left| left > 0)?;
            let size = (left / CLAIM_DIVISOR).max(self.least_chunk.load(Relaxed)).clamp(1, left);
            let rest;
            (chunk, rest) = match end {
                End::Front => (front..front + size, front + size..back),
                End::Back => (back - size..back, front..back - size),
            };
            Some(pack(rest))
        };
        self.unclaimed.fetch_update(Acquire, Relaxed, shrink).ok().map(|_| chunk)
    }

    /// Runs chunks until none is left, and says whether there were any.
    fn drain(&self, end: End) -> bool {
        let mut finished = 0;
        while let Some(chunk) = self.claim(end) {
            // SAFETY: the walker keeps the task alive, and posts no other, until `unfinished`
            // is zero, which it cannot be before this thread reports below.
            let task = unsafe { &*self.task.load(Relaxed) };
            let indices = task.first + u64::from(chunk.start)..task.first + u64::from(chunk.end);
            if let Err(error) = catch_panic(|| (task.body)(indices)) {
                task.failure.get_or_init(|| error);
            }
            finished += chunk.end - chunk.start;
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
        finished > 0
    }

    fn join(&self) {
        let mut spins = 0_u32;
        while self.unfinished.load(Acquire) != 0 {
            spins = spins.wrapping_add(1);
            match spins.is_multiple_of(SPINS_PER_YIELD) {
                true => std::thread::yield_now(),
                false => std::hint::spin_loop(),
            }
        }
    }
}

fn pack(range: Range<u32>) -> u64 {
    u64::from(range.start) | u64::from(range.end) << 32
}

/// A lane for each seat.
pub struct Board(Box<[Lane]>);

impl Board {
    pub fn new(seats: usize) -> Self {
        Self((0..seats).map(|_| Lane::default()).collect())
    }

    /// Calls `body` on ranges that cover the division, and returns when all calls have.
    ///
    /// # Safety
    /// No other thread is leading on this board.
    pub unsafe fn lead(&self, seat: Option<usize>, division: Division, body: &Body) -> Result<()> {
        let Division { first, count, lanes, least_chunk } = division;
        let task = Task { body, first, failure: OnceLock::new() };
        // A walker in a seat beyond those needed takes the last share.
        let own = seat.map_or(0, |seat| seat.min(lanes - 1));
        let lane = |share: usize| &self.0[seat.filter(|_| share == own).unwrap_or(share)];
        let boundary = |share: usize| (u64::from(count) * share as u64 / lanes as u64) as u32;
        let others = || (own + 1..lanes).chain(0..own);
        for share in others().chain([own]) {
            lane(share).post(&task, boundary(share)..boundary(share + 1), least_chunk);
        }
        lane(own).drain(if seat.is_some() { End::Front } else { End::Back });
        others().for_each(|share| _ = lane(share).drain(End::Back));
        (0..lanes).for_each(|share| lane(share).join());
        task.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Does the seat's share, if it has one. After that, or if `search` is set, takes from a
    /// logarithmic number of other lanes. Says whether it found work.
    pub fn help(&self, seat: usize, search: bool) -> bool {
        let seats = self.0.len();
        let mut worked = self.0[seat].drain(End::Front);
        if worked || search {
            for distance in (0..).map(|power| 1 << power).take_while(|&distance| distance < seats) {
                worked |= self.0[(seat + distance) % seats].drain(End::Back);
            }
        }
        worked
    }
}
