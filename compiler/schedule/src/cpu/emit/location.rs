//! Finds the elements that the lanes of a load or a store address.

use ferrule_graph::ElementType;
use ferrule_kernel::{Atom, Index, Scalar, Symbol, Value};

use super::index;
use super::nest::NestEmitter;
use crate::elementwise::storage_scalar;
use crate::emit::{Instance, TermEmitter};
use crate::kernel::Home;
use crate::nest::Place;
use crate::task::Buffer;

/// The widest vector that is put together for one load or store.
pub(super) const MOST_LANES: usize = 256;

/// The elements that the lanes of an access address.
#[derive(Clone)]
pub(super) struct Location {
    pub buffer: Buffer,
    pub scalar: Scalar,
    /// The part of the offset that all lanes share.
    pub first: Index,
    /// The part that they do not.
    pub by_lane: Index,
}

impl Location {
    /// The distance between neighbouring lanes, if it is constant.
    pub(super) fn stride(&self) -> Option<i64> {
        match self.by_lane.terms() {
            [] => Some(0),
            &[(Atom::Symbol { symbol: Symbol::Lane, .. }, stride)] => Some(stride),
            _ => None,
        }
    }
}

impl NestEmitter<'_, '_> {
    pub(super) fn locate(
        &mut self,
        place: &Place,
        element: ElementType,
        instance: &mut Instance,
    ) -> Location {
        let mut offset = self.resolve(&place.offset, instance);
        let (spec, kernel) = (&self.kernel.spec.buffers[place.buffer.0], &*self.kernel);
        if let Home::Scratch(_) = spec.home {
            // Scratch holds only this tile's rows.
            let row = spec.bytes / element.bytes() / kernel.spec.group.tiling.total_rows();
            offset = (offset - kernel.first_row.clone() * row as i64).substitute(&mut |_, _| None);
        }
        let (by_lane, first) = offset.partition(|atom, _| index::is_vector(&kernel.b, atom));
        Location { buffer: place.buffer, scalar: storage_scalar(element), first, by_lane }
    }

    /// The address that lies `further` elements past the shared part of an offset.
    pub(super) fn address(&mut self, location: &Location, further: i64) -> Value {
        let base = self.bases[&location.buffer];
        index::address(
            self.b(),
            base,
            &(location.first.clone() + further),
            location.scalar.bits() / 8,
        )
    }

    pub(super) fn both(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        a.into_iter()
            .chain(b)
            .reduce(|a, b| self.b().and(a, b))
            .filter(|&mask| self.b().constant_bits(mask) != Some(1))
    }

    pub(super) fn scattered(&mut self, location: &Location) -> [Value; 2] {
        let lanes = self.lanes();
        let offsets = index::evaluate(self.b(), &location.by_lane, lanes);
        [self.address(location, 0), self.b().splat(offsets, lanes)]
    }
}
