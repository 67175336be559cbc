//! Eigenvalues and singular values, through `faer`.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{MatMut, MatRef, Par, c64};

use super::Scalar;
use super::dense::{column_major, greatest, norm, transpose};
use crate::Body;
use crate::scratch::Scratch;

/// Up to this order double precision costs little more, so every type works in it. A general
/// eigenproblem always does, as it can be far more sensitive to rounding.
const WIDENED: usize = 32;

/// Divides by a power of two that brings the largest entry near 1, and gives it. Gives nothing if
/// an entry is not finite.
pub fn normalize<T: Scalar>(matrix: &mut [T]) -> Option<f64> {
    let exponent = |part: f64| part.to_bits() >> 52 & 0x7ff;
    let most = matrix.iter().map(|x| exponent(x.re()).max(exponent(x.im()))).max()?;
    let magnitude = (most < 0x7ff).then(|| f64::from_bits(most.clamp(1, 0x7fd) << 52))?;
    scale_by(matrix, magnitude.recip());
    Some(magnitude)
}

pub fn scale_by<T: Scalar>(values: &mut [T], factor: f64) {
    values.iter_mut().for_each(|x| *x = T::new(x.re() * factor, x.im() * factor));
}

fn convert<T: Scalar, U: Scalar>(from: &[T], to: &mut [U]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = from.cast());
}

/// Runs a solver on a matrix of moderate size, then puts the values back to scale. If there is no
/// answer, fills the values and the vectors with NaN.
fn solve<T: Scalar, V: Scalar, E>(
    matrix: &mut [T],
    values: &mut [V],
    vectors: &mut [V],
    memory: StackReq,
    solver: impl FnOnce(&mut [T], &mut [V], &mut [V], &mut MemStack) -> Result<(), E>,
) {
    let mut memory = MemBuffer::try_new(memory).expect("no memory for working space");
    let stack = MemStack::new(&mut memory);
    // The full SVD of a tall matrix reads a corner of its own output.
    vectors.fill(V::ZERO);
    match normalize(matrix).filter(|_| solver(matrix, values, vectors, stack).is_ok()) {
        Some(magnitude) => scale_by(values, magnitude),
        None => [values, vectors].into_iter().for_each(|result| result.fill(V::NAN)),
    }
}

fn square<T>(elements: &mut [T], order: usize) -> MatMut<'_, T> {
    MatMut::from_column_major_slice_mut(elements, order, order)
}

pub fn prepare_eigh<T: Scalar>(order: usize) -> Body {
    if order <= WIDENED { eigh_in::<T, T::Wide>(order) } else { eigh_in::<T, T>(order) }
}

fn eigh_in<T: Scalar, W: Scalar>(order: usize) -> Body {
    let wanted = ComputeEigenvectors::Yes;
    let memory = evd::self_adjoint_evd_scratch::<W>(order, wanted, Par::Seq, Default::default());
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, W>(item.operand(0), order);
        for (index, column) in matrix.chunks_exact_mut(order).enumerate() {
            column[..index].fill(Scalar::ZERO);
            column[index] = Scalar::of(column[index].re());
        }
        let mut results = Scratch::<W>::new(order + order * order);
        let (values, vectors) = results.split_at_mut(order);
        solve(&mut matrix, values, vectors, memory, |matrix, values, vectors, stack| {
            let (values, vectors) = (DiagMut::from_slice_mut(values), square(vectors, order));
            let matrix = MatRef::from_column_major_slice(matrix, order, order);
            evd::self_adjoint_evd(
                matrix,
                values,
                Some(vectors),
                Par::Seq,
                stack,
                Default::default(),
            )
        });
        transpose::<_, T>(vectors, order, item.result(0));
        convert::<_, T::Component>(values, item.result(1));
    })
}

pub fn prepare_svd<T: Scalar>(rows: usize, columns: usize, with_vectors: bool, full: bool) -> Body {
    let svd = if rows.min(columns) <= WIDENED { svd_in::<T, T::Wide> } else { svd_in::<T, T> };
    svd(rows, columns, with_vectors, full)
}

fn svd_in<T: Scalar, W: Scalar>(
    rows: usize,
    columns: usize,
    with_vectors: bool,
    full: bool,
) -> Body {
    let least = rows.min(columns);
    let (wanted, u_columns, v_columns) = match (with_vectors, full) {
        (false, _) => (ComputeSvdVectors::No, 0, 0),
        (true, false) => (ComputeSvdVectors::Thin, least, least),
        (true, true) => (ComputeSvdVectors::Full, rows, columns),
    };
    let memory = svd::svd_scratch::<W>(rows, columns, wanted, wanted, Par::Seq, Default::default());
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, W>(item.operand(0), columns);
        let mut results = Scratch::<W>::new(least + rows * u_columns + columns * v_columns);
        let (values, vectors) = results.split_at_mut(least);
        solve(&mut matrix, values, vectors, memory, |matrix, values, vectors, stack| {
            let (u, v) = vectors.split_at_mut(rows * u_columns);
            svd::svd(
                MatRef::from_column_major_slice(matrix, rows, columns),
                DiagMut::from_slice_mut(values),
                with_vectors.then_some(MatMut::from_column_major_slice_mut(u, rows, u_columns)),
                with_vectors.then_some(MatMut::from_column_major_slice_mut(v, columns, v_columns)),
                Par::Seq,
                stack,
                Default::default(),
            )
        });
        convert::<_, T::Component>(values, item.result(0));
        if with_vectors {
            let (u, v) = vectors.split_at(rows * u_columns);
            transpose::<_, T>(u, rows, item.result(1));
            item.result::<T>(2).iter_mut().zip(v).for_each(|(to, v)| *to = v.conjugate().cast());
        }
    })
}

/// `sides` says whether the left and the right vectors are wanted.
pub fn prepare_eig<T: Scalar>(order: usize, sides: [bool; 2]) -> Body {
    let [left, right] =
        sides.map(|side| if side { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No });
    let memory = evd::evd_scratch::<T::Wide>(order, left, right, Par::Seq, Default::default());
    let count = sides.iter().filter(|&&side| side).count();
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, T::Wide>(item.operand(0), order);
        let mut results = Scratch::<c64>::new(order + count * order * order);
        let (values, vectors) = results.split_at_mut(order);
        solve(&mut matrix, values, vectors, memory, |matrix, values, vectors, stack| {
            let weights = balance(matrix, order);
            if T::IS_REAL {
                real_eig(bytemuck::cast_slice(matrix), values, vectors, sides, stack)?;
            } else {
                let matrix = bytemuck::cast_slice::<_, c64>(matrix);
                let matrix = MatRef::from_column_major_slice(matrix, order, order);
                let [left, right] = split_sides(vectors, order, sides);
                let values = DiagMut::from_slice_mut(values);
                evd::evd_cplx(matrix, values, left, right, Par::Seq, stack, Default::default())?;
            }
            for (index, vector) in vectors.chunks_exact_mut(order).enumerate() {
                let is_left = sides[0] && index < order;
                for (entry, &weight) in vector.iter_mut().zip(&weights) {
                    *entry *= if is_left { weight.recip() } else { weight };
                }
                standardize(vector);
            }
            Ok::<_, evd::EvdError>(())
        });
        convert::<_, T::Complex>(values, item.result(0));
        for (index, vectors) in vectors.chunks_exact(order * order).enumerate() {
            transpose::<_, T::Complex>(vectors, order, item.result(1 + index));
        }
    })
}

fn split_sides<T>(vectors: &mut [T], order: usize, sides: [bool; 2]) -> [Option<MatMut<'_, T>>; 2] {
    let mut matrices = vectors.chunks_exact_mut(order * order).map(|side| square(side, order));
    sides.map(|wanted| if wanted { matrices.next() } else { None })
}

/// Works in real arithmetic, so that real eigenvalues and conjugate pairs are exactly so.
fn real_eig(
    matrix: &[f64],
    values: &mut [c64],
    vectors: &mut [c64],
    sides: [bool; 2],
    stack: &mut MemStack,
) -> Result<(), evd::EvdError> {
    let order = values.len();
    let mut results = Scratch::<f64>::new(2 * order + vectors.len());
    let (parts, packed) = results.split_at_mut(2 * order);
    let (re, im) = parts.split_at_mut(order);
    let [left, right] = split_sides(packed, order, sides);
    let matrix = MatRef::from_column_major_slice(matrix, order, order);
    let (re_out, im_out) = (DiagMut::from_slice_mut(re), DiagMut::from_slice_mut(im));
    evd::evd_real(matrix, re_out, im_out, left, right, Par::Seq, stack, Default::default())?;
    (0..order).for_each(|index| values[index] = c64::new(re[index], im[index]));

    // The two columns of a conjugate pair hold the real and imaginary parts of the first's vector.
    let mut packed = packed.chunks_exact(order);
    let mut vectors = vectors.chunks_exact_mut(order).enumerate();
    while let Some(((index, vector), re)) = vectors.next().zip(packed.next()) {
        convert(re, vector);
        if im[index % order] != 0.0
            && let Some(((_, partner), im)) = vectors.next().zip(packed.next())
        {
            for ((entry, mirrored), &im) in vector.iter_mut().zip(partner).zip(im) {
                entry.im = im;
                *mirrored = entry.conj();
            }
        }
    }
    Ok(())
}

/// Replaces `A` by `D⁻¹AD`, whose rows and columns have like norms, and gives the diagonal of `D`.
/// Small eigenvalues of a badly scaled matrix, such as a polynomial's roots, are lost without it.
fn balance<T: Scalar>(matrix: &mut [T], order: usize) -> Vec<f64> {
    let mut weights = vec![1.0; order];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (index, weight) in weights.iter_mut().enumerate() {
            let column = norm(&matrix[index * order..][..order]);
            let row =
                matrix[index..].iter().step_by(order).map(|x| x.squared()).sum::<f64>().sqrt();
            let factor = ((row / column).log2() / 2.0).round().exp2();
            let in_range = (1e-100..1e100).contains(&(*weight * factor));
            if in_range && column * factor + row / factor < 0.95 * (column + row) {
                scale_by(&mut matrix[index * order..][..order], factor);
                matrix[index..].iter_mut().step_by(order).for_each(|x| *x *= T::of(factor.recip()));
                *weight *= factor;
                changed = true;
            }
        }
    }
    weights
}

/// Gives a vector unit length, and makes its largest entry real.
fn standardize(vector: &mut [c64]) {
    scale_by(vector, norm(vector).recip());
    let largest = greatest(vector.iter().map(|entry| entry.squared()));
    if vector[largest].im != 0.0 {
        let turn = vector[largest].conj() / vector[largest].modulus();
        vector.iter_mut().for_each(|entry| *entry *= turn);
        vector[largest].im = 0.0;
    }
}
