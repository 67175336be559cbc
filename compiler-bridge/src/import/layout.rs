//! Layouts that the client chose for parameters and results, which become transposes.

use ferrule_graph::{Builder, Graph};
use ferrule_program::{Dims, Signature, TensorType};
use itertools::Itertools;

use crate::error::{Result, ensure, unsupported};

/// The axes from major to minor, unless the mode leaves them in their own order.
pub(super) fn parse(mode: &str, rank: usize) -> Result<Option<Dims>> {
    if matches!(mode, "default" | "auto") {
        return Ok(None);
    }
    let listed = mode.trim_matches(['{', '}']).split_terminator(',').rev();
    let axes: Dims = listed.map(str::parse).try_collect().map_err(|_| {
        unsupported!("the layout {mode} is not supported: a layout may only order the axes")
    })?;
    ensure!(axes.iter().copied().sorted().eq(0..rank), "{mode} is not a layout of {rank} axes");
    Ok((!axes.is_sorted()).then_some(axes))
}

pub(crate) fn stored(ty: &TensorType, major_to_minor: Option<&Dims>) -> TensorType {
    let permuted = |axes: &Dims| axes.iter().map(|&axis| ty.shape[axis]).collect();
    let shape = major_to_minor.map_or_else(|| ty.shape.clone(), permuted);
    TensorType { element: ty.element, shape }
}

/// Makes a graph over the client's arrays take and give the signature's tensors.
pub(crate) fn apply(graph: Graph, signature: &Signature) -> Graph {
    let Signature { parameters, results, .. } = signature;
    if parameters.iter().chain(results).all(|port| port.major_to_minor.is_none()) {
        return graph;
    }
    let mut builder = Builder::new(parameters.iter().map(|port| port.ty.clone()).collect());
    let mut arguments = builder.parameters().collect_vec();
    for (index, port) in parameters.iter().enumerate() {
        if let Some(axes) = &port.major_to_minor {
            let shape = &graph.parameter_types()[index].shape;
            arguments[index] = builder.broadcast(arguments[index], axes, shape);
        }
    }
    let mut values = builder.inline(&graph, &arguments);
    for (value, port) in values.iter_mut().zip(results) {
        if let Some(axes) = &port.major_to_minor {
            *value = builder.transpose(*value, axes);
        }
    }
    builder.finish(&values)
}
