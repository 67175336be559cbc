//! Linear algebra and Fourier transforms, as calls of routines.

use ferrule_graph::{Builder, Dims, ElementType, Elementwise, Op, TensorType, Value};
use ferrule_program::{FftKind, MatrixOp, Routine};

use super::check_size;
use crate::error::{Result, ensure, invalid};

/// Whether a triangular solve transposes and conjugates, by the number that the formats give it.
pub(crate) const TRANSPOSITIONS: [Option<(bool, bool)>; 4] =
    [None, Some((false, false)), Some((true, false)), Some((true, true))];

/// The routines take nothing narrower than `f32`.
fn widened(element: ElementType) -> ElementType {
    if element.is_float() && element.bits() < 32 { ElementType::F32 } else { element }
}

/// A shape's leading axes, and its last `rank`.
fn split_batch(b: &Builder, x: Value, rank: usize) -> Result<(Dims, Dims)> {
    let leading = b.ty(x).rank().checked_sub(rank);
    let leading = leading.ok_or_else(|| invalid!("{} has fewer than {rank} axes", b.ty(x)))?;
    let (batch, item) = b.shape(x).split_at(leading);
    Ok((batch.into(), item.into()))
}

/// Calls a routine with `batch` in place of its leading axis, converting narrow floats around it.
fn call(
    b: &mut Builder,
    routine: Routine,
    batch: &[usize],
    operands: &[Value],
) -> Result<Vec<Value>> {
    let unfold = |ty: TensorType| {
        let shape = [batch, &ty.shape[1..]].concat();
        check_size(&shape).map(|()| TensorType::new(ty.element, &shape))
    };
    let expected = routine.operand_types().into_iter().map(unfold).collect::<Result<Vec<_>>>()?;
    let types = routine.result_types().into_iter().map(unfold).collect::<Result<Vec<_>>>()?;
    let wide: Vec<_> = operands.iter().map(|&x| b.convert(x, widened(b.element(x)))).collect();
    super::check_types(b, &wide, &expected, "the operands")?;
    let (narrow, results) = (b.element(operands[0]), b.add(Op::Routine(routine), &wide, &types));
    let restore = |x| if b.element(x) == widened(narrow) { b.convert(x, narrow) } else { x };
    Ok(results.into_iter().map(restore).collect())
}

pub(crate) fn matrix(b: &mut Builder, op: MatrixOp, operands: &[Value]) -> Result<Vec<Value>> {
    use MatrixOp::*;
    let main = match op {
        TriangularSolve(_) | TridiagonalSolve { .. } | ApplyReflectors { .. } => operands.last(),
        _ => operands.first(),
    };
    let main = *main.ok_or_else(|| invalid!("it has no operands"))?;
    let ((batch, size), element) = (split_batch(b, main, 2)?, widened(b.element(main)));
    let (rows, columns) = (size[0], size[1]);
    ensure!(op.accepts(element, rows, columns), "it is not defined on {}", b.ty(main));
    let routine = Routine::Matrix { op, element, batch: batch.iter().product(), rows, columns };
    call(b, routine, &batch, operands)
}

/// The conjugate transpose if `flip` holds.
fn adjoint_if(b: &mut Builder, flip: bool, x: Value) -> Result<Value> {
    let leading = split_batch(b, x, 2)?.0.len();
    if !flip {
        return Ok(x);
    }
    let axes: Dims = (0..leading).chain([leading + 1, leading]).collect();
    let x = b.transpose(x, &axes);
    if !b.element(x).is_complex() {
        return Ok(x);
    }
    let [real, imaginary] = [Elementwise::Real, Elementwise::Imag].map(|part| b.unary(part, x));
    let imaginary = b.unary(Elementwise::Neg, imaginary);
    Ok(b.binary(Elementwise::Complex, real, imaginary))
}

pub(crate) fn cholesky(b: &mut Builder, x: Value, lower: bool) -> Result<Vec<Value>> {
    let x = adjoint_if(b, !lower, x)?;
    let factor = matrix(b, MatrixOp::Cholesky, &[x])?[0];
    Ok(vec![adjoint_if(b, !lower, factor)?])
}

pub(crate) fn eigh(b: &mut Builder, x: Value, lower: bool) -> Result<Vec<Value>> {
    let x = adjoint_if(b, !lower, x)?;
    matrix(b, MatrixOp::Eigh, &[x])
}

/// LAPACK's reduction of an upper triangle is that of a lower one with every index reversed.
pub(crate) fn tridiagonal(b: &mut Builder, x: Value, lower: bool) -> Result<Vec<Value>> {
    let leading = split_batch(b, x, 2)?.0.len();
    let mirror = |b: &mut Builder, x: Value| {
        let axes: Dims = (leading..b.ty(x).rank()).filter(|_| !lower).collect();
        b.reverse(x, &axes)
    };
    let x = mirror(b, x);
    Ok(matrix(b, MatrixOp::Tridiagonal, &[x])?.into_iter().map(|x| mirror(b, x)).collect())
}

pub(crate) fn pivoted_qr(b: &mut Builder, [x, marks]: [Value; 2]) -> Result<Vec<Value>> {
    let index = b.element(marks);
    ensure!(index.is_integer(), "the columns are not marked by integers");
    let marks = b.convert(marks, ElementType::I32);
    let mut results = matrix(b, MatrixOp::PivotedQr, &[x, marks])?;
    results[1] = b.convert(results[1], index);
    Ok(results)
}

pub(crate) fn householder_product(b: &mut Builder, [x, scales]: [Value; 2]) -> Result<Vec<Value>> {
    let reflectors = split_batch(b, scales, 1)?.1[0];
    matrix(b, MatrixOp::HouseholderProduct { reflectors }, &[x, scales])
}

/// Multiplies `target` by the product of the reflectors in `x`, or by its adjoint.
pub(crate) fn apply_reflectors(
    b: &mut Builder,
    [x, scales, target]: [Value; 3],
    left: bool,
    adjoint: bool,
) -> Result<Vec<Value>> {
    let (reflectors, (batch, size)) = (split_batch(b, scales, 1)?.1[0], split_batch(b, x, 2)?);
    ensure!(reflectors <= size[1], "there are more scales than reflectors");
    let (x, target) = (b.slice(x, batch.len() + 1, 0, reflectors), adjoint_if(b, !left, target)?);
    let op = MatrixOp::ApplyReflectors { reflectors, adjoint: adjoint == left };
    let product = matrix(b, op, &[x, scales, target])?[0];
    Ok(vec![adjoint_if(b, !left, product)?])
}

/// The order in which some row swaps leave as many rows as `result` has.
pub(crate) fn permutation(
    b: &mut Builder,
    swaps: Value,
    result: &TensorType,
) -> Result<Vec<Value>> {
    let ((batch, pivots), rows) =
        (split_batch(b, swaps, 1)?, result.shape.last().map_or(0, |&n| n));
    let routine = Routine::Permutation { batch: batch.iter().product(), pivots: pivots[0], rows };
    call(b, routine, &batch, &[swaps])
}

pub(crate) fn fft(b: &mut Builder, x: Value, kind: FftKind, lengths: Dims) -> Result<Vec<Value>> {
    ensure!(!lengths.is_empty(), "there is no axis to transform");
    check_size(&lengths)?;
    let is_double = b.element(x).component() == ElementType::F64;
    let complex = if is_double { ElementType::C128 } else { ElementType::C64 };
    let batch = split_batch(b, x, lengths.len())?.0;
    call(b, Routine::Fft { kind, complex, batch: batch.iter().product(), lengths }, &batch, &[x])
}
