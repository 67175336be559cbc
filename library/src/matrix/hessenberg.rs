//! Unitary reductions to Hessenberg and to tridiagonal form.

use super::Scalar;
use super::dense::{column_major, dot, subtract_scaled, transpose};
use super::reflector::{annihilate, reflect, reflect_right};
use crate::scratch::Scratch;
use crate::{Body, vectorized};

pub fn prepare<T: Scalar>(order: usize) -> Body {
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, T>(item.operand(0), order);
        reduce(&mut matrix, order, item.result(1));
        transpose::<T, T>(&matrix, order, item.result(0));
    })
}

/// Leaves the reflectors' tails below the subdiagonal of a column-major matrix.
pub fn reduce<T: Scalar>(matrix: &mut [T], order: usize, scales: &mut [T]) {
    let mut work = Scratch::new(order);
    for (step, scale) in scales.iter_mut().enumerate() {
        let (column, later) = matrix[step * order..].split_at_mut(order);
        *scale = annihilate(&mut column[step + 1..]);
        reflect_right(&column[step + 2..], *scale, later, order, &mut work);
        reflect(&column[step + 2..], scale.conjugate(), later, order);
    }
}

pub fn prepare_tridiagonal<T: Scalar>(order: usize) -> Body {
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, T>(item.operand(0), order);
        let mut work = Scratch::<T>::new(2 * order);
        let diagonal = item.result::<T::Component>(1);
        let subdiagonal = item.result::<T::Component>(2);
        let scales = item.result::<T>(3);
        for step in 0..order {
            let (column, later) = matrix[step * order..].split_at_mut(order);
            column[step] = T::of(column[step].re());
            diagonal[step] = column[step].cast();
            if step + 1 < order {
                scales[step] = annihilate(&mut column[step + 1..]);
                subdiagonal[step] = column[step + 1].cast();
                let (vector, image) = work[..2 * (order - step - 1)].split_at_mut(order - step - 1);
                vector.copy_from_slice(&column[step + 1..]);
                vector[0] = T::ONE;
                reflect_hermitian(vector, scales[step], later, order, image);
            }
        }
        transpose::<T, T>(&matrix, order, item.result(0));
    })
}

/// Reflects both sides of the trailing Hermitian block, of which only the lower half is kept.
fn reflect_hermitian<T: Scalar>(v: &[T], scale: T, columns: &mut [T], rows: usize, w: &mut [T]) {
    let top = rows - v.len();
    vectorized(
        #[inline(always)]
        || {
            w.fill(T::ZERO);
            for (j, column) in columns.chunks_exact(rows).enumerate() {
                let (diagonal, below) = (T::of(column[top + j].re()), &column[top + j + 1..]);
                w[j] += scale * (diagonal * v[j] + dot(below, &v[j + 1..]));
                subtract_scaled(&mut w[j + 1..], -scale * v[j], below);
            }
            let correction = T::of(0.5) * scale * dot(w, v);
            subtract_scaled(w, correction, v);
            for (j, column) in columns.chunks_exact_mut(rows).enumerate() {
                subtract_scaled(&mut column[top + j..], w[j].conjugate(), &v[j..]);
                subtract_scaled(&mut column[top + j..], v[j].conjugate(), &w[j..]);
            }
        },
    );
}
