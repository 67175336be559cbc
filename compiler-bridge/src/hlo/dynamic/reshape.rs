//! Reshapes, which move elements when a dynamic axis is not the outermost of those that merge.

use std::ops::Range;

use ferrule_graph::{Builder, ElementType, Elementwise, Value};
use ferrule_program::row_major_strides;
use itertools::Itertools;

use super::{Array, Sizes, within_bound};
use crate::error::{Result, ensure, unsupported};
use crate::hlo::operations::Site;
use crate::lower::bits::with;
use crate::lower::shape;

/// A `dynamic-reshape`, whose further operands are the size of each axis.
pub(super) fn to_sizes(site: &mut Site, x: &Array, sizes: &[Array]) -> Result<Array> {
    let bounds = site.result_type()?.shape;
    ensure!(sizes.len() == bounds.len(), "it does not have a size for each axis");
    let mut all = Sizes::new();
    for (axis, size) in sizes.iter().enumerate() {
        let size = within_bound(site.b, size.data, bounds[axis])?;
        if site.instruction.shape.is_dynamic.get(axis) == Some(&true) {
            all.push((axis, size));
        }
    }
    rearrange(site.b, x, &bounds, all)
}

/// A `reshape`, where one axis of each group of result axes takes up what the operand's lack.
pub(super) fn to_bounds(site: &mut Site, x: &Array) -> Result<Array> {
    let (b, bounds) = (&mut *site.b, site.result_types[0].shape.clone());
    let declared = &site.instruction.shape.is_dynamic;
    let mut sizes = Sizes::new();
    for (from, to) in groups(&b.dims(x.data), &bounds) {
        if from.clone().all(|axis| x.dynamic_size(axis).is_none()) {
            continue;
        }
        let marked = to.clone().filter(|&axis| declared.get(axis) == Some(&true)).exactly_one();
        let long = to.clone().filter(|&axis| bounds[axis] != 1).exactly_one();
        let Some(axis) = marked.ok().or(long.ok()) else {
            return Err(unsupported!("it is not clear which axis of the result is dynamic"));
        };
        let others = to.filter(|&other| other != axis).map(|other| bounds[other] as i128).product();
        let count = product(b, x, from)?;
        sizes.push((axis, with(b, Elementwise::Div, count, others)));
    }
    rearrange(b, x, &bounds, sizes)
}

/// The shortest runs of axes that hold as many elements on both sides. An axis of extent 1 joins
/// the next run, or the last.
fn groups(from: &[usize], to: &[usize]) -> Vec<(Range<usize>, Range<usize>)> {
    let count = |shape: &[usize]| shape.iter().product::<usize>();
    let (mut groups, mut start) = (Vec::new(), (0, 0));
    for end in (1..from.len()).filter(|&end| from[end - 1] > 1 && count(&from[end..]) > 1) {
        if let Some(other) = (1..to.len()).find(|&n| count(&to[..n]) == count(&from[..end])) {
            groups.push((start.0..end, start.1..other));
            start = (end, other);
        }
    }
    groups.push((start.0..from.len(), start.1..to.len()));
    groups
}

fn product(b: &mut Builder, x: &Array, mut axes: Range<usize>) -> Result<Value> {
    let one = b.splat(ElementType::I32, 1, &[]);
    axes.try_fold(one, |product, axis| {
        let size = x.size(b, axis)?;
        Ok(b.binary(Elementwise::Mul, product, size))
    })
}

fn rearrange(b: &mut Builder, x: &Array, bounds: &[usize], sizes: Sizes) -> Result<Array> {
    use Elementwise::{Add, Div, Mul, Rem};
    let (extents, reshaped) = (b.dims(x.data), shape::reshape(b, x.data, bounds)?);
    let result = Array::new(b, reshaped, sizes);
    let only_leads = |x: &Array, shape: &[usize]| {
        x.sizes.iter().all(|&(axis, _)| shape[..axis].iter().all(|&extent| extent == 1))
    };
    let count = bounds.iter().product();
    if count == 0 || only_leads(x, &extents) && only_leads(&result, bounds) {
        return Ok(result);
    }
    ensure!(i32::try_from(count).is_ok(), "{count} elements are too many for a dynamic shape");

    // Each element's number among those that count, and from that its place in the operand.
    let mut number = b.splat(ElementType::I32, 0, bounds);
    let mut place = number;
    for axis in 0..bounds.len() {
        let size = result.size(b, axis)?;
        let (size, index) =
            (b.broadcast(size, &[], bounds), b.iota(ElementType::I32, axis, bounds));
        let outer = b.binary(Mul, number, size);
        number = b.binary(Add, outer, index);
    }
    for (axis, stride) in row_major_strides(&extents).into_iter().enumerate().rev() {
        let size = x.size(b, axis)?;
        let size = b.broadcast(size, &[], bounds);
        let index = b.binary(Rem, number, size);
        let offset = with(b, Mul, index, stride as i128);
        (number, place) = (b.binary(Div, number, size), b.binary(Add, place, offset));
    }
    let (flat, place) = (b.reshape(x.data, &[count]), b.reshape(place, &[count]));
    let taken = super::rules::take(b, flat, place, 0);
    Ok(Array { data: b.reshape(taken, bounds), ..result })
}
