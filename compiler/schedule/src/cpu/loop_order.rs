//! Chooses how one tile of a nest is walked: vector width, unrolling, blocking and loop order.

use itertools::Itertools;

use super::machine::divisor_between;
use super::vectorize::Analysis;
use crate::nest::Role;

/// Roughly the most instructions that unrolling may make of a body.
const UNROLLED_CODE: usize = 256;
/// A nest that runs for longer than this is worth more code.
const HOT_NANOSECONDS: f64 = 5000.0;
/// Past this many terms in a row, a sum is formed in two levels, to keep its error small.
const LONGEST_SUM: usize = 2048;

/// Steps through what the levels before it left of one loop. What the last level of a loop leaves
/// is unrolled, or is one vector.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub id: usize,
    pub step: usize,
}

#[derive(Debug)]
pub struct LoopOrder {
    pub outer: Vec<Level>,
    /// The levels inside which a fold keeps its accumulators in registers.
    pub inner: Vec<Level>,
    pub lanes: usize,
    /// A reduced loop that also has an outer level, so that its partial results meet in memory.
    pub blocked: Option<usize>,
    /// Whether the vector loop masks every step, rather than having its tail written out.
    pub masks_every_step: bool,
}

/// The width of a contraction's register tile.
pub fn contraction_lanes(analysis: &Analysis, vector: usize) -> usize {
    let (lanes, extent) = (analysis.register_lanes(vector), analysis.nest.loops[vector].extent);
    let rows =
        analysis.nest.points_of(analysis.reusing_loops(vector).iter().map(|id| 1 << id).sum());
    let widest = if analysis.machine.registers > 16 || rows < 4.0 { 4 } else { 2 };
    let computed = |width: usize| {
        extent / width * width
            + if extent % width > 0 { (extent % width).next_power_of_two().max(lanes) } else { 0 }
    };
    let widths = [4, 2, 1]
        .into_iter()
        .filter(|&registers| registers <= widest)
        .map(|registers| registers * lanes);
    // A narrower tile loads more for each product.
    widths
        .filter(|&width| width == lanes || width / 2 < extent)
        .min_by_key(|&width| computed(width) * (8 + 2 * lanes / width))
        .unwrap_or(lanes)
}

struct Planner<'a> {
    analysis: &'a Analysis<'a>,
    counts: &'a [usize],
    steps: Vec<usize>,
    /// By how much the body may still be unrolled.
    room: usize,
}

impl LoopOrder {
    /// `counts` are the extents of a tile; the nest runs `runs` times in all.
    pub fn new(analysis: &Analysis, counts: &[usize], runs: f64) -> Self {
        let nest = analysis.nest;
        let room = (UNROLLED_CODE / nest.cost() as usize).max(1);
        let mut planner = Planner { analysis, counts, steps: vec![1; counts.len()], room };
        let is_hot = analysis.nanoseconds() * runs > HOT_NANOSECONDS;
        let is_contraction = nest.vector_loop.is_some_and(|vector| analysis.is_contraction(vector));
        match nest.vector_loop {
            Some(vector) if is_contraction => planner.tile_registers(vector, is_hot),
            Some(vector) => planner.widen(vector, is_hot),
            None => {}
        }
        let rank = |id: usize| {
            let is_panel = nest
                .vector_loop
                .is_some_and(|vector| !analysis.reusing_loops(vector).contains(&id));
            let role = [Role::Parallel, Role::Ordered, Role::Window]
                .iter()
                .position(|&role| role == nest.loops[id].role);
            let is_vector = nest.vector_loop == Some(id);
            if is_contraction {
                (usize::from(!is_panel), is_vector)
            } else {
                (if is_vector { 3 } else { role.unwrap_or(0) }, false)
            }
        };
        let level = |id: usize| Level { id, step: planner.steps[id] };
        let (reduced, others): (Vec<_>, Vec<_>) =
            (0..counts.len()).partition(|&id| nest.loops[id].role == Role::Reduced);
        let inner = reduced
            .into_iter()
            .sorted_by_key(|&id| nest.vector_loop == Some(id))
            .map(level)
            .collect_vec();
        let mut outer = others.into_iter().sorted_by_key(|&id| rank(id)).map(level).collect_vec();
        let block = planner.block(&inner, is_contraction);
        if let Some(block) = block {
            // Inside the loops that lead to other memory, and outside those that come back to it.
            let reach = |id| {
                analysis.loads().filter_map(|load| analysis.stride(load, id)).map(i64::abs).max()
            };
            let is_apart = |level: &Level| {
                Some(level.id) != nest.vector_loop
                    && analysis.is_batch(level.id)
                    && reach(level.id) > reach(block.id)
            };
            outer.insert(outer.iter().take_while(|level| is_apart(level)).count(), block);
        }
        let is_plain = |vector| {
            nest.accesses()
                .all(|access| matches!(analysis.stride(access, vector), Some(0 | 1) | None))
        };
        let masks_every_step = analysis.machine.has_masks
            && nest.fold.is_none()
            && nest.vector_loop.is_some_and(is_plain)
            && (!is_hot || nest.cost() > 24);
        let lanes = nest.vector_loop.map_or(1, |vector| planner.steps[vector]);
        Self { outer, inner, lanes, blocked: block.map(|block| block.id), masks_every_step }
    }
}

impl Planner<'_> {
    fn set_lanes(&mut self, vector: usize, lanes: usize) {
        self.steps[vector] = lanes.min(self.counts[vector].next_power_of_two());
    }

    /// Unrolls a loop by at most `most`, evenly if that loses little. Gives the factor.
    fn unroll(&mut self, id: usize, most: usize) -> usize {
        let (count, most) = (self.counts[id], most.max(1));
        let even = divisor_between(count, (2 * most).div_ceil(3).min(count), most);
        self.steps[id] = even.unwrap_or_else(|| count.div_ceil(count.div_ceil(most)));
        self.steps[id]
    }

    fn tile_registers(&mut self, vector: usize, is_hot: bool) {
        let analysis = self.analysis;
        let register = analysis.register_lanes(vector);
        let mut accumulators = analysis.machine.registers * 3 / 4 / if is_hot { 1 } else { 3 };
        let is_across = analysis.nest.loops[vector].role == Role::Reduced;
        self.set_lanes(
            vector,
            if is_across { register } else { contraction_lanes(analysis, vector) },
        );
        accumulators /= self.steps[vector].div_ceil(register);
        let reusing = analysis.reusing_loops(vector);
        for &id in reusing.iter().take(2) {
            let most = if is_across {
                accumulators.min(if reusing.len() > 1 { 4 } else { 8 })
            } else {
                accumulators.min(16)
            };
            accumulators /= self.unroll(id, most);
        }
    }

    fn widen(&mut self, vector: usize, is_hot: bool) {
        let (analysis, nest) = (self.analysis, self.analysis.nest);
        let register = analysis.register_lanes(vector);
        let is_plain =
            nest.accesses().all(|access| matches!(analysis.stride(access, vector), Some(0 | 1)));
        for id in (0..self.counts.len()).rev().filter(|&id| id != vector) {
            // Unrolled, a tiny loop's neighbours are moved together, and its divisions vanish.
            let is_near = |access| matches!(analysis.stride(access, id), None | Some(1..=4));
            let is_free = matches!(nest.loops[id].role, Role::Parallel | Role::Reduced)
                && nest.fold.as_ref().is_none_or(|fold| !fold.is_scan);
            if self.counts[id] <= 4.min(self.room * 2) && is_free && nest.accesses().any(is_near) {
                self.steps[id] = self.counts[id];
                self.room /= self.counts[id];
            }
        }
        if let Some(id) = analysis
            .loads()
            .find_map(|load| analysis.transposing_loop(load, vector))
            .filter(|&id| self.steps[id] == 1)
        {
            let most = self.counts[id].min(register.min(16)).min(self.room.max(4));
            self.steps[id] = 1 << most.ilog2();
            self.room = 1;
        }
        let is_across = nest.loops[vector].role == Role::Reduced;
        if let Some(id) =
            analysis.neighbouring_results().filter(|&id| is_hot && is_across && self.steps[id] == 1)
        {
            self.steps[id] =
                1 << self.counts[id].min(self.room.max(1)).min(register).min(8).ilog2();
            self.room = 1;
        }
        let accumulators: usize =
            nest.loops_with(Role::Parallel).map(|id| self.steps[id]).product::<usize>()
                * nest.fold.as_ref().map_or(0, |fold| fold.inputs.len());
        let registers = match &nest.fold {
            _ if !is_hot || !is_plain => 1,
            Some(fold) if fold.is_scan && nest.loops[vector].role == Role::Reduced => 1,
            Some(_) => (self.room / 8).min(8 / accumulators).clamp(1, 4),
            None if nest.cost() < 100 => 2,
            None => 1,
        };
        let fitting = (self.counts[vector] / register).max(1);
        self.set_lanes(vector, (register << registers.min(fitting).ilog2()).min(256));
    }

    /// An outer level for the first reduced loop, if its whole length is too much at once.
    fn block(&self, inner: &[Level], is_contraction: bool) -> Option<Level> {
        let (analysis, nest) = (self.analysis, self.analysis.nest);
        nest.fold.as_ref().filter(|fold| fold.merge.is_some() && !fold.is_scan)?;
        let (first, rest) = inner.split_first()?;
        let trips = |level: &Level| self.counts[level.id].div_ceil(level.step);
        let (own, within) = (trips(first), rest.iter().map(trips).product::<usize>());
        let parallel_vector =
            nest.vector_loop.filter(|&vector| nest.loops[vector].role == Role::Parallel);
        // Rows that lie far apart are prefetched only if few are read at a time.
        let is_streamed = |load, vector| {
            let apart = analysis.stride(load, first.id).unwrap_or(0).unsigned_abs() as usize
                * load.element.bytes();
            analysis.varies(load, vector)
                && apart >= 1024
                && analysis.bytes(load) > analysis.machine.cache_bytes as f64
        };
        let (most, wanted) = match parallel_vector {
            Some(vector)
                if is_contraction
                    && analysis.loads().any(|load| is_streamed(load, vector))
                    && within == 1 =>
            {
                (32, 32)
            }
            Some(vector) if is_contraction => {
                let panel_row = self.steps[vector] * analysis.machine.vector_bytes
                    / analysis.register_lanes(vector);
                let rows = (analysis.machine.cache_bytes / 4 / panel_row).min(LONGEST_SUM);
                (rows, rows / 2)
            }
            // A few rows at a time, so that each is read from end to end.
            Some(vector) if self.counts[vector] > self.steps[vector] && within == 1 => (32, 16),
            _ => (LONGEST_SUM, LONGEST_SUM / 4),
        };
        let wanted = (wanted / within).max(1);
        let even = divisor_between(self.counts[first.id], wanted / 2, 2 * wanted)
            .filter(|_| first.step == 1);
        let step = divisor_between(self.counts[first.id], wanted, wanted)
            .filter(|_| first.step == 1)
            .or(even)
            .unwrap_or(wanted * first.step);
        (own * within > most && step < self.counts[first.id])
            .then_some(Level { id: first.id, step })
    }
}
