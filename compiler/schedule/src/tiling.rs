//! Cuts the nests of a group into tiles.
//!
//! A nest's *rows* are the points of its leading parallel loops. Nests can run tile by tile, with
//! no barrier between them, if each row of one touches only the same row of what another writes.

use std::fmt;

use ferrule_graph::Elementwise;
use ferrule_kernel::{Atom, Index, Symbol};
use itertools::Itertools;
use num_integer::Integer;
use smallvec::SmallVec;

use crate::nest::{Access, Dependence, LoopSet, Nest, Role, TermId, TermKind};
use crate::task::{Buffer, Buffers};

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

    pub const fn even(tiles: usize) -> Self {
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

/// All that one task does to one buffer.
pub struct Touch {
    pub buffer: Buffer,
    pub is_write: bool,
    pub bytes: f64,
    pub loops: LoopSet,
    /// The most rows that each stay within their own share of the buffer.
    pub local_rows: usize,
}

pub fn touches(nest: &Nest, dependence: &Dependence, buffers: &Buffers) -> Vec<Touch> {
    let mut touches: Vec<Touch> = Vec::new();
    for access in nest.accesses() {
        let (buffer, loops) = (access.place.buffer, dependence.of_access(access));
        let bytes = (nest.points_of(loops) * access.element.bytes() as f64)
            .min(buffers.bytes(buffer) as f64);
        let local_rows = local_rows(
            nest,
            access,
            access.place.offset.clone(),
            buffers.bytes(buffer) / access.element.bytes(),
        );
        let is_write = access.load.is_none();
        match touches.iter_mut().find(|touch| touch.buffer == buffer) {
            Some(touch) => {
                touch.is_write |= is_write;
                touch.local_rows = touch.local_rows.gcd(&local_rows);
            }
            None => touches.push(Touch { buffer, is_write, bytes, loops, local_rows }),
        }
    }
    touches
}

/// The most rows that some tasks can be cut into together, given how many each has alone.
pub fn finest_rows<'a>(
    rows: impl Iterator<Item = usize>,
    touches: impl Iterator<Item = &'a Touch>,
) -> usize {
    let mut finest = rows.fold(0, |a, b| a.gcd(&b));
    for touches in touches.into_group_map_by(|touch| touch.buffer).values() {
        if touches.len() > 1 && touches.iter().any(|touch| touch.is_write) {
            finest = touches.iter().fold(finest, |rows, touch| rows.gcd(&touch.local_rows));
        }
    }
    finest
}

/// Like [`Touch::local_rows`], but for a buffer of `bytes` that may be a stack of parts, each
/// divided among the rows, as the outputs of a scan are. Also gives the bytes of a part.
pub fn periodic_rows(nest: &Nest, access: Access, bytes: usize) -> (usize, usize) {
    let (offset, width) = (&access.place.offset, access.element.bytes());
    let span =
        |(id, extent)| usize::try_from(offset.stride(Symbol::Loop(id))?).ok()?.checked_mul(extent);
    let period = leading_loops(nest).next().and_then(span);
    match period.filter(|&period| (1..bytes / width).contains(&period)) {
        Some(period) => {
            let (_, own) = offset.partition(|_, coefficient| coefficient % period as i64 == 0);
            let parts = own.constant().div_euclid(period as i64);
            (period * width, local_rows(nest, access, own - parts * period as i64, period))
        }
        None => (bytes, local_rows(nest, access, offset.clone(), bytes / width)),
    }
}

fn local_rows(nest: &Nest, access: Access, offset: Index, count: usize) -> usize {
    let (mut rest, mut share, mut rows) = (offset, count, 1);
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
