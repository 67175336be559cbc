//! Multiplies staged factors with a GPU's matrix units.

use ferrule_kernel::{Index, Scalar, Value};
use itertools::{Itertools, iproduct};

use super::points::Points;
use super::product::{Share, Staged};
use crate::emit::TermEmitter;
use crate::gpu::Machine;
use crate::gpu::product::{PADDING_BYTES, Tile};
use crate::nest::Nest;

const SUM_WIDTH: usize = Machine::ACCESS_BYTES / 4;

/// How the subgroups of a workgroup divide its tile.
#[derive(Clone, Copy)]
pub(super) struct Units {
    pub scalar: Scalar,
    pub depth: usize,
    /// The shared memory that the factors take.
    pub staged_bytes: usize,
    /// The rows, columns and steps of one instruction.
    shape: [usize; 3],
    /// How many subgroups lie along the rows, and along the columns.
    subgroups: [usize; 2],
}

impl Units {
    pub fn new(
        nest: &Nest,
        tile: Tile,
        depth: usize,
        invocations: usize,
        machine: Machine,
    ) -> Option<Self> {
        let (scalar, shape) = machine.factor_scalar(nest.fold.as_ref()?).zip(machine.tile)?;
        let count = invocations / machine.subgroup;
        let columns = count.div_ceil(2).min(tile.0[1] / shape[1]).max(1);
        let subgroups = [count / columns, columns];
        let divides = |side: usize| tile.0[side].is_multiple_of(subgroups[side] * shape[side]);
        let padding = PADDING_BYTES * 8 / scalar.bits();
        let elements = tile.0[0] * (depth + padding) + depth * (tile.0[1] + padding);
        let staged_bytes = elements * machine.staged_width(scalar);
        let suits = count > 0 && divides(0) && divides(1) && depth.is_multiple_of(shape[2]);
        suits.then_some(Self { scalar, depth, staged_bytes, shape, subgroups })
    }

    /// For a product that has a kernel to itself. `depth` is the best for elements of some width.
    pub fn for_product(
        nest: &Nest,
        tile: Tile,
        depth: impl Fn(usize) -> usize,
        invocations: usize,
        machine: Machine,
    ) -> Option<Self> {
        let width = machine.staged_width(machine.factor_scalar(nest.fold.as_ref()?)?);
        let units =
            Self::new(nest, tile, depth(width).max(machine.tile?[2]), invocations, machine)?;
        let sum_bytes = 4 * units.sum_rows() * Self::sum_stride(tile);
        (units.staged_bytes + sum_bytes <= machine.shared_bytes).then_some(units)
    }

    /// The tiles of sums that a subgroup holds, along each side.
    pub fn held(self, tile: Tile) -> [usize; 2] {
        [0, 1].map(|side| tile.0[side] / (self.subgroups[side] * self.shape[side]))
    }

    /// The rows of one tile of sums from each subgroup.
    fn sum_rows(self) -> usize {
        self.subgroups[0] * self.shape[0]
    }

    pub fn sum_stride(tile: Tile) -> usize {
        tile.0[1] + PADDING_BYTES / 4
    }
}

impl Points<'_, '_> {
    /// Where one of the subgroup's tiles starts along a side.
    fn tile_position(&self, units: Units, side: usize, at: usize) -> Index {
        let subgroup = self.kernel.invocation.div(self.kernel.machine.subgroup as i64);
        let seat = subgroup.unravel(&units.subgroups).swap_remove(side);
        (seat + (at * units.subgroups[side]) as i64) * units.shape[side] as i64
    }

    pub(super) fn multiply_tiles(
        &mut self,
        share: &Share,
        units: Units,
        mut sums: Vec<Value>,
    ) -> Vec<Value> {
        for step in (0..share.depth).step_by(units.shape[2]) {
            let [left, right] =
                [(0, Scalar::LeftTile), (1, Scalar::RightTile)].map(|(side, tile)| {
                    let Staged { array, strides, .. } = share.staged[side];
                    let load = |at| {
                        let first = self.tile_position(units, side, at) * strides[0] as i64
                            + (step * strides[1]) as i64;
                        let [first, stride] = [first, Index::from(strides[side] as i64)]
                            .map(|x| self.kernel.word(&x));
                        self.b().tile_load(tile, array, first, stride)
                    };
                    (0..units.held(share.tile)[side]).map(load).collect_vec()
                });
            for (sum, (&x, &y)) in sums.iter_mut().zip(iproduct!(&left, &right)) {
                *sum = self.b().tile_multiply(x, y, *sum);
            }
        }
        sums
    }

    /// No invocation knows which sums it holds, so they come out through shared memory.
    fn store_tiles(&mut self, share: &Share, units: Units, sums: &[Value], array: usize) {
        let (columns, stride) = (units.held(share.tile)[1], Units::sum_stride(share.tile) as i64);
        for (at, &sum) in sums.iter().enumerate() {
            let first = self.tile_position(units, 0, at / columns) * stride
                + self.tile_position(units, 1, at % columns);
            let [first, stride] = [first, stride.into()].map(|x| self.kernel.word(&x));
            self.b().tile_store(array, first, stride, sum);
        }
        self.b().barrier();
    }

    /// The sums that each invocation holds without matrix units. With them, `through` is an array
    /// for the whole tile, which nothing may write before the next barrier.
    pub(super) fn in_registers(
        &mut self,
        share: &Share,
        sums: Vec<Value>,
        through: Option<usize>,
    ) -> Vec<Value> {
        let Some((units, array)) = share.units.zip(through) else { return sums };
        self.store_tiles(share, units, &sums, array);
        let row = |at: usize| {
            let first =
                share.position(0, (at as i64).into()) * Units::sum_stride(share.tile) as i64;
            self.held_along(share, 1, array, &first)
        };
        (0..share.held()[0]).flat_map(row).collect()
    }

    /// Finishes one row of each subgroup's tiles at a time.
    pub(super) fn finish_tiles(&mut self, share: &Share, units: Units, sums: Vec<Value>) {
        let held = units.held(share.tile);
        let (rows, stride) = (units.sum_rows(), Units::sum_stride(share.tile) as i64);
        let array = self.b().shared_array(Scalar::F32, rows * stride as usize);
        let runs = [rows, share.tile.0[1] / SUM_WIDTH];
        self.strided(&0.into(), [1, held[0]], sums, |this, pass, mut sums| {
            this.store_tiles(share, units, &sums[..held[1]], array);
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
