//! A quicksort that partitions from one buffer into another, with vectors where the host has them.

use super::Word;
#[cfg(target_arch = "x86_64")]
use super::avx512::Avx512;
use crate::scratch::Scratch;
use crate::{Workers, workers};

/// From this length, one sort is shared among the workers.
pub const SHARED_LENGTH: usize = 1 << 14;

/// The two steps whose speed depends on the instruction set.
pub trait Machine: Copy + Sync {
    /// The greatest length that is sorted without partitioning.
    fn leaf_length<W: Word>(self) -> usize;

    /// Sorts `words` in place, or into `target` if there is one.
    fn sort_leaf<W: Word>(self, words: &mut [W], target: Option<&mut [W]>);

    /// Copies the words below the pivot to the front and the rest to the back; counts the former.
    fn partition<W: Word>(self, words: &[W], target: &mut [W], pivot: W) -> usize;
}

#[derive(Clone, Copy)]
struct Portable;

impl Machine for Portable {
    fn leaf_length<W: Word>(self) -> usize {
        SHARED_LENGTH
    }

    fn sort_leaf<W: Word>(self, words: &mut [W], target: Option<&mut [W]>) {
        words.sort_unstable();
        if let Some(target) = target {
            target.copy_from_slice(words);
        }
    }

    fn partition<W: Word>(self, words: &[W], target: &mut [W], pivot: W) -> usize {
        let mut front = 0;
        for (seen, &word) in words.iter().enumerate() {
            target[front] = word;
            target[words.len() - 1 - (seen - front)] = word;
            front += usize::from(word < pivot);
        }
        front
    }
}

pub fn sort<W: Word>(words: &mut [W], workers: &dyn Workers) {
    #[cfg(target_arch = "x86_64")]
    if let Some(machine) = Avx512::detect() {
        return sort_on(machine, words, workers);
    }
    sort_on(Portable, words, workers);
}

fn sort_on<W: Word>(machine: impl Machine, words: &mut [W], workers: &dyn Workers) {
    let length = words.len();
    if length <= machine.leaf_length::<W>() {
        return machine.sort_leaf(words, None);
    }
    let mut spare = Scratch::new(length);
    let whole = Part { words, spare: &mut spare, at_home: true, patience: 3 * length.ilog2() };
    if length < SHARED_LENGTH || workers.concurrency() == 1 {
        return whole.finish(machine);
    }
    let mut parts = vec![Some(whole)];
    for _ in 0..workers.concurrency().ilog2() + 2 {
        parts = parts.into_iter().flatten().flat_map(|part| [Some(part), None]).collect();
        workers::chunks(workers, &mut parts, 2, &|_, pair| {
            if let Some(part) = pair.first_mut().and_then(Option::take) {
                pair.swap_with_slice(&mut part.advance(machine));
            }
        });
    }
    workers::chunks(workers, &mut parts, 1, &|_, parts| {
        parts.iter_mut().filter_map(Option::take).for_each(|part| part.finish(machine));
    });
}

/// Words that belong together in the result, and as much room in the other buffer.
struct Part<'a, W> {
    words: &'a mut [W],
    spare: &'a mut [W],
    /// Whether `words` rather than `spare` is where the result belongs.
    at_home: bool,
    /// The partitions left before the pivots count as unlucky.
    patience: u32,
}

impl<W: Word> Part<'_, W> {
    fn finish(self, machine: impl Machine) {
        self.advance(machine).into_iter().flatten().for_each(|part| part.finish(machine));
    }

    /// Takes one step, and gives what remains to be sorted.
    fn advance(self, machine: impl Machine) -> [Option<Self>; 2] {
        let Self { words, spare, at_home, patience } = self;
        if words.len() <= machine.leaf_length::<W>() {
            machine.sort_leaf(words, (!at_home).then_some(spare));
            return [None, None];
        }
        if patience == 0 {
            Portable.sort_leaf(words, (!at_home).then_some(spare));
            return [None, None];
        }
        let pivot = choose_pivot(machine, words);
        let mut count = machine.partition(words, spare, pivot);
        let pivot_is_least = count == 0;
        if pivot_is_least {
            count = match pivot == W::MAX {
                true => words.len(),
                false => machine.partition(words, spare, W::truncate(pivot.into() + 1)),
            };
        }
        let (low, high) = spare.split_at_mut(count);
        let (low_spare, high_spare) = words.split_at_mut(count);
        let part = |words, spare| Self { words, spare, at_home: !at_home, patience: patience - 1 };
        if pivot_is_least {
            (if at_home { low_spare } else { low }).fill(pivot);
            return [None, Some(part(high, high_spare))];
        }
        [Some(part(low, low_spare)), Some(part(high, high_spare))]
    }
}

fn choose_pivot<W: Word>(machine: impl Machine, words: &[W]) -> W {
    let sample = |index: usize, count: usize| words[(2 * index + 1) * words.len() / (2 * count)];
    if words.len() < 4096 {
        let median = |[a, b, c]: [W; 3]| a.min(b).max(a.max(b).min(c));
        return median([0, 1, 2].map(|i| median([0, 3, 6].map(|j| sample(i + j, 9)))));
    }
    let mut samples: [W; 127] = std::array::from_fn(|index| sample(index, 127));
    machine.sort_leaf(&mut samples, None);
    samples[63]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Serial;

    #[test]
    fn sorts_without_vectors() {
        let mut rng = fastrand::Rng::with_seed(1);
        for bound in [1, 3, u32::MAX] {
            let mut words: Vec<u32> = (0..3 * SHARED_LENGTH).map(|_| !rng.u32(..bound)).collect();
            let mut expected = words.clone();
            expected.sort_unstable();
            sort_on(Portable, &mut words, &Serial);
            assert_eq!(words, expected);
        }
    }
}
