//! Writes a matrix product. Each round stages some steps of both factors in shared memory, and
//! fetches the next round's while it multiplies.

use ferrule_kernel::{Index, Scalar, Value};
use itertools::{Itertools, iproduct};

use super::points::Points;
use super::tiles::Units;
use crate::elementwise::register_scalar;
use crate::emit::TermEmitter;
use crate::gpu::Machine;
use crate::gpu::layout::points;
use crate::gpu::product::{PADDING_BYTES, Product, Tile};
use crate::gpu::storage::shared_width;

/// One factor's tile in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub array: usize,
    pub scalar: Scalar,
    /// The distance between neighbours along its side, and along the depth.
    pub strides: [usize; 2],
}

/// A workgroup's share of a product.
pub(super) struct Share<'a> {
    pub product: &'a Product,
    pub tile: Tile,
    /// The first row and the first column.
    pub corner: [Index; 2],
    pub depth: usize,
    pub staged: [Staged; 2],
    pub units: Option<Units>,
    /// How many invocations lie along each side, and where this one does.
    counts: [usize; 2],
    seat: Vec<Index>,
}

/// Each invocation holds a few runs of rows by a few runs of columns. The runs of neighbouring
/// invocations are neighbours, which keeps their reads in different banks.
impl Share<'_> {
    pub fn held(&self) -> [usize; 2] {
        [0, 1].map(|side| self.tile.0[side] / self.counts[side])
    }

    pub fn run_length(&self, side: usize) -> usize {
        self.held()[side].min(Machine::ACCESS_BYTES / shared_width(self.product.element))
    }

    /// Where one of the invocation's rows or columns lies in the tile.
    pub fn position(&self, side: usize, at: Index) -> Index {
        let length = self.run_length(side) as i64;
        (at.div(length) * self.counts[side] as i64 + self.seat[side].clone()) * length
            + at.modulo(length)
    }
}

impl Points<'_, '_> {
    pub(super) fn product(&mut self, tile: Tile) {
        let nest = self.nest;
        let product = &Product::of(nest, &self.dependence).expect("it was scheduled as one");
        let (machine, invocations) = (self.kernel.machine, self.kernel.invocations);
        let place = self.kernel.workgroup.unravel(&product.grid(nest, tile));
        self.go_to(&product.batch, &place[0], 1);
        let depth = |bytes| tile.depth(points(nest, &product.depth), bytes, invocations, machine);
        let units = Units::for_product(nest, tile, depth, invocations, machine);
        let depth = units.map_or(depth(shared_width(product.element)), |units| units.depth);
        let counts = [0, 1].map(|side| tile.0[side] / tile.held(invocations)[side]);
        let corner = [0, 1].map(|side| place[1 + side].clone() * tile.0[side] as i64);
        let share = self.share(product, tile, counts, depth, units, corner);
        let sums = self.rounds(&share);
        match units {
            Some(units) => self.finish_tiles(&share, units, sums),
            None => self.finish_registers(&share, sums),
        }
    }

    pub(super) fn share<'p>(
        &mut self,
        product: &'p Product,
        tile: Tile,
        counts: [usize; 2],
        depth: usize,
        units: Option<Units>,
        corner: [Index; 2],
    ) -> Share<'p> {
        let scalar = units.map_or(register_scalar(product.element), |units| units.scalar);
        let padding = (PADDING_BYTES * 8 / scalar.bits()).min(if units.is_some() { 8 } else { 4 });
        let staged = [0, 1].map(|side| {
            // Matrix units take the left factor row by row.
            let (strides, length) = match side == 0 && units.is_some() {
                true => ([depth + padding, 1], tile.0[side] * (depth + padding)),
                false => ([1, tile.0[side] + padding], depth * (tile.0[side] + padding)),
            };
            Staged { array: self.b().shared_array(scalar, length), scalar, strides }
        });
        let seat = self.kernel.invocation.unravel(&counts);
        Share { product, tile, corner, depth, staged, units, counts, seat }
    }

    /// The sums over the whole depth.
    pub(super) fn rounds(&mut self, share: &Share) -> Vec<Value> {
        let rounds = points(self.nest, &share.product.depth).div_ceil(share.depth);
        let (sums, first) = (self.zero_sums(share), self.fetch(share, 0..2, &0.into()));
        let (count, carried) = (sums.len(), [sums, first].concat());
        let mut results = self.strided(&0.into(), [1, rounds], carried, |this, round, mut sums| {
            let mut fetched = sums.split_off(count);
            this.stage(share, 0..2, &round, &fetched);
            this.b().barrier();
            if rounds > 1 {
                let next = this.clamped(&(round + 1), rounds);
                fetched = this.fetch(share, 0..2, &next);
            }
            let sums = this.multiply(share, sums);
            this.b().barrier();
            [sums, fetched].concat()
        });
        results.truncate(count);
        results
    }

    pub(super) fn zero_sums(&mut self, share: &Share) -> Vec<Value> {
        let (scalar, [rows, columns]) = match share.units {
            Some(units) => (Scalar::SumTile, units.held(share.tile)),
            None => (share.staged[0].scalar, share.held()),
        };
        vec![self.b().constant(scalar.lanes(1), 0); rows * columns]
    }

    /// Adds the product of what is staged.
    pub(super) fn multiply(&mut self, share: &Share, sums: Vec<Value>) -> Vec<Value> {
        if let Some(units) = share.units {
            return self.multiply_tiles(share, units, sums);
        }
        let unrolled = (64 / sums.len()).clamp(1, 4);
        self.strided(&0.into(), [unrolled, share.depth], sums, |this, first, mut sums| {
            for step in 0..unrolled as i64 {
                let [left, right] = [0, 1].map(|side| {
                    let Staged { array, strides, .. } = share.staged[side];
                    this.held_along(
                        share,
                        side,
                        array,
                        &((first.clone() + step) * strides[1] as i64),
                    )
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
    }

    /// The invocation's own elements of a line of a shared array, which runs along one side.
    pub(super) fn held_along(
        &mut self,
        share: &Share,
        side: usize,
        array: usize,
        first: &Index,
    ) -> Vec<Value> {
        let length = share.run_length(side);
        let run = |at: usize| {
            self.shared_run(
                array,
                &(first.clone() + share.position(side, (at as i64).into())),
                length,
            )
        };
        (0..share.held()[side]).step_by(length).flat_map(run).collect()
    }

    /// A loop that moves each row of sums to the front in turn keeps the epilogue's code short.
    pub(super) fn finish_registers(&mut self, share: &Share, sums: Vec<Value>) {
        let ([rows, columns], length) = (share.held(), share.run_length(1));
        self.strided(&0.into(), [1, rows], sums, |this, row, mut sums| {
            for (run, totals) in sums[..columns].chunks(length).enumerate() {
                let column = share.position(1, ((run * length) as i64).into());
                this.finish_run(share, [share.position(0, row.clone()), column], totals);
            }
            sums.rotate_left(columns);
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
        let fold = self.nest.fold.as_ref().expect("a product is a fold");
        let extent = self.nest.loops[columns[columns.len() - 1]].extent;
        let width = num_integer::gcd(totals.len(), extent);
        self.unroll(columns, width);
        let has_row = self.go_to_if_there(rows, &(share.corner[0].clone() + row), 1);
        let first = (share.corner[1].clone() + column).div(width as i64);
        for (part, totals) in totals.chunks(width).enumerate() {
            let has_column = self.go_to_if_there(columns, &(first.clone() + part as i64), width);
            let exists = self.b().and(has_row, has_column);
            self.when(exists, &[], |this| {
                this.finish(fold, &totals.iter().map(|&total| vec![total]).collect_vec());
                Vec::new()
            });
        }
    }
}
