//! The compiled form of a program: its plan, constants and executable variants.
//!
//! This is the leaf that the compiler and the runtime share. It holds plain data, and knows
//! neither how a program was compiled nor how it will run.

mod abi;
mod executable;
mod float_mode;
mod gpu_architecture;
mod gpu_features;
mod host_call;
mod launch;
mod plan;
mod product;
mod routine;
mod serialise;
mod spread;
mod target;
mod types;
mod validate;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use abi::*;
pub use executable::*;
pub use float_mode::*;
pub use gpu_architecture::*;
pub use gpu_features::*;
pub use host_call::*;
pub use launch::*;
pub use plan::*;
pub use product::*;
pub use routine::*;
pub use serialise::*;
pub use spread::*;
pub use target::*;
pub use types::*;
pub use validate::*;

/// All that one device needs to run a computation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub signature: Signature,
    /// Read-only data, addressed by [`Storage::Constant`].
    pub constants: Vec<Arc<[u8]>>,
    pub executable: Executable,
    pub plan: Plan,
    pub cost: Cost,
}

impl Program {
    /// Gives a copy of its one parameter, on any device.
    pub fn copy(ty: &TensorType) -> Self {
        let region = |storage| Region { storage, offset: 0, bytes: ty.bytes() };
        let ports = vec![Port::from(ty.clone())];
        Self {
            name: "copy".into(),
            signature: Signature {
                parameters: ports.clone(),
                results: ports,
                donors: vec![None],
                ..Signature::default()
            },
            constants: Vec::new(),
            executable: Executable::default(),
            plan: Plan {
                slots: vec![region(Storage::Parameter(0)), region(Storage::Result(0))],
                arena_bytes: 0,
                steps: vec![Step::Copy { from: Slot(0), to: Slot(1) }],
            },
            cost: Cost::default(),
        }
    }
}

/// What a caller passes and receives. Every tensor is dense and row-major.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub parameters: Vec<Port>,
    pub results: Vec<Port>,
    /// For each result, the donated parameter whose memory it takes over. The two have the same
    /// size in bytes, and no parameter stands here twice. All other parameters are only read.
    pub donors: Vec<Option<usize>>,
    /// Pairs of a result and an axis, of which only a leading part counts. The last results say how
    /// much: one `i32` scalar for each pair.
    pub dynamic_axes: Vec<(usize, usize)>,
    /// Present if the program runs on several devices. The ports are then those of one device.
    pub spread: Option<Spread>,
}

impl Signature {
    /// The parameters, less the device's number.
    pub fn visible_parameters(&self) -> &[Port] {
        &self.parameters[..self.parameters.len().saturating_sub(self.spread.iter().len())]
    }

    /// The results, less the sizes of dynamic axes.
    pub fn visible_results(&self) -> &[Port] {
        &self.results[..self.results.len().saturating_sub(self.dynamic_axes.len())]
    }
}

/// A parameter or a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub ty: TensorType,
    /// The client's name for the memory that holds it, such as `pinned_host`, if not the default.
    pub memory_kind: Option<String>,
    /// If the client chose a layout: for each axis of `ty`, which of the client's axes it is.
    pub major_to_minor: Option<Dims>,
}

impl From<TensorType> for Port {
    fn from(ty: TensorType) -> Self {
        Self { ty, memory_kind: None, major_to_minor: None }
    }
}

/// Estimates for one run. A loop without a known trip count is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub flops: f64,
    pub transcendentals: f64,
    pub bytes_accessed: f64,
}
