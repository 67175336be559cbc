//! Stores vectors, and interleaves those that fill each other's gaps.

use ferrule_graph::ElementType;
use ferrule_kernel::{Cast, Type, Value};
use itertools::Itertools;

use super::nest::NestEmitter;
use super::shuffle;
use crate::cpu::vectorize::SHUFFLED_STRIDE;
use crate::emit::{Instance, TaskEmitter, TermEmitter};
use crate::nest::Place;

use super::location::{Location, MOST_LANES};

/// A body evaluates everything before it stores anything, which also lets stores be combined.
pub(super) struct PendingStore {
    location: Location,
    value: Value,
    guard: Option<Value>,
}

impl NestEmitter<'_, '_> {
    pub(super) fn pending_store(
        &mut self,
        place: &Place,
        element: ElementType,
        value: Value,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> PendingStore {
        let location = self.locate(place, element, instance);
        let value = self.b().cast(Cast::Unsigned, value, location.scalar);
        PendingStore { location, value, guard: self.both(guard, None) }
    }

    /// Stores all the lanes of a value from a place that is the same in each lane.
    pub(super) fn store_run(
        &mut self,
        place: &Place,
        element: ElementType,
        value: Value,
        instance: &mut Instance,
    ) {
        let PendingStore { location, value, .. } =
            self.pending_store(place, element, value, None, instance);
        let address = self.address(&location, 0);
        self.b().store(address, value, None);
    }

    pub(super) fn store_all(&mut self, mut stores: Vec<PendingStore>) {
        stores.reverse();
        while let Some(store) = stores.pop() {
            match self.take_neighbours(&store, &mut stores) {
                Some(values) => self.store_interleaved(&store.location, &values),
                None => self.store(store),
            }
        }
    }

    /// The values of the stores that fill the gaps between the lanes of `store`, its own first.
    fn take_neighbours(
        &self,
        store: &PendingStore,
        others: &mut Vec<PendingStore>,
    ) -> Option<Vec<Value>> {
        let stride = store
            .location
            .stride()
            .filter(|stride| (2..=SHUFFLED_STRIDE).contains(stride) && store.guard.is_none())?;
        let neighbour = |further: i64| {
            let Location { buffer, first, by_lane, .. } = &store.location;
            let first = first.clone() + further;
            others.iter().position(|o| {
                o.guard.is_none()
                    && (&o.location.buffer, &o.location.first, &o.location.by_lane)
                        == (buffer, &first, by_lane)
            })
        };
        let found: Vec<usize> = (1..stride)
            .map(neighbour)
            .collect::<Option<_>>()
            .filter(|_| self.lanes() * stride as usize <= MOST_LANES)?;
        let values =
            [store.value].into_iter().chain(found.iter().map(|&at| others[at].value)).collect();
        found.into_iter().sorted().rev().for_each(|at| drop(others.remove(at)));
        Some(values)
    }

    fn store_interleaved(&mut self, location: &Location, values: &[Value]) {
        let (lanes, count) = (self.lanes(), values.len());
        let values = values.iter().map(|&value| self.b().splat(value, lanes)).collect_vec();
        let all = shuffle::concatenate(self.b(), &values);
        let Type { lanes: width, .. } = self.b().ty(all);
        let interleaved = self.b().shuffle(
            all,
            all,
            (0..width).map(|at| at % count * lanes + (at / count).min(lanes - 1)),
        );
        let (address, mask) =
            (self.address(location, 0), self.first_lanes(self.used_lanes() * count, width));
        self.b().store(address, interleaved, mask);
    }

    fn store(&mut self, PendingStore { location, value, guard }: PendingStore) {
        if let Some(&scalar) = self.kernel.scalars.get(&location.buffer) {
            let mut value = self.b().cast(Cast::Bits, value, scalar);
            if let Some(guard) = guard {
                let old = self.kernel.read_scalar(location.buffer, scalar);
                value = self.b().select(guard, value, old);
            }
            self.kernel.registers.insert(location.buffer, value);
            return;
        }
        if location.stride() == Some(0) {
            let (address, b) = (self.address(&location, 0), self.b());
            let (value, guard) = (b.first_lane(value), guard.map(|guard| b.first_lane(guard)));
            b.store(address, value, guard);
            let is_known =
                self.nest.loops.is_empty() && guard.is_none() && location.first.terms().is_empty();
            let (b, offset) = (&self.kernel.b, location.first.constant());
            let stored = self.kernel.just_stored.entry(location.buffer).or_default();
            stored.retain(|&(at, old)| is_known && at != offset && b.ty(old) == b.ty(value));
            return stored.extend(is_known.then_some((offset, value)));
        }
        if let Some(guard) = guard.filter(|&guard| self.b().is_uniform(guard)) {
            // A branch is cheaper than a mask on most processors.
            let condition = self.b().first_lane(guard);
            self.address(&location, 0);
            self.b().begin_if(condition);
            self.store(PendingStore { location, value, guard: None });
            self.b().begin_else(&[]);
            self.b().end_if(&[]);
            return;
        }
        let (lanes, in_use) = (self.lanes(), self.mask());
        let (value, mask) = (self.b().splat(value, lanes), self.both(in_use, guard));
        match location.stride() {
            Some(1) => {
                let address = self.address(&location, 0);
                self.b().store(address, value, mask);
            }
            Some(-1) => {
                let (address, b) = (self.address(&location, 1 - lanes as i64), self.b());
                let mask =
                    mask.map(|mask| b.splat(mask, lanes)).map(|mask| shuffle::reverse(b, mask));
                let value = shuffle::reverse(b, value);
                b.store(address, value, mask);
            }
            _ => {
                let places = self.scattered(&location);
                self.b().scatter(places, value, mask);
            }
        }
    }
}
