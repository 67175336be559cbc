//! Writes one nest: its loops, and its terms at each unrolled point.

use ferrule_graph::ElementType;
use ferrule_kernel::{Binary, Builder, Index, Predicate, Symbol, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::store::PendingStore;
use super::{Emitter, index};
use crate::cpu::loop_order::{Level, LoopOrder};
use crate::cpu::vectorize::Analysis;
use crate::emit::{Instance, TermEmitter};
use crate::nest::{Dependence, Nest, Place, Role};
use crate::registers::is_uniform;
use crate::task::Buffer;
use crate::tiling::{Tiling, leading_loops};

/// The part of a loop that the code being written covers.
#[derive(Clone)]
pub(super) struct Span {
    pub start: Index,
    pub count: usize,
}

pub(super) struct NestEmitter<'a, 'k> {
    pub kernel: &'a mut Emitter<'k>,
    pub nest: &'a Nest,
    pub dependence: &'a Dependence,
    pub order: &'a LoopOrder,
    pub spans: Vec<Span>,
    /// The lanes that are in use, where that is known only at run time.
    running_mask: Option<Value>,
    /// Each buffer's address, pinned so that no load moves ahead of the nests before this one.
    pub bases: FxHashMap<Buffer, Value>,
    /// The columns of the tiles that the body being written has transposed.
    pub transposed: FxHashMap<(Buffer, Index, usize), Vec<Value>>,
}

/// Writes the inside of some levels, from the values that they carry to their next ones.
pub(super) type Body<'b, 'a, 'k> =
    dyn FnMut(&mut NestEmitter<'a, 'k>, Vec<Value>) -> Vec<Value> + 'b;

impl Emitter<'_> {
    pub(super) fn nest(&mut self, nest: &Nest) {
        let mut spans = nest
            .loops
            .iter()
            .map(|each| Span { start: 0.into(), count: each.extent })
            .collect_vec();
        // Each tile runs a uniform nest for itself.
        let tiling = if is_uniform(nest) { Tiling::WHOLE } else { self.spec.group.tiling };
        let cut = tiling.cut(leading_loops(nest)).expect("the tiling was chosen for its nests");
        let digits = self.first_row.unravel(&cut.iter().map(|piece| piece.1).collect_vec());
        for (at, (&(id, pieces), digit)) in cut.iter().zip(digits).enumerate() {
            let length = nest.loops[id].extent / pieces;
            let rows = if at + 1 == cut.len() { self.row_count } else { 1 };
            spans[id] = Span { start: digit * length as i64, count: length * rows };
        }
        let counts = spans.iter().map(|span| span.count).collect_vec();
        let analysis = Analysis::new(nest, self.machine);
        let order = LoopOrder::new(&analysis, &counts, self.runs);
        for written in
            nest.accesses().filter(|access| access.load.is_none() && !nest.loops.is_empty())
        {
            self.just_stored.remove(&written.place.buffer);
        }
        let mut bases = FxHashMap::default();
        for buffer in nest.accesses().map(|access| access.place.buffer).unique() {
            let base = self.base(buffer);
            bases.insert(buffer, self.b.pin(base));
        }
        let transposed = FxHashMap::default();
        let mut emitter = NestEmitter {
            kernel: self,
            nest,
            dependence: &analysis.dependence,
            order: &order,
            spans,
            running_mask: None,
            bases,
            transposed,
        };
        emitter.levels(&order.outer, Vec::new(), &mut |emitter, _| {
            match &nest.fold {
                Some(fold) => emitter.fold(fold),
                None => emitter.map(),
            }
            Vec::new()
        });
    }
}

impl<'a, 'k> NestEmitter<'a, 'k> {
    pub fn levels(
        &mut self,
        levels: &[Level],
        mut carried: Vec<Value>,
        body: &mut Body<'_, 'a, 'k>,
    ) -> Vec<Value> {
        let Some((&Level { id, step }, inner)) = levels.split_first() else {
            self.transposed.clear();
            return body(self, carried);
        };
        let whole = self.spans[id].clone();
        let (mut trips, mut tail) = (whole.count / step, whole.count % step);
        let is_masked = self.order.masks_every_step
            && self.nest.vector_loop == Some(id)
            && trips > 0
            && tail > 0;
        if is_masked {
            (trips, tail) = (trips + 1, 0);
        }
        if trips > 1 {
            let zero = self.b().index(0);
            let mut arguments = self.b().begin_loop(&[&carried[..], &[zero]].concat());
            let counter = arguments.pop().expect("the counter is carried");
            let done = Index::symbol(Symbol::Value(counter), trips) * step as i64;
            if is_masked {
                let lane = Index::symbol(Symbol::Lane, step);
                self.running_mask =
                    Some(index::within(self.b(), &(done.clone() + lane), whole.count as i64, step));
            }
            self.spans[id] = Span { start: whole.start.clone() + done, count: step };
            let mut next = self.levels(inner, arguments, body);
            self.running_mask.take_if(|_| is_masked);
            let b = self.b();
            let (counter, limit) =
                (b.binary_integer(Binary::Add, counter, 1), b.index(trips as i64));
            let again = b.compare(Predicate::Ne, counter, limit);
            next.push(counter);
            carried = b.end_loop(again, &next);
            carried.pop();
        } else if trips == 1 {
            self.spans[id].count = step;
            carried = self.levels(inner, carried, body);
        }
        if tail > 0 {
            self.spans[id] =
                Span { start: whole.start.clone() + (trips * step) as i64, count: tail };
            carried = self.levels(inner, carried, body);
        }
        self.spans[id] = whole;
        carried
    }

    /// How many lanes may be in use.
    pub fn used_lanes(&self) -> usize {
        self.nest.vector_loop.map_or(1, |id| self.spans[id].count)
    }

    /// The lanes that are in use, unless all are.
    pub fn mask(&mut self) -> Option<Value> {
        let (used, lanes) = (self.used_lanes(), self.lanes());
        self.running_mask.or_else(|| self.first_lanes(used, lanes))
    }

    pub fn first_lanes(&mut self, used: usize, lanes: usize) -> Option<Value> {
        (used < lanes).then(|| {
            index::within(self.b(), &Index::symbol(Symbol::Lane, lanes), used as i64, lanes)
        })
    }

    /// Every unrolled position along the loops that pass `test`, starting from `from`.
    pub fn positions(&self, from: &[usize], test: impl Fn(Role) -> bool) -> Vec<Vec<usize>> {
        let range =
            |id: usize| match Some(id) != self.nest.vector_loop && test(self.nest.loops[id].role) {
                true => 0..self.spans[id].count,
                false => from[id]..from[id] + 1,
            };
        (0..self.spans.len()).map(range).multi_cartesian_product().collect()
    }

    fn map(&mut self) {
        let mut stores = Vec::new();
        for position in self.positions(&vec![0; self.spans.len()], |_| true) {
            let mut instance = self.instance(position);
            self.collect_stores(&mut instance, &mut stores);
        }
        self.store_all(stores);
    }

    pub fn collect_stores(&mut self, instance: &mut Instance, stores: &mut Vec<PendingStore>) {
        for store in &self.nest.stores {
            let value = self.term(store.value, instance);
            let guard = store.guard.map(|guard| self.term(guard, instance));
            stores.push(self.pending_store(
                &store.place,
                self.nest.terms[store.value].element,
                value,
                guard,
                instance,
            ));
        }
    }
}

impl<'a> TermEmitter<'a> for NestEmitter<'a, '_> {
    fn b(&mut self) -> &mut Builder {
        &mut self.kernel.b
    }

    fn nest(&self) -> &'a Nest {
        self.nest
    }

    /// A fold's accumulators keep theirs through a tail.
    fn lanes(&self) -> usize {
        match self.nest.vector_loop {
            Some(id) if self.nest.loops[id].role == Role::Reduced => self.order.lanes,
            Some(id) => self.spans[id].count.next_power_of_two(),
            None => 1,
        }
    }

    fn counter(&self, id: usize, instance: &Instance) -> Index {
        let span = &self.spans[id];
        match Some(id) == self.nest.vector_loop {
            true => span.start.clone() + Index::symbol(Symbol::Lane, span.count),
            false => span.start.clone() + instance.position[id] as i64,
        }
    }

    fn load_term(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> Value {
        self.load(place, element, guard, instance)
    }
}
