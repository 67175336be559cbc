//! The steps that run a program, and the memory that they use.

use serde::{Deserialize, Serialize};

use crate::{HostCall, Routine, TensorType};

/// Steps take effect in order; a runtime may overlap those whose memory does not conflict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The memory that each [`Slot`] names when a run starts.
    pub slots: Vec<Region>,
    /// The size of the run's one temporary allocation, whose first contents are arbitrary.
    pub arena_bytes: usize,
    pub steps: Vec<Step>,
}

/// An index into [`Plan::slots`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub storage: Storage,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Storage {
    /// A parameter that is not donated.
    Parameter(usize),
    /// A result. If it has a donor, it holds that parameter's value when the run starts.
    Result(usize),
    Constant(usize),
    Arena,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Dispatch(Dispatch),
    /// Copies between two regions of one size that do not overlap.
    Copy {
        from: Slot,
        to: Slot,
    },
    /// Exchanges the regions that two slots name, for the rest of the run. Both lie in the arena
    /// and have one size.
    Swap(Slot, Slot),
    /// No result overlaps an operand.
    Routine {
        routine: Routine,
        operands: Vec<Slot>,
        results: Vec<Slot>,
    },
    /// No result overlaps an operand.
    Host {
        call: HostCall,
        operands: Vec<(Slot, TensorType)>,
        results: Vec<(Slot, TensorType)>,
    },
    Repeat {
        count: u64,
        #[serde(deserialize_with = "crate::nested")]
        body: Vec<Step>,
    },
    /// Runs `condition`, and leaves if the byte in `predicate` is zero; else runs `body` and
    /// starts again.
    While {
        #[serde(deserialize_with = "crate::nested")]
        condition: Vec<Step>,
        predicate: Slot,
        #[serde(deserialize_with = "crate::nested")]
        body: Vec<Step>,
    },
    /// Runs the branch that the `i32` in `index` names, or the last if it names none.
    Case {
        index: Slot,
        #[serde(deserialize_with = "crate::nested")]
        branches: Vec<Vec<Step>>,
    },
}

/// Runs a kernel once for each workgroup of a grid, in any order or at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    /// An index into the kernels of the variant that was loaded.
    pub kernel: usize,
    /// Neighbours along the first axis touch neighbouring memory.
    pub workgroups: [u32; 3],
    pub bindings: Vec<Binding>,
    pub constants: Vec<u64>,
    /// Memory private to a workgroup while it runs.
    pub scratch_bytes: usize,
    /// A rough time for the whole grid on one CPU core.
    pub nanoseconds: u64,
    /// The client's names for what it computes, if it gave any.
    pub origin: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub slot: Slot,
    pub written: bool,
}
