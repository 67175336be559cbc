//! The Cholesky factorisation, and its update by a vector.

use faer::linalg::matmul::matmul_with_conj;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, Par};

use super::dense::row_bands;
use super::triangular::System;
use super::{SMALL, Scalar, unrolled};
use crate::scratch::Scratch;
use crate::{Body, Workers};

pub fn prepare<T: Scalar>(order: usize) -> Body {
    if order <= SMALL {
        return unrolled!(order, |item, _| {
            let factor = item.result(0);
            if !factor_small(item.operand(0), factor, order) {
                factor.fill(T::NAN);
            }
        });
    }
    Box::new(move |item, workers| {
        let factor = item.result(0);
        factor.copy_from_slice(item.operand(0));
        if factor_in_place(MatMut::from_row_major_slice_mut(factor, order, order), workers) {
            let rows = factor.chunks_exact_mut(order).zip(item.operand(0).chunks_exact(order));
            for (index, (row, original)) in rows.enumerate() {
                row[index + 1..].copy_from_slice(&original[index + 1..]);
            }
        } else {
            factor.fill(T::NAN);
        }
    })
}

/// Whether the matrix is positive definite.
#[inline(always)]
fn factor_small<T: Scalar>(matrix: &[T], factor: &mut [T], order: usize) -> bool {
    let (matrix, factor) = (&matrix[..order * order], &mut factor[..order * order]);
    let mut definite = true;
    for column in 0..order {
        let reduced = |factor: &[T], row: usize| {
            let pairs = factor[row * order..][..column].iter().zip(&factor[column * order..]);
            pairs.fold(matrix[row * order + column], |rest, (&x, &y)| rest - x * y.conjugate())
        };
        let square = reduced(factor, column).re();
        definite &= square > 0.0;
        factor[column * order + column] = T::of(square.sqrt());
        let inverse = T::of(factor[column * order + column].re().recip());
        for row in column + 1..order {
            factor[row * order + column] = reduced(factor, row) * inverse;
            factor[column * order + row] = matrix[column * order + row];
        }
    }
    definite
}

/// Leaves arbitrary values above the diagonal.
fn factor_in_place<T: Scalar>(mut matrix: MatMut<T>, workers: &dyn Workers) -> bool {
    let order = matrix.nrows();
    if order <= SMALL {
        let (mut block, mut factor) = ([T::ZERO; SMALL * SMALL], [T::ZERO; SMALL * SMALL]);
        let lower = || (0..order).flat_map(|row| (0..=row).map(move |column| (row, column)));
        lower().for_each(|(row, column)| block[row * order + column] = matrix[(row, column)]);
        let definite = factor_small(&block, &mut factor, order);
        lower().for_each(|(row, column)| matrix[(row, column)] = factor[row * order + column]);
        return definite;
    }
    let half = (order / 2).next_multiple_of(SMALL);
    let (mut first, _, mut below, mut second) = matrix.split_at_mut(half, half);
    if !factor_in_place(first.rb_mut(), workers) {
        return false;
    }
    let system = System { matrix: first.rb(), lower: true, unit_diagonal: false, conj: Conj::Yes };
    system.solve(below.rb_mut().transpose_mut(), workers);
    let below = below.rb();
    row_bands(workers, second.rb_mut(), half / 2, &|rows, band| {
        let (lhs, rhs) = (below.subrows(rows.start, rows.len()), below.subrows(0, rows.end));
        let (target, rhs) = (band.subcols_mut(0, rows.end), rhs.transpose());
        matmul_with_conj(target, Accum::Add, lhs, Conj::No, rhs, Conj::Yes, -T::ONE, Par::Seq);
    });
    factor_in_place(second, workers)
}

/// Rotates the vector into each row of the factor in turn.
pub fn prepare_update<T: Scalar>(order: usize) -> Body {
    Box::new(move |item, _| {
        let factor = item.result::<T>(0);
        factor.copy_from_slice(item.operand(0));
        let mut vector = Scratch::copy_of(item.operand::<T>(1));
        for (index, row) in factor.chunks_exact_mut(order).enumerate() {
            let (x, y) = (row[index].re(), vector[index].re());
            if y != 0.0 {
                let length = x.hypot(y);
                let (cos, sin) = (T::of(x / length), T::of(y / length));
                for (r, w) in row.iter_mut().zip(vector.iter_mut()) {
                    (*r, *w) = (cos * *r + sin * *w, cos * *w - sin * *r);
                }
            }
        }
    })
}
