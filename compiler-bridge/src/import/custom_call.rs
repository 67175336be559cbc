//! The table of custom calls. One that is not in it goes to a handler of the client's.

use ferrule_graph::{Dims, Value};
use ferrule_program::{HostAttribute, HostCall};

use super::Site;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::host::{self, Layouts};
use crate::lower::shape;
use crate::mlir::{Attribute, Attributes, Decoded, MAX_NESTING};

pub(super) fn import(site: &mut Site) -> Result<Vec<Value>> {
    let target = site.attribute("call_target_name")?.text()?;
    if let Some(results) = super::library::named_call(site, &target) {
        return results;
    }
    match &*target {
        // Where and how data lies changes no value on one device.
        "Sharding"
        | "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "xla.sdy.FuncResultSharding"
        | "xla.sdy.GlobalToLocalShape"
        | "xla.sdy.LocalToGlobalShape"
        | "xla.sdy.PropagationBarrier"
        | "InspectSharding"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "MoveToHost"
        | "MoveToDevice"
        | "Pin"
        | "Unpin" => Ok(site.operands.clone()),
        "xla.sdy.ShardingGroup" => {
            Ok(site.operands.iter().copied().take(site.result_types.len()).collect())
        }
        "AllocateBuffer" | "CreateBuffer" => {
            Ok(site.result_types.iter().map(|ty| shape::zeros(site.b, ty)).collect())
        }
        "CustomSPMDPartitioning" => match site.attribute("called_computations")?.array()?[..] {
            [whole] => site.function(whole)?.call(site.b, &site.operands),
            _ => Err(invalid!("it does not name one function")),
        },
        "shape_assertion" => {
            let fails = site.b.splat_bits(site.first_operand()?) == Some(0);
            ensure!(!fails, "{}", site.attribute("error_message")?.text()?);
            Ok(Vec::new())
        }
        _ => call_handler(site, target.into_owned()),
    }
}

impl<'m> Site<'_, 'm> {
    /// A custom call's named attributes, from any of the places that clients put them in.
    pub fn configuration(&self) -> Result<Attributes<'m>> {
        let added =
            self.attributes.find("mhlo.backend_config").or(self.attributes.find("mhlo.attributes"));
        match added.map_or_else(|| self.attribute("backend_config"), Ok)?.decode()? {
            Decoded::Dictionary(entries) => Ok(entries),
            _ => Ok(Attributes::default()),
        }
    }
}

fn call_handler(site: &mut Site, target: String) -> Result<Vec<Value>> {
    let mut budget = MAX_ATTRIBUTE_BYTES;
    let attributes = host_attributes(&site.configuration()?, 0, &mut budget)?;
    let layouts = |name| -> Result<Vec<Dims>> {
        site.attribute(name)?.array()?.into_iter().map(Attribute::dims).collect()
    };
    let layouts =
        Layouts { operands: layouts("operand_layouts")?, results: layouts("result_layouts")? };
    let has_effects = site.attribute("has_side_effect")?.boolean()?;
    let call = HostCall::Custom { target, attributes, aliases: aliases(site)? };
    host::custom_call(site.b, call, has_effects, &site.operands, &site.result_types, &layouts)
}

/// Pairs of a result and an operand, counted with tuples flattened.
fn aliases(site: &Site) -> Result<Vec<(usize, usize)>> {
    let mut pairs = Vec::new();
    for alias in site.attribute("output_operand_aliases")?.array()? {
        let Decoded::Alias { result_path, operand, operand_path } = alias.decode()? else {
            return Err(invalid!("an alias is malformed"));
        };
        let operands = site.member_of_operand(operand, &operand_path)?;
        let results = site.member_of_results(&result_path)?;
        let operand_types = site.b.types(&site.operands[operands.clone()]);
        ensure!(operand_types == site.result_types[results.clone()], "an alias joins two types");
        pairs.extend(results.zip(operands));
    }
    Ok(pairs)
}

/// A few bytes of a file can stand for huge arrays, or for dictionaries that repeat one another.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 28;

fn host_attributes(
    dictionary: &Attributes,
    depth: usize,
    budget: &mut usize,
) -> Result<Vec<(String, HostAttribute)>> {
    let mut entries = Vec::new();
    for attribute in dictionary.iter() {
        let (name, decoded) = (attribute.name(), attribute.decode()?);
        let size = match &decoded {
            Decoded::Tensor(ty, _) => ty.bytes(),
            Decoded::String(text) => text.len(),
            _ => 0,
        };
        let left = budget.checked_sub(size_of::<(String, HostAttribute)>() + name.len() + size);
        *budget = left.filter(|_| depth < MAX_NESTING).ok_or_else(|| {
            unsupported!("its attributes take over 256 MiB or nest over {MAX_NESTING} deep")
        })?;
        let value = match decoded {
            Decoded::Scalar(ty, bits) => {
                HostAttribute::Scalar(ty, bits.to_le_bytes()[..ty.bytes()].into())
            }
            Decoded::Tensor(ty, literal) => HostAttribute::Array(
                ty.element,
                literal.0.iter().copied().cycle().take(size).collect(),
            ),
            Decoded::String(text) => HostAttribute::Text(text.into()),
            Decoded::Dictionary(inner) => {
                HostAttribute::Dictionary(host_attributes(&inner, depth + 1, budget)?)
            }
            _ => return Err(unsupported!("a handler cannot be given the attribute {name}")),
        };
        entries.push((name.into(), value));
    }
    Ok(entries)
}
