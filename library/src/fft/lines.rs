//! Transforms one line at a time, of any length, through `rustfft` and `realfft`.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrule_program::FftKind;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftPlanner};

use super::Real;
use super::pass::{Axis, Engine, Tile};

/// How many columns are gathered at once: a cache line's worth or more.
const COLUMNS: usize = 8;

enum Plan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

pub struct Lines<T> {
    axis: Axis,
    plan: Plan<T>,
}

impl<T: Real> Lines<T> {
    pub fn new(axis: Axis) -> Self {
        let plan = match axis.kind {
            FftKind::Fft => Plan::Complex(FftPlanner::new().plan_fft_forward(axis.length)),
            FftKind::Ifft => Plan::Complex(FftPlanner::new().plan_fft_inverse(axis.length)),
            FftKind::Rfft => Plan::FromReal(RealFftPlanner::new().plan_fft_forward(axis.length)),
            FftKind::Irfft => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(axis.length)),
        };
        Self { axis, plan }
    }

    /// The real numbers in a copy of the input, which the plans overwrite.
    fn copy_length(&self) -> usize {
        (self.axis.inner.min(COLUMNS) * self.axis.widths()[0]).next_multiple_of(16)
    }

    fn transform_row(&self, input: &mut [T], output: &mut [T], scratch: &mut [Complex<T>]) {
        let outcome = match &self.plan {
            Plan::Complex(fft) => {
                let (input, output) = (cast_slice_mut(input), cast_slice_mut(output));
                return fft.process_outofplace_with_scratch(input, output, scratch);
            }
            Plan::FromReal(fft) => fft.process_with_scratch(input, cast_slice_mut(output), scratch),
            Plan::ToReal(fft) => {
                // No real signal has an imaginary part in these bins, so it is ignored.
                input[1] = T::zero();
                if self.axis.length.is_multiple_of(2) {
                    input[self.axis.length + 1] = T::zero();
                }
                fft.process_with_scratch(cast_slice_mut(input), output, scratch)
            }
        };
        outcome.expect("the buffers fit the plan");
    }
}

impl<T: Real> Engine<T> for Lines<T> {
    fn lines_per_tile(&self) -> usize {
        if self.axis.along_rows() { (1024 / self.axis.length).max(1) } else { COLUMNS }
    }

    fn scratch_length(&self) -> usize {
        let complex = match &self.plan {
            Plan::Complex(fft) if self.axis.along_rows() => fft.get_outofplace_scratch_len(),
            Plan::Complex(fft) => fft.get_inplace_scratch_len(),
            Plan::FromReal(fft) => fft.get_scratch_len(),
            Plan::ToReal(fft) => fft.get_scratch_len(),
        };
        self.copy_length() + 2 * complex
    }

    fn transform(&self, mut tile: Tile<T>, scratch: &mut [T]) {
        let (length, scale) = (self.axis.length, T::of(self.axis.scale));
        let (copy, scratch) = scratch.split_at_mut(self.copy_length());
        let scratch = cast_slice_mut(scratch);
        match &self.plan {
            Plan::Complex(fft) if !self.axis.along_rows() => {
                let lines: &mut [Complex<T>] =
                    cast_slice_mut(&mut copy[..length * tile.input(0).len()]);
                for point in 0..length {
                    let row = cast_slice::<T, Complex<T>>(tile.input(point)).iter().enumerate();
                    row.for_each(|(line, &x)| lines[line * length + point] = x * scale);
                }
                fft.process_with_scratch(lines, scratch);
                for point in 0..length {
                    let row = cast_slice_mut(tile.output(point)).iter_mut().enumerate();
                    row.for_each(|(line, x)| *x = lines[line * length + point]);
                }
            }
            _ => {
                let copy = &mut copy[..self.axis.widths()[0]];
                for row in 0..tile.height() {
                    copy.iter_mut().zip(tile.input(row)).for_each(|(to, &x)| *to = x * scale);
                    self.transform_row(copy, tile.output(row), scratch);
                }
            }
        }
    }
}
