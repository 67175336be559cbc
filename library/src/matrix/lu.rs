//! LU factorisation with partial pivoting.

use std::ops::Range;

use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut};

use super::dense::{divide, greatest, row_bands, subtract_product, subtract_scaled};
use super::triangular::System;
use super::{SMALL, Scalar, unrolled};
use crate::scratch::Scratch;
use crate::{Body, Item, Workers, permutation, vectorized};

pub fn prepare<T: Scalar>(rows: usize, columns: usize) -> Body {
    if rows == columns && rows <= SMALL {
        return unrolled!(rows, |item, _| {
            run::<T>(item, rows * rows, |matrix, pivots| factor_small(matrix, pivots, rows));
        });
    }
    Box::new(move |item, workers| {
        run::<T>(item, rows * columns, |matrix, pivots| {
            let least = pivots.len();
            let mut lu = Factorisation { matrix, rows, columns, pivots, workers };
            lu.factor(0..least);
            lu.eliminate(0..least, columns);
        });
    })
}

#[inline(always)]
fn run<T: Scalar>(item: &Item, elements: usize, factor: impl Fn(&mut [T], &mut [i32])) {
    let (matrix, pivots) = (&mut item.result(0)[..elements], item.result(1));
    matrix.copy_from_slice(item.operand(0));
    factor(matrix, pivots);
    permutation::from_pivots(pivots, item.result(2));
}

#[inline(always)]
fn swap_rows<T>(matrix: &mut [T], columns: usize, upper: usize, lower: usize) {
    if upper != lower {
        let (above, below) = matrix.split_at_mut(lower * columns);
        above[upper * columns..][..columns].swap_with_slice(&mut below[..columns]);
    }
}

#[inline(always)]
fn factor_small<T: Scalar>(matrix: &mut [T], pivots: &mut [i32], order: usize) {
    for step in 0..order {
        let pivot = step + greatest((step..order).map(|row| matrix[row * order + step].size()));
        pivots[step] = pivot as i32;
        swap_rows(matrix, order, step, pivot);
        let (top, below) = matrix[step * order..].split_at_mut(order);
        let divisor = if top[step] == T::ZERO { T::ONE } else { top[step] };
        for row in below.chunks_exact_mut(order) {
            let scale = row[step].over(divisor);
            row[step] = scale;
            subtract_scaled(&mut row[step + 1..], scale, &top[step + 1..]);
        }
    }
}

struct Factorisation<'a, T> {
    matrix: &'a mut [T],
    rows: usize,
    columns: usize,
    pivots: &'a mut [i32],
    workers: &'a dyn Workers,
}

impl<T: Scalar> Factorisation<'_, T> {
    /// Factors some columns, from which all earlier ones have been eliminated.
    fn factor(&mut self, columns: Range<usize>) {
        if columns.len() <= SMALL {
            return self.factor_panel(columns);
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(SMALL);
        self.factor(columns.start..middle);
        self.eliminate(columns.start..middle, columns.end);
        self.factor(middle..columns.end);
    }

    /// Eliminates factored columns from those that follow them, up to `end`.
    fn eliminate(&mut self, factored: Range<usize>, end: usize) {
        let (start, depth) = (factored.start, factored.len());
        let matrix = MatMut::from_row_major_slice_mut(self.matrix, self.rows, self.columns);
        let (corner, mut right, below, rest) =
            matrix.get_mut(start.., start..end).split_at_mut(depth, depth);
        let system =
            System { matrix: corner.rb(), lower: true, unit_diagonal: true, conj: Conj::No };
        system.solve(right.rb_mut(), self.workers);
        let (below, right) = (below.rb(), right.rb());
        row_bands(self.workers, rest, depth, &|rows, band| {
            subtract_product(band, below.subrows(rows.start, rows.len()), Conj::No, right);
        });
    }

    /// Works on a column-major copy, where the long direction is the contiguous one.
    fn factor_panel(&mut self, columns: Range<usize>) {
        let (start, height) = (columns.start, self.rows - columns.start);
        let mut panel = Scratch::<T>::new(height * columns.len());
        let panel = &mut *panel;
        for (index, row) in self.matrix.chunks_exact(self.columns).skip(start).enumerate() {
            let entries = row[columns.clone()].iter().enumerate();
            entries.for_each(|(column, &entry)| panel[column * height + index] = entry);
        }
        vectorized(
            #[inline(always)]
            || {
                for step in 0..columns.len() {
                    let pivot = step + find_pivot(&panel[step * height..][step..height]);
                    self.pivots[start + step] = (start + pivot) as i32;
                    swap_rows(self.matrix, self.columns, start + step, start + pivot);
                    panel.chunks_exact_mut(height).for_each(|column| column.swap(step, pivot));
                    let (column, later) = panel[step * height..].split_at_mut(height);
                    let (divisor, multipliers) = (column[step], &mut column[step + 1..]);
                    if divisor != T::ZERO {
                        divide(multipliers, divisor);
                    }
                    for column in later.chunks_exact_mut(height) {
                        let scale = column[step];
                        subtract_scaled(&mut column[step + 1..], scale, multipliers);
                    }
                }
            },
        );
        for (index, row) in self.matrix.chunks_exact_mut(self.columns).skip(start).enumerate() {
            let entries = row[columns.clone()].iter_mut().enumerate();
            entries.for_each(|(column, entry)| *entry = panel[column * height + index]);
        }
    }
}

/// Sizes are never negative, so they order as their bits do, and integer maxima vectorise.
#[inline(always)]
fn find_pivot<T: Scalar>(column: &[T]) -> usize {
    let bits = |entry: &T| entry.size().max(0.0).to_bits();
    let most = column.iter().fold(0, |most, entry| most.max(bits(entry)));
    column.iter().position(|entry| bits(entry) == most).unwrap_or(0)
}
