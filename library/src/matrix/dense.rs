//! The vector and matrix arithmetic that the factorisations share.
//!
//! Inner loops are `for` loops: `for_each` may stay a call, outside the [`crate::vectorized`] copy.

use std::ops::Range;

use faer::linalg::matmul::matmul_with_conj;
use faer::prelude::Reborrow;
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::Scalar;
use crate::scratch::Scratch;
use crate::workers::{self, Serial, Workers};

/// Below this many multiplications, a step stays on one core.
const SHARED_PRODUCTS: usize = 1 << 18;

/// `y -= scale × x`.
#[inline(always)]
pub fn subtract_scaled<T: Scalar>(y: &mut [T], scale: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y -= scale * x;
    }
}

#[inline(always)]
pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    for x in x {
        *x = x.over(divisor);
    }
}

/// The sum of `term` over two slices, in an order that vectorises.
#[inline(always)]
fn sum<T: Scalar, S: Scalar>(x: &[T], y: &[T], term: impl Fn(T, T) -> S) -> S {
    const LANES: usize = 16;
    let ((x_blocks, x_rest), (y_blocks, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    let mut sums = [S::ZERO; LANES];
    if !x_blocks.is_empty() {
        for (x, y) in x_blocks.iter().zip(y_blocks) {
            for lane in 0..LANES {
                sums[lane] += term(x[lane], y[lane]);
            }
        }
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                sums[lane] += sums[lane + half];
            }
        }
    }
    x_rest.iter().zip(y_rest).fold(sums[0], |total, (&x, &y)| total + term(x, y))
}

/// `xᴴy`.
#[inline(always)]
pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    sum(x, y, |x, y| x.conjugate() * y)
}

/// The Euclidean norm, rescaled where the squares would leave the range of `f64`.
#[inline(always)]
pub fn norm<T: Scalar>(x: &[T]) -> f64 {
    let squares: f64 = sum(x, x, |x, _| x.squared());
    if squares > 1e-280 && squares.is_finite() { squares.sqrt() } else { rescaled_norm(x) }
}

#[cold]
fn rescaled_norm<T: Scalar>(x: &[T]) -> f64 {
    x.iter().fold(0.0, |norm, x| norm.hypot(x.modulus()))
}

/// The position of the first of the greatest, and 0 if there is none.
#[inline(always)]
pub fn greatest(sizes: impl Iterator<Item = f64>) -> usize {
    let keep = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    sizes.enumerate().reduce(keep).map_or(0, |best| best.0)
}

/// Writes the transpose of a row-major matrix that has `columns` columns.
pub fn transpose<T: Scalar, U: Scalar>(from: &[T], columns: usize, to: &mut [U]) {
    const STRIP: usize = 16;
    let Some(rows) = from.len().checked_div(columns) else { return };
    for (strip, from) in from.chunks(STRIP * columns).enumerate() {
        for (column, to) in to.chunks_exact_mut(rows).enumerate() {
            let pairs = to[strip * STRIP..].iter_mut().zip(from.chunks_exact(columns));
            pairs.for_each(|(to, row)| *to = row[column].cast());
        }
    }
}

pub fn column_major<T: Scalar, U: Scalar>(matrix: &[T], columns: usize) -> Scratch<U> {
    let mut copy = Scratch::new(matrix.len());
    transpose(matrix, columns, &mut copy);
    copy
}

/// `target = lhs × rhs`.
pub fn multiply<T: Scalar>(target: MatMut<T>, lhs: MatRef<T>, conj_lhs: Conj, rhs: MatRef<T>) {
    matmul_with_conj(target, Accum::Replace, lhs, conj_lhs, rhs, Conj::No, T::ONE, Par::Seq);
}

/// `target -= lhs × rhs`.
pub fn subtract_product<T: Scalar>(
    target: MatMut<T>,
    lhs: MatRef<T>,
    conj_lhs: Conj,
    rhs: MatRef<T>,
) {
    matmul_with_conj(target, Accum::Add, lhs, conj_lhs, rhs, Conj::No, -T::ONE, Par::Seq);
}

/// Calls `task` with each band of rows, where an element costs `depth` multiplications.
pub fn row_bands<T: Scalar>(
    workers: &dyn Workers,
    matrix: MatMut<T>,
    depth: usize,
    task: &(dyn Fn(Range<usize>, MatMut<T>) + Sync),
) {
    let rows = matrix.nrows();
    let worthwhile = rows * matrix.ncols() * depth >= SHARED_PRODUCTS;
    let height = (rows / 4).next_multiple_of(64).clamp(64, 256);
    let matrix = matrix.rb();
    workers::ranges(if worthwhile { workers } else { &Serial }, rows, height, &|band| {
        // SAFETY: this function has the matrix to itself, and the bands do not overlap.
        task(band.clone(), unsafe { matrix.subrows(band.start, band.len()).const_cast() });
    });
}

/// Writes the leading columns of a column-major identity matrix.
pub fn identity<T: Scalar>(matrix: &mut [T], rows: usize) {
    matrix.fill(T::ZERO);
    matrix.iter_mut().step_by(rows + 1).for_each(|diagonal| *diagonal = T::ONE);
}
