//! Command buffers: recorded once as plain data, and run with a binding table.

use std::any::Any;
use std::sync::Arc;

use ferrule_program::{Binding, Slot};

use crate::{Buffer, Event, Executable, QueueAffinity, Result, Span};

pub struct Recording {
    /// The queues on which it may run.
    pub affinity: QueueAffinity,
    /// The memory that each [`Slot`] names when a run starts.
    pub slots: Vec<Slice>,
    pub commands: Vec<Command>,
}

#[derive(Clone)]
pub struct Slice {
    pub source: Source,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Clone)]
pub enum Source {
    /// The same buffer in every run.
    Direct(Arc<Buffer>),
    /// An entry of the run's binding table.
    Indirect(usize),
}

/// Fills, copies and dispatches may overlap unless a barrier or an event stands between them.
/// Swaps, control flow and host functions act as barriers, as does the end of a list of commands.
pub enum Command {
    /// Repeats a pattern of 1, 2, 4 or 8 bytes, whose length divides that of the target.
    Fill {
        target: Slot,
        pattern: Vec<u8>,
    },
    /// Copies between two slices of one size that do not overlap.
    Copy {
        from: Slot,
        to: Slot,
    },
    Dispatch(Dispatch),
    Host {
        function: Box<dyn HostFunction>,
        kind: HostKind,
        arguments: Vec<Slot>,
    },
    Barrier,
    /// Marks the end of the commands before it.
    SignalEvent(Event),
    /// Holds later commands until the event, which an earlier command of this list or of an
    /// enclosing one signals.
    WaitEvent(Event),
    /// Exchanges what two slots of one size name, for the rest of the run.
    Swap(Slot, Slot),
    Repeat {
        count: u64,
        body: Vec<Command>,
    },
    /// Runs `condition`, and leaves if the first byte of `predicate` is zero; else runs `body` and
    /// starts again.
    While {
        condition: Vec<Command>,
        predicate: Slot,
        body: Vec<Command>,
    },
    /// Runs the branch that the `i32` in `index` names, or the last if it names none.
    Case {
        index: Slot,
        branches: Vec<Vec<Command>>,
    },
}

/// Runs a kernel once for each workgroup of a grid, in any order or at once.
pub struct Dispatch {
    pub executable: Arc<dyn Executable>,
    pub kernel: usize,
    pub workgroups: [u32; 3],
    pub bindings: Vec<Binding>,
    pub constants: Vec<u64>,
    /// Memory private to a workgroup while it runs. A GPU kernel declares its own instead.
    pub scratch_bytes: usize,
    /// A rough time for the whole grid on one of the device's units.
    pub nanoseconds: u64,
}

/// Host code in the middle of a command buffer. An error ends the run.
pub trait HostFunction: Send + Sync {
    /// # Safety
    /// `arguments` are host pointers to the memory of the command's slots.
    unsafe fn call(
        &self,
        arguments: &[*mut u8],
        workers: &dyn Workers,
        context: &dyn Any,
    ) -> Result<()>;

    /// What it does with an argument, so that a device with memory of its own moves no more.
    fn access(&self, _argument: usize) -> Access {
        Access::ReadWrite
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Sets all of it, and reads none of what it held.
    Write,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKind {
    /// Only computes, for about this long on one core, in the floating-point mode of kernels.
    Compute { nanoseconds: u64 },
    /// Runs in the host's floating-point mode, and may block, even on more work for this device.
    Blocking,
}

/// The host threads that a driver lends to host code.
pub trait Workers: Sync {
    fn concurrency(&self) -> usize;

    /// Calls `task` for each index below `count`, in any order or at once.
    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// The calling thread alone.
pub struct Serial;

impl Workers for Serial {
    fn concurrency(&self) -> usize {
        1
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(task);
    }
}

/// A recording in a driver's own form. Any number of runs may use it at once.
pub trait CommandBuffer: Any + Send + Sync {
    /// Whether a run is expected to end so soon that [`run_now`](Self::run_now) beats a
    /// submission. Never true with a [`HostKind::Blocking`] function.
    fn is_brief(&self) -> bool;

    /// Runs the commands, outside any queue, and returns when they have ended.
    ///
    /// # Safety
    /// As for [`Invocation::new`](crate::Invocation::new).
    unsafe fn run_now(&self, bindings: &[Span]) -> Result<()>;
}
