//! Recognises the maps that read across the order in which they write. A square tile in shared
//! memory lets both run along memory.

use itertools::Itertools;

use super::Machine;
use super::group::Kind;
use super::layout::points;
use super::storage::shared_width;
use super::tiling::{Choice, Demand};
use crate::nest::{Access, Dependence, Nest, Role, TermId};
use crate::tiling::Tiling;

pub const SIDE: usize = 32;
const LEAST_EXTENT: usize = 8;
const MOST_LOADS: usize = 4;

pub struct Transpose {
    /// The loop along which the loads run, and that along which the stores do.
    pub loops: [usize; 2],
    pub batch: Vec<usize>,
    pub loads: Vec<TermId>,
}

impl Transpose {
    pub fn of(nest: &Nest, dependence: &Dependence) -> Option<Self> {
        let is_map =
            nest.fold.is_none() && nest.loops.iter().all(|each| each.role == Role::Parallel);
        let is_long = |&id: &usize| nest.loops[id].extent >= LEAST_EXTENT;
        let last = nest
            .loops
            .len()
            .checked_sub(1)
            .filter(|id| is_map && !nest.is_atomic && is_long(id))?;
        let crosses = |access: &Access, id| {
            let stride = |id| dependence.stride(access.place, id).map(i64::abs);
            stride(id) == Some(1)
                && stride(last).is_some_and(|stride| stride >= LEAST_EXTENT as i64)
                && nest.stores.iter().all(|store| store.place.buffer != access.place.buffer)
        };
        (0..last).filter(is_long).find_map(|across| {
            let loads = nest.accesses().filter(|access| crosses(access, across));
            let loads = loads.filter_map(|access| access.load).take(MOST_LOADS).collect_vec();
            let batch = (0..last).filter(|&id| id != across).collect();
            (!loads.is_empty()).then_some(Self { loops: [across, last], batch, loads })
        })
    }

    /// How many tiles lie along the batch and along each of the two loops.
    pub fn grid(&self, nest: &Nest) -> [usize; 3] {
        let [across, along] = self.loops.map(|id| nest.loops[id].extent.div_ceil(SIDE));
        [points(nest, &self.batch), across, along]
    }

    /// What the general schedule would fetch and not use.
    pub fn wasted_bytes(&self, nest: &Nest) -> f64 {
        nest.points()
            * self.loads.iter().map(|&id| 32.0 - nest.terms[id].element.bytes() as f64).sum::<f64>()
    }

    /// `bytes` is all that the nest reads and writes.
    pub fn choice(&self, nest: &Nest, bytes: f64, machine: Machine) -> Option<Choice> {
        let (tiles, invocations) = (self.grid(nest).iter().product(), machine.workgroup_near(256));
        let widths = self.loads.iter().map(|&id| shared_width(nest.terms[id].element));
        let shared_bytes = SIDE * (SIDE + 1) * widths.sum::<usize>();
        let instructions = (SIDE * SIDE) as f64 * f64::from(nest.cost() + 12);
        let demand = Demand {
            tiles,
            invocations,
            latency: 300.0 + instructions / invocations as f64,
            busy: instructions / Machine::THROUGHPUT,
            resident_bytes: shared_bytes as f64,
            tile_bytes: bytes / tiles as f64,
            all_bytes: bytes,
        };
        (shared_bytes <= machine.shared_bytes && invocations >= SIDE).then(|| Choice {
            kind: Kind::Transpose,
            tiling: Tiling::even(tiles),
            invocations,
            nanoseconds: demand.nanoseconds(machine),
            trips: 0.0,
            staging_bytes: 0,
        })
    }
}
