//! The indices of the least keys, in order.

use super::{Word, sort, update_all};
use crate::scratch::Scratch;
use crate::{Body, Workers, vectorized};

/// How many keys are compared with the threshold at a time.
const STRIDE: usize = 64;

pub fn prepare<W: Word>() -> Body {
    Box::new(|item, workers| argsort::<W>(item.operand(0), item.result(0), workers))
}

fn argsort<W: Word>(keys: &[W], indices: &mut [u32], workers: &dyn Workers) {
    let keep = indices.len();
    if keep == 0 {
        return;
    }
    // When few are wanted, a short list of candidates is sorted whenever it fills.
    let limit = (2 * keep).next_multiple_of(STRIDE);
    let mut count = if keys.len() < 4 * limit { keys.len() } else { limit };
    let mut words = Scratch::<u64>::new(count + STRIDE);
    let words = &mut *words;
    let ranking = Ranking::new(keys);
    update_all(workers, keys, &mut words[..count], move |word, index, key| {
        *word = ranking.word(key, index);
    });
    ranking.sort(&mut words[..count], workers);

    let mut next = count;
    while next < keys.len() {
        words[..keep].iter_mut().for_each(|word| *word = ranking.repack(*word));
        let threshold = keys[ranking.index(words[keep - 1])];
        count = keep;
        vectorized(
            #[inline(always)]
            || {
                while count <= limit && next < keys.len() {
                    let mut below = bits_below(&keys[next..], threshold);
                    while below != 0 {
                        let index = next + below.trailing_zeros() as usize;
                        words[count] = ranking.word(keys[index], index);
                        (count, below) = (count + 1, below & (below - 1));
                    }
                    next += STRIDE;
                }
            },
        );
        ranking.sort(&mut words[..count], workers);
    }
    update_all(workers, words, indices, move |index, _, word| *index = ranking.index(word) as u32);
}

/// A bit for each of the first [`STRIDE`] keys that is below the threshold.
#[inline(always)]
fn bits_below<W: Word>(keys: &[W], threshold: W) -> u64 {
    let flags = |keys: &[W]| {
        let numbered = keys.iter().enumerate();
        numbered.fold(0, |bits, (bit, &key)| bits | u64::from(key < threshold) << bit)
    };
    match keys.first_chunk::<STRIDE>() {
        Some(keys) => flags(keys),
        None => flags(keys),
    }
}

/// Packs the leading bits of a key above its index, so that one comparison also breaks ties.
#[derive(Clone, Copy)]
struct Ranking<'a, W> {
    keys: &'a [W],
    least: u64,
    shift: u32,
    index_mask: u64,
}

impl<'a, W: Word> Ranking<'a, W> {
    fn new(keys: &'a [W]) -> Self {
        let index_mask = keys.len().next_power_of_two() as u64 - 1;
        if W::BITS == 32 {
            return Self { keys, least: 0, shift: 32, index_mask };
        }
        let (least, most) = vectorized(
            #[inline(always)]
            || keys.iter().fold((W::MAX, keys[0]), |(min, max), &key| (min.min(key), max.max(key))),
        );
        let shift = (most.into() - least.into()).leading_zeros().min(63);
        Self { keys, least: least.into(), shift, index_mask }
    }

    #[inline(always)]
    fn word(self, key: W, index: usize) -> u64 {
        (key.into() - self.least) << self.shift & !self.index_mask | index as u64
    }

    #[inline(always)]
    fn index(self, word: u64) -> usize {
        (word & self.index_mask) as usize
    }

    fn repack(self, word: u64) -> u64 {
        self.word(self.keys[self.index(word)], self.index(word))
    }

    /// Only the indices are preserved.
    fn sort(self, words: &mut [u64], workers: &dyn Workers) {
        sort(words, workers);
        if self.index_mask >> self.shift == 0 {
            return;
        }
        // Keys that agree in their leading bits are told apart by the trailing ones.
        let trailing = Self { shift: 32, ..self };
        let runs = words.chunk_by_mut(|a, b| a ^ b <= self.index_mask);
        for run in runs.filter(|run| run.len() > 1) {
            run.iter_mut().for_each(|word| *word = trailing.repack(*word));
            sort(run, workers);
        }
    }
}
