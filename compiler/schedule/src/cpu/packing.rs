//! Copies a nest's much-used operands into the order in which it reads them.

use ferrule_kernel::Index;
use itertools::Itertools;

use super::Machine;
use super::loop_order::contraction_lanes;
use super::prepare::{Preparer, vectorized};
use super::vectorize::{Analysis, Packing};
use crate::nest::{Access, Nest, Place, Role, Store, TermId, TermKind};
use crate::task::Task;

/// How many times an operand that is contiguous already must be read to be worth packing in panels.
const PANEL_REUSE: f64 = 48.0;
/// Strided elements that take up this much of a cache's sets evict each other.
const CROWDED_BYTES: usize = 512 << 10;

impl Packing for Preparer<'_> {
    fn runs(&self, analysis: &Analysis, load: Access) -> f64 {
        let nest = analysis.nest;
        let packed_bytes = nest.points_of(analysis.loops_of(load)) * load.element.bytes() as f64;
        let is_bloated = packed_bytes
            > (2 * self.buffers.bytes(load.place.buffer)).max(Machine::LEVEL_1_BYTES) as f64;
        if is_bloated || nest.stores.iter().any(|store| store.place.buffer == load.place.buffer) {
            return 0.0;
        }
        self.enclosing[self.hoisting_depth(nest, load)..]
            .iter()
            .map(|enclosing| enclosing.trips)
            .product()
    }
}

impl Preparer<'_> {
    /// How many of the enclosing loops change what a load reads.
    fn hoisting_depth(&self, nest: &Nest, load: Access) -> usize {
        let is_direct = matches!(
            load.load.map(|id| &nest.terms[id].kind),
            Some(TermKind::Load { guard: None, .. })
        ) && !load
            .place
            .offset
            .any_symbol(&mut |symbol| matches!(symbol, ferrule_kernel::Symbol::Data(_)));
        self.enclosing
            .iter()
            .take_while(|enclosing| !is_direct || enclosing.written.contains(&load.place.buffer))
            .count()
    }

    /// Whether the elements that a contraction broadcasts one after another lie so far apart that
    /// they fall in a few sets of the cache, and evict each other before their neighbours are used.
    fn crowds_the_cache(&self, analysis: &Analysis, load: Access, panel: usize) -> bool {
        let nest = analysis.nest;
        let Some(reduced) = nest.loops_with(Role::Reduced).next_back() else { return false };
        let stride = analysis
            .stride(load, reduced)
            .map_or(0, |stride| stride.unsigned_abs() as usize * load.element.bytes());
        let reach = nest.loops[reduced].extent << stride.trailing_zeros().min(12);
        stride >= 256
            && reach >= CROWDED_BYTES
            && analysis.reuse(load) * self.runs(analysis, load) >= 2.0 * panel as f64
    }

    pub(super) fn pack_operands(&mut self, nest: &mut Nest, tasks: &mut Vec<Task>) {
        let Some(vector) = nest.vector_loop else { return };
        let analysis = Analysis::new(nest, self.machine);
        let is_contraction =
            analysis.is_contraction(vector) && nest.loops[vector].role == Role::Parallel;
        let (extent, panel) = (nest.loops[vector].extent, contraction_lanes(&analysis, vector));
        let bytes =
            |load: Access| nest.points_of(analysis.loops_of(load)) * load.element.bytes() as f64;
        let wants_panels = |load: Access| {
            let uses = analysis.reuse(load) * self.runs(&analysis, load);
            is_contraction
                && extent > panel
                && uses >= PANEL_REUSE
                && bytes(load) > Machine::LEVEL_1_BYTES as f64
        };
        let (vectors, scalars): (Vec<_>, Vec<_>) =
            analysis.loads().partition(|&load| analysis.varies(load, vector));
        let packed = vectors
            .iter()
            .filter(|&&load| analysis.should_pack(load, vector, self) || wants_panels(load));
        let packed = packed
            .filter_map(|&load| Some((load.load?, self.hoisting_depth(nest, load))))
            .collect_vec();

        let transposed = scalars
            .iter()
            .filter(|&&load| is_contraction && self.crowds_the_cache(&analysis, load, panel));
        let transposed = transposed
            .filter_map(|&load| Some((load.load?, self.hoisting_depth(nest, load))))
            .collect_vec();
        let packed = [packed, transposed].concat();

        if is_contraction && extent > panel && extent.is_multiple_of(panel) {
            // Tiles share whichever operand they do not divide, so they divide the larger.
            let total = |loads: &[Access]| loads.iter().map(|&load| bytes(load)).sum::<f64>();
            let is_batched = scalars.iter().any(|&s| {
                vectors.iter().any(|&v| {
                    nest.loops_with(Role::Parallel)
                        .any(|id| analysis.varies(s, id) && analysis.varies(v, id))
                })
            });
            let panels_first = !is_batched
                && total(&vectors) >= total(&scalars).max(self.machine.cache_bytes as f64 / 2.0);
            nest.split_loop(vector, panel);
            nest.vector_loop = Some(vector + 1);
            if panels_first {
                nest.reorder(
                    &[vector]
                        .into_iter()
                        .chain((0..nest.loops.len()).filter(|&id| id != vector))
                        .collect_vec(),
                );
            }
        }
        for &(load, depth) in &packed {
            let copy = self.pack(nest, load);
            self.enclosing
                .get_mut(depth)
                .map_or(&mut *tasks, |enclosing| &mut enclosing.hoisted)
                .push(copy);
        }
        if !packed.is_empty() {
            nest.tidy(|id| id);
        }
    }

    /// Makes a load read a new buffer in the nest's own order, and gives the task that fills it.
    fn pack(&mut self, nest: &mut Nest, load: TermId) -> Task {
        let analysis = Analysis::new(nest, self.machine);
        let vector = nest.vector_loop.expect("only vectors are packed");
        let used =
            (0..nest.loops.len()).filter(|&id| analysis.dependence.of_term(load) >> id & 1 == 1);
        let order = used
            .sorted_by_key(|&id| (id == vector, nest.loops[id].role == Role::Reduced))
            .collect_vec();
        let mut shape = order.iter().map(|&id| nest.loops[id].extent).collect_vec();
        if let Some(row) = shape.last_mut().filter(|_| order.contains(&vector)) {
            *row =
                row.next_multiple_of(analysis.register_lanes(vector).min(row.next_power_of_two()));
        }
        let buffer =
            self.temporary(shape.iter().product::<usize>() * nest.terms[load].element.bytes());
        let offset = Index::ravel(&order.iter().map(|&id| nest.counter(id)).collect_vec(), &shape);
        let place = Place { buffer, offset };

        let stores = vec![Store { place: place.clone(), value: load, guard: None }];
        let mut copy = Nest {
            loops: nest.loops.clone(),
            terms: nest.terms.clone(),
            stores,
            ..Nest::default()
        };
        copy.loops.iter_mut().for_each(|each| each.role = Role::Parallel);
        copy.tidy(|id| id);
        copy.reorder(&order);
        copy.simplify_loops();
        nest.terms[load].kind = TermKind::Load { place, guard: None };
        vectorized(copy, self.machine)
    }
}
