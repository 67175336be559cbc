//! Operations that make tensors, or rearrange one by indices known at compile time.

use ferrule_graph::{
    AffineIndex, AffineMap, Builder, Dims, ElementType, Literal, Padding, TensorType, Value,
};
use itertools::{Itertools, izip};

use super::{check_axes, check_permutation, check_types, checked_shape};
use crate::error::{Result, ensure, invalid};

/// The literal holds either every element or the one that they all equal.
pub(crate) fn constant(b: &mut Builder, ty: &TensorType, literal: Literal) -> Value {
    if literal.0.len() == ty.bytes() {
        b.constant(literal, ty.clone())
    } else {
        b.splat(ty.element, literal.bits(), &ty.shape)
    }
}

pub(crate) fn zeros(b: &mut Builder, ty: &TensorType) -> Value {
    b.splat(ty.element, 0, &ty.shape)
}

pub(crate) fn token(b: &mut Builder) -> Value {
    b.constant(Literal([].into()), TensorType::scalar(ElementType::Token))
}

pub(crate) fn iota(b: &mut Builder, ty: &TensorType, axis: usize) -> Result<Value> {
    check_axes(&[axis], ty.rank())?;
    Ok(b.iota(ty.element, axis, &ty.shape))
}

pub(crate) fn extent(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    check_axes(&[axis], b.ty(x).rank())?;
    let extent = b.shape(x)[axis];
    Ok(b.splat(ElementType::I32, extent as u128, &[]))
}

pub(crate) fn broadcast(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    shape: &[usize],
) -> Result<Value> {
    check_axes(axes, shape.len())?;
    let fits = |(&axis, &extent): (&usize, &usize)| extent == 1 || extent == shape[axis];
    ensure!(
        axes.len() == b.ty(x).rank() && axes.iter().zip(b.shape(x)).all(fits),
        "the operand does not fit the result's axes {axes:?}"
    );
    Ok(b.broadcast(x, axes, shape))
}

pub(crate) fn transpose(b: &mut Builder, x: Value, permutation: &[usize]) -> Result<Value> {
    check_permutation(permutation, b.ty(x).rank())?;
    Ok(b.transpose(x, permutation))
}

pub(crate) fn reverse(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    check_axes(axes, b.ty(x).rank())?;
    Ok(b.reverse(x, axes))
}

pub(crate) fn reshape(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    ensure!(b.ty(x).element_count() == shape.iter().product(), "the element counts differ");
    Ok(b.reshape(x, shape))
}

pub(crate) fn slice(
    b: &mut Builder,
    x: Value,
    starts: &[usize],
    limits: &[usize],
    strides: &[usize],
) -> Result<Value> {
    let rank = b.ty(x).rank();
    ensure!([starts.len(), limits.len(), strides.len()] == [rank; 3], "a list is not {rank} long");
    let (mut map, mut shape) = (AffineMap::default(), Dims::new());
    for (axis, &start, &limit, &stride, &extent) in izip!(0.., starts, limits, strides, b.shape(x))
    {
        ensure!(
            start <= limit && limit <= extent && stride > 0,
            "{start}:{limit}:{stride} is not a slice of {extent} elements"
        );
        map.0.push(AffineIndex::strided(axis, start as i64, stride.min(extent) as i64));
        shape.push((limit - start).div_ceil(stride));
    }
    Ok(b.view(x, map, &shape))
}

/// [`Padding::padded_extent`] for any numbers at all.
pub(crate) fn padded_extent(padding: Padding, extent: usize) -> i128 {
    let gaps = extent.saturating_sub(1) as i128 * padding.interior as i128;
    i128::from(padding.low) + extent as i128 + gaps + i128::from(padding.high)
}

pub(crate) fn pad(b: &mut Builder, x: Value, fill: Value, padding: &[Padding]) -> Result<Value> {
    ensure!(padding.len() == b.ty(x).rank(), "the padding is for {} axes", padding.len());
    check_types(b, &[fill], &[TensorType::scalar(b.element(x))], "the fill values")?;
    if padding.iter().all(|&padding| padding == Padding::default()) {
        return Ok(x);
    }
    checked_shape(padding.iter().zip(b.shape(x)).map(|(&p, &extent)| padded_extent(p, extent)))?;
    for (p, &extent) in padding.iter().zip(b.shape(x)) {
        // Huge edges of opposite signs could leave a small extent.
        let (low, high) = (p.low.saturating_abs(), p.high.saturating_abs());
        checked_shape([padded_extent(Padding { low, high, ..*p }, extent.max(2))])?;
    }
    Ok(b.pad(x, fill, padding))
}

pub(crate) fn concatenate(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Value> {
    ensure!(!parts.is_empty(), "there are no operands");
    let across = |&part: &Value| {
        let mut ty = b.ty(part).clone();
        *ty.shape.get_mut(axis)? = 0;
        Some(ty)
    };
    let Ok(Some(ty)) = parts.iter().map(across).all_equal_value() else {
        return Err(invalid!("the operands do not line up along axis {axis}"));
    };
    let total = parts.iter().map(|&part| b.shape(part)[axis] as i128).sum();
    checked_shape(
        ty.shape.iter().enumerate().map(|(i, &n)| if i == axis { total } else { n as i128 }),
    )?;
    Ok(b.concatenate(parts, axis))
}
