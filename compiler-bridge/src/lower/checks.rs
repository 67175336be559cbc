//! Checks on operands and attributes that many lowerings share.

use ferrule_graph::{Dims, ElementType, Graph, Literal, Op, TensorType, Value};
use itertools::Itertools;

use crate::error::{Result, ensure, unsupported};

pub(crate) const MAX_RANK: usize = 256;

/// Keeps all arithmetic on indices and sizes in bytes far from overflow.
const MAX_ELEMENTS: i128 = 1 << 56;

pub(crate) fn checked_shape(extents: impl IntoIterator<Item = i128>) -> Result<Dims> {
    let (mut shape, mut count) = (Dims::new(), 1_i128);
    for extent in extents {
        ensure!(extent >= 0, "an axis would have the extent {extent}");
        count = count.saturating_mul(extent.max(1));
        if count > MAX_ELEMENTS || shape.len() == MAX_RANK {
            return Err(unsupported!("a tensor has more than 2^56 elements or {MAX_RANK} axes"));
        }
        shape.push(extent as usize);
    }
    Ok(shape)
}

/// [`checked_shape`] for extents that cannot be negative.
pub(crate) fn check_size(shape: &[usize]) -> Result<()> {
    checked_shape(shape.iter().map(|&extent| extent as i128)).map(drop)
}

/// Checks that `axes` are distinct axes of a tensor of this rank.
pub(crate) fn check_axes(axes: &[usize], rank: usize) -> Result<()> {
    let is_valid = |(i, axis): (usize, &usize)| *axis < rank && !axes[..i].contains(axis);
    ensure!(axes.iter().enumerate().all(is_valid), "{axes:?} are not distinct axes below {rank}");
    Ok(())
}

pub(crate) fn check_permutation(axes: &[usize], rank: usize) -> Result<()> {
    ensure!(axes.len() == rank, "{axes:?} is not an order of {rank} axes");
    check_axes(axes, rank)
}

/// The axes below `rank` that are not listed, in ascending order.
pub(crate) fn other_axes(axes: &[usize], rank: usize) -> Dims {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

/// The shape that one or more values share.
pub(crate) fn common_shape(graph: &Graph, values: &[Value]) -> Result<Dims> {
    ensure!(!values.is_empty(), "there are too few operands");
    let shapes = || values.iter().map(|&value| graph.shape(value));
    ensure!(shapes().all_equal(), "the shapes {:?} differ", shapes().format(", "));
    Ok(graph.shape(values[0]).into())
}

/// Checks that some values have exactly these types.
pub(crate) fn check_types(
    graph: &Graph,
    values: &[Value],
    expected: &[TensorType],
    what: &str,
) -> Result<()> {
    let actual = || values.iter().map(|&value| graph.ty(value));
    ensure!(
        actual().eq(expected),
        "{what} are ({}) where ({}) are expected",
        actual().format(", "),
        expected.iter().format(", ")
    );
    Ok(())
}

/// The `count` elements of a literal of integers or booleans, which may hold one for all.
pub(crate) fn integers_of(ty: ElementType, literal: &Literal, count: usize) -> Option<Vec<i64>> {
    let integer = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
        let unused = if ty.is_signed() { 64 - ty.bits() } else { 0 };
        bits << unused >> unused
    };
    let is_integral = ty.is_integer() || ty == ElementType::Bool;
    is_integral.then(|| literal.0.chunks(ty.bytes()).map(integer).cycle().take(count).collect())
}

/// The elements of an operand that stands for an attribute, such as a list of extents.
pub(crate) fn constant_integers(graph: &Graph, value: Value) -> Result<Vec<i64>> {
    let ty = graph.ty(value);
    ensure!(ty.element_count() <= 2 * MAX_RANK, "{ty} is too long a list");
    let literal = match graph.definition(value).map(|node| &node.op) {
        Some(Op::Constant(literal)) => Some(literal.clone()),
        _ => graph.splat_bits(value).map(|bits| Literal::from_bits(ty.element, bits)),
    };
    let integers =
        literal.and_then(|literal| integers_of(ty.element, &literal, ty.element_count()));
    integers.ok_or_else(|| unsupported!("sizes that are not constant integers are not supported"))
}
