use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;
use ferrule_program::{ElementType, Routine};

use crate::run_bytes;

const LENGTHS: [usize; 14] = [0, 1, 2, 8, 9, 17, 33, 64, 100, 128, 129, 256, 700, 17_000];

/// Rows of bits that are spread out, clustered, few in kind, extreme, ascending and descending.
fn rows(rng: &mut Rng, length: usize) -> [Vec<u64>; 6] {
    let mut row =
        |word: fn(&mut Rng, u64) -> u64| (0..length as u64).map(|i| word(rng, i)).collect();
    [
        row(|rng, _| rng.u64(..)),
        row(|rng, _| rng.u64(..) & 0xc000_0000_0000_00ff),
        row(|rng, _| rng.u64(..3)),
        row(|rng, _| rng.u64(..3).wrapping_sub(2)),
        row(|_, i| i),
        row(|_, i| !i),
    ]
}

fn check_sort<T: Pod, K: Ord>(element: ElementType, from_bits: fn(u64) -> T, key: fn(&T) -> K) {
    let mut rng = Rng::with_seed(1);
    for length in LENGTHS {
        let mut values: Vec<T> =
            rows(&mut rng, length).concat().into_iter().map(from_bits).collect();
        let routine = Routine::Sort { element, batch: 6, length };
        let sorted = run_bytes(&routine, &[cast_slice(&values).to_vec()]);
        values.chunks_mut(length.max(1)).for_each(|row| row.sort_by_key(key));
        assert!(sorted[0] == cast_slice::<_, u8>(&values), "{routine:?}");
    }
}

#[test]
fn sorts_integers() {
    check_sort(ElementType::U32, |bits| bits as u32, |&x| x);
    check_sort(ElementType::I64, |bits| bits as i64, |&x| x);
}

#[test]
fn keeps_the_order_of_zeros_and_of_nans() {
    fn key(x: f64, normal: bool) -> i64 {
        let magnitude = if normal || x.is_infinite() { x.abs().to_bits() as i64 } else { 0 };
        if x.is_nan() { i64::MAX } else { magnitude * x.signum() as i64 }
    }
    let single = |bits: u64| f32::from_bits((bits ^ bits >> 32) as u32);
    check_sort(ElementType::F32, single, |&x| key(x.into(), x.is_normal()));
    check_sort(ElementType::F64, f64::from_bits, |&x| key(x, x.is_normal()));
}

fn check_argsort<T: Pod + Ord>(key: ElementType, from_bits: fn(u64) -> T) {
    let mut rng = Rng::with_seed(2);
    for length in LENGTHS {
        for row in rows(&mut rng, length) {
            let keys: Vec<T> = row.into_iter().map(from_bits).collect();
            let mut order: Vec<u32> = (0..length as u32).collect();
            order.sort_by_key(|&index| keys[index as usize]);
            for keep in [length, rng.usize(..=length.min(80))] {
                let routine = Routine::Argsort { key, batch: 1, length, keep };
                let indices = run_bytes(&routine, &[cast_slice(&keys).to_vec()]);
                assert!(pod_collect_to_vec::<_, u32>(&indices[0]) == order[..keep], "{routine:?}");
            }
        }
    }
}

#[test]
fn finds_the_least_keys_in_stable_order() {
    check_argsort(ElementType::U32, |bits| bits as u32);
    check_argsort(ElementType::U64, |bits| bits);
}
