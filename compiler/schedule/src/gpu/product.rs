//! Recognises the folds that are matrix products, and chooses their tiles.
//!
//! A factor is any term, so a convolution is a product too. The loops along which only one factor
//! changes are the rows or the columns, the reduced ones the depth, and the rest the batch.

use ferrule_graph::{ElementType, Elementwise};
use itertools::iproduct;

use super::Machine;
use super::epilogue::stores_by_time;
use super::group::Kind;
use super::layout::{hidden_trips, points, result_loops, step_loops};
use super::storage::shared_width;
use super::tiling::{Choice, Demand};
use crate::nest::{Dependence, Nest, TermId, TermKind};
use crate::tiling::Tiling;

/// A thinner product reuses too little to repay shared memory.
const LEAST_SIDE: usize = 4;
/// Bytes between the rows of a shared tile, which put them in different banks.
pub const PADDING_BYTES: usize = 16;

pub struct Product {
    pub batch: Vec<usize>,
    /// The rows, then the columns.
    pub sides: [Side; 2],
    pub depth: Vec<usize>,
    pub element: ElementType,
}

pub struct Side {
    pub factor: TermId,
    pub loops: Vec<usize>,
    /// Whether memory runs along the depth, rather than along this side.
    pub along_depth: bool,
    /// The bytes of the widest element that the factor loads.
    pub bytes: usize,
    cost: u32,
}

/// The rows and columns of one workgroup's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile(pub [usize; 2]);

impl Tile {
    /// The rows and columns that one invocation sums in its registers.
    pub fn held(self, invocations: usize) -> [usize; 2] {
        let count = self.0[0] * self.0[1] / invocations;
        let rows = 1 << (count.ilog2() / 2);
        [rows, count / rows]
    }

    /// The steps that are staged at once, in shared memory of which each element takes `bytes`.
    pub fn depth(self, steps: usize, bytes: usize, invocations: usize, machine: Machine) -> usize {
        let fits = |&depth: &usize| {
            depth < 2 * steps
                && depth * self.0[0].max(self.0[1]) * bytes <= 32 * invocations
                && 2 * self.staged_bytes(depth, bytes) <= machine.shared_bytes
        };
        [64, 32, 16].into_iter().find(fits).unwrap_or(8)
    }

    pub fn staged_bytes(self, depth: usize, bytes: usize) -> usize {
        depth * ((self.0[0] + self.0[1]) * bytes + 2 * PADDING_BYTES)
    }
}

impl Product {
    pub fn of(nest: &Nest, dependence: &Dependence) -> Option<Self> {
        let fold = nest.fold.as_ref().filter(|fold| !fold.is_scan)?;
        let input = &nest.terms[fold.inputs[0]];
        let TermKind::Apply(Elementwise::Mul, factors) = &input.kind else { return None };
        let is_sum = fold.combiner.as_monoid() == Some(Elementwise::Add)
            && nest.terms[fold.initial[0]].kind == TermKind::Constant(0)
            && stores_by_time(nest, dependence)[0].is_empty();
        let (mut batch, depth) = (result_loops(nest), step_loops(nest));
        let last_step = *depth.last().filter(|_| is_sum)?;
        let mut side = |factor: TermId, other: TermId| {
            let own = dependence.of_term(factor) & !dependence.of_term(other);
            let loops: Vec<usize> = batch.extract_if(.., |id| own >> *id & 1 == 1).collect();
            let last = *loops.last().filter(|_| points(nest, &loops) >= LEAST_SIDE)?;
            let needed = needed_by(nest, factor);
            let loads = nest.accesses().filter(|access| access.load.is_some_and(|id| needed[id]));
            let load = loads.max_by_key(|&load| nest.points_of(dependence.of_access(load)) as u64);
            let reach = |id| {
                let stride = dependence.stride(load?.place, id)?;
                Some(std::cmp::Reverse(stride.abs())).filter(|_| stride != 0)
            };
            let terms = nest.terms.iter().zip(&needed).filter(|(_, needed)| **needed);
            Some(Side {
                factor,
                loops,
                along_depth: reach(last_step) > reach(last),
                bytes: load.map_or(4, |load| load.element.bytes()),
                cost: terms.map(|(term, _)| nest.term_cost(term)).sum(),
            })
        };
        let mut sides = [side(factors[0], factors[1])?, side(factors[1], factors[0])?];
        sides.sort_by_key(|side| side.loops.last().copied());
        Some(Self { batch, sides, depth, element: input.element })
    }

    /// How many tiles lie along the batch, the rows and the columns.
    pub fn grid(&self, nest: &Nest, tile: Tile) -> [usize; 3] {
        let count = |side: usize| points(nest, &self.sides[side].loops).div_ceil(tile.0[side]);
        [points(nest, &self.batch), count(0), count(1)]
    }

    pub fn best(&self, nest: &Nest, machine: Machine) -> Option<Choice> {
        const SIDES: [usize; 4] = [16, 32, 64, 128];
        let sizes = [64, 128, 256].map(|size| machine.workgroup_near(size));
        let most_held = 256 / shared_width(self.element);
        iproduct!(SIDES, SIDES, sizes)
            .filter(|(rows, columns, size)| (4..=most_held).contains(&(rows * columns / size)))
            .filter_map(|(rows, columns, size)| {
                self.estimate(nest, Tile([rows, columns]), size, machine)
            })
            .min_by(|a, b| a.nanoseconds.total_cmp(&b.nanoseconds))
    }

    fn estimate(
        &self,
        nest: &Nest,
        tile: Tile,
        invocations: usize,
        machine: Machine,
    ) -> Option<Choice> {
        let (steps, width) = (points(nest, &self.depth), shared_width(self.element));
        let depth = tile.depth(steps, width, invocations, machine);
        let [rows, columns] = tile.held(invocations).map(|count| count as f64);
        let (rounds, padded) = (steps.div_ceil(depth) as f64, steps.next_multiple_of(depth) as f64);
        let of_sides = |each: fn(&Side) -> f64| -> f64 {
            self.sides.iter().zip(tile.0).map(|(side, count)| each(side) * count as f64).sum()
        };
        let uses_tiles =
            nest.fold.as_ref().is_some_and(|fold| machine.factor_scalar(fold).is_some());
        // Instructions of one invocation at each step, and at the end.
        let multiplying =
            (0.6 * rows * columns + rows + columns) / if uses_tiles { 4.0 } else { 1.0 };
        let step = multiplying + of_sides(|side| f64::from(side.cost) + 4.0) / invocations as f64;
        let last = rows * columns * f64::from(nest.cost());
        let tiles = self.grid(nest, tile).iter().product::<usize>();
        let read = |side: &Side| (points(nest, &side.loops) * side.bytes) as f64 * steps as f64;
        let results = points(nest, &result_loops(nest)) * self.element.bytes();
        let demand = Demand {
            tiles,
            invocations,
            latency: rounds * (60.0 + (depth as f64 * step * 1.5).max(300.0)) + last,
            busy: (padded * step + last) * invocations as f64 / Machine::THROUGHPUT,
            // Registers limit how many run at once, as shared memory would.
            resident_bytes: invocations as f64 * (rows * columns * width as f64 + 200.0) / 2.0,
            tile_bytes: padded * of_sides(|side| side.bytes as f64),
            all_bytes: points(nest, &self.batch) as f64 * self.sides.iter().map(read).sum::<f64>()
                + results as f64,
        };
        let trips = 2.0 * (padded + rounds) + (padded + rows * columns) * hidden_trips(nest);
        let fits = tile.staged_bytes(depth, width) <= machine.shared_bytes;
        (fits && machine.allows_trips(trips)).then(|| Choice {
            kind: Kind::Product(tile),
            tiling: Tiling::even(tiles),
            invocations,
            nanoseconds: demand.nanoseconds(machine),
            trips,
            staging_bytes: 0,
        })
    }
}

/// For each term, whether `root` is computed from it.
fn needed_by(nest: &Nest, root: TermId) -> Vec<bool> {
    let mut needed = vec![false; nest.terms.len()];
    needed[root] = true;
    for id in (0..=root).rev() {
        if needed[id] {
            nest.terms[id].kind.for_each_operand(|operand| needed[operand] = true);
        }
    }
    needed
}
