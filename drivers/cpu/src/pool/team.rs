//! One run's access to the pool's helpers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferrule_hal::{Result, Workers};
use parking_lot::Mutex;

use super::board::{Body, Division};
use super::{BOARDS, Pool, SEAT, leave_seat};

/// A thread is worth calling on for this much work, and a claim is worth making for half of it.
const LEAST_SHARE_NANOSECONDS: u64 = 1_000;

/// Costs nothing until work is first shared; from then on it keeps helpers spinning.
pub struct Team {
    pool: Option<&'static Pool>,
    /// Locked while work is being shared, so a nested call runs on its own thread.
    holdings: Mutex<Holdings>,
}

#[derive(Default)]
struct Holdings {
    board: Option<usize>,
    /// Whether the thread sat down for this run only.
    borrowed_seat: bool,
}

impl Team {
    pub fn new(pool: Option<&'static Pool>) -> Self {
        Self { pool: pool.filter(|pool| pool.threads > 1), holdings: Mutex::default() }
    }

    /// Calls `body` on ranges that cover `0..count`, which take `nanoseconds` in all.
    pub fn share(&self, count: u64, nanoseconds: u64, body: &Body) -> Result<()> {
        let shares = (nanoseconds / LEAST_SHARE_NANOSECONDS).min(count);
        let (Some(pool), true, Some(mut holdings)) =
            (self.pool, shares > 1, self.holdings.try_lock())
        else {
            return body(0..count);
        };
        holdings.board = holdings.board.or_else(|| open_board(pool));
        let Some(board) = holdings.board else { return body(0..count) };
        if SEAT.get().is_none() && pool.hints.lowest_free_seat.load(Relaxed) != usize::MAX {
            pool.sit_down(&mut pool.state.lock());
            holdings.borrowed_seat = true;
        }
        let lanes = shares.min(pool.threads as u64) as usize;
        pool.call_for_help(lanes);

        let least_chunk = count.saturating_mul(LEAST_SHARE_NANOSECONDS / 2) / nanoseconds;
        let least_chunk = least_chunk.try_into().unwrap_or(u32::MAX);
        (0..count).step_by(u32::MAX as usize).try_for_each(|first| {
            let count = (count - first).try_into().unwrap_or(u32::MAX);
            let division = Division { first, count, lanes, least_chunk };
            // SAFETY: the board is this team's, and its holdings are locked.
            unsafe { pool.boards[board].lead(pool.own_seat(), division, body) }
        })
    }

    /// Lets the helpers go, until work is next shared.
    pub fn disband(&self) {
        let holdings = std::mem::take(&mut *self.holdings.lock());
        holdings.release(self.pool);
    }
}

impl Holdings {
    fn release(self, pool: Option<&Pool>) {
        if let (Some(pool), Some(board)) = (pool, self.board) {
            pool.hints.open_boards.fetch_and(!(1 << board), Release);
        }
        if self.borrowed_seat {
            leave_seat();
        }
    }
}

fn open_board(pool: &Pool) -> Option<usize> {
    let take = |open: u32| (open.trailing_ones() < BOARDS as u32).then_some(open | (open + 1));
    let before = pool.hints.open_boards.fetch_update(Acquire, Relaxed, take).ok()?;
    Some(before.trailing_ones() as usize)
}

impl Drop for Team {
    fn drop(&mut self) {
        std::mem::take(self.holdings.get_mut()).release(self.pool);
    }
}

impl Workers for Team {
    fn concurrency(&self) -> usize {
        self.pool.map_or(1, Pool::threads)
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        // The caller has already cut its work into pieces that are worth sharing.
        let shared = self.share(count as u64, u64::MAX, &|indices| {
            indices.for_each(|index| task(index as usize));
            Ok(())
        });
        if let Err(panic) = shared {
            std::panic::resume_unwind(Box::new(panic.to_string()));
        }
    }
}
