//! Sharing work among the caller's threads.

use std::marker::PhantomData;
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

/// Calls `task` with each chunk of `length` elements, and the position at which it starts.
pub(crate) fn chunks<T: Send>(
    workers: &dyn Workers,
    data: &mut [T],
    length: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let (count, data) = (data.len(), Disjoint::new(data));
    // SAFETY: the ranges do not overlap.
    ranges(workers, count, length, &|range| task(range.start, unsafe { data.part(range) }));
}

/// A slice of which several tasks each write their own parts.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: each element is in use on one thread at a time.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), length: data.len(), borrow: PhantomData }
    }

    /// # Safety
    ///
    /// No other part that overlaps this one is in use.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    ///
    /// No part that overlaps this view is in use.
    #[inline(always)]
    pub unsafe fn view(&self, range: Range<usize>) -> &'a [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and nothing writes it.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }
}
