//! What each instruction does with operands that have dynamic axes.

use ferrule_graph::{Builder, ElementType, Elementwise, Padding, TensorType, Value};
use itertools::{Itertools, izip};

use super::{Array, Sizes, is_inside, mask, reshape, within_bound};
use crate::error::{Result, unsupported};
use crate::hlo::operations::{Site, elementwise_op};
use crate::lower::bits::with;
use crate::lower::derived::Derived;
use crate::lower::{Closure, check_types, indexing, other_axes, shape};
use Elementwise::{Add, Div, Max, Min, Mul, Sub};

pub(super) fn import(site: &mut Site, arrays: &[Array]) -> Result<Vec<Array>> {
    // The static form checks the instruction, so the rules may trust it.
    let plain = site.import()?;
    check_types(site.b, &plain, &site.result_types, "the results")?;
    let (instruction, x) = (site.instruction, &arrays[0]);
    let rank = site.b.ty(x.data).rank();
    let sizes = match &*instruction.opcode {
        "reshape" => return Ok(vec![reshape::to_bounds(site, x)?]),
        "concatenate" => return Ok(vec![concatenate(site, arrays, plain[0])?]),
        "reverse" => return Ok(vec![reverse(site, x)?]),
        "dynamic-update-slice" => return Ok(vec![update_slice(site, x, &arrays[1])?]),
        "sort" => return sort(site, arrays),
        "broadcast" => x.moved(instruction.axes()?.into_iter().enumerate()),
        "transpose" => x.moved(instruction.axes()?.into_iter().zip(0..)),
        "slice" => slice(site, x)?,
        "dynamic-slice" => whole_axes(site.b, x, (0..rank).zip(0..), plain[0])?,
        "pad" => pad(site, x)?,
        "reduce" => reduce(site, arrays)?,
        "reduce-window" => reduce_window(site, arrays)?,
        "dot" => dot(site, arrays)?,
        "convolution" => convolution(site, arrays)?,
        "gather" => gather(site, arrays, plain[0])?,
        "scatter" => scatter(site, arrays)?,
        "topk" if x.dynamic_size(rank - 1).is_none() => x.sizes.clone(),
        "bitcast-convert" => x.sizes.clone(),
        opcode if is_elementwise(opcode) => shared_sizes(arrays),
        _ => return Err(unsupported!("dynamic axes are not supported here")),
    };
    let is_masked = site.operands.iter().zip(arrays).any(|(&operand, x)| operand != x.data);
    let results = if is_masked { site.import()? } else { plain };
    Ok(results.into_iter().map(|data| Array::new(site.b, data, sizes.iter().copied())).collect())
}

fn is_elementwise(opcode: &str) -> bool {
    elementwise_op(opcode).is_some()
        || Derived::named(opcode).is_some()
        || matches!(opcode, "select" | "clamp" | "compare" | "convert" | "map" | "mulhi")
        || matches!(opcode, "is-finite" | "reduce-precision")
}

/// The sizes of arrays of one shape, where any of them has one.
fn shared_sizes(arrays: &[Array]) -> Sizes {
    arrays.iter().flat_map(|x| &x.sizes).copied().unique_by(|size| size.0).collect()
}

/// Elements along an axis, at positions that may be out of bounds.
pub(super) fn take(b: &mut Builder, x: Value, positions: Value, axis: usize) -> Value {
    let positions = with(b, Max, positions, 0);
    let positions = with(b, Min, positions, b.shape(x)[axis] as i128 - 1);
    b.take_along(x, positions, axis)
}

/// The sizes after a slice at run-time positions, which takes all of a dynamic axis or one element.
fn whole_axes(
    b: &Builder,
    x: &Array,
    moves: impl IntoIterator<Item = (usize, usize)>,
    result: Value,
) -> Result<Sizes> {
    let mut sizes = Sizes::new();
    for (from, to) in moves {
        match (x.dynamic_size(from), b.shape(result)[to]) {
            (Some(size), extent) if extent == b.shape(x.data)[from] => sizes.push((to, size)),
            (None, _) | (_, 0 | 1) => {}
            _ => return Err(unsupported!("it takes a part of a dynamic axis")),
        }
    }
    Ok(sizes)
}

/// How many places a stride reaches in a run of elements, whose length may be negative.
fn strided(b: &mut Builder, length: Value, stride: usize, bound: usize) -> Result<Value> {
    let rounded = with(b, Add, length, stride as i128 - 1);
    let places = with(b, Div, rounded, stride as i128);
    within_bound(b, places, bound)
}

fn slice(site: &mut Site, x: &Array) -> Result<Sizes> {
    let ([starts, _, strides], bounds) = (site.instruction.slice()?, site.result_type()?.shape);
    // To take one element of a longer axis is to index it.
    let extents = site.b.dims(x.data);
    let kept = x.sizes.iter().filter(|&&(axis, _)| bounds[axis] != 1 || extents[axis] == 1);
    let size = |&(axis, size): &(usize, Value)| {
        let rest = with(site.b, Sub, size, starts[axis] as i128);
        Ok((axis, strided(site.b, rest, strides[axis], bounds[axis])?))
    };
    kept.map(size).collect()
}

fn padded(b: &mut Builder, size: Value, padding: Padding) -> Value {
    let gaps = with(b, Sub, size, 1);
    let gaps = with(b, Max, gaps, 0);
    let interior = with(b, Mul, gaps, padding.interior as i128);
    let size = b.binary(Add, size, interior);
    with(b, Add, size, i128::from(padding.low) + i128::from(padding.high))
}

fn pad(site: &mut Site, x: &Array) -> Result<Sizes> {
    let (padding, bounds) = (site.instruction.pad()?, site.result_type()?.shape);
    site.operands[0] = mask(site.b, site.operands[0], &x.sizes, site.operands[1]);
    let size = |&(axis, size): &(usize, Value)| {
        let size = padded(site.b, size, padding[axis]);
        Ok((axis, within_bound(site.b, size, bounds[axis])?))
    };
    x.sizes.iter().map(size).collect()
}

/// Puts a reduction's initial values past some sizes of its inputs.
fn mask_inputs(site: &mut Site, sizes: &[(usize, Value)]) {
    let count = site.operands.len() / 2;
    for index in 0..count {
        let (input, initial) = (site.operands[index], site.operands[count + index]);
        site.operands[index] = mask(site.b, input, sizes, initial);
    }
}

fn reduce(site: &mut Site, arrays: &[Array]) -> Result<Sizes> {
    let (axes, x) =
        (site.instruction.axes()?, Array::new(site.b, arrays[0].data, shared_sizes(arrays)));
    mask_inputs(site, &x.moved(axes.iter().map(|&axis| (axis, axis))));
    Ok(x.moved(other_axes(&axes, site.b.ty(x.data).rank()).into_iter().zip(0..)))
}

fn reduce_window(site: &mut Site, arrays: &[Array]) -> Result<Sizes> {
    let (window, sizes) = (site.instruction.window_axes()?, shared_sizes(arrays));
    mask_inputs(site, &sizes);
    let size = |(axis, size): (usize, Value)| {
        let window = &window[axis];
        let length = padded(site.b, size, window.padding);
        let starts = with(site.b, Sub, length, (window.size as i128 - 1) * window.dilation as i128);
        Ok((axis, strided(site.b, starts, window.stride, site.result_types[0].shape[axis])?))
    };
    sizes.into_iter().map(size).collect()
}

fn dot(site: &mut Site, arrays: &[Array]) -> Result<Sizes> {
    let dimensions = site.instruction.dot_dimensions()?;
    let (mut sizes, mut next) = (Sizes::new(), dimensions.batch[0].len());
    for (side, x) in arrays.iter().enumerate() {
        let (batch, contracting) = (&dimensions.batch[side], &dimensions.contracting[side]);
        // Padding may hold NaN, so both sides are masked by the sizes of either.
        let summed = izip!(arrays, &dimensions.contracting)
            .flat_map(|(x, axes)| x.moved(axes.iter().copied().zip(contracting.iter().copied())));
        let zero = site.b.splat(site.b.element(x.data), 0, &[]);
        site.operands[side] = mask(site.b, x.data, &summed.collect_vec(), zero);
        let free = other_axes(&[&batch[..], contracting].concat(), site.b.ty(x.data).rank());
        sizes.extend(
            x.moved(batch.iter().copied().zip(0..).chain(free.iter().copied().zip(next..))),
        );
        next += free.len();
    }
    Ok(sizes)
}

/// Takes a dynamic batch: forwards, and where the kernel's gradient sums over it.
fn convolution(site: &mut Site, arrays: &[Array]) -> Result<Sizes> {
    let (input, kernel) = (&arrays[0], &arrays[1]);
    let c = site.instruction.convolution_dimensions(site.b.shape(kernel.data))?;
    let summed = input.dynamic_size(c.input.feature).or(kernel.dynamic_size(c.kernel.feature));
    let batch = input.moved([(c.input.batch, c.output.batch)]);
    if input.sizes.iter().any(|size| c.input.spatial.contains(&size.0))
        || kernel.sizes.iter().any(|size| size.0 != c.kernel.feature)
        || summed.is_some() && c.feature_groups > 1
        || !batch.is_empty() && c.batch_groups > 1
    {
        return Err(unsupported!("only a convolution's batch may be dynamic"));
    }
    for (operand, axis) in site.operands.iter_mut().zip([c.input.feature, c.kernel.feature]) {
        let zero = site.b.splat(site.b.element(*operand), 0, &[]);
        *operand = mask(site.b, *operand, summed.map(|size| (axis, size)).as_slice(), zero);
    }
    Ok(batch)
}

type Moves = Vec<(usize, usize)>;

/// Which axis of the slices each axis of the operand becomes, and each axis of the indices.
fn slice_axes(
    b: &Builder,
    d: &indexing::IndexDimensions,
    [x, indices, slices]: [Value; 3],
) -> [Moves; 2] {
    let others = |axes: &[usize], of: Value| other_axes(axes, b.ty(of).rank()).into_iter();
    let windowed = others(&[&d.collapsed_axes[..], &d.operand_batch_axes].concat(), x);
    let indexed = others(&[d.component_axis], indices).zip(others(&d.window_axes, slices));
    [windowed.zip(d.window_axes.iter().copied()).collect(), indexed.collect()]
}

fn gather(site: &mut Site, arrays: &[Array], result: Value) -> Result<Sizes> {
    let (x, indices, d) = (&arrays[0], &arrays[1], site.instruction.gather.dimensions()?);
    let [windowed, indexed] = slice_axes(site.b, &d, [x.data, indices.data, result]);
    Ok([whole_axes(site.b, x, windowed, result)?, indices.moved(indexed)].concat())
}

/// Updates in the padding go out of bounds, where they are dropped.
fn scatter(site: &mut Site, arrays: &[Array]) -> Result<Sizes> {
    const FAR_OUTSIDE: f64 = -1e9;
    let (b, d, count) = (&mut *site.b, site.instruction.scatter.dimensions()?, arrays.len() / 2);
    let (targets, indices, updates) = (&arrays[..count], &arrays[count], &arrays[count + 1]);
    let [windowed, indexed] = slice_axes(b, &d, [targets[0].data, indices.data, updates.data]);
    let mut sizes = shared_sizes(targets);
    for (axis, along) in windowed {
        if let Some(size) = updates.dynamic_size(along) {
            if b.shape(updates.data)[along] != b.shape(targets[0].data)[axis] {
                return Err(unsupported!("it updates a window of a dynamic size"));
            }
            sizes.push((axis, size));
        }
    }
    let counts = updates.moved(indexed.into_iter().map(|(axis, along)| (along, axis)));
    let (wide, outside) =
        (b.convert(indices.data, ElementType::I64), b.full(ElementType::I64, FAR_OUTSIDE, &[]));
    site.operands[count] = mask(b, wide, &[&indices.sizes[..], &counts].concat(), outside);
    Ok(sizes)
}

/// Each part is written where the one before it ends, over that one's padding.
fn concatenate(site: &mut Site, parts: &[Array], mut whole: Value) -> Result<Array> {
    let (b, axis) = (&mut *site.b, site.instruction.axis()?);
    let mut sizes = shared_sizes(parts);
    if let Some(total) = sizes.iter_mut().find(|size| size.0 == axis) {
        let mut corner = vec![b.splat(ElementType::I32, 0, &[]); b.ty(whole).rank()];
        for (part, &data) in parts.iter().zip(&site.operands) {
            whole = indexing::dynamic_update_slice(b, whole, data, &corner)?;
            let size = part.size(b, axis)?;
            corner[axis] = b.binary(Add, corner[axis], size);
        }
        total.1 = corner[axis];
    }
    Ok(Array::new(b, whole, sizes))
}

fn reverse(site: &mut Site, x: &Array) -> Result<Array> {
    let (b, mut data) = (&mut *site.b, x.data);
    let shape = b.dims(data);
    for axis in site.instruction.axes()? {
        let size = x.size(b, axis)?;
        let last = with(b, Sub, size, 1);
        let (last, index) =
            (b.broadcast(last, &[], &shape), b.iota(ElementType::I32, axis, &shape));
        let mirrored = b.binary(Sub, last, index);
        data = take(b, data, mirrored, axis);
    }
    Ok(Array { data, sizes: x.sizes.clone() })
}

/// The operand gets room for the update's padding, which then leaves it as it was.
fn update_slice(site: &mut Site, x: &Array, update: &Array) -> Result<Array> {
    let (b, mut corner) = (&mut *site.b, site.operands[2..].to_vec());
    let (bounds, window) = (b.dims(x.data), b.dims(update.data));
    let mut room = vec![Padding::default(); bounds.len()];
    for (axis, start) in corner.iter_mut().enumerate() {
        let (size, taken) = (x.size(b, axis)?, update.size(b, axis)?);
        let last = b.binary(Sub, size, taken);
        let [last, wide] = [last, *start].map(|index| b.convert(index, ElementType::I64));
        *start = b.binary(Min, wide, last);
        room[axis].high = update.dynamic_size(axis).map_or(0, |_| window[axis] as i64);
    }
    let zero = b.splat(b.element(x.data), 0, &[]);
    let roomy = shape::pad(b, x.data, zero, &room)?;
    let old = indexing::dynamic_slice(b, roomy, &corner, &window)?;
    let new = mask(b, update.data, &update.sizes, old);
    let updated = indexing::dynamic_update_slice(b, roomy, new, &corner)?;
    let data = bounds.iter().enumerate().fold(updated, |x, (axis, &n)| b.slice(x, axis, 0, n));
    Ok(Array { data, sizes: x.sizes.clone() })
}

/// A further operand marks the elements that count, and they come first.
fn sort(site: &mut Site, arrays: &[Array]) -> Result<Vec<Array>> {
    let (axis, sizes) = (site.instruction.axis()?, shared_sizes(arrays));
    if let Some(&(_, size)) = sizes.iter().find(|size| size.0 == axis) {
        let [comparator] = site.callees()?;
        let marks = vec![TensorType::scalar(ElementType::Bool); 2];
        let mut inner = Builder::new([comparator.argument_types(), &marks].concat());
        let mut arguments = inner.parameters().collect_vec();
        let marks = arguments.split_off(arguments.len() - 2);
        let precedes = comparator.call(&mut inner, &arguments)?[0];
        let both = inner.binary(Elementwise::And, marks[0], marks[1]);
        let precedes = inner.select(both, precedes, marks[0]);
        site.callees = vec![Closure::new(inner.finish(&[precedes]), Vec::new())];
        let shape = site.b.dims(arrays[0].data);
        site.operands.push(is_inside(site.b, &shape, axis, size));
    }
    let sorted = site.import()?.into_iter().take(arrays.len());
    Ok(sorted.map(|data| Array::new(site.b, data, sizes.iter().copied())).collect())
}
