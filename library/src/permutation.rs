//! From a list of row swaps to the order that they leave.

use crate::Body;

pub fn prepare() -> Body {
    Box::new(|item, _| from_pivots(item.operand(0), item.result(0)))
}

/// A swap with a row that is not there changes nothing.
#[inline]
pub fn from_pivots(pivots: &[i32], permutation: &mut [i32]) {
    permutation.iter_mut().zip(0..).for_each(|(slot, row)| *slot = row);
    for (row, &pivot) in pivots.iter().enumerate() {
        if row.max(pivot as usize) < permutation.len() {
            permutation.swap(row, pivot as usize);
        }
    }
}
