//! Transforms a vector's worth of lines at once, one in each lane, with AVX-512.
//!
//! The butterflies then need no shuffles, and an axis other than the last needs no transposition.

use ferrule_program::FftKind;

use super::Real;
use super::butterflies::{Butterflies, root};
use super::pass::{Axis, Engine, Tile};
use super::vector::{Point, Simd};

/// A longer tile falls out of the second-level cache.
const LONGEST: usize = 4096;

pub struct Lanes<T> {
    simd: Simd<T>,
    axis: Axis,
    /// The length of the complex transform. A real signal goes in as half as many complex numbers.
    length: usize,
    butterflies: Butterflies<T>,
    /// Where each point of the output is found, padded to whole vectors of real numbers.
    positions: Vec<usize>,
    /// What relates a real signal's spectrum to that of its complex half.
    twiddles: Vec<[T; 2]>,
}

impl<T: Real> Lanes<T> {
    /// Gives nothing where `rustfft` does better, or the host lacks the instructions.
    pub fn new(axis: Axis) -> Option<Self> {
        let simd = Simd::detect()?;
        let real = matches!(axis.kind, FftKind::Rfft | FftKind::Irfft);
        let inverse = matches!(axis.kind, FftKind::Ifft | FftKind::Irfft);
        let length = if real { axis.length / 2 } else { axis.length };
        let (lines, longest) = match axis.along_rows() {
            true => (axis.outer, LONGEST / 4),
            false => (axis.inner, LONGEST),
        };
        if lines < Simd::<T>::LANES / 2 || length > longest || real && axis.length % 2 == 1 {
            return None;
        }
        let butterflies = Butterflies::new(length)?;
        // The inverse transform is the forward one with its frequencies negated.
        let frequency = |point| if inverse { (length - point) % length } else { point };
        let mut positions: Vec<_> =
            (0..length).map(|i| butterflies.position(frequency(i))).collect();
        positions.resize(length + Simd::<T>::LANES, length);
        let twiddles = (0..if real { length / 2 + 1 } else { 0 }).map(|k| {
            let [cos, sin] = root::<T>(k, axis.length);
            [sin, if inverse { cos } else { -cos }]
        });
        Some(Self { simd, axis, length, butterflies, positions, twiddles: twiddles.collect() })
    }

    #[inline(always)]
    fn load(&self, tile: &Tile<T>, points: &mut [Point]) {
        let (simd, lanes) = (self.simd, Simd::<T>::LANES);
        if !self.axis.along_rows() {
            for (index, point) in points[..self.length].iter_mut().enumerate() {
                let row = tile.input(index);
                *point = simd.deinterleave([simd.load(row, 0), simd.load(row, lanes)]);
            }
            return;
        }
        let rows: [&[T]; 16] = std::array::from_fn(|row| tile.input(row.min(tile.height() - 1)));
        let width = self.axis.widths()[0];
        for start in (0..width).step_by(lanes) {
            let mut square = [simd.splat(T::zero()); 16];
            for row in 0..lanes {
                square[row] = simd.load(&rows[row][..width], start);
            }
            simd.transpose(&mut square);
            points.as_flattened_mut()[start..][..lanes].copy_from_slice(&square[..lanes]);
        }
    }

    #[inline(always)]
    fn store(&self, tile: &mut Tile<T>, points: &[Point]) {
        let (simd, lanes) = (self.simd, Simd::<T>::LANES);
        let doubled = if self.axis.kind == FftKind::Rfft { 2.0 } else { 1.0 };
        let scale = simd.splat(T::of(self.axis.scale / doubled));
        if !self.axis.along_rows() {
            for (index, &position) in self.positions[..self.length].iter().enumerate() {
                let ([low, high], row) = (simd.interleave(points[position]), tile.output(index));
                simd.store(row, 0, simd.mul(low, scale));
                simd.store(row, lanes, simd.mul(high, scale));
            }
            return;
        }
        for start in (0..self.axis.widths()[1]).step_by(lanes) {
            let mut square = [scale; 16];
            for (index, &position) in self.positions[start / 2..][..lanes / 2].iter().enumerate() {
                [square[2 * index], square[2 * index + 1]] = points[position];
            }
            simd.transpose(&mut square);
            for (row, &vector) in square[..lanes].iter().enumerate() {
                if row < tile.height() {
                    simd.store(tile.output(row), start, simd.mul(vector, scale));
                }
            }
        }
    }

    /// Turns the spectrum of a real signal's complex half into twice the signal's own, or back.
    #[inline(always)]
    fn untangle(&self, points: &mut [Point], position: impl Fn(usize) -> usize) {
        let simd = self.simd;
        for (k, &twiddle) in self.twiddles.iter().enumerate() {
            let (low, high) = (position(k), position(self.length - k));
            let (a, b) = (points[low], points[high]);
            let even = [simd.add(a[0], b[0]), simd.sub(a[1], b[1])];
            let odd = simd.product([simd.sub(a[0], b[0]), simd.add(a[1], b[1])], twiddle);
            points[high] = [simd.sub(even[0], odd[0]), simd.sub(odd[1], even[1])];
            points[low] = simd.sum(even, odd);
        }
    }
}

impl<T: Real> Engine<T> for Lanes<T> {
    fn lines_per_tile(&self) -> usize {
        Simd::<T>::LANES
    }

    fn scratch_length(&self) -> usize {
        self.positions.len() * 2 * Simd::<T>::LANES
    }

    fn transform(&self, mut tile: Tile<T>, scratch: &mut [T]) {
        let points: &mut [Point] = bytemuck::cast_slice_mut(scratch);
        crate::with_avx512(
            self.simd.0,
            #[inline(always)]
            move || {
                self.load(&tile, points);
                if self.axis.kind == FftKind::Irfft {
                    // No real signal has an imaginary part in these bins, so it is ignored.
                    points[0][1] = self.simd.splat(T::zero());
                    points[self.length][1] = points[0][1];
                    self.untangle(points, |k| k);
                }
                self.butterflies.run(self.simd, &mut points[..self.length]);
                if self.axis.kind == FftKind::Rfft {
                    points[self.length] = points[0];
                    self.untangle(points, |k| self.positions[k]);
                }
                self.store(&mut tile, points);
            },
        );
    }
}
