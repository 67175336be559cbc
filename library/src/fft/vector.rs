//! Arithmetic and shuffles on 512-bit vectors of `f32` or `f64`.

use std::arch::x86_64::__m512;
use std::marker::PhantomData;

use bytemuck::cast;
use pulp::x86::V4;

use super::Real;

pub type Vector = __m512;

/// A complex number in each lane: the real parts, then the imaginary ones.
pub type Point = [Vector; 2];

/// Proof that the host has AVX-512, for vectors of `T`.
#[derive(Clone, Copy)]
pub struct Simd<T>(pub V4, PhantomData<T>);

macro_rules! arithmetic {
    ($($name:ident($($argument:ident),*): $single:ident, $double:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(self, $($argument: Vector),*) -> Vector {
            if const { Self::WORDS == 1 } {
                self.0.avx512f.$single($($argument),*)
            } else {
                cast(self.0.avx512f.$double($(cast($argument)),*))
            }
        }
    )*};
}

/// For each 32-bit word, the word of two vectors that a shuffle takes. Lane `i` is lane
/// `first + i / 2 × pair_step + i % 2 × odd_step`.
const fn shuffle(words: usize, first: usize, pair_step: usize, odd_step: usize) -> [u32; 16] {
    let (mut choice, mut word) = ([0; 16], 0);
    while word < 16 {
        let lane = first + word / words / 2 * pair_step + word / words % 2 * odd_step;
        choice[word] = (lane * words + word % words) as u32;
        word += 1;
    }
    choice
}

impl<T: Real> Simd<T> {
    /// The 32-bit words in a lane.
    const WORDS: usize = size_of::<T>() / 4;
    pub const LANES: usize = 16 / Self::WORDS;

    pub fn detect() -> Option<Self> {
        V4::try_new().map(|simd| Self(simd, PhantomData))
    }

    arithmetic! {
        add(a, b): _mm512_add_ps, _mm512_add_pd;
        sub(a, b): _mm512_sub_ps, _mm512_sub_pd;
        mul(a, b): _mm512_mul_ps, _mm512_mul_pd;
        mul_add(a, b, c): _mm512_fmadd_ps, _mm512_fmadd_pd;
        mul_sub(a, b, c): _mm512_fmsub_ps, _mm512_fmsub_pd;
    }

    #[inline(always)]
    pub fn splat(self, x: T) -> Vector {
        if const { Self::WORDS == 1 } { cast([x; 16]) } else { cast([x; 8]) }
    }

    /// A bit for each word of a vector at `start` that lies within `numbers`.
    #[inline(always)]
    fn mask(numbers: &[T], start: usize) -> u16 {
        let count = numbers.len().saturating_sub(start).min(Self::LANES);
        ((1u32 << (count * Self::WORDS)) - 1) as u16
    }

    /// The vector at `start`, with zeros past the end.
    #[inline(always)]
    pub fn load(self, numbers: &[T], start: usize) -> Vector {
        let from = numbers.as_ptr().wrapping_add(start).cast();
        // SAFETY: only the lanes within the slice are read.
        unsafe { self.0.avx512f._mm512_maskz_loadu_ps(Self::mask(numbers, start), from) }
    }

    /// Stores the lanes that fit.
    #[inline(always)]
    pub fn store(self, numbers: &mut [T], start: usize, vector: Vector) {
        let (mask, to) = (Self::mask(numbers, start), numbers.as_mut_ptr().wrapping_add(start));
        // SAFETY: only the lanes within the slice are written.
        unsafe { self.0.avx512f._mm512_mask_storeu_ps(to.cast(), mask, vector) }
    }

    #[inline(always)]
    fn pick(self, [a, b]: [Vector; 2], choice: [u32; 16]) -> Vector {
        self.0.avx512f._mm512_permutex2var_ps(a, cast(choice), b)
    }

    #[inline(always)]
    pub fn interleave(self, pair: [Vector; 2]) -> [Vector; 2] {
        let low = self.pick(pair, const { shuffle(Self::WORDS, 0, 1, Self::LANES) });
        [low, self.pick(pair, const { shuffle(Self::WORDS, Self::LANES / 2, 1, Self::LANES) })]
    }

    #[inline(always)]
    pub fn deinterleave(self, pair: [Vector; 2]) -> [Vector; 2] {
        let even = self.pick(pair, const { shuffle(Self::WORDS, 0, 4, 2) });
        [even, self.pick(pair, const { shuffle(Self::WORDS, 1, 4, 2) })]
    }

    /// Transposes the square in the first [`Self::LANES`] vectors.
    #[inline(always)]
    pub fn transpose(self, square: &mut [Vector; 16]) {
        for _ in 0..Self::LANES.ilog2() {
            let before = *square;
            for row in 0..Self::LANES / 2 {
                [square[2 * row], square[2 * row + 1]] =
                    self.interleave([before[row], before[row + Self::LANES / 2]]);
            }
        }
    }

    #[inline(always)]
    pub fn sum(self, a: Point, b: Point) -> Point {
        [self.add(a[0], b[0]), self.add(a[1], b[1])]
    }

    #[inline(always)]
    pub fn difference(self, a: Point, b: Point) -> Point {
        [self.sub(a[0], b[0]), self.sub(a[1], b[1])]
    }

    #[inline(always)]
    pub fn product(self, [re, im]: Point, [cos, sin]: [T; 2]) -> Point {
        let (cos, sin) = (self.splat(cos), self.splat(sin));
        [self.mul_sub(re, cos, self.mul(im, sin)), self.mul_add(im, cos, self.mul(re, sin))]
    }
}
