//! Stable sorts, each reduced to an unstable sort of plain unsigned words.

mod argsort;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod quicksort;

use std::ops::{BitAnd, BitXor, Not};

use bytemuck::Pod;
use ferrule_program::ElementType;

use crate::{Body, Workers, vectorized, workers};
use quicksort::sort;

trait Word:
    Pod
    + Ord
    + Send
    + Sync
    + Into<u64>
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitXor<Output = Self>
{
    const BITS: usize = 8 * size_of::<Self>();
    const MAX: Self;
    const SIGN: Self;
    /// The exponent field of the float of this size.
    const EXPONENT: Self;

    fn truncate(wide: u64) -> Self;
}

impl Word for u32 {
    const MAX: Self = Self::MAX;
    const SIGN: Self = 1 << 31;
    const EXPONENT: Self = f32::INFINITY.to_bits();

    fn truncate(wide: u64) -> Self {
        wide as Self
    }
}

impl Word for u64 {
    const MAX: Self = Self::MAX;
    const SIGN: Self = 1 << 63;
    const EXPONENT: Self = f64::INFINITY.to_bits();

    fn truncate(wide: u64) -> Self {
        wide
    }
}

pub fn prepare(element: ElementType) -> Option<Body> {
    Some(match element {
        ElementType::U32 => prepare_integers(0u32),
        ElementType::U64 => prepare_integers(0u64),
        ElementType::I32 => prepare_integers(u32::SIGN),
        ElementType::I64 => prepare_integers(u64::SIGN),
        ElementType::F32 => prepare_floats::<u32>(),
        ElementType::F64 => prepare_floats::<u64>(),
        _ => return None,
    })
}

pub fn prepare_argsort(key: ElementType, length: usize, keep: usize) -> Option<Body> {
    match key {
        _ if keep > length || length > 1 << 31 => None,
        ElementType::U32 => Some(argsort::prepare::<u32>()),
        ElementType::U64 => Some(argsort::prepare::<u64>()),
        _ => None,
    }
}

/// Calls `update` with each element of `data`, its position, and the element of `source` there.
#[inline]
fn update_all<S: Copy + Sync, T: Send>(
    workers: &dyn Workers,
    source: &[S],
    data: &mut [T],
    update: impl Fn(&mut T, usize, S) + Sync + Copy,
) {
    let update_from = |start: usize, data: &mut [T]| {
        let source = &source[start..][..data.len()];
        vectorized(
            #[inline(always)]
            move || {
                for (index, (x, &from)) in data.iter_mut().zip(source).enumerate() {
                    update(x, start + index, from);
                }
            },
        );
    };
    if data.len() < quicksort::SHARED_LENGTH {
        return update_from(0, data);
    }
    workers::chunks(workers, data, data.len().div_ceil(workers.concurrency()), &update_from);
}

/// `sign` is the bit whose inversion makes the integers order as unsigned ones.
fn prepare_integers<W: Word>(sign: W) -> Body {
    Box::new(move |item, workers| {
        let (values, sorted) = (item.operand::<W>(0), item.result(0));
        update_all(workers, values, sorted, move |word, _, value| *word = value ^ sign);
        sort(sorted, workers);
        update_all(workers, values, sorted, move |word, _, _| *word = *word ^ sign);
    })
}

fn prepare_floats<W: Word>() -> Body {
    let key = |bits: W| match bits {
        _ if bits & !W::SIGN > W::EXPONENT => W::MAX,
        _ if bits & W::EXPONENT == W::zeroed() => W::SIGN,
        _ => bits ^ if bits < W::SIGN { W::SIGN } else { W::MAX },
    };
    let bits = |key: W| key ^ if key < W::SIGN { W::MAX } else { W::SIGN };
    Box::new(move |item, workers| {
        let (values, sorted) = (item.operand::<W>(0), item.result(0));
        update_all(workers, values, sorted, move |word, _, value| *word = key(value));
        sort(sorted, workers);
        // Zeros share a key, and so do NaNs. They are read again, for their bits and their order.
        let runs = [W::SIGN, W::MAX].map(|shared| {
            let start = sorted.partition_point(|&word| word < shared);
            (sorted.get(start) == Some(&shared)).then_some((shared, start))
        });
        update_all(workers, values, sorted, move |word, _, _| *word = bits(*word));
        for (shared, start) in runs.into_iter().flatten() {
            let originals = values.iter().filter(|&&value| key(value) == shared);
            originals.zip(&mut sorted[start..]).for_each(|(&value, slot)| *slot = value);
        }
    })
}
