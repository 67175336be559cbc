//! The index algebra against plain arithmetic, on seeded expressions.

use fastrand::Rng;
use ferrule_kernel::{Index, Symbol};
use itertools::Itertools;

const EXTENTS: [usize; 3] = [4, 6, 5];

fn points() -> Vec<Vec<i64>> {
    EXTENTS.iter().map(|&extent| 0..extent as i64).multi_cartesian_product().collect()
}

fn counter(id: usize) -> Index {
    Index::symbol(Symbol::Loop(id), EXTENTS[id])
}

/// An expression, and its value at each point.
fn expression(rng: &mut Rng, depth: usize) -> (Index, Vec<i64>) {
    if depth == 0 {
        let (id, offset) = (rng.usize(..EXTENTS.len()), rng.i64(-3..4));
        return (counter(id) + offset, points().iter().map(|point| point[id] + offset).collect());
    }
    let (x, values) = expression(rng, depth - 1);
    let each = |change: &dyn Fn(i64) -> i64| values.iter().map(|&value| change(value)).collect();
    let (factor, divisor) = (rng.i64(-6..13), rng.i64(1..13));
    match rng.u8(..5) {
        0 => (x * factor, each(&|value| value * factor)),
        1 => (x.div(divisor), each(&|value| value.div_euclid(divisor))),
        2 => (x.modulo(divisor), each(&|value| value.rem_euclid(divisor))),
        _ => {
            let (y, others) = expression(rng, depth - 1);
            (x * factor + y, values.iter().zip(others).map(|(x, y)| x * factor + y).collect())
        }
    }
}

fn at(index: &Index, point: &[i64]) -> Index {
    index.substitute(&mut |symbol, _| match symbol {
        Symbol::Loop(id) => Some(point[id].into()),
        _ => None,
    })
}

#[test]
fn simplifying_keeps_values_within_their_range() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let (index, values) = expression(&mut rng, 4);
        let (low, high) = index.range();
        for (point, value) in points().iter().zip(values) {
            assert_eq!(at(&index, point), value.into(), "{index} at {point:?}");
            assert!((low..=high).contains(&value), "{index} at {point:?}");
        }
    }
}

#[test]
fn a_stride_is_the_step_between_all_neighbours() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1000 {
        let (index, values) = expression(&mut rng, 3);
        let Some(stride) = index.stride(Symbol::Loop(2)) else { continue };
        let mut steps = values.chunks(EXTENTS[2]).flat_map(|row| row.windows(2));
        assert!(steps.all(|pair| pair[1] - pair[0] == stride), "{index}");
    }
}

#[test]
fn a_reshape_and_its_inverse_cancel() {
    let counters = [0, 1, 2].map(counter);
    let flat = Index::ravel(&counters, &EXTENTS);
    assert_eq!(flat.unravel(&EXTENTS), counters);
    assert_eq!(Index::ravel(&flat.unravel(&[3, 40]), &[3, 40]), flat);
}
