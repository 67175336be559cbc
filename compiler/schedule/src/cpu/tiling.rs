//! Estimates which cut of a group's nests into tiles is fastest.

use ferrule_program::ALIGNMENT;
use itertools::Itertools;
use num_integer::Integer;
use smallvec::SmallVec;

use super::Machine;
use super::vectorize::Analysis;
use crate::nest::Nest;
use crate::task::{Buffer, Buffers};
use crate::tiling::{Cut, Tiling, Touch, finest_rows, leading_loops, touches};

/// Waking the other workers and waiting for them.
pub const FORK_NANOSECONDS: f64 = 700.0;
const MOST_TILES: usize = 1 << 14;
const NEAR: f64 = Machine::NEAR;
const FAR: f64 = Machine::FAR;

/// What tiling needs to know of one task.
#[derive(Default)]
pub struct Profile {
    pub nanoseconds: f64,
    leading: Vec<(usize, usize)>,
    /// Loops whose pieces waste registers unless they are a multiple of some length.
    granules: Vec<(usize, usize)>,
    is_contraction: bool,
    touches: Vec<Touch>,
}

impl Profile {
    /// A task that cannot be cut.
    pub fn serial(nanoseconds: f64) -> Self {
        Self { nanoseconds, ..Self::default() }
    }

    pub fn new(nest: &Nest, buffers: &Buffers, machine: Machine) -> Self {
        let analysis = Analysis::new(nest, machine);
        let is_contraction = nest.vector_loop.is_some_and(|vector| analysis.is_contraction(vector));
        let mut granules = Vec::new();
        if let Some(vector) = nest.vector_loop {
            granules.push((
                vector,
                analysis.register_lanes(vector) * if is_contraction { 2 } else { 1 },
            ));
            granules.extend(
                analysis
                    .reusing_loops(vector)
                    .first()
                    .filter(|_| is_contraction)
                    .map(|&id| (id, 4)),
            );
            let transposing =
                analysis.loads().filter_map(|load| analysis.transposing_loop(load, vector));
            granules.extend(transposing.map(|id| (id, analysis.register_lanes(vector))));
        }
        Self {
            nanoseconds: analysis.nanoseconds(),
            leading: leading_loops(nest).collect(),
            granules,
            is_contraction,
            touches: touches(nest, &analysis.dependence, buffers),
        }
    }

    /// Whether neighbouring tiles write parts of one cache line.
    pub fn writes_across_lines(&self, tiling: Tiling) -> bool {
        self.touches.iter().any(|touch| {
            touch.is_write && !tiling.share(touch.bytes as usize).is_multiple_of(ALIGNMENT)
        })
    }

    /// How much longer than its share a tile of this task takes.
    fn waste(&self, cut: &Cut, tiling: Tiling) -> f64 {
        let length =
            |id: usize| self.leading.iter().find(|each| each.0 == id).map_or(1, |each| each.1);
        let of_loop = |&(id, granule): &(usize, usize)| {
            let Some(at) = cut.iter().position(|piece| piece.0 == id) else { return 1.0 };
            let piece =
                length(id) / cut[at].1 * if at + 1 == cut.len() { tiling.per_tile } else { 1 };
            let padding = |count: usize| count.next_multiple_of(granule) as f64 / count as f64;
            (padding(piece) / padding(length(id))).max(1.0)
        };
        self.granules.iter().map(of_loop).product()
    }
}

/// The fastest tiling of some tasks, and its time.
pub fn best_tiling(profiles: &[&Profile], machine: Machine) -> (Tiling, f64) {
    let whole = (Tiling::WHOLE, time(profiles, Tiling::WHOLE, machine).expect("nothing is cut"));
    if whole.1 < 2.0 * FORK_NANOSECONDS {
        return whole;
    }
    let finest = finest_rows(
        profiles.iter().map(|profile| profile.leading.iter().map(|each| each.1).product()),
        profiles.iter().flat_map(|profile| &profile.touches),
    );
    let candidates =
        divisors(finest).into_iter().map(Tiling::even).chain(ragged(&profiles[0].leading, finest));
    let fork = if machine.concurrency > 1 { FORK_NANOSECONDS } else { 0.0 };
    let timed =
        candidates.filter_map(|tiling| Some((tiling, time(profiles, tiling, machine)? + fork)));
    timed.fold(whole, |best, other| if other.1 < best.1 { other } else { best })
}

/// The divisors of a number that have only small factors and are fit to be counts of tiles.
pub fn divisors(number: usize) -> Vec<usize> {
    let (mut found, mut rest) = (vec![1], number);
    for prime in 2..64 {
        let (known, mut power) = (found.len(), 1);
        while rest.is_multiple_of(prime) {
            (rest, power) = (rest / prime, power * prime);
            found.extend(
                (0..known).map(|at| found[at] * power).filter(|&d| d <= MOST_TILES).collect_vec(),
            );
        }
    }
    found
}

/// The tilings whose last tile is short.
fn ragged(leading: &[(usize, usize)], finest: usize) -> Vec<Tiling> {
    let mut found = Vec::new();
    let mut outer = 1;
    for &(_, extent) in leading.iter().take(2) {
        if !finest.is_multiple_of(outer) {
            break;
        }
        let rows = extent.gcd(&(finest / outer));
        let lengths = (0..rows.ilog2()).map(|shift| rows.div_ceil(2 << shift));
        let rounded = lengths
            .map(|length| length.next_multiple_of((length.next_power_of_two() / 8).clamp(1, 64)));
        let tilings = rounded
            .filter(|&per_tile| !rows.is_multiple_of(per_tile))
            .map(|per_tile| Tiling { outer, rows, per_tile });
        found.extend(tilings.filter(|tiling| tiling.tiles() <= MOST_TILES));
        outer *= extent;
    }
    found
}

/// The time of some tasks as one kernel, apart from waking the workers.
pub fn time(profiles: &[&Profile], tiling: Tiling, machine: Machine) -> Option<f64> {
    let share = tiling.per_tile as f64 / tiling.total_rows() as f64;
    let cache = machine.cache_bytes as f64;
    let mut seen: SmallVec<[Buffer; 32]> = SmallVec::new();
    let (mut tile, mut contracting) = (15.0, 0.0);
    // The bytes of a tile: its own, those that the next tile reads too, and those it touches again.
    let (mut own, mut shared, mut again) = (0.0, 0.0, 0.0);
    for (at, profile) in profiles.iter().enumerate() {
        let cut = tiling.cut(profile.leading.iter().copied())?;
        let computing = profile.nanoseconds * share * profile.waste(&cut, tiling);
        tile += computing + 4.0;
        contracting += if profile.is_contraction { computing } else { 0.0 };
        for touch in &profile.touches {
            let dividing = cut.iter().filter(|piece| touch.loops >> piece.0 & 1 == 1);

            let follows_last = cut.last().is_some_and(|last| touch.loops >> last.0 & 1 == 1);
            let rows = if follows_last { tiling.per_tile as f64 } else { 1.0 };
            let bytes = touch.bytes * rows / dividing.map(|piece| piece.1 as f64).product::<f64>();
            if seen.contains(&touch.buffer) {
                again += bytes;
            } else if !follows_last && !cut.is_empty() {
                shared += bytes;
            } else {
                own += bytes;
                // A contraction's arithmetic hides most of the wait.
                let exposed = if profile.is_contraction { 0.3 } else { 1.0 };
                // What a later task reads seldom leaves the tile's scratch memory.
                let is_passed_on = touch.is_write
                    && profiles[at + 1..]
                        .iter()
                        .flat_map(|later| &later.touches)
                        .any(|other| other.buffer == touch.buffer);
                tile +=
                    bytes * exposed * if touch.bytes > cache && !is_passed_on { FAR } else { NEAR };
            }
            seen.push(touch.buffer);
        }
    }
    let overflow = |bytes: f64, size: f64| (bytes / size - 0.5).clamp(0.0, 1.0);
    tile += again
        * (NEAR * overflow(own, Machine::LEVEL_1_BYTES as f64)
            + (FAR - NEAR) * overflow(own, cache / 2.0));
    tile += shared * (NEAR / 8.0 + FAR * 0.7 * overflow(own + shared, cache * 0.75));
    tile += contracting * 0.15 * overflow(own, cache * 0.75);

    let tiles = tiling.tiles() as f64;
    if tiles == 1.0 {
        return Some(tile);
    }
    let workers = machine.concurrency as f64;
    // Workers seldom finish together; and a short last tile doubles the code.
    let rounds = (tiles / workers).ceil() + if workers > 1.0 { 0.1 } else { 0.0 };
    let raggedness = if tiling.rows > 1 { 1.05 } else { 1.0 };
    Some(tile * rounds * raggedness)
}
