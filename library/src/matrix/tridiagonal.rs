//! Tridiagonal solves, by elimination with partial pivoting.

use super::Scalar;
use super::dense::{divide, subtract_scaled};
use crate::Body;
use crate::scratch::Scratch;

pub fn prepare<T: Scalar>(order: usize, sides: usize, perturb: bool) -> Body {
    Box::new(move |item, _| {
        let solution = item.result::<T>(0);
        solution.copy_from_slice(item.operand(3));
        let mut upper = Scratch::<T>::new(3 * order);
        let upper = upper.as_chunks_mut().0;
        eliminate([0, 1, 2].map(|diagonal| item.operand(diagonal)), upper, solution, sides);
        if perturb {
            let largest = upper.as_flattened().iter().map(|x| x.modulus()).fold(0.0, f64::max);
            let nudge = (T::EPSILON * largest).max(T::TINY);
            substitute(upper, solution, sides, |pivot, row| safe_pivot(pivot, row, nudge));
        } else if upper.iter().any(|row| row[0] == T::ZERO) {
            solution.fill(T::NAN);
        } else {
            substitute(upper, solution, sides, |pivot, _| pivot);
        }
    })
}

/// Each row of the upper factor has three entries, from the diagonal on.
fn eliminate<T: Scalar>(
    [below, main, above]: [&[T]; 3],
    upper: &mut [[T; 3]],
    solution: &mut [T],
    sides: usize,
) {
    let last = main.len() - 1;
    let above = |row: usize| if row < last { above[row] } else { T::ZERO };
    let mut top = [main[0], above(0), T::ZERO];
    for row in 0..last {
        let mut bottom = [below[row + 1], main[row + 1], above(row + 1)];
        let (top_side, bottom_side) = solution[row * sides..][..2 * sides].split_at_mut(sides);
        if bottom[0].size() > top[0].size() {
            std::mem::swap(&mut top, &mut bottom);
            top_side.swap_with_slice(bottom_side);
        }
        let scale = if bottom[0] == T::ZERO { T::ZERO } else { bottom[0].over(top[0]) };
        subtract_scaled(bottom_side, scale, top_side);
        upper[row] = top;
        top = [bottom[1] - scale * top[1], bottom[2] - scale * top[2], T::ZERO];
    }
    upper[last] = top;
}

fn substitute<T: Scalar>(
    upper: &[[T; 3]],
    solution: &mut [T],
    sides: usize,
    adjust: impl Fn(T, &[T]) -> T,
) {
    for (index, &[pivot, first, second]) in upper.iter().enumerate().rev() {
        let (row, known) = solution[index * sides..].split_at_mut(sides);
        subtract_scaled(row, first, known);
        subtract_scaled(row, second, known.get(sides..).unwrap_or_default());
        let pivot = adjust(pivot, row);
        divide(row, pivot);
    }
}

/// Moves a pivot away from zero, in doubling steps, until dividing by it cannot overflow.
fn safe_pivot<T: Scalar>(mut pivot: T, row: &[T], nudge: f64) -> T {
    let needed = T::TINY * row.iter().map(|entry| entry.modulus()).fold(1.0, f64::max);
    let mut nudge = nudge.copysign(pivot.re());
    while pivot.modulus() < needed.min(1.0) {
        pivot += T::of(nudge);
        nudge *= 2.0;
    }
    pivot
}
