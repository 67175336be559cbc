//! Cuts the lines along one axis into tiles, and shares those among the workers.

use std::ops::Range;

use ferrule_program::FftKind;

use super::Real;
use super::lines::Lines;
use crate::scratch::Scratch;
use crate::workers::{self, Disjoint, Workers};

/// The middle axis of an `outer` by `length` by `inner` array. For a real transform, `inner` is 1.
#[derive(Clone, Copy)]
pub struct Axis {
    pub kind: FftKind,
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    pub scale: f64,
}

impl Axis {
    /// Whether each row of a tile is a line. Otherwise each column of complex numbers is one.
    pub fn along_rows(self) -> bool {
        self.inner == 1
    }

    /// How many real numbers a line has before and after.
    pub fn widths(self) -> [usize; 2] {
        let spectrum = 2 * (self.length / 2 + 1);
        match self.kind {
            FftKind::Fft | FftKind::Ifft => [2 * self.length; 2],
            FftKind::Rfft => [self.length, spectrum],
            FftKind::Irfft => [spectrum, self.length],
        }
    }
}

/// A way to transform a tile.
pub trait Engine<T>: Send + Sync {
    fn lines_per_tile(&self) -> usize;
    fn scratch_length(&self) -> usize;
    fn transform(&self, tile: Tile<T>, scratch: &mut [T]);
}

#[derive(Clone, Copy)]
struct Rows {
    start: usize,
    pitch: usize,
    width: usize,
}

impl Rows {
    #[inline(always)]
    fn range(self, row: usize) -> Range<usize> {
        let start = self.start + row * self.pitch;
        start..start + self.width
    }
}

/// Some neighbouring lines. The input and the output may be the same memory.
pub struct Tile<'a, T> {
    source: Option<&'a [T]>,
    target: &'a Disjoint<'a, T>,
    input: Rows,
    output: Rows,
    height: usize,
}

impl<T> Tile<'_, T> {
    #[inline(always)]
    pub fn height(&self) -> usize {
        self.height
    }

    #[inline(always)]
    pub fn input(&self, row: usize) -> &[T] {
        assert!(row < self.height);
        match self.source {
            Some(source) => &source[self.input.range(row)],
            // SAFETY: tiles do not overlap, and this one's output is not borrowed.
            None => unsafe { self.target.view(self.output.range(row)) },
        }
    }

    #[inline(always)]
    pub fn output(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.height);
        // SAFETY: tiles do not overlap, and this one is borrowed exclusively.
        unsafe { self.target.part(self.output.range(row)) }
    }
}

pub struct Pass<T> {
    axis: Axis,
    engine: Box<dyn Engine<T>>,
    tile_nanoseconds: f64,
}

impl<T: Real> Pass<T> {
    pub fn new(axis: Axis) -> Self {
        let engine = Self::engine(axis);
        let points = (engine.lines_per_tile() * axis.length) as f64;
        Self { axis, engine, tile_nanoseconds: points * f64::from(axis.length.ilog2() + 1) / 16.0 }
    }

    fn engine(axis: Axis) -> Box<dyn Engine<T>> {
        #[cfg(target_arch = "x86_64")]
        if let Some(engine) = super::lanes::Lanes::new(axis) {
            return Box::new(engine);
        }
        Box::new(Lines::new(axis))
    }

    /// Works in place if there is no source.
    pub fn run(&self, source: Option<&[T]>, target: &mut [T], workers: &dyn Workers) {
        let Axis { outer, length, inner, .. } = self.axis;
        let group = self.engine.lines_per_tile();
        let target = Disjoint::new(target);
        let tile = |index: usize| {
            let (height, [input, output]) = if self.axis.along_rows() {
                let rows = |width| Rows { start: index * group * width, pitch: width, width };
                (group.min(outer - index * group), self.axis.widths().map(rows))
            } else {
                let across = inner.div_ceil(group);
                let (plane, column) = (index / across, index % across * group);
                let (start, width) = (plane * length * inner + column, group.min(inner - column));
                (length, [Rows { start: 2 * start, pitch: 2 * inner, width: 2 * width }; 2])
            };
            Tile { source, target: &target, input, output, height }
        };
        let count = match self.axis.along_rows() {
            true => outer.div_ceil(group),
            false => outer * inner.div_ceil(group),
        };
        let share = workers::share(workers, count, self.tile_nanoseconds);
        workers::ranges(workers, count, share, &|indices| {
            let mut scratch = Scratch::new(self.engine.scratch_length());
            indices.for_each(|index| self.engine.transform(tile(index), &mut scratch));
        });
    }
}
