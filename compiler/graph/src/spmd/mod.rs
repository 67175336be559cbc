//! Turns a graph over whole arrays into the one graph that every device runs on its own tiles.
//!
//! [`rule`] says along which axes an operation can be cut. [`propagate`] follows those rules from
//! the client's annotations to a sharding for every value, and [`split`] and [`apply`] rewrite each
//! operation for its tiles. A sharding is only a choice of where to compute, so none gives a wrong result:
//! where an operand lies otherwise than its user needs, [`reshard`] moves it.
//!
//! Tiles are always equal. An axis that the devices do not divide is cut by as many of them as do,
//! and repeated on the rest.

mod apply;
mod collectives;
mod indexing;
mod mesh;
mod propagate;
mod reshard;
mod rule;
mod sharding;
mod split;

use ferrule_program::{Groups, Placement};
use serde::{Deserialize, Serialize};

use crate::{Graph, TensorType};
pub use mesh::{Axes, Mesh};
pub use sharding::{Constraint, Sharding};

/// An operation that exists only until its graph is partitioned.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Directive {
    /// The operand itself, which is to lie as the constraint says.
    Constrain(Constraint),
    /// The device's number, as an `i32` scalar.
    DeviceNumber,
    /// Combines the operands of each group's members, in order. The region is the combiner.
    AllReduce(Groups),
    /// Runs the region on the operands' tiles along some mesh axes, and joins its results. The
    /// region's values differ freely along those axes, and may be sharded along the others.
    Manual { axes: Axes, operands: Vec<Sharding>, results: Vec<Sharding> },
}

/// A graph that takes the tiles of the parameters and then the device's number.
pub struct Partitioned {
    pub graph: Graph,
    pub parameters: Vec<Placement>,
    pub results: Vec<Placement>,
}

/// The graph is valid, and the constraints on its parameters and results cut them evenly. Where
/// those leave a choice, it is made in whole axes of one of the `client_meshes`.
pub fn partition(
    graph: &Graph,
    mesh: &Mesh,
    client_meshes: &[Vec<Axes>],
    parameters: &[Constraint],
    results: &[Constraint],
) -> Partitioned {
    let plan = propagate::propagate(graph, mesh, client_meshes, parameters, results);
    let place = |shardings: &[Sharding]| shardings.iter().map(|s| s.placement(mesh)).collect();
    Partitioned {
        graph: split::split(graph, mesh, &plan),
        parameters: place(&plan.parameters),
        results: place(&plan.results),
    }
}

impl Directive {
    /// Whether a node may have these types. What needs the mesh is left to whoever has it.
    pub(crate) fn fits(
        &self,
        region: Option<&Graph>,
        operand_types: &[TensorType],
        result_types: &[TensorType],
    ) -> bool {
        let have_ranks = |shardings: &[Sharding], types: &[TensorType]| {
            shardings.iter().map(|sharding| sharding.0.len()).eq(types.iter().map(TensorType::rank))
        };
        match (self, region, operand_types) {
            (Self::Constrain(constraint), None, [x]) => {
                result_types == operand_types && constraint.sharding.0.len() == x.rank()
            }
            (Self::DeviceNumber, None, []) => result_types == [split::number_type()],
            (Self::AllReduce(_), Some(_), [_]) => result_types == operand_types,
            (Self::Manual { operands, results, .. }, Some(body), _) => {
                have_ranks(operands, operand_types)
                    && have_ranks(operands, body.parameter_types())
                    && have_ranks(results, result_types)
                    && body.results.len() == results.len()
            }
            _ => false,
        }
    }
}
