//! Copies a nest's much-used operands into the order in which it reads them.

use ferrule_graph::Elementwise;
use ferrule_kernel::Index;
use itertools::Itertools;

use super::Machine;
use super::loop_order::contraction_lanes;
use super::narrow_factors::in_words;
use super::prepare::{Preparer, vectorized};
use super::vectorize::{Analysis, Packing};
use crate::nest::{Access, Dependence, Nest, Place, Role, Store, Term, TermId, TermKind};
use crate::task::Task;

/// How many times an operand that is contiguous already must be read to be worth packing in panels.
const PANEL_REUSE: f64 = 48.0;
/// The same for both operands, to be worth packing in words.
const WORD_REUSE: f64 = 24.0;
/// Strided elements that take up this much of a cache's sets evict each other.
const CROWDED_BYTES: usize = 512 << 10;

impl Packing for Preparer<'_> {
    fn runs(&self, analysis: &Analysis, load: Access) -> f64 {
        let nest = analysis.nest;
        let is_bloated = analysis.bytes(load)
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

    /// How many products each element of a packed copy of a load would be in.
    fn uses(&self, analysis: &Analysis, load: Access) -> f64 {
        analysis.reuse(load) * self.runs(analysis, load)
    }

    fn pays_to_pack(&self, analysis: &Analysis, load: Access, vector: usize) -> bool {
        let (nest, uses) = (analysis.nest, self.uses(analysis, load));
        let is_vector = analysis.varies(load, vector);
        if is_vector && analysis.should_pack(load, vector, self) {
            return true;
        }
        if !analysis.has_panels(vector) {
            return false;
        }
        let panel = contraction_lanes(analysis, vector);
        let is_widened = load.load.is_some_and(|id| widened(nest, id) != id);
        if !is_vector {
            // It is read once for each panel.
            let pays = is_widened || crowds_the_cache(analysis, load);
            return pays && uses >= if is_widened { 0.5 } else { 2.0 } * panel as f64;
        }
        let is_spread = nest.loops[vector].extent > panel
            && analysis.bytes(load) > Machine::LEVEL_1_BYTES as f64;
        uses >= PANEL_REUSE && (is_spread || is_widened)
    }

    /// Adds a nest to `tasks`, after those that pack its operands.
    pub(super) fn push_packed(&mut self, mut nest: Nest, tasks: &mut Vec<Task>) {
        let Some(vector) = nest.vector_loop else { return tasks.push(Task::Nest(nest)) };
        let (machine, analysis) = (self.machine, Analysis::new(&nest, self.machine));
        let has_panels = analysis.has_panels(vector);
        let is_dense =
            has_panels && analysis.loads().all(|load| self.uses(&analysis, load) >= WORD_REUSE);
        let shortened =
            is_dense.then(|| in_words(&nest, machine, |bytes| self.temporary(bytes))).flatten();
        let depth = |load| self.hoisting_depth(&nest, load);
        let (packed, corrections): (Vec<_>, _) = if let Some(shortened) = shortened {
            let depth_of = |buffer| {
                analysis.loads().filter(|load| load.place.buffer == buffer).map(depth).max()
            };
            let words = shortened
                .words
                .iter()
                .unique()
                .filter_map(|&(word, buffer)| Some((word, depth_of(buffer)?)))
                .collect();
            nest = shortened.nest;
            (words, shortened.corrections)
        } else {
            let loads = analysis.loads().filter(|&load| self.pays_to_pack(&analysis, load, vector));
            (
                loads.filter_map(|load| Some((widened(&nest, load.load?), depth(load)))).collect(),
                Vec::new(),
            )
        };
        let mut corrections = corrections.into_iter().map(|nest| vectorized(nest, machine));
        tasks.extend(corrections.next());
        let dependence = Dependence::new(&nest);
        let (vectors, scalars): (Vec<_>, Vec<_>) =
            packed.iter().partition(|each| dependence.of_term(each.0) >> vector & 1 == 1);
        self.pack_all(&mut nest, &scalars, tasks);
        let parts = if has_panels {
            in_panels(nest, vector, !vectors.is_empty(), machine)
        } else {
            vec![nest]
        };
        for mut part in parts {
            self.pack_all(&mut part, &vectors, tasks);
            if !packed.is_empty() {
                part.tidy(|id| id);
            }
            tasks.push(Task::Nest(part));
        }
        tasks.extend(corrections);
    }

    /// Each term comes with the number of loops that its packing stays inside.
    fn pack_all(&mut self, nest: &mut Nest, terms: &[(TermId, usize)], tasks: &mut Vec<Task>) {
        for &(term, depth) in terms {
            let copy = self.pack(nest, term);
            self.enclosing
                .get_mut(depth)
                .map_or(&mut *tasks, |enclosing| &mut enclosing.hoisted)
                .push(copy);
        }
    }

    /// Makes a term a load from a new buffer in the nest's own order, and gives the task that fills it.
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

/// Whether the elements that a contraction broadcasts one after another lie so far apart that they
/// fall in a few sets of the cache, and evict each other before their neighbours are used.
fn crowds_the_cache(analysis: &Analysis, load: Access) -> bool {
    let nest = analysis.nest;
    let Some(reduced) = nest.loops_with(Role::Reduced).next_back() else { return false };
    let stride =
        analysis.stride(load, reduced).unwrap_or(0).unsigned_abs() as usize * load.element.bytes();
    stride >= 256 && nest.loops[reduced].extent << stride.trailing_zeros().min(12) >= CROWDED_BYTES
}

/// The term that converts a load to a wider type, if that is its only use; or else the load.
fn widened(nest: &Nest, load: TermId) -> TermId {
    let users =
        nest.terms.iter().enumerate().filter(|(_, term)| term.kind.operands().contains(&load));
    match users.exactly_one() {
        Ok((id, Term { kind: TermKind::Apply(Elementwise::Convert(to), _), .. }))
            if to.bytes() > nest.terms[load].element.bytes() =>
        {
            id
        }
        _ => load,
    }
}

/// Splits a contraction's vector loop into panels of one register tile: if they come out even, or
/// if its vectors are many and will be packed. What is left over is then a nest of its own.
fn in_panels(mut nest: Nest, vector: usize, is_packed: bool, machine: Machine) -> Vec<Nest> {
    let analysis = Analysis::new(&nest, machine);
    let (extent, panel) = (nest.loops[vector].extent, contraction_lanes(&analysis, vector));
    let largest = |is_vector| {
        let loads = analysis.loads().filter(|&load| analysis.varies(load, vector) == is_vector);
        loads.map(|load| analysis.bytes(load)).fold(0.0, f64::max)
    };
    let is_large = largest(true) >= machine.cache_bytes as f64 / 2.0;
    // A loop of one point would vanish, so one column over takes a panel with it.
    let over = if extent % panel == 1 { panel + 1 } else { extent % panel };
    if extent < 2 * panel + over || (over > 0 && !(is_packed && is_large)) {
        return vec![nest];
    }
    // Tiles share whichever operand they do not divide, so they divide the larger.
    let is_batched = nest.loops_with(Role::Parallel).any(|id| analysis.is_batch(id));
    let panels_first = !is_batched && is_large && largest(true) >= largest(false);
    let rest = (over > 0).then(|| {
        let mut rest = nest.clone();
        rest.replace_loop(vector, |old, space| {
            space.add_loop(over, old.role) + (extent - over) as i64
        });
        nest.replace_loop(vector, |old, space| space.add_loop(extent - over, old.role));
        rest
    });
    nest.split_loop(vector, panel);
    nest.vector_loop = Some(vector + 1);
    if panels_first {
        nest.reorder(&(0..nest.loops.len()).sorted_by_key(|&id| id != vector).collect_vec());
    }
    [nest].into_iter().chain(rest).collect()
}
