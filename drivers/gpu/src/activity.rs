//! Counts of what costs time on any GPU, however little it computes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static ROUND_TRIPS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// Kernels and copies that programs ran.
    pub launches: u64,
    /// How often a running program stopped for the host.
    pub round_trips: u64,
}

/// The totals over all the GPUs of the process.
pub fn activity() -> Activity {
    Activity { launches: LAUNCHES.load(Relaxed), round_trips: ROUND_TRIPS.load(Relaxed) }
}

pub(crate) fn count_launches(launches: u64) {
    LAUNCHES.fetch_add(launches, Relaxed);
}

pub(crate) fn count_round_trip() {
    ROUND_TRIPS.fetch_add(1, Relaxed);
}
