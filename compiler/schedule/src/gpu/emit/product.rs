//! Writes a matrix product. Each round stages some steps of both factors in shared memory, and
//! fetches the next round's while it multiplies.

use ferrule_graph::{ElementType, Elementwise};
use ferrule_kernel::{Binary, Cast, Index, Scalar, Value};
use itertools::{Itertools, iproduct};

use super::points::Points;
use super::tiles::Units;
use crate::elementwise::{self, register_scalar};
use crate::emit::TermEmitter;
use crate::gpu::Machine;
use crate::gpu::layout::points;
use crate::gpu::product::{PADDING_BYTES, Product, Tile};
use crate::gpu::storage::shared_width;
use crate::nest::{Fold, TermId, TermKind};

/// One factor's tile in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub array: usize,
    scalar: Scalar,
    /// The distance between neighbours along its side, and along the depth.
    pub strides: [usize; 2],
}

/// A workgroup's share of a product.
pub(super) struct Share<'a> {
    pub product: &'a Product,
    pub fold: &'a Fold,
    pub tile: Tile,
    /// The first row and the first column.
    pub corner: [Index; 2],
    pub depth: usize,
    pub staged: [Staged; 2],
}

/// Neighbouring elements of a factor that one invocation stages.
struct Run {
    /// How far into the tile it starts, along its side and along the depth.
    start: [Index; 2],
    /// Which of the two it runs along, and how far.
    axis: usize,
    width: usize,
}

impl Points<'_, '_> {
    pub(super) fn product(&mut self, tile: Tile) {
        let nest = self.nest;
        let product = &Product::of(nest, &self.dependence).expect("it was scheduled as one");
        let fold = nest.fold.as_ref().expect("a product is a fold");
        let (machine, invocations) = (self.kernel.machine, self.kernel.invocations);
        let place = self.kernel.workgroup.unravel(&product.grid(nest, tile));
        self.go_to(&product.batch, &place[0], 1);
        let steps = points(nest, &product.depth);
        let units = Units::new(fold, tile, steps, invocations, machine);
        let scalar = units.map_or(register_scalar(product.element), |units| units.scalar);

        let depth = match units {
            Some(units) => units.depth,
            None => tile.depth(steps, shared_width(product.element), invocations, machine),
        };
        let padding = PADDING_BYTES * 8 / scalar.bits();
        let staged = [0, 1].map(|side| {
            // Matrix units take the left factor row by row.
            let (strides, length) = match side == 0 && units.is_some() {
                true => ([depth + padding, 1], tile.0[side] * (depth + padding)),
                false => ([1, tile.0[side] + padding], depth * (tile.0[side] + padding)),
            };
            Staged { array: self.b().shared_array(scalar, length), scalar, strides }
        });
        let corner = [0, 1].map(|side| place[1 + side].clone() * tile.0[side] as i64);
        let share = Share { product, fold, tile, corner, depth, staged };
        match units {
            Some(units) => self.multiply_tiles(&share, units),
            None => self.multiply_in_registers(&share),
        }
    }

    /// Runs `multiply` on each round's staged factors.
    pub(super) fn rounds(
        &mut self,
        share: &Share,
        sums: Vec<Value>,
        multiply: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let rounds = points(self.nest, &share.product.depth).div_ceil(share.depth);
        let (count, first) = (sums.len(), self.fetch(share, &0.into()));
        let carried = [sums, first].concat();
        let mut results = self.strided(&0.into(), [1, rounds], carried, |this, round, mut sums| {
            let mut fetched = sums.split_off(count);
            this.stage(share, &round, &fetched);
            this.b().barrier();
            if rounds > 1 {
                let next = this.clamped(&(round + 1), rounds);
                fetched = this.fetch(share, &next);
            }
            let sums = multiply(this, sums);
            this.b().barrier();
            [sums, fetched].concat()
        });
        results.truncate(count);
        results
    }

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
    fn fetch(&mut self, share: &Share, round: &Index) -> Vec<Value> {
        let mut values = Vec::new();
        for side in 0..2 {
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
    fn stage(&mut self, share: &Share, round: &Index, fetched: &[Value]) {
        let mut fetched = fetched.iter().copied();
        let steps = points(self.nest, &share.product.depth);
        for (side, Staged { array, scalar, strides }) in share.staged.into_iter().enumerate() {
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

    /// Each invocation sums a few runs of rows by a few runs of columns. The runs of neighbouring
    /// invocations are neighbours, which keeps their reads in different banks.
    fn multiply_in_registers(&mut self, share: &Share) {
        let held = share.tile.held(self.kernel.invocations);
        let counts = [0, 1].map(|side| share.tile.0[side] / held[side]);
        let widths =
            held.map(|held| held.min(Machine::ACCESS_BYTES / shared_width(share.product.element)));
        let seat = self.kernel.invocation.unravel(&counts);
        let position = |side: usize, at: Index| {
            let width = widths[side] as i64;
            (at.div(width) * counts[side] as i64 + seat[side].clone()) * width + at.modulo(width)
        };
        let zero = self.b().constant(share.staged[0].scalar.lanes(1), 0);
        let unrolled = (64 / (held[0] * held[1])).clamp(1, 4);
        let sums = self.rounds(share, vec![zero; held[0] * held[1]], |this, sums| {
            this.strided(&0.into(), [unrolled, share.depth], sums, |this, first, mut sums| {
                for step in 0..unrolled as i64 {
                    let [left, right] = [0, 1].map(|side| {
                        let Staged { array, strides, .. } = share.staged[side];
                        let row = (first.clone() + step) * strides[1] as i64;
                        let run = |at: usize| {
                            let index = row.clone() + position(side, (at as i64).into());
                            this.shared_run(array, &index, widths[side])
                        };
                        (0..held[side]).step_by(widths[side]).flat_map(run).collect_vec()
                    });
                    for (sum, (&x, &y)) in sums.iter_mut().zip(iproduct!(&left, &right)) {
                        let b = this.b();
                        *sum = match share.product.element.is_float() {
                            true => b.multiply_add(x, y, *sum),
                            false => b.formula(&[x, y, *sum], |v| (v[0] * v[1] + v[2]).value),
                        };
                    }
                }
                sums
            })
        });
        // A loop that moves each row of sums to the front in turn keeps the epilogue's code short.
        self.strided(&0.into(), [1, held[0]], sums, |this, row, mut sums| {
            for (run, totals) in sums[..held[1]].chunks(widths[1]).enumerate() {
                let column = position(1, ((run * widths[1]) as i64).into());
                this.finish_run(share, [position(0, row.clone()), column], totals);
            }
            sums.rotate_left(held[1]);
            sums
        });
    }

    pub(super) fn shared_run(&mut self, array: usize, index: &Index, width: usize) -> Vec<Value> {
        let (index, b) = (self.kernel.word(index), self.b());
        let vector = b.shared_load(array, index, width);
        (0..width).map(|lane| b.shuffle(vector, vector, [lane])).collect()
    }

    /// Finishes the results in some neighbouring columns, from a place in the tile.
    pub(super) fn finish_run(
        &mut self,
        share: &Share,
        [row, column]: [Index; 2],
        totals: &[Value],
    ) {
        let [rows, columns] = [0, 1].map(|side| &share.product.sides[side].loops[..]);
        let extent = self.nest.loops[columns[columns.len() - 1]].extent;
        let width = num_integer::gcd(totals.len(), extent);
        self.unroll(columns, width);
        let has_row = self.go_to_if_there(rows, &(share.corner[0].clone() + row), 1);
        let first = (share.corner[1].clone() + column).div(width as i64);
        for (part, totals) in totals.chunks(width).enumerate() {
            let has_column = self.go_to_if_there(columns, &(first.clone() + part as i64), width);
            let exists = self.b().and(has_row, has_column);
            self.when(exists, &[], |this| {
                this.finish(share.fold, &totals.iter().map(|&total| vec![total]).collect_vec());
                Vec::new()
            });
        }
    }
}
