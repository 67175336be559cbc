//! Partitions by compression, and sorts up to 16 vectors by a bitonic network in registers.

use std::arch::x86_64::__m512i as Vector;

use pulp::x86::V4;

use super::Word;
use super::quicksort::Machine;

#[derive(Clone, Copy)]
pub struct Avx512(V4);

const fn lanes<W>() -> usize {
    size_of::<Vector>() / size_of::<W>()
}

/// The instruction for the width of `W`.
macro_rules! by_width {
    ($simd:expr, $narrow:ident, $wide:ident, $($argument:expr),*) => {
        if const { W::BITS == 32 } {
            $simd.0.avx512f.$narrow($($argument),*)
        } else {
            $simd.0.avx512f.$wide($($argument),*)
        }
    };
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        V4::try_new().map(Self)
    }

    /// A vector with `lane(i)` in lane `i`.
    #[inline(always)]
    fn vector<W: Word>(lane: impl Fn(usize) -> u64) -> Vector {
        let mut vector = bytemuck::Zeroable::zeroed();
        let words: &mut [W] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut vector));
        for (index, word) in words.iter_mut().enumerate() {
            *word = W::truncate(lane(index));
        }
        vector
    }

    /// Up to a vector's worth of words. The other lanes hold the greatest word.
    #[inline(always)]
    fn load<W: Word>(self, words: &[W]) -> Vector {
        let mask = (1u32 << words.len().min(lanes::<W>())) - 1;
        let (fill, from) = (self.0.avx512f._mm512_set1_epi32(-1), words.as_ptr());
        // SAFETY: only the lanes within the slice are read.
        unsafe {
            by_width!(
                self,
                _mm512_mask_loadu_epi32,
                _mm512_mask_loadu_epi64,
                fill,
                mask as _,
                from.cast()
            )
        }
    }

    /// As many lanes as fit.
    #[inline(always)]
    fn store<W: Word>(self, words: &mut [W], vector: Vector) {
        let (mask, to) = ((1u32 << words.len().min(lanes::<W>())) - 1, words.as_mut_ptr());
        // SAFETY: only the lanes within the slice are written.
        unsafe {
            by_width!(
                self,
                _mm512_mask_storeu_epi32,
                _mm512_mask_storeu_epi64,
                to.cast(),
                mask as _,
                vector
            )
        }
    }

    #[inline(always)]
    fn min_max<W: Word>(self, a: Vector, b: Vector) -> (Vector, Vector) {
        let min = by_width!(self, _mm512_min_epu32, _mm512_min_epu64, a, b);
        (min, by_width!(self, _mm512_max_epu32, _mm512_max_epu64, a, b))
    }

    #[inline(always)]
    fn blend<W: Word>(self, mask: u32, unset: Vector, set: Vector) -> Vector {
        by_width!(self, _mm512_mask_blend_epi32, _mm512_mask_blend_epi64, mask as _, unset, set)
    }

    #[inline(always)]
    fn compress<W: Word>(self, mask: u32, vector: Vector) -> Vector {
        by_width!(self, _mm512_maskz_compress_epi32, _mm512_maskz_compress_epi64, mask as _, vector)
    }

    /// Lanes of `a` followed by `b`, chosen by number.
    #[inline(always)]
    fn pick<W: Word>(self, a: Vector, b: Vector, lane: impl Fn(usize) -> usize) -> Vector {
        let lanes = Self::vector::<W>(|i| lane(i) as u64);
        by_width!(self, _mm512_permutex2var_epi32, _mm512_permutex2var_epi64, a, lanes, b)
    }

    /// Orders each position with the one whose number differs in the bits of `partner`. Position
    /// `i` is lane `i / N` of vector `i % N`, so that the commonest steps need no shuffle.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn exchange<W: Word, const N: usize>(self, v: &mut [Vector; N], partner: usize) {
        let (across, within) = (partner % N, partner / N);
        let upper_lanes = [0xaaaa, 0xcccc, 0xf0f0, 0xff00][within.max(1).ilog2() as usize];
        let facing_lanes = Self::vector::<W>(|lane| (lane ^ within) as u64);
        for this in 0..N {
            let other = this ^ across;
            if other < this {
                continue;
            }
            if within == 0 {
                (v[this], v[other]) = self.min_max::<W>(v[this], v[other]);
                continue;
            }
            let (min, max) = self.min_max::<W>(v[this], self.permute::<W>(facing_lanes, v[other]));
            v[other] = self.permute::<W>(facing_lanes, self.blend::<W>(upper_lanes, max, min));
            v[this] = self.blend::<W>(upper_lanes, min, max);
        }
    }

    #[inline(always)]
    fn permute<W: Word>(self, lanes: Vector, vector: Vector) -> Vector {
        by_width!(self, _mm512_permutexvar_epi32, _mm512_permutexvar_epi64, lanes, vector)
    }

    /// Merges sorted runs in pairs into runs of length `RUN`.
    #[inline(always)]
    fn merge<W: Word, const N: usize, const RUN: usize>(self, v: &mut [Vector; N]) {
        macro_rules! halve {
            ($($distance:literal)*) => {
                $(if const { RUN / 4 >= $distance } { self.exchange::<W, N>(v, $distance) })*
            };
        }
        self.exchange::<W, N>(v, RUN - 1);
        halve!(64 32 16 8 4 2 1);
    }

    #[inline(never)]
    fn network<W: Word, const N: usize>(self, words: &mut [W], target: Option<&mut [W]>) {
        crate::with_avx512(
            self.0,
            #[inline(always)]
            move || {
                let start = |vector: usize, length: usize| length.min(vector * lanes::<W>());
                let mut v = [self.0.avx512f._mm512_setzero_si512(); N];
                for (index, vector) in v.iter_mut().enumerate() {
                    *vector = self.load(&words[start(index, words.len())..]);
                }
                macro_rules! merge {
                    ($($run:literal)*) => {
                        $(if const { $run <= N * lanes::<W>() } { self.merge::<W, N, $run>(&mut v) })*
                    };
                }
                merge!(2 4 8 16 32 64 128 256);
                // Each round of interleaving moves one bit of a position from vector to lane.
                let lane = |i: usize| i / 2 + i % 2 * lanes::<W>();
                for _ in 0..N.ilog2() {
                    let before = v;
                    for index in 0..N / 2 {
                        let (a, b) = (before[index], before[index + N / 2]);
                        v[2 * index] = self.pick::<W>(a, b, lane);
                        v[2 * index + 1] = self.pick::<W>(a, b, |i| lane(i) + lanes::<W>() / 2);
                    }
                }
                let target = target.unwrap_or(words);
                for (index, &vector) in v.iter().enumerate() {
                    let start = start(index, target.len());
                    self.store(&mut target[start..], vector);
                }
            },
        );
    }

    /// Moves up to a vector's worth of words to the two ends of `room`. Gives how many went to the
    /// front, and the room between.
    #[inline(always)]
    fn distribute<'a, W: Word>(
        self,
        words: &[W],
        pivot: Vector,
        room: &'a mut [W],
    ) -> (usize, &'a mut [W]) {
        let vector = self.load(words);
        let below: u32 = match W::BITS {
            32 => self.0.avx512f._mm512_cmplt_epu32_mask(vector, pivot).into(),
            _ => self.0.avx512f._mm512_cmplt_epu64_mask(vector, pivot).into(),
        };
        let count = below.count_ones() as usize;
        // The lanes past `count` land in the room, and are overwritten later.
        self.store(&mut room[..words.len()], self.compress::<W>(below, vector));
        let (room, back) = room.split_at_mut(room.len() + count - words.len());
        self.store(back, self.compress::<W>(!below, vector));
        (count, &mut room[count..])
    }
}

impl Machine for Avx512 {
    fn leaf_length<W: Word>(self) -> usize {
        16 * lanes::<W>()
    }

    fn sort_leaf<W: Word>(self, words: &mut [W], target: Option<&mut [W]>) {
        match words.len().div_ceil(lanes::<W>()) {
            ..=1 => self.network::<W, 1>(words, target),
            2 => self.network::<W, 2>(words, target),
            3..=4 => self.network::<W, 4>(words, target),
            5..=8 => self.network::<W, 8>(words, target),
            _ => self.network::<W, 16>(words, target),
        }
    }

    fn partition<W: Word>(self, words: &[W], target: &mut [W], pivot: W) -> usize {
        crate::with_avx512(
            self.0,
            #[inline(always)]
            move || {
                let pivot = Self::vector::<W>(|_| pivot.into());
                let vectors = words.chunks_exact(lanes::<W>());
                let (mut total, mut room) = self.distribute(vectors.remainder(), pivot, target);
                for vector in vectors {
                    let count;
                    (count, room) = self.distribute(vector, pivot, room);
                    total += count;
                }
                total
            },
        )
    }
}
