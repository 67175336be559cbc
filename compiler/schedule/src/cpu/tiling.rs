//! Cuts the nests of a group into tiles, and estimates which cut is fastest.
//!
//! A nest's *rows* are the points of its leading parallel loops. Nests can run tile by tile, with
//! no barrier between them, if each row of one touches only the same row of what another writes.

use std::fmt;

use ferrule_graph::Elementwise;
use ferrule_kernel::{Atom, Index, Symbol};
use itertools::Itertools;
use num_integer::Integer;
use smallvec::SmallVec;

use super::Machine;
use super::vectorize::Analysis;
use crate::nest::{Access, LoopSet, Nest, Role, TermId, TermKind};
use crate::task::{Buffer, Buffers};

/// Waking the other workers and waiting for them.
const FORK_NANOSECONDS: f64 = 700.0;
const MOST_TILES: usize = 1 << 14;
/// Nanoseconds for a byte from a core's own cache, and from beyond it.
const NEAR: f64 = 0.008;
const FAR: f64 = 0.025;

/// `outer` runs of `rows` rows, each run cut into tiles of `per_tile` rows or fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub outer: usize,
    pub rows: usize,
    pub per_tile: usize,
}

/// The loops of a nest that are cut, each with its number of pieces.
pub type Cut = SmallVec<[(usize, usize); 3]>;

impl Tiling {
    pub const WHOLE: Self = Self::even(1);

    const fn even(tiles: usize) -> Self {
        Self { outer: tiles, rows: 1, per_tile: 1 }
    }

    pub fn total_rows(self) -> usize {
        self.outer * self.rows
    }

    pub fn tiles(self) -> usize {
        self.outer * self.rows.div_ceil(self.per_tile)
    }

    /// One tile's share of a buffer that is divided by rows.
    pub fn share(self, bytes: usize) -> usize {
        bytes / self.total_rows() * self.per_tile
    }

    /// How the loops of `leading`, pairs of an id and an extent, are cut, if they can be.
    pub fn cut(self, leading: impl IntoIterator<Item = (usize, usize)>) -> Option<Cut> {
        let (mut cut, mut left) = (Cut::new(), self.total_rows());
        for (id, extent) in leading {
            if left == 1 {
                break;
            }
            let pieces = extent.min(left);
            if !extent.max(left).is_multiple_of(pieces) {
                return None;
            }
            cut.push((id, pieces));
            left /= pieces;
        }
        (left == 1 && cut.last().is_none_or(|last| last.1.is_multiple_of(self.rows))).then_some(cut)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in {} tiles of {} rows", self.tiles(), self.per_tile)
    }
}

pub fn leading_loops(nest: &Nest) -> impl Iterator<Item = (usize, usize)> + '_ {
    nest.loops_with(Role::Parallel).map(|id| (id, nest.loops[id].extent))
}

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

struct Touch {
    buffer: Buffer,
    is_write: bool,
    bytes: f64,
    loops: LoopSet,
    /// The most rows that each stay within their own share of the buffer.
    local_rows: usize,
}

impl Profile {
    /// A task that cannot be cut.
    pub fn serial(nanoseconds: f64) -> Self {
        Self { nanoseconds, ..Self::default() }
    }

    pub fn new(nest: &Nest, buffers: &Buffers, machine: Machine) -> Self {
        let analysis = Analysis::new(nest, machine);
        let mut touches: Vec<Touch> = Vec::new();
        for access in nest.accesses() {
            let (buffer, loops) = (access.place.buffer, analysis.loops_of(access));
            let bytes = (nest.points_of(loops) * access.element.bytes() as f64)
                .min(buffers.bytes(buffer) as f64);
            let local_rows =
                local_rows(nest, access, buffers.bytes(buffer) / access.element.bytes());
            let is_write = access.load.is_none();
            match touches.iter_mut().find(|touch| touch.buffer == buffer) {
                Some(touch) => {
                    touch.is_write |= is_write;
                    touch.local_rows = touch.local_rows.gcd(&local_rows);
                }
                None => touches.push(Touch { buffer, is_write, bytes, loops, local_rows }),
            }
        }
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
            touches,
        }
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

fn local_rows(nest: &Nest, access: Access, count: usize) -> usize {
    let (mut rest, mut share, mut rows) = (access.place.offset.clone(), count, 1);
    let guard = access.load.and_then(|id| match nest.terms[id].kind {
        TermKind::Load { guard, .. } => guard,
        _ => None,
    });
    for (id, extent) in leading_loops(nest) {
        if !share.is_multiple_of(extent) {
            break;
        }
        share /= extent;
        rest = rest - nest.counter(id) * share as i64;
        if narrowed(nest, rest.clone(), guard).is_within(share as i64) != Some(true) {
            break;
        }
        rows *= extent;
    }
    rows
}

/// An index over only the points at which a guard can hold.
fn narrowed(nest: &Nest, index: Index, guard: Option<TermId>) -> Index {
    match guard.map(|id| &nest.terms[id].kind) {
        Some(TermKind::Apply(Elementwise::And, both)) => {
            both.iter().fold(index, |index, &id| narrowed(nest, index, Some(id)))
        }
        Some(TermKind::Within(tested, limit)) => {
            let &[(Atom::Symbol { symbol, extent }, 1)] = tested.terms() else { return index };
            let (low, high) =
                ((-tested.constant()).max(0), (limit - tested.constant()).min(extent));
            let narrow = Index::symbol(Symbol::Lane, (high - low).max(1) as usize) + low;
            let narrow = narrow.substitute(&mut |_, extent| Some(Index::symbol(symbol, extent)));
            index.substitute(&mut |other, length| {
                (other == symbol && length as i64 == extent).then(|| narrow.clone())
            })
        }
        _ => index,
    }
}

/// The fastest tiling of some tasks, and its time.
pub fn best_tiling(profiles: &[&Profile], machine: Machine) -> (Tiling, f64) {
    let whole = (Tiling::WHOLE, time(profiles, Tiling::WHOLE, machine).expect("nothing is cut"));
    if whole.1 < 2.0 * FORK_NANOSECONDS {
        return whole;
    }
    let mut finest = profiles
        .iter()
        .map(|p| p.leading.iter().map(|each| each.1).product::<usize>())
        .fold(0, |a, b| a.gcd(&b));
    for touches in profiles
        .iter()
        .flat_map(|profile| &profile.touches)
        .into_group_map_by(|touch| touch.buffer)
        .values()
    {
        if touches.len() > 1 && touches.iter().any(|touch| touch.is_write) {
            finest = touches.iter().fold(finest, |rows, touch| rows.gcd(&touch.local_rows));
        }
    }
    let candidates =
        divisors(finest).into_iter().map(Tiling::even).chain(ragged(&profiles[0].leading, finest));
    let timed = candidates.filter_map(|tiling| Some((tiling, time(profiles, tiling, machine)?)));
    timed.fold(whole, |best, other| if other.1 < best.1 { other } else { best })
}

/// The divisors of a number that have only small factors and are fit to be counts of tiles.
fn divisors(number: usize) -> Vec<usize> {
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

fn time(profiles: &[&Profile], tiling: Tiling, machine: Machine) -> Option<f64> {
    let share = tiling.per_tile as f64 / tiling.total_rows() as f64;
    let cache = machine.cache_bytes as f64;
    let mut seen: SmallVec<[Buffer; 32]> = SmallVec::new();
    let (mut tile, mut contracting) = (15.0, 0.0);
    // The bytes of a tile: its own, those that other tiles read too, and those it touches again.
    let (mut own, mut shared, mut again) = (0.0, 0.0, 0.0);
    for profile in profiles {
        let cut = tiling.cut(profile.leading.iter().copied())?;
        let computing = profile.nanoseconds * share * profile.waste(&cut, tiling);
        tile += computing + 4.0;
        contracting += if profile.is_contraction { computing } else { 0.0 };
        for touch in &profile.touches {
            let dividing = cut.iter().filter(|piece| touch.loops >> piece.0 & 1 == 1);
            let is_shared = dividing.clone().count() < cut.len();
            let follows_last = cut.last().is_some_and(|last| touch.loops >> last.0 & 1 == 1);
            let rows = if follows_last { tiling.per_tile as f64 } else { 1.0 };
            let bytes = touch.bytes * rows / dividing.map(|piece| piece.1 as f64).product::<f64>();
            if seen.contains(&touch.buffer) {
                again += bytes;
            } else if is_shared {
                shared += bytes;
            } else {
                own += bytes;
                tile += bytes * if touch.bytes > cache { FAR } else { NEAR };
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
    Some(tile * rounds * raggedness + if workers > 1.0 { FORK_NANOSECONDS } else { 0.0 })
}
