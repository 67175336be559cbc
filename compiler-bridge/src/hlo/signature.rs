//! What a module and its compile options say about the entry's parameters and results.

use std::sync::Arc;

use ferrule_graph::{Builder, Dims, ElementType, Graph, TensorType};
use ferrule_program::{Placement, Port, Signature, Spread};

use super::Function;
use super::proto::{Module, Shape};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::import::signature::{can_donate, pair_donors};
use crate::import::{MAX_DEVICES, layout};
use crate::{CompileOptions, Imported};

pub(super) fn finish(
    module: &Module,
    main: Function,
    options: &CompileOptions,
) -> Result<Imported> {
    let Function { closure, parameters, result, result_axes, .. } = main;
    if parameters.iter().flat_map(Shape::leaves).any(|leaf| leaf.is_dynamic.contains(&true)) {
        return Err(unsupported!("a parameter has a dynamic axis, which is not supported"));
    }
    let (graph, spread) = replicate(Arc::unwrap_or_clone(closure.graph), options.replicas)?;
    let mut signature = Signature {
        parameters: ports(graph.parameter_types(), &options.layouts.parameters)?,
        results: ports(&graph.types(&graph.results), options.layouts.result.as_slice())?,
        donors: vec![None; graph.results.len()],
        dynamic_axes: result_axes.0,
        spread,
    };

    let firsts: Vec<usize> = parameters
        .iter()
        .scan(0, |next, shape| Some(std::mem::replace(next, *next + shape.leaf_count())))
        .collect();
    let parameter = |number: i64, path: &[i64]| {
        let shape = parameters.get(number as usize);
        let member =
            shape.ok_or_else(|| invalid!("there is no parameter {number}"))?.member(path)?;
        Ok(member.map({
            let first = firsts[number as usize];
            move |leaf| first + leaf
        }))
    };
    let mut unpaired = Vec::new();
    let mut is_donated = vec![false; signature.parameters.len()];
    let mut is_new = |&parameter: &usize| !std::mem::replace(&mut is_donated[parameter], true);
    for alias in &module.aliases.entries {
        let donors = parameter(alias.parameter, &alias.parameter_path)?;
        for (parameter, result) in donors.zip(result.member(&alias.result_path)?) {
            ensure!(
                is_new(&parameter) && can_donate(&signature, parameter, result),
                "parameter {parameter} cannot give its memory to result {result}"
            );
            signature.donors[result] = Some(parameter);
        }
    }
    for donor in &module.donors.entries {
        unpaired.extend(parameter(donor.parameter, &donor.parameter_path)?.filter(&mut is_new));
    }
    pair_donors(&mut signature, unpaired);
    Ok(Imported { name: module.name.clone(), graph: layout::apply(graph, &signature), signature })
}

/// PyTorch/XLA compiles a replica for every device, and then runs one of them at a time.
fn replicate(graph: Graph, devices: usize) -> Result<(Graph, Option<Spread>)> {
    if devices == 1 {
        return Ok((graph, None));
    } else if devices > MAX_DEVICES {
        return Err(unsupported!("{devices} replicas are not supported"));
    }
    let (types, number) = (graph.parameter_types(), TensorType::scalar(ElementType::I32));
    let mut b = Builder::new([types, &[number]].concat());
    let results = b.inline(&graph, &graph.parameters().collect::<Vec<_>>());
    let whole = |ty: &TensorType| Placement {
        tiles: Dims::from_elem(1, ty.rank()),
        holders: (0..devices as u32).collect(),
    };
    let spread = Spread {
        devices,
        are_replicas: true,
        parameters: types.iter().map(whole).collect(),
        results: b.types(&results).iter().map(whole).collect(),
    };
    Ok((b.finish(&results), Some(spread)))
}

/// A tensor that `layouts` does not reach is row-major.
fn ports(types: &[TensorType], layouts: &[Shape]) -> Result<Vec<Port>> {
    let mut layouts = layouts.iter().flat_map(Shape::leaves);
    let port = |ty: &TensorType| {
        let major_to_minor = layouts.next().map_or(Ok(None), Shape::order)?;
        let fits = major_to_minor.as_ref().is_none_or(|axes| axes.len() == ty.rank());
        ensure!(fits, "the compile options have a layout that does not fit {ty}");
        let stored = layout::stored(ty, major_to_minor.as_ref());
        Ok(Port { major_to_minor, ..stored.into() })
    };
    types.iter().map(port).collect()
}
