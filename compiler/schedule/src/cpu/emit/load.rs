//! Loads vectors in the cheapest way that their stride allows.

use ferrule_graph::ElementType;
use ferrule_kernel::{Binary, Cast, Index, Predicate, Scalar, Symbol, Value};
use itertools::Itertools;

use super::nest::NestEmitter;
use super::{index, shuffle};
use crate::cpu::vectorize::SHUFFLED_STRIDE;
use crate::elementwise::storage_scalar;
use crate::emit::{Instance, TermEmitter};
use crate::kernel::Home;
use crate::nest::Place;
use crate::task::Buffer;

use super::location::{Location, MOST_LANES};

impl NestEmitter<'_, '_> {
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
}
