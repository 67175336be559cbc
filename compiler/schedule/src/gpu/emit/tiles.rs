//! Multiplies staged factors with a GPU's matrix units.

use ferrule_kernel::{Index, Scalar};
use itertools::{Itertools, iproduct};

use super::points::Points;
use super::product::Share;
use crate::emit::TermEmitter;
use crate::gpu::Machine;
use crate::gpu::product::{PADDING_BYTES, Tile};
use crate::nest::Fold;

const SUM_WIDTH: usize = Machine::ACCESS_BYTES / 4;

/// How the subgroups of a workgroup divide its tile.
#[derive(Clone, Copy)]
pub(super) struct Units {
    pub scalar: Scalar,
    pub depth: usize,
    /// The rows, columns and steps of one instruction.
    shape: [usize; 3],
    /// How many subgroups lie along the rows, and along the columns.
    subgroups: [usize; 2],
}

impl Units {
    pub fn new(
        fold: &Fold,
        tile: Tile,
        steps: usize,
        invocations: usize,
        machine: Machine,
    ) -> Option<Self> {
        let (scalar, shape) = machine.factor_scalar(fold).zip(machine.tile)?;
        let count = invocations / machine.subgroup;
        let columns = count.div_ceil(2).min(tile.0[1] / shape[1]).max(1);
        let subgroups = [count / columns, columns];
        let divides = |side: usize| tile.0[side].is_multiple_of(subgroups[side] * shape[side]);
        let bytes =
            if machine.has_packed_shared || scalar == Scalar::F16 { scalar.bits() / 8 } else { 4 };
        let depth = tile.depth(steps, bytes, invocations, machine).max(shape[2]);
        let staged = (tile.0[0] + tile.0[1]) * depth * bytes + (tile.0[0] + depth) * PADDING_BYTES;
        let units = Self { scalar, depth, shape, subgroups };
        let fits = staged + 4 * units.sum_rows() * sum_stride(tile) <= machine.shared_bytes;
        (count > 0 && divides(0) && divides(1) && depth.is_multiple_of(shape[2]) && fits)
            .then_some(units)
    }

    /// The rows of sums that pass through shared memory at once.
    fn sum_rows(self) -> usize {
        self.subgroups[0] * self.shape[0]
    }
}

fn sum_stride(tile: Tile) -> usize {
    tile.0[1] + PADDING_BYTES / 4
}

impl Points<'_, '_> {
    pub(super) fn multiply_tiles(&mut self, share: &Share, units: Units) {
        let Units { shape, subgroups, .. } = units;
        let seat =
            self.kernel.invocation.div(self.kernel.machine.subgroup as i64).unravel(&subgroups);
        let held = [0, 1].map(|side| share.tile.0[side] / (subgroups[side] * shape[side]));
        let position = |side: usize, at: usize| {
            (seat[side].clone() + (at * subgroups[side]) as i64) * shape[side] as i64
        };
        let zero = self.b().constant(Scalar::SumTile.lanes(1), 0);
        let sums = self.rounds(share, vec![zero; held[0] * held[1]], |this, mut sums| {
            for step in (0..share.depth).step_by(shape[2]) {
                let [left, right] =
                    [(0, Scalar::LeftTile), (1, Scalar::RightTile)].map(|(side, tile)| {
                        let (array, strides) =
                            (share.staged[side].array, share.staged[side].strides);
                        let load = |at| {
                            let first =
                                position(side, at) * strides[0] as i64 + (step * strides[1]) as i64;
                            let [first, stride] = [first, Index::from(strides[side] as i64)]
                                .map(|x| this.kernel.word(&x));
                            this.b().tile_load(tile, array, first, stride)
                        };
                        (0..held[side]).map(load).collect_vec()
                    });
                for (sum, (&x, &y)) in sums.iter_mut().zip(iproduct!(&left, &right)) {
                    *sum = this.b().tile_multiply(x, y, *sum);
                }
            }
            sums
        });

        // No invocation knows which sums it holds, so they come out through shared memory.
        let (rows, stride) = (units.sum_rows(), sum_stride(share.tile) as i64);
        let array = self.b().shared_array(Scalar::F32, rows * stride as usize);
        let runs = [rows, share.tile.0[1] / SUM_WIDTH];
        self.strided(&0.into(), [1, held[0]], sums, |this, pass, mut sums| {
            for (at, &sum) in sums[..held[1]].iter().enumerate() {
                let first = position(0, 0) * stride + position(1, at);
                let [first, stride] = [first, stride.into()].map(|x| this.kernel.word(&x));
                this.b().tile_store(array, first, stride, sum);
            }
            this.b().barrier();
            let (own, count) = (this.kernel.invocation.clone(), runs[0] * runs[1]);
            let has_run = this.kernel.within(&own, count);
            this.when(has_run, &[], |this| {
                this.strided(&own, [this.kernel.invocations, count], Vec::new(), |this, run, _| {
                    let (row, column) =
                        (run.div(runs[1] as i64), run.modulo(runs[1] as i64) * SUM_WIDTH as i64);
                    let totals =
                        this.shared_run(array, &(row.clone() * stride + column.clone()), SUM_WIDTH);
                    this.finish_run(share, [pass * rows as i64 + row, column], &totals);
                    Vec::new()
                })
            });
            this.b().barrier();
            sums.rotate_left(held[1]);
            sums
        });
    }
}
