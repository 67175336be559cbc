//! Evaluates and stores a nest's terms at the few points that one invocation unrolls.

use ferrule_graph::ElementType;
use ferrule_kernel::{Binary, Builder, Cast, Index, Predicate, Scalar, Symbol, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Emitter;
use crate::elementwise::storage_scalar;
use crate::emit::{Instance, TermEmitter};
use crate::gpu::epilogue::stores_by_time;
use crate::gpu::layout::points;

use crate::nest::{Dependence, Nest, Place, Store, TermId, TermKind};
use crate::task::Buffer;

pub(super) struct Points<'a, 'k> {
    pub kernel: &'a mut Emitter<'k>,
    pub nest: &'a Nest,
    pub dependence: Dependence,
    /// The stores of a fold that are made at every step, and those that wait for its totals.
    pub early: Vec<&'a Store>,
    pub late: Vec<&'a Store>,
    /// The counters at the first of the points.
    counters: Vec<Index>,
    /// The loop that is unrolled, and how far.
    pub unrolled: Option<(usize, usize)>,
    /// What is loaded since the counters last changed.
    loaded: FxHashMap<(Buffer, Index, ferrule_kernel::Type, Option<Value>), Value>,
}

/// Writes `body` under a condition, and gives its values or else `otherwise`.
pub(super) fn when<T>(
    this: &mut T,
    b: impl Fn(&mut T) -> &mut Builder,
    condition: Value,
    otherwise: &[Value],
    body: impl FnOnce(&mut T) -> Vec<Value>,
) -> Vec<Value> {
    match b(this).constant_bits(condition) {
        Some(0) => otherwise.to_vec(),
        Some(_) => body(this),
        None => {
            b(this).begin_if(condition);
            let values = body(this);
            b(this).begin_else(&values);
            b(this).end_if(otherwise)
        }
    }
}

impl<'a, 'k> Points<'a, 'k> {
    pub fn new(kernel: &'a mut Emitter<'k>, nest: &'a Nest) -> Self {
        let (dependence, counters) = (Dependence::new(nest), vec![0.into(); nest.loops.len()]);
        let [early, late] = stores_by_time(nest, &dependence);
        Self {
            kernel,
            nest,
            dependence,
            early,
            late,
            counters,
            unrolled: None,
            loaded: FxHashMap::default(),
        }
    }

    pub fn when(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        body: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let values = when(self, |this| this.b(), condition, otherwise, body);
        self.loaded.clear();
        values
    }

    /// Runs `body` at `first`, `first + stride` and so on below `count`. `first` is below both.
    pub fn strided(
        &mut self,
        first: &Index,
        [stride, count]: [usize; 2],
        carried: Vec<Value>,
        body: impl FnOnce(&mut Self, Index, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        if count <= stride {
            return body(self, first.clone(), carried);
        }
        let scalar = if count + stride < 1 << 31 { Scalar::I32 } else { Scalar::I64 };
        let zero = self.b().integer(scalar.lanes(1), 0);
        let mut arguments = self.b().begin_loop(&[&carried[..], &[zero]].concat());
        let trip = arguments.pop().expect("the counter is carried");
        let trips = count.div_ceil(stride);
        let at = Index::symbol(Symbol::Value(trip), trips) * stride as i64 + first.clone();
        self.loaded.clear();
        let mut next = body(self, at.clone(), arguments);
        self.loaded.clear();
        next.push(self.b().binary_integer(Binary::Add, trip, 1));
        let again = match count.is_multiple_of(stride) {
            true => self.kernel.within(&(Index::symbol(Symbol::Value(trip), trips) + 1), trips),
            false => self.kernel.within(&(at + stride as i64), count),
        };
        let mut results = self.b().end_loop(again, &next);
        results.pop();
        results
    }

    /// Sets the counters of some loops to their row-major point `width × at`.
    pub fn go_to(&mut self, loops: &[usize], at: &Index, width: usize) {
        let mut shape = loops.iter().map(|&id| self.nest.loops[id].extent).collect_vec();
        let Some(last) = shape.last_mut() else { return };
        *last /= width;
        for (&id, digit) in loops.iter().zip(at.unravel(&shape)) {
            self.counters[id] = digit * if Some(&id) == loops.last() { width as i64 } else { 1 };
        }
        self.loaded.clear();
    }

    /// The same for a point that may lie past the last, and whether it does not.
    pub fn go_to_if_there(&mut self, loops: &[usize], at: &Index, width: usize) -> Value {
        self.go_to(loops, at, width);
        self.kernel.within(at, points(self.nest, loops) / width)
    }

    /// An index with a range of its own, for code that runs only where it is below `extent`.
    pub fn narrowed(&mut self, index: &Index, extent: usize) -> Index {
        match index.is_within(extent as i64) {
            Some(true) => index.clone(),
            _ => Index::symbol(Symbol::Value(self.kernel.evaluate(index)), extent),
        }
    }

    /// An index that is not negative, or the last below `extent` if that is less.
    pub fn clamped(&mut self, index: &Index, extent: usize) -> Index {
        if index.is_within(extent as i64) == Some(true) {
            return index.clone();
        }
        let value = self.kernel.evaluate(index);
        let value = self.b().binary_integer(Binary::UnsignedMin, value, extent as i64 - 1);
        Index::symbol(Symbol::Value(value), extent)
    }

    pub fn unroll(&mut self, loops: &[usize], width: usize) {
        self.unrolled = loops.last().filter(|_| width > 1).map(|&id| (id, width));
    }

    /// One for each unrolled point.
    pub fn instances(&self) -> Vec<Instance> {
        let (id, width) = self.unrolled.unwrap_or((usize::MAX, 1));
        let position =
            |at| (0..self.counters.len()).map(|other| at * usize::from(other == id)).collect();
        (0..width).map(|at| self.instance(position(at))).collect()
    }

    /// Whether the unrolled points lie side by side in a place, and whether backwards.
    fn as_vector(&self, place: &Place, guard: Option<TermId>) -> Option<(usize, usize, bool)> {
        let (id, width) = self.unrolled.filter(|(_, width)| width.is_power_of_two())?;
        let stride = self.dependence.stride(place, id).filter(|stride| stride.abs() == 1)?;
        let is_guarded_alike =
            guard.is_none_or(|guard| self.dependence.of_term(guard) >> id & 1 == 0);
        is_guarded_alike.then_some((id, width, stride < 0))
    }

    /// Whether the nest loads from a buffer that one of some stores writes.
    pub fn reads_any_of(&self, stores: &[&Store]) -> bool {
        let mut read = self.nest.accesses().filter(|access| access.load.is_some());
        read.any(|access| stores.iter().any(|store| store.place.buffer == access.place.buffer))
    }

    /// Evaluates all that some stores need, at each instance, and only then makes them.
    pub fn store_all(&mut self, stores: &[&Store], instances: &mut [Instance]) {
        for (store, instance) in stores.iter().cartesian_product(0..instances.len()) {
            self.prepare_store(store, &mut instances[instance]);
        }
        for store in stores {
            let values = instances.iter_mut().map(|at| self.term(store.value, at)).collect_vec();
            let element = self.nest.terms[store.value].element;
            self.store(&store.place, element, store.guard, &values, instances);
        }
    }

    pub fn prepare_store(&mut self, store: &Store, instance: &mut Instance) {
        self.resolve(&store.place.offset, instance);
        store.guard.into_iter().chain([store.value]).for_each(|id| _ = self.term(id, instance));
    }

    /// Stores a value for each instance.
    pub fn store(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<TermId>,
        values: &[Value],
        instances: &mut [Instance],
    ) {
        let stored = |&value| self.b().cast(Cast::Unsigned, value, storage_scalar(element));
        let mut values = values.iter().map(stored).collect_vec();
        let mut instances = instances;
        if let Some((_, width, is_reversed)) = self.as_vector(place, guard) {
            if is_reversed {
                values.reverse();
                instances = &mut instances[width - 1..];
            }
            values = vec![self.b().pack(&values)];
        }
        for (value, instance) in values.into_iter().zip(instances) {
            let offset = self.resolve(&place.offset, instance);
            let guard = guard.map(|id| self.term(id, instance));
            self.kernel.write(place.buffer, &offset, value, guard);
        }
    }
}

pub(super) fn from_storage(b: &mut Builder, stored: Value, element: ElementType) -> Value {
    if element != ElementType::Bool {
        return stored;
    }
    let zero = b.integer(Scalar::I8.lanes(1), 0);
    b.compare(Predicate::Ne, stored, zero)
}

impl<'a> TermEmitter<'a> for Points<'a, '_> {
    fn b(&mut self) -> &mut Builder {
        &mut self.kernel.b
    }

    fn nest(&self) -> &'a Nest {
        self.nest
    }

    fn lanes(&self) -> usize {
        1
    }

    fn counter(&self, id: usize, instance: &Instance) -> Index {
        self.counters[id].clone() + instance.position[id] as i64
    }

    fn evaluate(&mut self, index: &Index) -> Value {
        self.kernel.evaluate(index)
    }

    fn within(&mut self, index: &Index, extent: i64) -> Value {
        self.kernel.within(index, extent as usize)
    }

    fn load_term(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> Value {
        let scalar = storage_scalar(element);
        if let Some(&held) = self.kernel.registers.get(&place.buffer) {
            let stored = self.b().cast(Cast::Bits, held, scalar);
            return from_storage(self.b(), stored, element);
        }
        let guard_term = guard.and_then(|_| {
            self.nest.terms.iter().find_map(|term| match &term.kind {
                TermKind::Load { place: own, guard } if std::ptr::eq(own, place) => *guard,
                _ => None,
            })
        });
        let (lane, lanes) = match self.as_vector(place, guard_term) {
            Some((id, width, true)) => (width - 1 - instance.position[id], width),
            Some((id, width, false)) => (instance.position[id], width),
            None => (0, 1),
        };
        let first = self.resolve(&place.offset, instance) - lane as i64;
        let key = (place.buffer, first, scalar.lanes(lanes), guard);
        let vector = *self.loaded.entry(key).or_insert_with_key(|(buffer, first, ty, guard)| {
            self.kernel.read(*buffer, first, *ty, *guard)
        });
        let stored = self.b().shuffle(vector, vector, [lane]);
        from_storage(self.b(), stored, element)
    }
}
