//! QR factorisations, and products of their reflectors.

use super::Scalar;
use super::dense::{column_major, greatest, identity, norm, transpose};
use super::reflector::{BLOCK, Block, annihilate, reflect};
use crate::scratch::Scratch;
use crate::{Body, Workers, vectorized};

pub fn prepare<T: Scalar>(rows: usize, columns: usize) -> Body {
    Box::new(move |item, workers| {
        let mut matrix = column_major::<T, T>(item.operand(0), columns);
        for (index, scales) in item.result::<T>(1).chunks_mut(BLOCK).enumerate() {
            let top = index * BLOCK;
            let (panel, later) = matrix[top * rows..].split_at_mut(scales.len() * rows);
            for (step, scale) in scales.iter_mut().enumerate() {
                *scale = eliminate(&mut panel[step * rows..], rows, top + step);
            }
            Block { columns: panel, rows, top, scales }.apply(later, true, workers);
        }
        transpose::<T, T>(&matrix, rows, item.result(0));
    })
}

/// Clears the first column below row `top`, reflects the others to match, and gives the scale.
fn eliminate<T: Scalar>(columns: &mut [T], rows: usize, top: usize) -> T {
    let (first, later) = columns.split_at_mut(rows);
    let scale = annihilate(&mut first[top..]);
    reflect(&first[top + 1..], scale.conjugate(), later, rows);
    scale
}

pub fn prepare_pivoted<T: Scalar>(rows: usize, columns: usize) -> Body {
    Box::new(move |item, _| {
        let mut matrix = column_major::<T, T>(item.operand(0), columns);
        let order = item.result::<i32>(1);
        order.iter_mut().zip(1..).for_each(|(slot, column)| *slot = column);
        let mut swap = |matrix: &mut [T], a: usize, b: usize| {
            order.swap(a, b);
            (0..rows).for_each(|row| matrix.swap(a * rows + row, b * rows + row));
        };
        let mut fixed = 0;
        for (column, _) in item.operand::<i32>(1).iter().enumerate().filter(|mark| *mark.1 != 0) {
            swap(&mut matrix, fixed, column);
            fixed += 1;
        }
        for (step, scale) in item.result::<T>(2).iter_mut().enumerate() {
            if step >= fixed {
                let candidates = matrix[step * rows..].chunks_exact(rows);
                let longest = vectorized(
                    #[inline(always)]
                    || greatest(candidates.map(|column| norm(&column[step..]))),
                );
                swap(&mut matrix, step, step + longest);
            }
            *scale = eliminate(&mut matrix[step * rows..], rows, step);
        }
        transpose::<T, T>(&matrix, rows, item.result(0));
    })
}

/// The blocks of a sequence of reflectors, of which the first starts at row `top`.
fn blocks<'a, T>(
    columns: &'a [T],
    rows: usize,
    top: usize,
    scales: &'a [T],
) -> impl DoubleEndedIterator<Item = Block<'a, T>> {
    scales.chunks(BLOCK).enumerate().map(move |(index, scales)| {
        let first = index * BLOCK;
        Block { columns: &columns[first * rows..], rows, top: top + first, scales }
    })
}

/// The leading columns of a product of reflectors, of which the first starts at row `top`.
pub fn product<T: Scalar>(
    reflectors: &[T],
    rows: usize,
    top: usize,
    scales: &[T],
    workers: &dyn Workers,
) -> Scratch<T> {
    let mut product = Scratch::new(reflectors.len());
    identity(&mut product, rows);
    for block in blocks(reflectors, rows, top, scales).rev() {
        block.apply(&mut product[block.top * rows..], false, workers);
    }
    product
}

pub fn prepare_product<T: Scalar>(rows: usize, columns: usize) -> Body {
    Box::new(move |item, workers| {
        let reflectors = column_major::<T, T>(item.operand(0), columns);
        let product = product(&reflectors, rows, 0, item.operand(1), workers);
        transpose::<T, T>(&product, rows, item.result(0));
    })
}

pub fn prepare_apply<T: Scalar>(rows: usize, columns: usize, adjoint: bool) -> Body {
    Box::new(move |item, workers| {
        let scales = item.operand::<T>(1);
        let reflectors = column_major::<T, T>(item.operand(0), scales.len());
        let mut target = column_major::<T, T>(item.operand(2), columns);
        let blocks = blocks(&reflectors, rows, 0, scales);
        let apply = |block: Block<T>| block.apply(&mut target, adjoint, workers);
        if adjoint {
            blocks.for_each(apply)
        } else {
            blocks.rev().for_each(apply)
        }
        transpose::<T, T>(&target, rows, item.result(0));
    })
}
