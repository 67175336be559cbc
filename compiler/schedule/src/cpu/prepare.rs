//! Chooses each nest's vector loop, and adds the nests that make the choice pay.

use ferrule_kernel::Index;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::loop_order::contraction_lanes;
use super::vectorize::{Analysis, NoPacking};
use super::{Machine, split_fold};
use crate::nest::{Access, Nest, Place, Role, Store, Term, TermKind};
use crate::task::{Block, Buffer, Buffers, Task, Use};

pub fn prepare(block: &mut Block, buffers: &mut Buffers, machine: Machine) {
    let mut fixed: FxHashSet<Buffer> = block.exits.iter().map(|exit| exit.from).collect();
    for task in block.all_tasks().filter(|task| !matches!(task, Task::Nest(_))) {
        task.for_each_own_use(&mut |buffer, _| fixed.extend([buffer]));
        fixed.extend(
            task.blocks()
                .iter()
                .flat_map(|block| &block.exits)
                .flat_map(|exit| [exit.from, exit.to]),
        );
    }
    let (layouts, piecewise) = Default::default();
    Preparer { buffers, machine, enclosing: Vec::new(), fixed, layouts, piecewise }.block(block);
}

/// A loop around the nest at hand.
pub(super) struct Enclosing {
    pub trips: f64,
    pub written: FxHashSet<Buffer>,
    /// Tasks to run once, before the loop.
    pub hoisted: Vec<Task>,
}

/// A tensor of `shape` stored with its axes in `order`.
struct Layout {
    shape: Vec<usize>,
    order: Vec<usize>,
}

impl Layout {
    fn offset(&self, row_major: &Index) -> Index {
        let indices = row_major.unravel(&self.shape);
        let (indices, shape): (Vec<_>, Vec<_>) =
            self.order.iter().map(|&axis| (indices[axis].clone(), self.shape[axis])).unzip();
        Index::ravel(&indices, &shape)
    }
}

pub(super) struct Preparer<'a> {
    pub buffers: &'a mut Buffers,
    pub machine: Machine,
    pub enclosing: Vec<Enclosing>,
    /// The buffers that must be row-major, because something other than a nest uses them.
    fixed: FxHashSet<Buffer>,
    layouts: FxHashMap<Buffer, Layout>,
    /// The buffers that are written one element at a time.
    piecewise: FxHashSet<Buffer>,
}

impl Preparer<'_> {
    fn block(&mut self, block: &mut Block) {
        for mut task in std::mem::take(&mut block.tasks) {
            match task {
                Task::Nest(nest) => self.nest(nest, &mut block.tasks),
                Task::Repeat { .. } | Task::While { .. } => {
                    let mut written = FxHashSet::default();
                    task.for_each_use(&mut |buffer, kind| {
                        written.extend((kind == Use::Write).then_some(buffer))
                    });
                    self.enclosing.push(Enclosing {
                        trips: task.trips(),
                        written,
                        hoisted: Vec::new(),
                    });
                    task.blocks_mut().into_iter().for_each(|inner| self.block(inner));
                    block
                        .tasks
                        .extend(self.enclosing.pop().into_iter().flat_map(|ended| ended.hoisted));
                    block.tasks.push(task);
                }
                _ => {
                    task.blocks_mut().into_iter().for_each(|inner| self.block(inner));
                    block.tasks.push(task);
                }
            }
        }
    }

    /// A buffer that is written anew on each trip of the enclosing loops.
    pub fn temporary(&mut self, bytes: usize) -> Buffer {
        let buffer = self.buffers.temporary(bytes);
        self.enclosing.iter_mut().for_each(|enclosing| enclosing.written.extend([buffer]));
        buffer
    }

    fn nest(&mut self, mut nest: Nest, tasks: &mut Vec<Task>) {
        if nest.accesses().any(|access| self.layouts.contains_key(&access.place.buffer)) {
            for place in nest.places_mut() {
                if let Some(layout) = self.layouts.get(&place.buffer) {
                    place.offset = layout.offset(&place.offset);
                }
            }
            nest.simplify_loops();
        }
        if self.is_better_unrolled(&nest) {
            nest = nest.unrolled();
        }
        if nest.loops.is_empty() {
            self.piecewise.extend(nest.stores.iter().map(|store| store.place.buffer));
        }
        sort_reduced_loops(&mut nest, self.machine);
        nest.vector_loop = Analysis::new(&nest, self.machine).best_vector_loop(self);
        let transposing = self.lay_out_results(&mut nest);
        sort_parallel_loops(&mut nest, self.machine);
        let parts = split_fold::split(&nest, self);
        for part in parts.unwrap_or_else(|| vec![nest]) {
            self.push_packed(part, tasks);
        }
        tasks.extend(transposing.into_iter().map(|nest| vectorized(nest, self.machine)));
    }

    /// A load stalls on a store that was masked, or that was narrower than itself. In a loop, the
    /// stalls of a few elements cost more than their vector saves.
    fn is_better_unrolled(&self, nest: &Nest) -> bool {
        let points = nest.points() as u32;
        let would_stall = |access: Access| {
            self.piecewise.contains(&access.place.buffer)
                && self.buffers.bytes(access.place.buffer) > access.element.bytes()
        };
        !self.enclosing.is_empty()
            && (2..=6).contains(&points)
            && nest.fold.is_none()
            && nest.loops.iter().all(|each| each.role == Role::Parallel)
            && nest.cost() <= 40
            && (!points.is_power_of_two() || nest.accesses().any(would_stall))
    }

    /// Stores a fold's results with its vector loop innermost. Gives the nests that restore
    /// row-major order where that is fixed.
    fn lay_out_results(&mut self, nest: &mut Nest) -> Vec<Nest> {
        let parallel = nest.loops_with(Role::Parallel).collect_vec();
        let shape = parallel.iter().map(|&id| nest.loops[id].extent).collect_vec();
        let axis = parallel.iter().position(|&id| Some(id) == nest.vector_loop);
        let (Some(axis), Some(fold)) = (axis, nest.fold.as_mut().filter(|fold| !fold.is_scan))
        else {
            return Vec::new();
        };
        if shape[axis + 1..].iter().product::<usize>() <= 4 {
            return Vec::new();
        }
        let mut transposing = Vec::new();
        for (output, &initial) in fold.outputs.iter_mut().zip(&fold.initial) {
            let order = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
            let layout = Layout { shape: shape.clone(), order };
            output.offset = layout.offset(&output.offset);
            if !self.fixed.contains(&output.buffer) {
                self.layouts.insert(output.buffer, layout);
                continue;
            }
            let mut copy = Nest::default();
            let counters =
                shape.iter().map(|&extent| copy.add_loop(extent, Role::Parallel)).collect_vec();
            let to = Place { buffer: output.buffer, offset: Index::ravel(&counters, &shape) };
            output.buffer = self.temporary(self.buffers.bytes(to.buffer));
            let place = Place { buffer: output.buffer, offset: layout.offset(&to.offset) };
            copy.terms.push(Term {
                kind: TermKind::Load { place, guard: None },
                element: nest.terms[initial].element,
            });
            copy.stores.push(Store { place: to, value: 0, guard: None });
            copy.simplify_loops();
            transposing.push(copy);
        }
        transposing
    }
}

/// A nest that only moves or merges data, with its vector loop chosen.
pub(super) fn vectorized(mut nest: Nest, machine: Machine) -> Task {
    nest.vector_loop = Analysis::new(&nest, machine).best_vector_loop(&NoPacking);
    Task::Nest(nest)
}

/// Orders the reduced loops as memory has them, where the order is free.
fn sort_reduced_loops(nest: &mut Nest, machine: Machine) {
    if nest.loops_with(Role::Reduced).count() < 2
        || nest.fold.as_ref().is_none_or(|fold| fold.merge.is_none())
    {
        return;
    }
    let analysis = Analysis::new(nest, machine);
    let reach = |id| {
        analysis.loads().map(|load| analysis.stride(load, id).map_or(i64::MAX, i64::abs)).max()
    };
    let reduced = nest.loops_with(Role::Reduced).sorted_by_key(|&id| std::cmp::Reverse(reach(id)));
    let order = nest.loops_with(Role::Parallel).chain(reduced).collect_vec();
    nest.reorder(&order);
    nest.simplify_loops();
}

/// Puts first the loops of a contraction that tiles should divide: those of a batch, and then those
/// of an operand that is too large to read twice.
fn sort_parallel_loops(nest: &mut Nest, machine: Machine) {
    let analysis = Analysis::new(nest, machine);
    let Some(vector) = nest.vector_loop.filter(|&id| analysis.is_contraction(id)) else { return };
    let largest = analysis.loads().max_by(|&a, &b| analysis.bytes(a).total_cmp(&analysis.bytes(b)));
    let streamed = largest.filter(|&load| {
        let is_in_panels = analysis.has_panels(vector) && analysis.varies(load, vector);
        !is_in_panels && 2.0 * analysis.bytes(load) > machine.cache_bytes as f64
    });
    let rank = |&id: &usize| match () {
        _ if nest.loops[id].role == Role::Reduced => 4,
        _ if id == vector && nest.loops[id].extent <= contraction_lanes(&analysis, vector) => 3,
        _ if analysis.is_batch(id) && id != vector => 0,
        _ if streamed.is_some_and(|load| analysis.varies(load, id)) => 1,
        _ => 2,
    };
    let order = (0..nest.loops.len()).sorted_by_key(rank).collect_vec();
    if !order.is_sorted() {
        nest.reorder(&order);
    }
}
