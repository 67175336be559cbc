//! Events, which order commands inside one command buffer.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::QueueAffinity;

bitflags::bitflags! {
    /// Promises about an event's use, which let a driver pick a cheaper form.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EventFlags: u32 {
        /// The commands that wait need not see what the earlier ones wrote, only that they ended.
        const EXECUTION_ONLY = 1;
    }
}

/// A barrier in two halves: commands between its signal and its wait may overlap with those on
/// either side. Each run of a command buffer has its own copy of the event's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    id: u64,
    pub flags: EventFlags,
    /// The queues on which it may be used.
    pub affinity: QueueAffinity,
}

impl Event {
    pub fn new(flags: EventFlags, affinity: QueueAffinity) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), flags, affinity }
    }
}
