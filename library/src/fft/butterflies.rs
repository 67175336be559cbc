//! An in-place, mixed-radix, forward transform of a different signal in each lane of a vector.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use super::Real;
use super::vector::{Point, Simd};

/// `exp(-2πi × numerator / denominator)`, exact on the axes.
pub fn root<T: Real>(numerator: usize, denominator: usize) -> [T; 2] {
    let (quarters, rest) = (4 * numerator / denominator, 4 * numerator % denominator);
    let (sin, cos) = (FRAC_PI_2 * rest as f64 / denominator as f64).sin_cos();
    [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quarters % 4].map(T::of)
}

/// Splits each block of `radix × stride` points into `radix` smaller transforms.
struct Stage<T> {
    radix: usize,
    stride: usize,
    /// The `radix`th roots of unity.
    roots: Vec<[T; 2]>,
    /// `radix` of them for each butterfly of a block.
    twiddles: Vec<[T; 2]>,
}

pub struct Butterflies<T> {
    stages: Vec<Stage<T>>,
}

impl<T: Real> Butterflies<T> {
    /// Gives nothing if the length has a prime factor above 5.
    pub fn new(mut length: usize) -> Option<Self> {
        let mut stages = Vec::new();
        while length > 1 {
            // Two stages of 4 beat 8 and 2.
            let fits = |&radix: &usize| length.is_multiple_of(radix) && (radix, length) != (8, 16);
            let radix = [5, 3, 8, 4, 2].into_iter().find(fits)?;
            let roots = (0..radix).map(|power| root(power, radix)).collect();
            let twiddles = (0..length).map(|i| root(i / radix * (i % radix), length)).collect();
            length /= radix;
            stages.push(Stage { radix, stride: length, roots, twiddles });
        }
        Some(Self { stages })
    }

    /// Where the transform leaves a frequency.
    pub fn position(&self, mut frequency: usize) -> usize {
        let digits = self.stages.iter().map(|stage| {
            let digit = frequency % stage.radix;
            frequency /= stage.radix;
            digit * stage.stride
        });
        digits.sum()
    }

    pub fn run(&self, simd: Simd<T>, points: &mut [Point]) {
        for stage in &self.stages {
            match stage.radix {
                2 => stage.run::<2>(simd, points),
                3 => stage.run::<3>(simd, points),
                4 => stage.run::<4>(simd, points),
                5 => stage.run::<5>(simd, points),
                _ => stage.run::<8>(simd, points),
            }
        }
    }
}

impl<T: Real> Stage<T> {
    fn run<const RADIX: usize>(&self, simd: Simd<T>, points: &mut [Point]) {
        crate::with_avx512(
            simd.0,
            #[inline(always)]
            move || {
                let (stride, roots) = (self.stride, &self.roots.as_chunks::<RADIX>().0[0]);
                if stride == 1 {
                    for x in points.as_chunks_mut::<RADIX>().0 {
                        simd.butterfly(x, roots);
                    }
                    return;
                }
                let twiddles = &self.twiddles.as_chunks::<RADIX>().0[..stride];
                for block in points.chunks_exact_mut(RADIX * stride) {
                    for (offset, twiddles) in twiddles.iter().enumerate() {
                        let mut x = [block[offset]; RADIX];
                        for leg in 1..RADIX {
                            x[leg] = block[offset + leg * stride];
                        }
                        simd.butterfly(&mut x, roots);
                        block[offset] = x[0];
                        for leg in 1..RADIX {
                            block[offset + leg * stride] = simd.product(x[leg], twiddles[leg]);
                        }
                    }
                }
            },
        );
    }
}

impl<T: Real> Simd<T> {
    #[inline(always)]
    fn butterfly<const RADIX: usize>(self, x: &mut [Point; RADIX], roots: &[[T; 2]; RADIX]) {
        let x = &mut x[..];
        if const { RADIX == 2 } {
            (x[0], x[1]) = (self.sum(x[0], x[1]), self.difference(x[0], x[1]));
        } else if const { RADIX == 4 } {
            [x[0], x[1], x[2], x[3]] = self.four([x[0], x[1], x[2], x[3]]);
        } else if const { RADIX == 8 } {
            self.eight(x);
        } else {
            self.odd(x, roots);
        }
    }

    /// `a - ib` and `a + ib`.
    #[inline(always)]
    fn quarter_turns(self, a: Point, b: Point) -> (Point, Point) {
        ([self.add(a[0], b[1]), self.sub(a[1], b[0])], [self.sub(a[0], b[1]), self.add(a[1], b[0])])
    }

    #[inline(always)]
    fn four(self, [a, b, c, d]: [Point; 4]) -> [Point; 4] {
        let (even, odd) = (self.sum(a, c), self.sum(b, d));
        let (first, third) = self.quarter_turns(self.difference(a, c), self.difference(b, d));
        [self.sum(even, odd), first, self.difference(even, odd), third]
    }

    /// Multiplies by `exp(-πi / 4)`.
    #[inline(always)]
    fn eighth_turn(self, [re, im]: Point) -> Point {
        let scale = self.splat(T::of(FRAC_1_SQRT_2));
        [self.mul(self.add(re, im), scale), self.mul(self.sub(im, re), scale)]
    }

    #[inline(always)]
    fn eight(self, x: &mut [Point]) {
        let even = self.four([x[0], x[2], x[4], x[6]]);
        let odd = self.four([x[1], x[3], x[5], x[7]]);
        let (first, third) = (self.eighth_turn(odd[1]), self.eighth_turn(odd[3]));
        (x[0], x[4]) = (self.sum(even[0], odd[0]), self.difference(even[0], odd[0]));
        (x[1], x[5]) = (self.sum(even[1], first), self.difference(even[1], first));
        (x[2], x[6]) = self.quarter_turns(even[2], odd[2]);
        (x[3], x[7]) = self.quarter_turns(even[3], third);
    }

    /// Mirrored inputs share their cosines and sines, and so do mirrored outputs.
    #[inline(always)]
    fn odd<const RADIX: usize>(self, x: &mut [Point], roots: &[[T; 2]; RADIX]) {
        let mut folded = [x[0]; RADIX];
        for j in 1..RADIX.div_ceil(2) {
            folded[j] = self.sum(x[j], x[RADIX - j]);
            folded[RADIX - j] = self.difference(x[j], x[RADIX - j]);
            x[0] = self.sum(x[0], folded[j]);
        }
        for k in 1..RADIX.div_ceil(2) {
            let (mut even, mut odd) = (folded[0], [self.splat(T::zero()); 2]);
            for j in 1..RADIX.div_ceil(2) {
                let [cos, sin] = roots[j * k % RADIX];
                for part in 0..2 {
                    even[part] = self.mul_add(folded[j][part], self.splat(cos), even[part]);
                    odd[part] = self.mul_add(folded[RADIX - j][part], self.splat(sin), odd[part]);
                }
            }
            (x[RADIX - k], x[k]) = self.quarter_turns(even, odd);
        }
    }
}
