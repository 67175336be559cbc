//! Moves the factors of a product through registers into shared memory.

use std::ops::Range;

use ferrule_graph::{ElementType, Elementwise};
use ferrule_kernel::{Binary, Cast, Index, Scalar, Value};
use itertools::Itertools;

use super::points::Points;
use super::product::{Share, Staged};
use crate::elementwise::{self, register_scalar};
use crate::emit::TermEmitter;
use crate::gpu::Machine;
use crate::gpu::layout::points;
use crate::nest::{TermId, TermKind};

/// Neighbouring elements of a factor that one invocation stages.
struct Run {
    /// How far into the tile it starts, along its side and along the depth.
    start: [Index; 2],
    /// Which of the two it runs along, and how far.
    axis: usize,
    width: usize,
}

impl Points<'_, '_> {
    fn runs(&self, share: &Share, side: usize) -> Vec<Run> {
        let own = &share.product.sides[side];
        let (axis, extents) = (usize::from(own.along_depth), [share.tile.0[side], share.depth]);
        let last = *[&own.loops, &share.product.depth][axis].last().expect("no side is empty");
        let (count, invocations) = (extents[0] * extents[1], self.kernel.invocations);
        let most = (Machine::ACCESS_BYTES / own.bytes).min(8).min(count.div_ceil(invocations));
        let width = most.min(1 << self.nest.loops[last].extent.trailing_zeros().min(3));
        let run = |first: usize| {
            let at = (self.kernel.invocation.clone() + first as i64) * width as i64;
            let mut start = [at.modulo(extents[axis] as i64), at.div(extents[axis] as i64)];
            start.rotate_left(axis);
            Run { start, axis, width }
        };
        (0..count / width).step_by(invocations).map(run).collect()
    }

    /// The term to fetch: a factor, or the narrow number that it was widened from.
    fn source(&self, share: &Share, side: usize) -> TermId {
        let factor = share.product.sides[side].factor;
        match &self.nest.terms[factor].kind {
            TermKind::Apply(Elementwise::Convert(_), from)
                if self.nest.terms[from[0]].element.is_float()
                    && register_scalar(self.nest.terms[from[0]].element)
                        == share.staged[side].scalar =>
            {
                from[0]
            }
            _ => factor,
        }
    }

    /// Past the end of a side, the last element stands in; its results are never stored.
    pub(super) fn fetch(
        &mut self,
        share: &Share,
        sides: Range<usize>,
        round: &Index,
    ) -> Vec<Value> {
        let mut values = Vec::new();
        for side in sides {
            let loops = [&share.product.sides[side].loops, &share.product.depth];
            let origin = [share.corner[side].clone(), round.clone() * share.depth as i64];
            for Run { start, axis, width } in self.runs(share, side) {
                for (each, start) in start.into_iter().enumerate() {
                    let width = if each == axis { width } else { 1 };
                    let at = (origin[each].clone() + start).div(width as i64);
                    let at = self.clamped(&at, points(self.nest, loops[each]) / width);
                    self.go_to(loops[each], &at, width);
                }
                self.unroll(loops[axis], width);
                let source = self.source(share, side);
                values.extend(
                    self.instances().iter_mut().map(|instance| self.term(source, instance)),
                );
            }
        }
        values
    }

    /// Past the end of the depth, zeros are staged.
    pub(super) fn stage(
        &mut self,
        share: &Share,
        sides: Range<usize>,
        round: &Index,
        fetched: &[Value],
    ) {
        let mut fetched = fetched.iter().copied();
        let steps = points(self.nest, &share.product.depth);
        for side in sides {
            let Staged { array, scalar, strides } = share.staged[side];
            for Run { start, axis, width } in self.runs(share, side) {
                let is_real = self
                    .kernel
                    .within(&(round.clone() * share.depth as i64 + start[1].clone()), steps);
                let narrow = |value| {
                    let b = self.b();
                    let value = match scalar {
                        _ if b.ty(value).scalar == scalar => value,
                        Scalar::F16 => elementwise::emit(
                            b,
                            Elementwise::Convert(ElementType::F16),
                            ElementType::F32,
                            &[value],
                        ),
                        _ => {
                            let bits = b.cast(Cast::Bits, value, Scalar::I32);
                            let upper = b.binary_integer(Binary::ShiftRightLogical, bits, 16);
                            b.cast(Cast::Unsigned, upper, scalar)
                        }
                    };
                    let zero = b.constant(scalar.lanes(1), 0);
                    b.select(is_real, value, zero)
                };
                let mut values = fetched.by_ref().take(width).map(narrow).collect_vec();
                if strides[axis] == 1 && width > 1 {
                    values = vec![self.b().pack(&values)];
                }
                let is_in_tile = self
                    .kernel
                    .within(&start[1 - axis], [share.tile.0[side], share.depth][1 - axis]);
                let first =
                    start[0].clone() * strides[0] as i64 + start[1].clone() * strides[1] as i64;
                self.when(is_in_tile, &[], |this| {
                    for (at, value) in values.into_iter().enumerate() {
                        let index =
                            this.kernel.word(&(first.clone() + (at * strides[axis]) as i64));
                        this.b().shared_store(array, index, value);
                    }
                    Vec::new()
                });
            }
        }
    }
}
