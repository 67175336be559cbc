//! The host's cores, for the routines and rearrangements that a GPU leaves to them.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_hal::{Serial, Workers};
use ferrule_program::FloatMode;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(*CORES);
    builder.thread_name(|index| format!("ferrule-host-{index}")).build().ok()
});

/// Holds the floating-point mode of the tasks that it shares out.
pub struct HostWorkers(fn() -> FloatMode);

impl HostWorkers {
    pub const STANDARD: Self = Self(FloatMode::standard);
    pub const FOR_KERNELS: Self = Self(FloatMode::for_kernels);
}

impl Workers for HostWorkers {
    fn concurrency(&self) -> usize {
        *CORES
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let threads = count.min(*CORES);
        let Some(pool) = (threads > 1).then(|| POOL.as_ref()).flatten() else {
            return Serial.for_each(count, task);
        };
        let next = AtomicUsize::new(0);
        let work = || {
            let _mode = self.0();
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            indices.take_while(|&index| index < count).for_each(task);
        };
        pool.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    }
}
