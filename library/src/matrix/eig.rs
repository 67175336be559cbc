//! The eigenvalues and eigenvectors of a general matrix.
//!
//! They can be very sensitive to rounding, so every type works in double precision.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{MatMut, MatRef, Par, c64};

use super::dense::{column_major, greatest, norm, subtract_scaled, transpose};
use super::spectral::{convert, irregular, scale_by, solve, square};
use super::{Scalar, schur};
use crate::Body;
use crate::scratch::Scratch;

/// From this order, `faer`'s QR algorithm with many shifts is the quicker.
const LARGE: usize = 64;

/// `sides` says whether the left and the right vectors are wanted.
pub fn prepare<T: Scalar>(order: usize, sides: [bool; 2]) -> Body {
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
            // `faer`'s vectors overflow if the matrix is defective, and drift if it is graded.
            let solved = order >= LARGE
                && by_faer(matrix, values, vectors, sides, stack).is_ok()
                && are_eigenvectors(matrix, values, vectors, sides);
            if !solved {
                by_schur(matrix, values, vectors, sides).ok_or(())?;
            }
            for (index, vector) in vectors.chunks_exact_mut(order).enumerate() {
                let is_left = sides[0] && index < order;
                for (entry, &weight) in vector.iter_mut().zip(&weights) {
                    *entry *= if is_left { weight.recip() } else { weight };
                }
                standardize(vector);
            }
            if T::IS_REAL {
                vectors.chunks_exact_mut(order * order).for_each(|side| mirror(side, values));
            }
            Ok::<_, ()>(())
        });
        convert::<_, T::Complex>(values, item.result(0));
        for (index, vectors) in vectors.chunks_exact(order * order).enumerate() {
            transpose::<_, T::Complex>(vectors, order, item.result(1 + index));
        }
    })
}

/// Whether the defining equation holds for an irregular mixture of each side's vectors.
fn are_eigenvectors<T: Scalar>(
    matrix: &[T],
    values: &[c64],
    vectors: &[c64],
    sides: [bool; 2],
) -> bool {
    let order = values.len();
    vectors.chunks_exact(order * order).enumerate().all(|(side, vectors)| {
        let is_left = sides[0] && side == 0;
        let (mut mixture, mut residual) = (vec![c64::ZERO; order], vec![c64::ZERO; order]);
        for (index, (vector, value)) in vectors.chunks_exact(order).zip(values).enumerate() {
            // Of a real matrix's conjugate pair, only the first is filled in yet.
            if !T::IS_REAL || value.im >= 0.0 {
                let weight = c64::from(irregular(index) / norm(vector));
                let value = if is_left { value.conj() } else { *value };
                subtract_scaled(&mut mixture, weight, vector);
                subtract_scaled(&mut residual, weight * value, vector);
            }
        }
        for (j, column) in matrix.chunks_exact(order).enumerate() {
            for (i, entry) in column.iter().map(|entry| entry.cast::<c64>()).enumerate() {
                match is_left {
                    true => residual[j] -= entry.conj() * mixture[i],
                    false => residual[i] -= entry * mixture[j],
                }
            }
        }
        norm(&residual) <= 4.0 * f64::EPSILON * order as f64 * norm(matrix)
    })
}

fn by_schur<T: Scalar>(
    matrix: &mut [T],
    values: &mut [c64],
    vectors: &mut [c64],
    sides: [bool; 2],
) -> Option<()> {
    let order = values.len();
    let [mut triangle, mut basis] = schur::triangularize(matrix, order)?;
    values.iter_mut().zip(triangle.iter().step_by(order + 1)).for_each(|(to, &from)| *to = from);
    let (left, right) = vectors.split_at_mut(if sides[0] { order * order } else { 0 });
    for (index, vector) in right.chunks_exact_mut(order).enumerate() {
        substitute(&triangle, &basis, index, vector);
    }
    if sides[0] {
        // The left vectors are the adjoint's right ones, and reversing its axes makes it upper.
        triangle = column_major(&triangle, order);
        triangle.reverse();
        triangle.iter_mut().for_each(|entry| *entry = entry.conj());
        basis.reverse();
        basis.chunks_exact_mut(order).for_each(<[c64]>::reverse);
        for (index, vector) in left.chunks_exact_mut(order).rev().enumerate() {
            substitute(&triangle, &basis, index, vector);
        }
    }
    Some(())
}

/// One eigenvector of an upper triangle, expressed through the basis.
fn substitute(triangle: &[c64], basis: &[c64], index: usize, vector: &mut [c64]) {
    let order = vector.len();
    let value = triangle[index * order + index];
    let least_gap = (f64::EPSILON * value.size()).max(1e-150);
    let mut x = Scratch::<c64>::new(index + 1);
    x.fill(c64::ZERO);
    x[index] = c64::ONE;
    for row in (0..=index).rev() {
        let column = &triangle[row * order..];
        if row < index {
            let gap = column[row] - value;
            x[row] = x[row].over(if gap.size() < least_gap { least_gap.into() } else { gap });
        }
        if x[row].size() > 1e100 {
            let shrink = x[row].size().recip();
            scale_by(&mut x, shrink);
        }
        let known = x[row];
        subtract_scaled(&mut x[..row], known, column);
    }
    vector.fill(c64::ZERO);
    for (column, &weight) in basis.chunks_exact(order).zip(x.iter()) {
        subtract_scaled(vector, -weight, column);
    }
}

fn by_faer<T: Scalar>(
    matrix: &[T],
    values: &mut [c64],
    vectors: &mut [c64],
    sides: [bool; 2],
    stack: &mut MemStack,
) -> Result<(), evd::EvdError> {
    if T::IS_REAL {
        return real_eig(bytemuck::cast_slice(matrix), values, vectors, sides, stack);
    }
    let order = values.len();
    let matrix =
        MatRef::from_column_major_slice(bytemuck::cast_slice::<_, c64>(matrix), order, order);
    let ([left, right], values) =
        (split_sides(vectors, order, sides), DiagMut::from_slice_mut(values));
    evd::evd_cplx(matrix, values, left, right, Par::Seq, stack, Default::default())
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
    convert(packed, vectors);
    for (index, vector) in vectors.chunks_exact_mut(order).enumerate() {
        if im[index % order] > 0.0 {
            vector.iter_mut().zip(&packed[(index + 1) * order..]).for_each(|(x, &im)| x.im = im);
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

/// Makes a real matrix's vectors exactly real, or exact conjugates, as their eigenvalues are.
fn mirror(vectors: &mut [c64], values: &[c64]) {
    let order = values.len();
    for (index, value) in values.iter().enumerate() {
        let (earlier, later) = vectors.split_at_mut(index * order);
        let vector = &mut later[..order];
        if value.im == 0.0 {
            vector.iter_mut().for_each(|entry| entry.im = 0.0);
            standardize(vector);
        } else if value.im < 0.0 {
            let first = &earlier[(index - 1) * order..];
            vector.iter_mut().zip(first).for_each(|(entry, first)| *entry = first.conj());
        }
    }
}
