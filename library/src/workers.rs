//! Sharing work among the caller's threads.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use parking_lot::Mutex;

/// A fork-join pool.
pub trait Workers: Sync {
    /// How many tasks can run at once, the caller's thread included.
    fn concurrency(&self) -> usize;

    /// Calls `task` once with each index below `count`, and returns when all have finished.
    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// Runs everything on the calling thread.
pub struct Serial;

impl Workers for Serial {
    fn concurrency(&self) -> usize {
        1
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(task);
    }
}

/// Less work than this is not worth moving to another core.
const TASK_NANOSECONDS: f64 = 4_000.0;

/// An item with more work than this can keep the workers busy by itself.
pub(crate) const LARGE_ITEM_NANOSECONDS: f64 = 500_000.0;

/// How many of `count` pieces of work, each taking about `nanoseconds`, go in one task.
pub(crate) fn share(workers: &dyn Workers, count: usize, nanoseconds: f64) -> usize {
    let threads = workers.concurrency();
    let affordable = (count as f64 * nanoseconds / TASK_NANOSECONDS) as usize;
    let tasks = if affordable >= 16 * threads { 4 * threads } else { affordable.min(threads) };
    count.div_ceil(tasks.max(1)).max(1)
}

/// Covers `0..count` with ranges of length `share`. A task's panic surfaces on the caller's thread.
pub(crate) fn ranges(
    workers: &dyn Workers,
    count: usize,
    share: usize,
    task: &(dyn Fn(Range<usize>) + Sync),
) {
    if count <= share {
        return task(0..count);
    }
    let first_panic = Mutex::new(None);
    workers.for_each(count.div_ceil(share), &|index| {
        let range = index * share..count.min((index + 1) * share);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(range))) {
            first_panic.lock().get_or_insert(panic);
        }
    });
    if let Some(panic) = first_panic.into_inner() {
        resume_unwind(panic);
    }
}
