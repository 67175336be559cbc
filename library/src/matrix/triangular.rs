//! Triangular solves.

use faer::prelude::ReborrowMut;
use faer::{Conj, MatMut, MatRef};
use ferrule_program::Triangle;

use super::dense::{divide, row_bands, subtract_product, subtract_scaled};
use super::{SMALL, Scalar};
use crate::{Body, Workers, vectorized};

/// How many right-hand sides are solved together in vector registers.
const WIDTH: usize = 32;

/// A triangle that stands to the left of the unknown. Any strides will do.
#[derive(Clone, Copy)]
pub struct System<'a, T> {
    pub matrix: MatRef<'a, T>,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub conj: Conj,
}

pub fn prepare<T: Scalar>(triangle: Triangle, rows: usize, columns: usize) -> Body {
    let order = if triangle.left { rows } else { columns };
    // Transposing the whole equation moves a triangle from the right to the left.
    let transpose = triangle.transpose == triangle.left;
    Box::new(move |item, workers| {
        let matrix = MatRef::from_row_major_slice(item.operand::<T>(0), order, order);
        let system = System {
            matrix: if transpose { matrix.transpose() } else { matrix },
            lower: triangle.lower != transpose,
            unit_diagonal: triangle.unit_diagonal,
            conj: if triangle.conjugate { Conj::Yes } else { Conj::No },
        };
        let solution = item.result(0);
        solution.copy_from_slice(item.operand(1));
        let solution = MatMut::from_row_major_slice_mut(solution, rows, columns);
        let solution = if triangle.left { solution } else { solution.transpose_mut() };
        system.solve(solution, workers);
    })
}

impl<T: Scalar> System<'_, T> {
    /// Replaces the right-hand sides by the solutions.
    #[inline]
    pub fn solve(self, sides: MatMut<T>, workers: &dyn Workers) {
        let order = sides.nrows();
        if order <= SMALL && sides.ncols() <= WIDTH {
            return self.substitute(sides);
        }
        row_bands(workers, sides.transpose_mut(), order, &|_, band| {
            self.halve(band.transpose_mut());
        });
    }

    fn halve(self, sides: MatMut<T>) {
        if sides.nrows() <= SMALL {
            return self.substitute(sides);
        }
        let half = (sides.nrows() / 2).next_multiple_of(SMALL);
        let (top_left, top_right, bottom_left, bottom_right) = self.matrix.split_at(half, half);
        let (top, bottom) = sides.split_at_row_mut(half);
        let (first, mut known, coupling, second, mut rest) = match self.lower {
            true => (top_left, top, bottom_left, bottom_right, bottom),
            false => (bottom_right, bottom, top_right, top_left, top),
        };
        System { matrix: first, ..self }.halve(known.rb_mut());
        subtract_product(rest.rb_mut(), coupling, self.conj, known.as_ref());
        System { matrix: second, ..self }.halve(rest);
    }

    /// Solves a small system, as many sides at a time as there are.
    #[inline]
    fn substitute(mut self, mut sides: MatMut<T>) {
        if !self.lower {
            self.matrix = self.matrix.reverse_rows_and_cols();
            sides = sides.reverse_rows_mut();
        }
        if sides.ncols() >= 8 {
            sides = vectorized(
                #[inline(always)]
                || self.forward::<8>(self.forward::<16>(self.forward::<WIDTH>(sides))),
            );
        }
        self.forward::<1>(self.forward::<4>(sides));
    }

    /// Solves `N` sides at a time against a small lower triangle, and gives those left over.
    #[inline(always)]
    fn forward<'b, const N: usize>(self, mut sides: MatMut<'b, T>) -> MatMut<'b, T> {
        let order = sides.nrows();
        assert!(order <= SMALL && self.matrix.shape() == (order, order));
        let entry = |row, column| {
            let entry = self.matrix[(row, column)];
            if self.conj == Conj::Yes { entry.conjugate() } else { entry }
        };
        while sides.ncols() >= N {
            let (mut group, rest) = sides.split_at_col_mut(N);
            let mut rows = [[T::ZERO; N]; SMALL];
            exchange(group.rb_mut(), &mut rows[..order], |side, row| *row = *side);
            for row in 0..order {
                let mut x = rows[row];
                for (column, known) in rows[..row].iter().enumerate() {
                    subtract_scaled(&mut x, entry(row, column), known);
                }
                if !self.unit_diagonal {
                    divide(&mut x, entry(row, row));
                }
                rows[row] = x;
            }
            exchange(group, &mut rows[..order], |side, row| *side = *row);
            sides = rest;
        }
        sides
    }
}

/// Calls `copy` with each entry of a matrix and of its buffer, in the matrix's own order.
#[inline(always)]
fn exchange<T, const N: usize>(
    mut matrix: MatMut<T>,
    buffer: &mut [[T; N]],
    copy: impl Fn(&mut T, &mut T),
) {
    if let Some(mut matrix) = matrix.rb_mut().try_as_row_major_mut() {
        for (row, buffered) in buffer.iter_mut().enumerate() {
            let entries = &mut matrix.rb_mut().row_mut(row).as_slice_mut()[..N];
            for (entry, buffered) in entries.iter_mut().zip(buffered) {
                copy(entry, buffered);
            }
        }
        return;
    }
    for column in 0..N {
        for (row, buffered) in buffer.iter_mut().enumerate() {
            copy(&mut matrix[(row, column)], &mut buffered[column]);
        }
    }
}
