//! Hermitian eigenvalues and singular values, through `faer`.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, MatMut, MatRef, Par, Spec};
use ferrule_program::FloatMode;

use super::Scalar;
use super::dense::{column_major, dot, norm, subtract_scaled, transpose};
use crate::Body;
use crate::scratch::Scratch;

/// Up to this order double precision costs little more, so every type works in it.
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

pub fn convert<T: Scalar, U: Scalar>(from: &[T], to: &mut [U]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = from.cast());
}

/// Runs a solver on a matrix of moderate size, then puts the values back to scale. If there is no
/// answer, fills the values and the vectors with NaN.
pub fn solve<T: Scalar, V: Scalar, E>(
    matrix: &mut [T],
    values: &mut [V],
    vectors: &mut [V],
    memory: StackReq,
    solver: impl FnOnce(&mut [T], &mut [V], &mut [V], &mut MemStack) -> Result<(), E>,
) {
    // The reciprocal of a complex number in `faer` passes through a denormal.
    let _mode = FloatMode::standard();
    let mut memory = MemBuffer::try_new(memory).expect("no memory for working space");
    let stack = MemStack::new(&mut memory);
    match normalize(matrix).filter(|_| solver(matrix, values, vectors, stack).is_ok()) {
        Some(magnitude) => scale_by(values, magnitude),
        None => [values, vectors].into_iter().for_each(|result| result.fill(V::NAN)),
    }
}

pub fn square<T>(elements: &mut [T], order: usize) -> MatMut<'_, T> {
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
            let quick = <SvdParams as Auto<W>>::auto();
            let careful = SvdParams { recursion_threshold: usize::MAX, ..quick };
            let mut attempt = |values: &mut [W], u: &mut [W], v: &mut [W], method| {
                // The full SVD of a tall matrix reads a corner of its own output.
                u.fill(W::ZERO);
                v.fill(W::ZERO);
                svd::svd(
                    MatRef::from_column_major_slice(matrix, rows, columns),
                    DiagMut::from_slice_mut(values),
                    with_vectors.then_some(MatMut::from_column_major_slice_mut(u, rows, u_columns)),
                    with_vectors
                        .then_some(MatMut::from_column_major_slice_mut(v, columns, v_columns)),
                    Par::Seq,
                    stack,
                    Spec::new(method),
                )
            };
            // Divide and conquer can miss one of many equal singular values by 1 in 10,000, so its
            // answer is checked. It saves time only on the vectors.
            let divides = with_vectors && least >= quick.recursion_threshold;
            if divides
                && attempt(values, u, v, quick).is_ok()
                && reproduces(matrix, rows, u, values, v)
            {
                return Ok(());
            }
            attempt(values, u, v, careful)
        });
        convert::<_, T::Component>(values, item.result(0));
        if with_vectors {
            let (u, v) = vectors.split_at(rows * u_columns);
            transpose::<_, T>(u, rows, item.result(1));
            item.result::<T>(2).iter_mut().zip(v).for_each(|(to, v)| *to = v.conjugate().cast());
        }
    })
}

/// Weights in `[-1, 1]` that no ordinary matrix's structure cancels.
pub fn irregular(index: usize) -> f64 {
    (index as f64 + 1.0).powi(2).sin()
}

/// Whether a column-major matrix and its singular value decomposition agree on an irregular vector.
fn reproduces<T: Scalar>(matrix: &[T], rows: usize, u: &[T], values: &[T], v: &[T]) -> bool {
    let columns = matrix.len() / rows;
    let probe: Vec<T> = (0..columns).map(|index| T::of(irregular(index))).collect();
    let mut residual = vec![T::ZERO; rows];
    for (column, &weight) in matrix.chunks_exact(rows).zip(&probe) {
        subtract_scaled(&mut residual, -weight, column);
    }
    for ((u, v), &value) in u.chunks_exact(rows).zip(v.chunks_exact(columns)).zip(values) {
        subtract_scaled(&mut residual, value * dot(v, &probe), u);
    }
    norm(&residual) <= 4.0 * T::EPSILON * rows.max(columns) as f64 * values[0].re()
}
