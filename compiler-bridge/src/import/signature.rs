//! What the main function's attributes say about its parameters and results.

use ferrule_graph::Graph;
use ferrule_program::{Port, Signature};

use super::layout;
use crate::error::{Result, ensure};
use crate::mlir::{Attribute, Attributes, Module, Operation, ValueId};

/// The attributes of each parameter, and those of each result.
pub(super) fn port_attributes<'m>(
    module: &'m Module<'m>,
    main: &Operation,
    graph: &Graph,
) -> Result<[Vec<Attributes<'m>>; 2]> {
    let (attributes, body) = (module.attributes(main)?, &main.regions[0]);
    let returned = body.operations.last().into_iter().flat_map(|last| last.operands.clone());
    let inputs = per_tensor(module, attributes.get("arg_attrs")?, body.arguments.clone())?;
    let outputs = per_tensor(module, attributes.get("res_attrs")?, returned)?;
    ensure!(outputs.len() == graph.results.len(), "main's results do not match their types");
    Ok([inputs, outputs])
}

pub(super) fn read(
    graph: &Graph,
    inputs: &[Attributes],
    outputs: &[Attributes],
) -> Result<Signature> {
    let port = |(ty, attributes): (&ferrule_graph::TensorType, &Attributes)| {
        let kind = attributes.find("mhlo.memory_kind").map(Attribute::text).transpose()?;
        let memory_kind = kind.filter(|kind| kind != "device").map(String::from);
        let mode = attributes.find("mhlo.layout_mode").map(Attribute::text).transpose()?;
        let major_to_minor = mode.map_or(Ok(None), |mode| layout::parse(&mode, ty.rank()))?;
        Ok(Port { ty: layout::stored(ty, major_to_minor.as_ref()), memory_kind, major_to_minor })
    };
    let parameters = graph.parameter_types().iter().zip(inputs).map(port);
    let results = graph.results.iter().map(|&result| graph.ty(result)).zip(outputs).map(port);
    let mut signature = Signature {
        parameters: parameters.collect::<Result<_>>()?,
        results: results.collect::<Result<_>>()?,
        donors: vec![None; graph.results.len()],
        ..Signature::default()
    };

    let mut unpaired = Vec::new();
    for (parameter, attributes) in inputs.iter().enumerate() {
        if let Some(result) = attributes.find("tf.aliasing_output") {
            let result = result.size()?;
            ensure!(
                can_donate(&signature, parameter, result),
                "parameter {parameter} cannot give its memory to result {result}"
            );
            signature.donors[result] = Some(parameter);
        } else if attributes.find("jax.buffer_donor").map_or(Ok(false), Attribute::boolean)? {
            unpaired.push(parameter);
        }
    }
    pair_donors(&mut signature, unpaired);
    Ok(signature)
}

/// Each value's dictionary, once for each tensor in it. The array is empty if they all are.
fn per_tensor<'m>(
    module: &Module,
    dictionaries: Attribute<'m>,
    values: impl Iterator<Item = ValueId>,
) -> Result<Vec<Attributes<'m>>> {
    let mut dictionaries = dictionaries.array()?.into_iter();
    let mut all = Vec::new();
    for value in values {
        let dictionary = dictionaries.next();
        for _ in 0..module.leaf_count(module.type_of(value))? {
            all.push(dictionary.map(Attribute::dictionary).transpose()?.unwrap_or_default());
        }
    }
    Ok(all)
}

pub(crate) fn can_donate(signature: &Signature, parameter: usize, result: usize) -> bool {
    signature.donors.get(result) == Some(&None)
        && signature.results[result].ty.bytes() == signature.parameters[parameter].ty.bytes()
}

/// Gives each donor a free result in the same memory: of its own type, or else of its size.
pub(crate) fn pair_donors(signature: &mut Signature, mut donors: Vec<usize>) {
    for same_type in [true, false] {
        donors.retain(|&parameter| {
            let port = &signature.parameters[parameter];
            let taker = signature.results.iter().enumerate().position(|(result, taker)| {
                can_donate(signature, parameter, result)
                    && taker.memory_kind == port.memory_kind
                    && (taker.ty == port.ty || !same_type)
            });
            taker.inspect(|&result| signature.donors[result] = Some(parameter)).is_none()
        });
    }
}
