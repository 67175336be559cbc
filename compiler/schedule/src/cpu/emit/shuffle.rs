//! Rearranges vectors in registers.

use ferrule_kernel::{Builder, Value};
use itertools::Itertools;

/// Equal vectors, or scalars, end to end; the last is repeated up to a power of two.
pub(super) fn concatenate(b: &mut Builder, parts: &[Value]) -> Value {
    if let [only] = parts {
        return *only;
    }
    let (front, back) = parts.split_at(parts.len().next_power_of_two() / 2);
    let back = back.iter().copied().pad_using(front.len(), |_| back[0]).collect_vec();
    let (front, back) = (concatenate(b, front), concatenate(b, &back));
    b.shuffle(front, back, 0..2 * b.ty(front).lanes)
}

/// Treats a power of two of vectors as one sequence of rows with that many elements, and gives its
/// columns.
pub(super) fn columns(b: &mut Builder, mut vectors: Vec<Value>) -> Vec<Value> {
    let lanes = b.ty(vectors[0]).lanes;
    for _ in 0..vectors.len().ilog2() {
        let pairs = (0..2).cartesian_product(vectors.chunks(2));
        vectors = pairs
            .map(|(parity, pair)| {
                b.shuffle(pair[0], pair[1], (0..lanes).map(|lane| 2 * lane + parity))
            })
            .collect();
    }
    vectors
}

pub(super) fn reverse(b: &mut Builder, x: Value) -> Value {
    b.shuffle(x, x, (0..b.ty(x).lanes).rev())
}
