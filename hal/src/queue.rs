//! What is submitted to a device's queues.

use std::any::Any;

use smallvec::SmallVec;

use crate::{CommandBuffer, Result, Span, Timepoint, Workers};

/// A set of a device's queues, one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueAffinity(pub u64);

impl QueueAffinity {
    pub const ANY: Self = Self(u64::MAX);

    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

pub type Timepoints = SmallVec<[Timepoint; 2]>;

/// Only semaphores order submissions, so one that waits holds up no other.
pub struct Submission {
    pub waits: Timepoints,
    pub operation: Box<dyn Operation>,
    /// Signalled when the operation has finished, or failed with the error that it finished with.
    pub signals: Timepoints,
}

/// The work of a submission, and the owner of all that the work uses. Its methods are called with
/// no lock held.
pub trait Operation: Send {
    /// Called once every wait is reached, unless one failed. Does the host's part of the work,
    /// such as allocating or rearranging memory, and names the commands to run, if any.
    fn start(&mut self, workers: &dyn Workers) -> Result<Option<Invocation<'_>>>;

    /// Whether `start` touches nothing that the waits protect. A driver may then call it while the
    /// awaited work is still in a queue that the commands will join, and once more after that work
    /// if memory ran out.
    fn may_start_early(&self) -> bool {
        false
    }

    /// Called exactly once, in the host's floating-point mode, with the error of a wait, of
    /// `start` or of a command, if any. Returning `Ok` keeps a failure off the timelines.
    fn finish(self: Box<Self>, result: Result<()>) -> Result<()> {
        result
    }
}

/// A command buffer with its binding table. It runs on a queue of the recording's affinity.
pub struct Invocation<'a> {
    commands: &'a dyn CommandBuffer,
    bindings: &'a [Span],
    context: &'a dyn Any,
}

impl<'a> Invocation<'a> {
    /// `context` is handed to the host functions of this run.
    ///
    /// # Safety
    /// Until the operation finishes, the bindings stay allocated, nothing else writes to them,
    /// and nothing else reads what the commands write.
    pub unsafe fn new(
        commands: &'a dyn CommandBuffer,
        bindings: &'a [Span],
        context: &'a dyn Any,
    ) -> Self {
        Self { commands, bindings, context }
    }

    pub fn into_parts(self) -> (&'a dyn CommandBuffer, &'a [Span], &'a dyn Any) {
        (self.commands, self.bindings, self.context)
    }
}

impl Submission {
    /// Ends a submission whose waits a driver has taken: finishes its operation, and then signals.
    pub fn complete(self, result: Result<()>) {
        let result = crate::catch_panic(|| self.operation.finish(result));
        for point in self.signals {
            if let Err(error) = result.clone().and_then(|()| point.semaphore.signal(point.value)) {
                point.semaphore.fail(error);
            }
        }
    }
}
