//! The operations that mean more on several devices than on one, and the partitioning of `main`.

use std::sync::Arc;

use ferrule_graph::{
    Builder, Constraint, Directive, ElementType, Graph, Op, Region, Sharding, TensorType, Value,
    partition,
};
use ferrule_program::Spread;
use itertools::Itertools;

use super::Site;
use super::meshes::Meshes;
use crate::CompileOptions;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::collective::{self, Members};
use crate::lower::{checked_shape, elementwise};
use crate::mlir::{Attribute, Attributes};

type Import = fn(&mut Site) -> Result<Vec<Value>>;

pub(super) fn operation(site: &Site) -> Option<Import> {
    let are_replicas = site.importer.meshes.as_ref()?.are_replicas;
    Some(match (site.name.dialect, site.name.base) {
        ("sdy", "sharding_constraint" | "reshard") if !are_replicas => constrain,
        ("sdy", "manual_computation") if !are_replicas => manual,
        ("vhlo", name @ ("partition_id" | "replica_id"))
            if (name == "replica_id") == are_replicas =>
        {
            |site| {
                let number = collective::device_number(site.b);
                Ok(vec![site.b.convert(number, ElementType::U32)])
            }
        }
        ("vhlo", "all_reduce") => |site| {
            let (members, combiner) = (site.members()?, combiner(site)?);
            each(site, |b, x| collective::all_reduce(b, x, &members, &combiner))
        },
        ("vhlo", "reduce_scatter") => |site| {
            let (groups, axis) = (site.members()?.equal()?, site.size("scatter_dimension")?);
            let combiner = combiner(site)?;
            each(site, |b, x| collective::reduce_scatter(b, x, axis, &groups, &combiner))
        },
        ("vhlo", "all_gather") => |site| {
            let (groups, axis) = (site.members()?.equal()?, site.size("all_gather_dim")?);
            each(site, |b, x| collective::all_gather(b, x, axis, &groups))
        },
        ("vhlo", "all_to_all") => |site| {
            let axes = [site.size("split_dimension")?, site.size("concat_dimension")?];
            let groups = site.members()?.equal()?;
            each(site, |b, x| collective::all_to_all(b, x, axes, &groups))
        },
        ("vhlo", "collective_permute") => |site| {
            let pairs = site.attribute("source_target_pairs")?.device_numbers()?;
            let sources = collective::sources(pairs.into_iter().tuples(), site.devices())?;
            each(site, |b, x| Ok(collective::permute(b, x, &sources)))
        },
        ("vhlo", "collective_broadcast") => broadcast,
        ("vhlo", "cross-replica-sum" | "collective_reduce") => {
            |_| Err(unsupported!("the operation is not supported on several devices"))
        }
        ("vhlo", "custom_call") => match site.attribute("call_target_name").ok()?.string().ok()? {
            b"ragged_all_to_all" => |site| {
                let groups = site.members_in(&site.configuration()?)?.equal()?;
                Ok(vec![collective::ragged_all_to_all(site.b, site.operands()?, &groups)?])
            },
            b"SPMDFullToShardShape" | b"SPMDShardToFullShape" => |_| Err(needs_shardy()),
            _ => return None,
        },
        _ => return None,
    })
}

fn needs_shardy() -> crate::Error {
    unsupported!("only Shardy's shardings are supported: turn on jax_use_shardy_partitioner")
}

impl<'m> Site<'_, 'm> {
    fn meshes(&mut self) -> &mut Meshes<'m> {
        self.importer.meshes.as_mut().expect("the module spans several devices")
    }

    fn devices(&mut self) -> usize {
        self.meshes().mesh.devices()
    }

    fn members(&mut self) -> Result<Members> {
        self.members_in(&self.module.attributes(self.operation)?)
    }

    /// A channel makes a collective run across partitions, and its absence across replicas.
    fn members_in(&mut self, attributes: &Attributes<'m>) -> Result<Members> {
        let (table, devices) = (attributes.get("replica_groups")?, self.devices());
        let flag = |name| attributes.find(name).map(Attribute::integer).transpose();
        let (has_channel, global) = (flag("channel_id")? > Some(0), flag("use_global_device_ids")?);
        if self.meshes().are_replicas {
            if has_channel && global.is_none() {
                return Members::listed(&(0..devices as i64).collect_vec(), 1, devices);
            }
        } else if !has_channel || global == Some(0) {
            let size = if has_channel { devices } else { 1 };
            return Members::listed(&(0..devices as i64).collect_vec(), size, devices);
        }
        if let Some((mesh, axes)) = table.groups_by_axes()? {
            let axes = self.meshes().axes(&mesh, &axes)?;
            return Ok(Members(self.meshes().mesh.groups(&axes)));
        }
        match table.device_numbers()? {
            numbers if numbers.is_empty() => {
                Members::listed(&(0..devices as i64).collect_vec(), devices, devices)
            }
            numbers => {
                Members::listed(&numbers, table.tensor()?.0.shape.last().map_or(1, |&n| n), devices)
            }
        }
    }
}

fn each(
    site: &mut Site,
    lower: impl Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    let elements = site.result_types.iter().map(|ty| ty.element).collect_vec();
    let operands = site.operands.get(..elements.len()).unwrap_or_default();
    let operands = elementwise::convert_each(site.b, operands, &elements)?;
    operands.into_iter().map(|x| lower(site.b, x)).collect()
}

fn combiner(site: &mut Site) -> Result<Region> {
    let region = site.region(0)?;
    let element = region.combined_elements(1)?[0];
    ensure!(
        site.result_types.iter().all(|ty| ty.element == element),
        "the region combines {element}"
    );
    region.as_combiner().ok_or_else(|| unsupported!("the region is not elementwise"))
}

fn broadcast(site: &mut Site) -> Result<Vec<Value>> {
    if site.attributes.find("has_dynamic_root").map_or(Ok(false), Attribute::boolean)? {
        let groups = site.members()?.equal()?;
        let (&roots, xs) =
            site.operands.split_last().ok_or_else(|| invalid!("it has no operands"))?;
        return collective::broadcast_from(site.b, xs, roots, &groups);
    }
    let Members(groups) = site.members()?;
    let pairs =
        groups.iter().flat_map(|group| group.iter().map(|&to| (group[0].into(), to.into())));
    let sources = collective::sources(pairs, site.devices())?;
    each(site, |b, x| Ok(collective::permute(b, x, &sources)))
}

fn constrain(site: &mut Site) -> Result<Vec<Value>> {
    let ([x], attribute) = (site.operands()?, site.attribute("sharding")?.sharding()?);
    let ty = site.b.ty(x).clone();
    let constraint = site.meshes().constraint(&attribute, ty.rank())?;
    if constraint == Constraint::uniform(ty.rank(), true) || ty.element_count() <= 1 {
        return Ok(vec![x]);
    }
    let op = Op::Spmd { directive: Directive::Constrain(constraint), region: None };
    Ok(vec![site.b.add_one(op, &[x], ty)])
}

fn manual(site: &mut Site) -> Result<Vec<Value>> {
    let inputs = site.attribute("in_shardings")?.shardings()?;
    let outputs = site.attribute("out_shardings")?.shardings()?;
    let names = site.attribute("manual_axes")?.manual_axes()?;
    let axes = match inputs.iter().chain(&outputs).next() {
        Some(first) => site.meshes().axes(&first.mesh, &names)?,
        None => site.meshes().axes_in_any_mesh(&names)?,
    };
    let [region] = &site.operation.regions[..] else {
        return Err(invalid!("it does not have one region"));
    };
    ensure!(region.captures.is_empty(), "its region uses values from outside");
    let enclosing = site.importer.manual_axes.clone();
    let all = [&enclosing[..], &axes].concat();
    ensure!(site.meshes().mesh.are_independent(&all), "an axis is manual twice over");

    // The declared types are another dialect's, so they are worked out from the operands.
    let operand_types = site.b.types(&site.operands);
    let operands = site.meshes().manual_shardings(&inputs, &operand_types, &axes)?;
    let tile = |(sharding, ty): (&Sharding, _)| site.meshes().tile(sharding, ty);
    let mut inner = Builder::new(operands.iter().zip(&operand_types).map(tile).try_collect()?);
    let arguments = inner.parameters().collect_vec();
    site.importer.manual_axes = all.into();
    let yielded = site.importer.region(&mut inner, region, &arguments)?;
    site.importer.manual_axes = enclosing;

    let mut types = inner.types(&yielded);
    let results = site.meshes().manual_shardings(&outputs, &types, &axes)?;
    for (ty, sharding) in types.iter_mut().zip(&results) {
        let extents = ty.shape.iter().zip(&sharding.0);
        let whole = extents.map(|(&n, axes)| n as i128 * site.meshes().mesh.size(axes) as i128);
        ty.shape = checked_shape(whole)?;
    }
    let body = Arc::new(inner.finish(&yielded));
    let directive = Directive::Manual { axes, operands, results };
    Ok(site.b.add(Op::Spmd { directive, region: Some(body) }, &site.operands, &types).to_vec())
}

/// The graph that each device runs, for `main` and the attributes of its parameters and results.
pub(super) fn partition_main<'m>(
    meshes: &mut Meshes<'m>,
    mut graph: Graph,
    [inputs, outputs]: [&[Attributes<'m>]; 2],
    options: &CompileOptions,
) -> Result<(Graph, Spread)> {
    ferrule_graph::verify(&graph).map_err(|error| invalid!("the program is ill-typed: {error}"))?;
    let (devices, are_replicas) = (meshes.mesh.devices(), meshes.are_replicas);
    // JAX spells a parameter's sharding in a mesh of its own choosing, and raises if it cannot.
    let has_one_mesh = meshes.client_meshes().iter().filter(|axes| !axes.is_empty()).all_equal();
    let free_parameters = if has_one_mesh { &options.free_parameters[..] } else { &[] };
    let mut constraints = |types: &[TensorType], attributes: &[Attributes<'m>], free: &[bool]| {
        let constraint = |(index, (ty, attributes)): (usize, (&TensorType, &Attributes<'m>))| {
            let constraint = match attributes.find("sdy.sharding") {
                _ if are_replicas => Constraint::uniform(ty.rank(), false),
                Some(attribute) => meshes.constraint(&attribute.sharding()?, ty.rank())?,
                None if attributes.find("mhlo.sharding").is_some() => return Err(needs_shardy()),
                None => {
                    let is_free = free.get(if free.len() == 1 { 0 } else { index });
                    Constraint::uniform(ty.rank(), is_free == Some(&true))
                }
            };
            meshes.tile(&constraint.sharding, ty).map(|_| constraint)
        };
        types.iter().zip(attributes).enumerate().map(constraint).collect::<Result<Vec<_>>>()
    };
    let parameters = constraints(graph.parameter_types(), inputs, free_parameters)?;
    let results = constraints(&graph.types(&graph.results), outputs, &options.free_results)?;
    if are_replicas {
        graph = wholly_manual(meshes, graph);
    }
    let parted = partition(&graph, &meshes.mesh, &meshes.client_meshes(), &parameters, &results);
    let (parameters, results) = (parted.parameters, parted.results);
    Ok((parted.graph, Spread { devices, are_replicas, parameters, results }))
}

fn wholly_manual(meshes: &mut Meshes, graph: Graph) -> Graph {
    let order = (0..meshes.mesh.devices() as u32).collect_vec();
    let axes = meshes.mesh.declare(&[order.len()], &order).expect("it is the first mesh").remove(0);
    let whole = |types: &[TensorType]| types.iter().map(|ty| Sharding::whole(ty.rank())).collect();
    let (mut b, types) =
        (Builder::new(graph.parameter_types().into()), graph.types(&graph.results));
    let directive = Directive::Manual {
        axes,
        operands: whole(graph.parameter_types()),
        results: whole(&types),
    };
    let op = Op::Spmd { directive, region: Some(Arc::new(graph)) };
    let results = b.add(op, &b.parameters().collect_vec(), &types);
    b.finish(&results)
}
