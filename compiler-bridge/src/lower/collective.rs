//! Collectives among the devices of a program.

use ferrule_graph::{
    Builder, Comparison, Directive, ElementType, Elementwise, Graph, Op, Region, TensorType, Value,
};
use ferrule_program::Groups;
use itertools::Itertools;

use super::closure::load;
use super::{check_axes, check_size, check_types, common_shape, shape};
use crate::error::{Result, ensure, invalid};

/// Lists of devices, of any lengths, in which each device stands once.
pub(crate) struct Members(pub Groups);

impl Members {
    /// From a table with a row of `width` for each group, in which -1 fills the shorter rows.
    pub fn listed(table: &[i64], width: usize, devices: usize) -> Result<Self> {
        let members = || table.iter().copied().filter(|&device| device != -1);
        ensure!(
            members().sorted().eq(0..devices as i64),
            "the groups do not hold each device once"
        );
        let group = |row: &[i64]| row.iter().filter_map(|&d| u32::try_from(d).ok()).collect_vec();
        Ok(Self(table.chunks(width).map(group).filter(|group| !group.is_empty()).collect()))
    }

    pub fn equal(&self) -> Result<Groups> {
        ensure!(self.0.iter().map(Vec::len).all_equal(), "the groups differ in size");
        Ok(self.0.clone())
    }
}

pub(crate) fn device_number(b: &mut Builder) -> Value {
    let op = Op::Spmd { directive: Directive::DeviceNumber, region: None };
    b.add_one(op, &[], TensorType::scalar(ElementType::I32))
}

/// For each device, its source among pairs of a source and a target.
pub(crate) fn sources(
    pairs: impl Iterator<Item = (i64, i64)>,
    devices: usize,
) -> Result<Vec<Option<u32>>> {
    let mut sources = vec![None; devices];
    for (source, target) in pairs {
        let free = usize::try_from(target).ok().and_then(|target| sources.get_mut(target));
        let free = free.filter(|free| free.is_none() && (0..devices as i64).contains(&source));
        *free.ok_or_else(|| invalid!("{source} cannot send to {target}"))? = Some(source as u32);
    }
    Ok(sources)
}

/// `x` of each device's source, or `otherwise` on a device that has none.
fn take_or(
    b: &mut Builder,
    x: Value,
    sources: &[Option<u32>],
    choices: impl FnOnce(&mut Builder, Value) -> [Value; 2],
) -> Value {
    let own_if_none = sources.iter().zip(0..).map(|(source, own)| source.unwrap_or(own));
    let taken = b.permute(x, &own_if_none.collect_vec());
    let (device, choices) = (device_number(b), choices(b, taken));
    b.select_by_device(device, sources.iter().map(Option::is_some), choices)
}

/// A device without a source gets zeros.
pub(crate) fn permute(b: &mut Builder, x: Value, sources: &[Option<u32>]) -> Value {
    let zeros = shape::zeros(b, &b.ty(x).clone());
    take_or(b, x, sources, |_, taken| [taken, zeros])
}

/// The combiner is for the elements of `x`.
pub(crate) fn all_reduce(
    b: &mut Builder,
    x: Value,
    members: &Members,
    combiner: &Region,
) -> Result<Value> {
    if let Ok(groups) = members.equal() {
        let op =
            Op::Spmd { directive: Directive::AllReduce(groups), region: Some(combiner.clone()) };
        return Ok(b.add_one(op, &[x], b.ty(x).clone()));
    }
    let sizes = || members.0.iter().map(Vec::len);
    let mut total = x;
    for turn in 0..sizes().max().unwrap_or(0) {
        let mut sources = vec![None; sizes().sum()];
        for group in members.0.iter() {
            group.iter().for_each(|&device| sources[device as usize] = group.get(turn).copied());
        }
        total = take_or(b, x, &sources, |b, taken| match turn {
            0 => [taken; 2],
            _ => [b.apply_combiner(combiner, &[total, taken])[0], total],
        });
    }
    Ok(total)
}

fn check_shares(b: &Builder, x: Value, axis: usize, groups: &Groups) -> Result<()> {
    check_axes(&[axis], b.ty(x).rank())?;
    ensure!(
        b.shape(x)[axis].is_multiple_of(groups[0].len()),
        "a group does not divide axis {axis}"
    );
    Ok(())
}

/// The combiner is for the elements of `x`.
pub(crate) fn reduce_scatter(
    b: &mut Builder,
    x: Value,
    axis: usize,
    groups: &Groups,
    combiner: &Region,
) -> Result<Value> {
    check_shares(b, x, axis, groups)?;
    Ok(b.reduce_scatter(&[x], axis, groups, combiner)[0])
}

pub(crate) fn all_gather(b: &mut Builder, x: Value, axis: usize, groups: &Groups) -> Result<Value> {
    check_axes(&[axis], b.ty(x).rank())?;
    check_size(&[&[groups[0].len()], b.shape(x)].concat())?;
    Ok(b.all_gather(x, axis, groups))
}

pub(crate) fn all_to_all(
    b: &mut Builder,
    x: Value,
    [split, join]: [usize; 2],
    groups: &Groups,
) -> Result<Value> {
    check_shares(b, x, split, groups)?;
    check_axes(&[join], b.ty(x).rank())?;
    Ok(b.all_to_all(x, split, join, groups))
}

/// Each of `xs` from the member whose place in the group is that entry of `roots`.
pub(crate) fn broadcast_from(
    b: &mut Builder,
    xs: &[Value],
    roots: Value,
    groups: &Groups,
) -> Result<Vec<Value>> {
    check_types(b, &[roots], &[TensorType::new(ElementType::I32, &[xs.len()])], "the roots")?;
    let from_root = |(index, &x): (usize, &Value)| {
        check_size(&[&[groups[0].len()], b.shape(x)].concat())?;
        let (stack, root) = (b.stack_members(x, groups), b.slice(roots, 0, index, 1));
        let root = b.reshape(root, &[]);
        Ok(load(b, stack, root))
    };
    xs.iter().enumerate().map(from_root).collect()
}

/// Each member has some slices of its rows for each other. Sizes are known only at run time, so
/// every member is sent all the rows, and picks its own.
pub(crate) fn ragged_all_to_all(
    b: &mut Builder,
    [x, output, sources, sizes, targets, _]: [Value; 6],
    groups: &Groups,
) -> Result<Value> {
    let (shape, lists) = (b.dims(output), [sources, sizes, targets]);
    let fits = b.element(x) == b.element(output)
        && b.shape(x).get(1..).is_some_and(|row| Some(row) == shape.get(1..))
        && lists.iter().all(|&list| b.element(list).is_integer());
    let (true, &[slices]) = (fits, &common_shape(b, &lists)?[..]) else {
        return Err(invalid!("its operands do not fit each other"));
    };
    check_shares(b, sizes, 0, groups)?;
    let (rows, table) = (b.shape(x)[0], [slices, shape[0]]);
    check_size(&table)?;
    if rows == 0 || slices == 0 {
        return Ok(output);
    }
    let index = if i32::try_from(rows * groups[0].len()).is_ok() {
        ElementType::I32
    } else {
        ElementType::I64
    };
    let [sources, sizes, targets] = lists.map(|list| {
        let list = b.convert(list, index);
        let received = b.all_to_all(list, 0, 0, groups);
        b.broadcast(received, &[0], &table)
    });
    let (slice, row) = (b.iota(index, 0, &table), b.iota(index, 1, &table));
    let [each, rows, zero, none] = [slices / groups[0].len(), rows, 0, usize::MAX]
        .map(|number| b.integer_like(row, number as i128));
    let sender = b.binary(Elementwise::Div, slice, each);
    let (first, within) =
        (b.binary(Elementwise::Mul, sender, rows), b.binary(Elementwise::Sub, row, targets));
    let start = b.binary(Elementwise::Add, first, sources);
    let origin = b.binary(Elementwise::Add, start, within);
    let (is_after, is_before) =
        (b.compare(Comparison::Ge, within, zero), b.compare(Comparison::Lt, within, sizes));
    let is_inside = b.binary(Elementwise::And, is_after, is_before);
    let origin = b.select(is_inside, origin, none);
    let none = b.splat(index, u128::MAX, &[]);
    let origin = b.reduce(&[origin], &[none], &[0], Graph::combiner(Elementwise::Max, index))[0];

    let (all, origin) = (all_gather(b, x, 0, groups)?, b.broadcast(origin, &[0], &shape));
    let (taken, zero) = (b.take_along(all, origin, 0), b.integer_like(origin, 0));
    let is_written = b.compare(Comparison::Ge, origin, zero);
    Ok(b.select(is_written, taken, output))
}
