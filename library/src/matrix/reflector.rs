//! Householder reflectors `I - scale × vvᴴ` in LAPACK's convention, on column-major matrices.
//!
//! The first entry of `v` is 1 and is not stored; the rest is its *tail*.

use faer::{Conj, MatMut, MatRef};

use super::Scalar;
use super::dense::{divide, dot, multiply, norm, row_bands, subtract_product, subtract_scaled};
use crate::scratch::Scratch;
use crate::{Workers, vectorized};

/// How many reflectors are applied together.
pub const BLOCK: usize = 32;

/// Finds the reflector whose adjoint takes `x` to a real multiple of the first axis. Leaves that
/// multiple and the tail in `x`, and gives the scale.
pub fn annihilate<T: Scalar>(x: &mut [T]) -> T {
    let Some((head, tail)) = x.split_first_mut() else { return T::ZERO };
    let tail_norm = norm(tail);
    if tail_norm == 0.0 && head.im() == 0.0 {
        return T::ZERO;
    }
    let image = -norm(&[head.re(), head.im(), tail_norm]).copysign(head.re());
    let scale = T::new((image - head.re()) / image, -head.im() / image);
    divide(tail, *head - T::of(image));
    *head = T::of(image);
    scale
}

/// Reflects the bottom of each column, where a column has `rows` entries.
pub fn reflect<T: Scalar>(tail: &[T], scale: T, columns: &mut [T], rows: usize) {
    if scale == T::ZERO {
        return;
    }
    vectorized(
        #[inline(always)]
        || {
            for column in columns.chunks_exact_mut(rows) {
                let (above, below) = column.split_at_mut(rows - tail.len());
                let head = &mut above[rows - tail.len() - 1];
                let amount = scale * (*head + dot(tail, below));
                *head -= amount;
                subtract_scaled(below, amount, tail);
            }
        },
    );
}

/// Multiplies `tail.len() + 1` columns by a reflector on their right. Only the first `work.len()`
/// entries of each take part.
pub fn reflect_right<T: Scalar>(
    tail: &[T],
    scale: T,
    columns: &mut [T],
    rows: usize,
    work: &mut [T],
) {
    vectorized(
        #[inline(always)]
        || {
            let (first, later) = columns.split_at_mut(rows);
            work.copy_from_slice(&first[..work.len()]);
            for (column, &entry) in later.chunks_exact(rows).zip(tail) {
                subtract_scaled(work, -entry, column);
            }
            subtract_scaled(first, scale, work);
            for (column, &entry) in later.chunks_exact_mut(rows).zip(tail) {
                subtract_scaled(column, scale * entry.conjugate(), work);
            }
        },
    );
}

/// The product of some neighbouring reflectors.
pub struct Block<'a, T> {
    /// A column for each, which has its tail at the bottom.
    pub columns: &'a [T],
    pub rows: usize,
    /// The row of the first reflector's first entry.
    pub top: usize,
    pub scales: &'a [T],
}

impl<T: Scalar> Block<'_, T> {
    fn tail(&self, index: usize) -> &[T] {
        &self.columns[index * self.rows..][self.top + index + 1..self.rows]
    }

    pub fn apply(&self, target: &mut [T], adjoint: bool, workers: &dyn Workers) {
        let count = self.scales.len();
        if count >= 8 && target.len() >= 16 * self.rows {
            return self.apply_at_once(target, adjoint, workers);
        }
        for step in 0..count {
            let index = if adjoint { step } else { count - 1 - step };
            let scale = if adjoint { self.scales[index].conjugate() } else { self.scales[index] };
            reflect(self.tail(index), scale, target, self.rows);
        }
    }

    /// Writes the product as `I - V × T × Vᴴ`, with `T` upper triangular.
    fn apply_at_once(&self, target: &mut [T], adjoint: bool, workers: &dyn Workers) {
        let (count, height) = (self.scales.len(), self.rows - self.top);
        let mut vectors = Scratch::<T>::new(height * count);
        for (index, vector) in vectors.chunks_exact_mut(height).enumerate() {
            vector[..index].fill(T::ZERO);
            vector[index] = T::ONE;
            vector[index + 1..].copy_from_slice(self.tail(index));
        }
        let vectors = MatRef::from_column_major_slice(&vectors, height, count);

        let mut t = Scratch::<T>::new(count * count);
        let mut t = MatMut::from_column_major_slice_mut(&mut t, count, count);
        multiply(t.as_mut(), vectors.transpose(), Conj::Yes, vectors);
        for (column, &scale) in self.scales.iter().enumerate() {
            for row in 0..column {
                let sum = (row..column).fold(T::ZERO, |sum, k| sum + t[(row, k)] * t[(k, column)]);
                t[(row, column)] = -scale * sum;
                t[(column, row)] = T::ZERO;
            }
            t[(column, column)] = scale;
        }
        let (t, conj) = match adjoint {
            true => (t.as_ref().transpose(), Conj::Yes),
            false => (t.as_ref(), Conj::No),
        };

        let width = target.len() / self.rows;
        let target = MatMut::from_column_major_slice_mut(target, self.rows, width);
        let target = target.subrows_mut(self.top, height).transpose_mut();
        row_bands(workers, target, 2 * count, &|columns, band| {
            let band = band.transpose_mut();
            let mut work = Scratch::<T>::new(count * 2 * columns.len());
            let work = MatMut::from_column_major_slice_mut(&mut work, count, 2 * columns.len());
            let (mut projections, mut amounts) = work.split_at_col_mut(columns.len());
            multiply(projections.as_mut(), vectors.transpose(), Conj::Yes, band.as_ref());
            multiply(amounts.as_mut(), t, conj, projections.as_ref());
            subtract_product(band, vectors, Conj::No, amounts.as_ref());
        });
    }
}
