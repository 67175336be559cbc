//! Moves vectors between memory and registers, in the cheapest way that their stride allows.

use ferrule_graph::ElementType;
use ferrule_kernel::{Atom, Binary, Cast, Index, Predicate, Scalar, Symbol, Type, Value};
use itertools::Itertools;

use super::nest::NestEmitter;
use super::{index, shuffle};
use crate::cpu::vectorize::SHUFFLED_STRIDE;
use crate::elementwise::storage_scalar;
use crate::emit::{Instance, TaskEmitter, TermEmitter};
use crate::kernel::Home;
use crate::nest::Place;
use crate::task::Buffer;

/// The widest vector that is put together for one load or store.
const MOST_LANES: usize = 256;

/// The elements that the lanes of an access address.
#[derive(Clone)]
struct Location {
    buffer: Buffer,
    scalar: Scalar,
    /// The part of the offset that all lanes share.
    first: Index,
    /// The part that they do not.
    by_lane: Index,
}

impl Location {
    /// The distance between neighbouring lanes, if it is constant.
    fn stride(&self) -> Option<i64> {
        match self.by_lane.terms() {
            [] => Some(0),
            &[(Atom::Symbol { symbol: Symbol::Lane, .. }, stride)] => Some(stride),
            _ => None,
        }
    }
}

/// A body evaluates everything before it stores anything, which also lets stores be combined.
pub(super) struct PendingStore {
    location: Location,
    value: Value,
    guard: Option<Value>,
}

impl NestEmitter<'_, '_> {
    fn locate(&mut self, place: &Place, element: ElementType, instance: &mut Instance) -> Location {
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
    fn address(&mut self, location: &Location, further: i64) -> Value {
        let base = self.bases[&location.buffer];
        index::address(
            self.b(),
            base,
            &(location.first.clone() + further),
            location.scalar.bits() / 8,
        )
    }

    fn both(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        a.into_iter()
            .chain(b)
            .reduce(|a, b| self.b().and(a, b))
            .filter(|&mask| self.b().constant_bits(mask) != Some(1))
    }

    fn is_invariant(&self, buffer: Buffer) -> bool {
        !self.nest.accesses().any(|access| access.load.is_none() && access.place.buffer == buffer)
    }

    fn read(
        &mut self,
        location: &Location,
        further: i64,
        lanes: usize,
        mask: Option<Value>,
    ) -> Value {
        let (address, invariant) =
            (self.address(location, further), self.is_invariant(location.buffer));
        self.b().load(location.scalar.lanes(lanes), address, mask, invariant)
    }

    pub(super) fn load(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> Value {
        let stored = match self.kernel.registers.get(&place.buffer) {
            Some(&held) => self.b().cast(Cast::Bits, held, storage_scalar(element)),
            None => {
                let guard = self.both(guard, None);
                self.load_stored(place, element, guard, instance)
            }
        };
        if element != ElementType::Bool {
            return stored;
        }
        let zero = self.b().integer(Scalar::I8.lanes(1), 0);
        self.b().compare(Predicate::Ne, stored, zero)
    }

    fn load_stored(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> Value {
        let mut location = self.locate(place, element, instance);
        let (lanes, used) = (self.lanes(), self.used_lanes());
        if guard.is_some_and(|guard| self.b().constant_bits(guard) == Some(0)) {
            return self.b().constant(location.scalar.lanes(1), 0);
        }
        if location.stride() == Some(0) {
            return self.load_scalar(location, guard);
        }
        let guard = self.keep_near(&mut location, guard);
        let in_use = self.mask();
        let mask = self.both(in_use, guard);
        match location.stride() {
            Some(1) => return self.read(&location, 0, lanes, mask),
            Some(-1) => {
                let mask = mask
                    .map(|mask| self.b().splat(mask, lanes))
                    .map(|mask| shuffle::reverse(self.b(), mask));
                let reversed = self.read(&location, 1 - lanes as i64, lanes, mask);
                return shuffle::reverse(self.b(), reversed);
            }
            Some(stride)
                if (guard.is_none() || stride > 0) && (in_use.is_none() || used < lanes) =>
            {
                let length = (used - 1) * stride.unsigned_abs() as usize + 1;
                if stride.abs() <= SHUFFLED_STRIDE && length <= MOST_LANES {
                    let lowest = stride.min(0) * (used as i64 - 1);
                    let width = length.next_power_of_two();
                    let spread = guard.map(|guard| {
                        let guard = self.b().splat(guard, lanes);
                        self.b().shuffle(
                            guard,
                            guard,
                            (0..width).map(|at| at.div_ceil(stride as usize).min(used - 1)),
                        )
                    });
                    let exact = guard.map(|_| {
                        let gaps = Index::symbol(Symbol::Lane, width).modulo(stride);
                        index::within(self.b(), &gaps, 1, width)
                    });
                    let mask = self.first_lanes(length, width);
                    let mask = [spread, exact]
                        .into_iter()
                        .fold(mask, |mask, other| self.both(mask, other));
                    let all = self.read(&location, lowest, width, mask);
                    return self.b().shuffle(
                        all,
                        all,
                        (0..lanes)
                            .map(|lane| (lane.min(used - 1) as i64 * stride - lowest) as usize),
                    );
                }
                if guard.is_none()
                    && let Some(column) = self.load_transposed(place, &location, stride, instance)
                {
                    return column;
                }
            }
            _ => {}
        }
        let invariant = self.is_invariant(location.buffer);
        // Without masked gathers, idle lanes read the buffer's first element.
        let is_masked = self.kernel.machine.has_masks && location.scalar.bits() >= 32;
        if let Some(mask) = mask.filter(|_| !is_masked) {
            let offsets = index::evaluate(self.b(), &(location.first + location.by_lane), lanes);
            let (base, b) = (self.bases[&location.buffer], self.b());
            let zero = b.integer(b.ty(offsets), 0);
            let offsets = b.select(mask, offsets, zero);
            return b.gather(location.scalar, [base, offsets], None, invariant);
        }
        let places = self.scattered(&location);
        self.b().gather(location.scalar, places, mask, invariant)
    }

    /// A masked load takes a hundred times as long on a page that is not mapped, so a guarded one
    /// that could be far from its buffer is moved to the start. Gives the guard that is left.
    fn keep_near(&mut self, location: &mut Location, guard: Option<Value>) -> Option<Value> {
        let (guard, buffer) = (guard?, &self.kernel.spec.buffers[location.buffer.0]);
        let count = (buffer.bytes * 8 / location.scalar.bits()) as i64;
        let (low, high) = location.first.range();
        let is_far = low.min(count - high) < -(count / 16).max(1024);
        let is_bound = matches!(buffer.home, Home::Binding(_));
        if !(is_far && is_bound && location.stride() == Some(1) && self.lanes() as i64 <= count) {
            return Some(guard);
        }
        if self.b().is_uniform(guard) {
            self.divert_unless(location, guard);
            return None;
        }
        // Past these bounds no lane is in use.
        let (lanes, b) = (self.lanes() as i64, self.b());
        let moved = index::evaluate(b, &(location.first.clone() + lanes), 1);
        let moved = b.binary_integer(Binary::UnsignedMin, moved, count + lanes);
        location.first = Index::symbol(Symbol::Value(moved), (count + lanes + 1) as usize) - lanes;
        Some(guard)
    }

    /// Where no lane needs its element, the buffer's first stands in for it.
    fn divert_unless(&mut self, location: &mut Location, is_needed: Value) {
        let b = self.b();
        let (is_needed, offset, zero) =
            (b.any(is_needed), index::evaluate(b, &location.first, 1), b.index(0));
        location.first =
            Index::symbol(Symbol::Value(b.select(is_needed, offset, zero)), i32::MAX as usize);
    }

    fn scattered(&mut self, location: &Location) -> [Value; 2] {
        let lanes = self.lanes();
        let offsets = index::evaluate(self.b(), &location.by_lane, lanes);
        [self.address(location, 0), self.b().splat(offsets, lanes)]
    }

    fn load_scalar(&mut self, mut location: Location, guard: Option<Value>) -> Value {
        let mut stored = self.kernel.just_stored.get(&location.buffer).into_iter().flatten();
        let is_here = |&&(offset, value): &&(i64, Value)| {
            location.first == offset.into()
                && self.kernel.b.ty(value).scalar.bits() == location.scalar.bits()
        };
        if let Some(&(_, value)) = stored.find(is_here) {
            return self.b().cast(Cast::Bits, value, location.scalar);
        }
        if let Some(guard) = guard {
            let in_use = self.mask().filter(|_| self.b().ty(guard).lanes > 1);
            let guard = self.both(Some(guard), in_use).unwrap_or(guard);
            self.divert_unless(&mut location, guard);
        }
        self.read(&location, 0, 1, None)
    }

    /// Where an unrolled loop runs along memory, reads its rows and transposes them, once for all
    /// the unrolled points.
    fn load_transposed(
        &mut self,
        place: &Place,
        location: &Location,
        stride: i64,
        instance: &Instance,
    ) -> Option<Value> {
        let (lanes, used) = (self.lanes(), self.used_lanes());
        let runs_along = |&id: &usize| {
            let count = self.spans[id].count;
            Some(id) != self.nest.vector_loop
                && count.is_power_of_two()
                && (2..=lanes).contains(&count)
                && self.dependence.stride(place, id) == Some(1)
        };
        let id = (0..self.spans.len()).find(runs_along)?;
        let (width, column) = (self.spans[id].count, instance.position[id]);
        let key = (
            location.buffer,
            location.first.clone() + location.by_lane.clone() - column as i64,
            width,
        );
        if !self.transposed.contains_key(&key) {
            let rows = (0..lanes)
                .map(|lane| {
                    self.read(
                        location,
                        lane.min(used - 1) as i64 * stride - column as i64,
                        width,
                        None,
                    )
                })
                .collect_vec();
            let vectors = rows
                .chunks(lanes / width)
                .map(|rows| shuffle::concatenate(self.b(), rows))
                .collect();
            let columns = shuffle::columns(self.b(), vectors);
            self.transposed.insert(key.clone(), columns);
        }
        Some(self.transposed[&key][column])
    }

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
