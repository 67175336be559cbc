//! Reads and writes at indices that are computed at run time.

use ferrule_graph::{
    Addressing, AffineIndex, AffineMap, Builder, Comparison, Dims, ElementType, Elementwise,
    TensorType, Value,
};
use ferrule_program::row_major_strides;
use itertools::Itertools;

use super::closure::{load, store};
use super::{Closure, check_axes, check_size, common_shape, elementwise, other_axes, shape};
use crate::error::{Result, ensure};

/// How gather and scatter relate three tensors: the *operand* that is addressed, the *indices*, and
/// the *slices*, which are gather's result and scatter's updates.
#[derive(Clone, Debug, Default)]
pub(crate) struct IndexDimensions {
    /// The axes of the slices that run along a window. The others run along the indices.
    pub window_axes: Dims,
    /// The axes of the operand along which a window has one element, and the slices no axis.
    pub collapsed_axes: Dims,
    /// The axes of the operand that run in step with `index_batch_axes` of the indices.
    pub operand_batch_axes: Dims,
    pub index_batch_axes: Dims,
    /// The axis of the operand that each component of an index moves along.
    pub indexed_axes: Dims,
    /// The axis of the indices that holds the components, or their rank if there is one component.
    pub component_axis: usize,
}

impl IndexDimensions {
    /// The addressing and the starts for slices of a given shape.
    fn address(
        &self,
        b: &mut Builder,
        operand: &[usize],
        indices: Value,
        slices: &[usize],
    ) -> Result<(Addressing, Vec<Value>)> {
        let index_shape = b.dims(indices);
        let without_window = [&self.collapsed_axes[..], &self.operand_batch_axes].concat();
        check_axes(&without_window, operand.len())?;
        check_axes(&[&self.indexed_axes[..], &self.operand_batch_axes].concat(), operand.len())?;
        check_axes(&self.window_axes, slices.len())?;
        let windowed = other_axes(&without_window, operand.len());
        let outer = other_axes(&self.window_axes, slices.len());
        let positions = other_axes(&[self.component_axis], index_shape.len());
        let components = index_shape.get(self.component_axis).copied().unwrap_or(1);
        ensure!(
            windowed.len() == self.window_axes.len()
                && self.operand_batch_axes.len() == self.index_batch_axes.len()
                && self.component_axis <= index_shape.len()
                && components == self.indexed_axes.len()
                && outer.iter().map(|&i| slices[i]).eq(positions.iter().map(|&i| index_shape[i])),
            "the shapes do not fit {self:?}"
        );

        let mut index_map = AffineMap(vec![AffineIndex::constant(0); index_shape.len()]);
        positions
            .iter()
            .zip(&outer)
            .for_each(|(&i, &axis)| index_map.0[i] = AffineIndex::axis(axis));
        let mut map = AffineMap(vec![AffineIndex::constant(0); operand.len()]);
        for (&i, &axis) in windowed.iter().zip(&self.window_axes) {
            ensure!(slices[axis] <= operand[i], "a window is larger than the operand");
            map.0[i] = AffineIndex::axis(axis);
        }
        for (&i, &index_axis) in self.operand_batch_axes.iter().zip(&self.index_batch_axes) {
            let pairs = positions.contains(&index_axis) && index_shape[index_axis] == operand[i];
            ensure!(pairs, "the batch axes {i} and {index_axis} do not match");
            map.0[i] = index_map.0[index_axis].clone();
        }

        let indices = as_starts(b, indices, operand)?;
        let starts = (0..components).map(|component| {
            if let Some(index) = index_map.0.get_mut(self.component_axis) {
                index.offset = component as i64;
            }
            b.view(indices, index_map.clone(), slices)
        });
        Ok((Addressing { map, axes: self.indexed_axes.clone() }, starts.collect()))
    }
}

/// Converts indices to a type that holds every position in `shape`. One that is too large for that
/// type stays out of bounds.
fn as_starts(b: &mut Builder, mut indices: Value, shape: &[usize]) -> Result<Value> {
    let from = b.element(indices);
    ensure!(from.is_integer(), "the indices are not integers");
    let is_long = from.bits() > 32 || shape.iter().any(|&extent| i32::try_from(extent).is_err());
    let to = if is_long { ElementType::I64 } else { ElementType::I32 };
    if !from.is_signed() && from.bits() == to.bits() {
        let greatest = b.integer_like(indices, (1 << (to.bits() - 1)) - 1);
        indices = b.binary(Elementwise::Min, indices, greatest);
    }
    Ok(b.convert(indices, to))
}

/// The result's shape gives the windows' sizes.
pub(crate) fn gather(
    b: &mut Builder,
    [x, indices]: [Value; 2],
    dimensions: &IndexDimensions,
    shape: &[usize],
) -> Result<Value> {
    let operand = b.ty(x).clone();
    let (addressing, starts) = dimensions.address(b, &operand.shape, indices, shape)?;
    if operand.element_count() == 0 {
        return Ok(shape::zeros(b, &TensorType::new(operand.element, shape)));
    }
    Ok(b.gather(x, addressing, &starts, shape))
}

/// Takes whole slices along `axis`. The first `batch` axes of both tensors run in step.
pub(crate) fn index_select(
    b: &mut Builder,
    [x, indices]: [Value; 2],
    axis: usize,
    batch: usize,
) -> Result<Value> {
    let (operand, index_shape) = (b.dims(x), b.dims(indices));
    ensure!(
        batch <= axis && axis < operand.len() && batch <= index_shape.len(),
        "an axis is amiss"
    );
    let shape = [&operand[..axis], &index_shape[batch..], &operand[axis + 1..]].concat();
    check_size(&shape)?;
    let dimensions = IndexDimensions {
        window_axes: (batch..axis).chain(axis + index_shape.len() - batch..shape.len()).collect(),
        collapsed_axes: [axis][..].into(),
        operand_batch_axes: (0..batch).collect(),
        index_batch_axes: (0..batch).collect(),
        indexed_axes: [axis][..].into(),
        component_axis: index_shape.len(),
    };
    gather(b, [x, indices], &dimensions, &shape)
}

/// Checks a window at one scalar index for each axis of `x`, and gives those as starts.
fn corner(b: &mut Builder, x: Value, indices: &[Value], window: &[usize]) -> Result<Vec<Value>> {
    let shape = b.dims(x);
    ensure!(
        window.len() == shape.len() && window.iter().zip(&shape).all(|(size, n)| size <= n),
        "a window of {window:?} does not fit the operand"
    );
    ensure!(
        indices.len() == shape.len()
            && indices.iter().all(|&i| b.shape(i).is_empty() && b.ty(i) == b.ty(indices[0])),
        "the indices are not one scalar for each axis, all of one type"
    );
    indices.iter().map(|&index| as_starts(b, index, &shape)).collect()
}

fn whole_window(rank: usize) -> Addressing {
    Addressing { map: AffineMap::identity(rank), axes: (0..rank).collect() }
}

pub(crate) fn dynamic_slice(
    b: &mut Builder,
    x: Value,
    indices: &[Value],
    sizes: &[usize],
) -> Result<Value> {
    let corner = corner(b, x, indices, sizes)?;
    if sizes == b.shape(x) {
        return Ok(x);
    }
    let starts = corner.into_iter().map(|start| b.broadcast(start, &[], sizes)).collect_vec();
    Ok(b.gather(x, whole_window(sizes.len()), &starts, sizes))
}

pub(crate) fn dynamic_update_slice(
    b: &mut Builder,
    x: Value,
    update: Value,
    indices: &[Value],
) -> Result<Value> {
    let (shape, sizes) = (b.dims(x), b.dims(update));
    ensure!(b.element(x) == b.element(update), "the update's element type differs");
    let corner = corner(b, x, indices, &sizes)?;
    if sizes == shape {
        return Ok(update);
    }
    let starts = corner.into_iter().enumerate().map(|(axis, start)| {
        let zero = b.integer_like(start, 0);
        let clamped = match shape[axis] - sizes[axis] {
            0 => zero,
            room => {
                let (raised, last) =
                    (b.binary(Elementwise::Max, start, zero), b.integer_like(start, room as i128));
                b.binary(Elementwise::Min, raised, last)
            }
        };
        b.broadcast(clamped, &[], &sizes)
    });
    let starts = starts.collect_vec();
    Ok(b.scatter(&[x], &[update], &starts, whole_window(shape.len()), None)[0])
}

pub(crate) fn scatter(
    b: &mut Builder,
    targets: &[Value],
    indices: Value,
    updates: &[Value],
    dimensions: &IndexDimensions,
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let (shape, slices) = (common_shape(b, targets)?, common_shape(b, updates)?);
    let (addressing, starts) = dimensions.address(b, &shape, indices, &slices)?;
    scatter_at(b, targets, updates, &starts, addressing, combiner)
}

/// [`Builder::scatter`] for any region, whose types may be wider than the operands'.
pub(crate) fn scatter_at(
    b: &mut Builder,
    targets: &[Value],
    updates: &[Value],
    starts: &[Value],
    addressing: Addressing,
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let elements = combiner.combined_elements(targets.len())?;
    let targets = elementwise::convert_each(b, targets, &elements)?;
    let updates = elementwise::convert_each(b, updates, &elements)?;
    if b.ty(targets[0]).element_count() == 0 || b.ty(updates[0]).element_count() == 0 {
        return Ok(targets);
    }
    let Some(combiner) = combiner.as_combiner() else {
        return scatter_in_a_loop(b, &targets, &updates, starts, &addressing, combiner);
    };
    let overwrites = combiner.results.iter().copied().eq(combiner.parameters().skip(targets.len()));
    Ok(b.scatter(&targets, &updates, starts, addressing, (!overwrites).then_some(combiner))
        .to_vec())
}

fn scatter_in_a_loop(
    b: &mut Builder,
    targets: &[Value],
    updates: &[Value],
    starts: &[Value],
    addressing: &Addressing,
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let (shape, slices) = (b.dims(targets[0]), b.dims(updates[0]));
    let (size, count) = (shape.iter().product(), slices.iter().product());
    let offsets = flat_offsets(b, &shape, &slices, starts, addressing);
    let targets = targets.iter().map(|&target| b.reshape(target, &[size])).collect_vec();
    let read = [&[offsets], updates].concat().iter().map(|&x| b.reshape(x, &[count])).collect_vec();
    let results = combiner.repeat(b, count, &targets, &read, |b, combiner, i, targets, read| {
        let offset = load(b, read[0], i);
        let mut arguments = targets.iter().map(|&target| load(b, target, offset)).collect_vec();
        arguments.extend(read[1..].iter().map(|&update| load(b, update, i)));
        let combined = combiner.call(b, &arguments)?;
        Ok(targets.iter().zip(combined).map(|(&target, x)| store(b, target, offset, x)).collect())
    })?;
    Ok(results.into_iter().map(|result| b.reshape(result, &shape)).collect())
}

/// Where in the flattened target each update goes, or -1 if it is dropped.
fn flat_offsets(
    b: &mut Builder,
    shape: &[usize],
    slices: &[usize],
    starts: &[Value],
    addressing: &Addressing,
) -> Value {
    let strides = row_major_strides(shape);
    let numbers = b.iota(ElementType::I64, 0, &[shape.iter().product()]);
    let flatten = strides.iter().enumerate().map(|(axis, &stride)| (axis, stride as i64));
    let flatten = AffineMap(vec![AffineIndex { offset: 0, terms: flatten.collect() }]);
    let numbers = b.view(numbers, flatten, shape);
    let mut offsets = b.gather(numbers, addressing.clone(), starts, slices);
    let dropped = b.integer_like(offsets, -1);
    for (&start, &axis) in starts.iter().zip(&addressing.axes) {
        let (least, greatest) = addressing.start_range(axis, shape, slices);
        for (comparison, bound) in [(Comparison::Lt, least), (Comparison::Gt, greatest)] {
            let bound = b.integer_like(start, bound.into());
            let is_outside = b.compare(comparison, start, bound);
            offsets = b.select(is_outside, dropped, offsets);
        }
    }
    offsets
}
