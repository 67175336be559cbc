//! Estimates which tiles and which size of workgroup run some nests fastest.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Machine;
use super::group::Kind;
use super::layout::Effort;
use super::profile::{Profile, Step};
use crate::rows::most_rows;
use crate::tiling::Tiling;

/// Makes a kernel that the device would end early the last resort.
const REFUSED: f64 = 1e15;
/// Their addresses must fit among a kernel's parameters.
const MOST_BUFFERS: usize = 400;
/// Memory is fetched in pieces of this size.
const SECTOR_BYTES: f64 = 64.0;

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub kind: Kind,
    pub tiling: Tiling,
    pub invocations: usize,
    pub nanoseconds: f64,
    /// Those of one invocation's loops.
    pub trips: f64,
    pub staging_bytes: usize,
}

/// What a kernel asks of a device.
pub struct Demand {
    pub tiles: usize,
    pub invocations: usize,
    /// One tile's nanoseconds with a unit to itself, and those for which it keeps a unit busy.
    pub latency: f64,
    pub busy: f64,
    /// What one tile holds of its unit's memory.
    pub resident_bytes: f64,
    /// What one tile moves, and what all do together with each byte counted once.
    pub tile_bytes: f64,
    pub all_bytes: f64,
}

impl Demand {
    pub fn nanoseconds(&self, machine: Machine) -> f64 {
        let in_a_unit = self.tiles.div_ceil(machine.units) as f64;
        let resident = (Machine::RESIDENT_INVOCATIONS / self.invocations).clamp(1, 16) as f64;
        let resident =
            resident.min((Machine::RESIDENT_BYTES / self.resident_bytes).floor().max(2.0));
        let limits = [
            (in_a_unit / resident).max(1.0) * (400.0 + self.latency),
            in_a_unit * (self.busy + 8.0 + self.invocations as f64 / 32.0),
            in_a_unit * self.tile_bytes / Machine::PEAK_BANDWIDTH,
            self.all_bytes / (machine.units as f64 * Machine::BANDWIDTH),
        ];
        // The limits overlap, but never wholly.
        let time =
            0.85 * limits.into_iter().fold(0.0, f64::max) + 0.15 * limits.iter().sum::<f64>();
        // The largest workgroups leave an invocation few registers, and share out unevenly.
        Machine::LAUNCH + time * if self.invocations > 512 && self.tiles > 1 { 1.2 } else { 1.0 }
    }
}

/// The memory that a kernel moves, with each buffer counted once.
#[derive(Default)]
struct Traffic {
    buffers: usize,
    /// Bytes that the tiles divide among them, and those that each reads whole.
    divided: f64,
    common: f64,
    /// The divided bytes that are touched again, and so had better stay close.
    kept: f64,
    /// Bytes that a tile takes in short runs, and the bytes of all the tiles' runs side by side.
    columns: Vec<(f64, f64)>,
}

impl Traffic {
    fn new(steps: &[&Step]) -> Self {
        let mut traffic = Self::default();
        let mut is_kept = FxHashMap::default();
        for step in steps {
            let points = step.shape.results as f64 * step.shape.steps as f64;
            traffic.divided += step.wasted_bytes;
            for touch in &step.rows.touches {
                let is_divided = touch.loops & 1 == 1 || touch.bytes >= points;
                if let Some(is_kept) = is_kept.get_mut(&touch.buffer) {
                    let is_new = !std::mem::replace(is_kept, true);
                    traffic.kept += if is_new && is_divided { touch.bytes } else { 0.0 };
                    continue;
                }
                is_kept.insert(touch.buffer, false);
                *if is_divided { &mut traffic.divided } else { &mut traffic.common } += touch.bytes;
                if !step.shape.along_steps && step.shape.steps > 1 && touch.bytes >= points {
                    traffic.columns.push((touch.bytes, touch.bytes / step.shape.steps as f64));
                }
            }
        }
        Self { buffers: is_kept.len(), ..traffic }
    }
}

pub fn best(profiles: &[&Profile], machine: Machine) -> Choice {
    let steps = profiles.iter().flat_map(|profile| &profile.steps).collect_vec();
    let (rows, traffic) =
        (most_rows(&steps.iter().map(|step| &step.rows).collect_vec()), Traffic::new(&steps));
    let row_points =
        |step: &&Step| step.shape.results.div_ceil(rows).saturating_mul(step.shape.steps);
    let row_points = steps.iter().map(row_points).max().unwrap_or(1);
    let lengths = (0..rows.next_power_of_two().ilog2()).map(|shift| 1usize << shift);
    let lengths = lengths.filter(|&length| {
        length.saturating_mul(row_points) >= 64
            && (length <= 64 || length.saturating_mul(row_points) <= 1 << 16)
    });
    let tilings = lengths.map(|per_tile| Tiling { outer: 1, rows, per_tile });
    let sizes = [64, 128, 256, 1024].map(|size| machine.workgroup_near(size));
    let candidates = [Tiling::WHOLE].into_iter().chain(tilings).cartesian_product(sizes);
    let mut best = candidates
        .map(|(tiling, invocations)| estimate(&steps, &traffic, tiling, invocations, machine))
        .chain(profiles[0].tuned.filter(|_| profiles.len() == 1))
        .min_by(|a, b| a.nanoseconds.total_cmp(&b.nanoseconds))
        .expect("one tile can hold everything");
    let is_unbounded = profiles.iter().any(|profile| profile.is_unbounded);
    let is_crowded = steps.len() > 1 && traffic.buffers > MOST_BUFFERS;
    if is_crowded || is_unbounded && machine.loop_trips.is_some() {
        best.nanoseconds = f64::INFINITY;
    }
    best
}

fn estimate(
    steps: &[&Step],
    traffic: &Traffic,
    tiling: Tiling,
    invocations: usize,
    machine: Machine,
) -> Choice {
    let mut tile = Effort::default();
    let share = tiling.per_tile as f64 / tiling.total_rows() as f64;
    for step in steps {
        let count = tiling.share(step.shape.results).max(1);
        let is_far =
            step.rows.touches.iter().any(|touch| touch.bytes * share > machine.shared_bytes as f64);
        let effort = step.shape.effort(count, invocations, if is_far { 200.0 } else { 80.0 });
        tile.latency += step.runs * effort.latency;
        tile.busy += step.runs * effort.busy;
        tile.trips += step.runs * effort.trips;
    }
    let staging_bytes =
        invocations * steps.iter().map(|step| step.staging_bytes).max().unwrap_or(0);

    let wasted = |&(bytes, row): &(f64, f64)| bytes * (row.min(SECTOR_BYTES) / (row * share) - 1.0);
    let wasted: f64 = traffic.columns.iter().map(wasted).map(|bytes| bytes.max(0.0)).sum();
    let kept = traffic.kept * share;
    let spilled = if kept > machine.shared_bytes as f64 { traffic.kept } else { 0.0 };
    let moved = traffic.divided + wasted + spilled;

    let demand = Demand {
        tiles: tiling.tiles(),
        invocations,
        latency: tile.latency,
        busy: tile.busy,
        resident_bytes: kept,
        tile_bytes: moved * share + traffic.common / 2.0,
        all_bytes: moved,
    };
    let is_allowed = machine.allows_trips(tile.trips);
    let penalty = match 2 * staging_bytes <= machine.shared_bytes {
        true if is_allowed => 0.0,
        true => REFUSED * tile.trips,
        false => REFUSED * tile.trips * staging_bytes as f64,
    };
    let nanoseconds = demand.nanoseconds(machine) + penalty;
    Choice { kind: Kind::Rows, tiling, invocations, nanoseconds, trips: tile.trips, staging_bytes }
}
