//! Chooses the loop along which a nest runs in vectors, by counting instructions.

use ferrule_graph::ElementType;

use super::Machine;
use crate::nest::{Access, Dependence, LoopSet, Nest, Role, TermKind};

/// Strides up to this are read as whole vectors and shuffled.
pub const SHUFFLED_STRIDE: i64 = 8;
/// Combining the lanes of one vector.
const HORIZONTAL: f64 = 12.0;
/// One vector's share of transposing a tile in registers.
const TRANSPOSED: f64 = 6.0;

/// A nest, with what the schedules ask about it.
pub struct Analysis<'a> {
    pub nest: &'a Nest,
    pub dependence: Dependence,
    pub machine: Machine,
}

impl<'a> Analysis<'a> {
    pub fn new(nest: &'a Nest, machine: Machine) -> Self {
        Self { nest, dependence: Dependence::new(nest), machine }
    }

    pub fn loops_of(&self, access: Access) -> LoopSet {
        self.dependence.of_access(access)
    }

    pub fn varies(&self, access: Access, id: usize) -> bool {
        self.loops_of(access) >> id & 1 == 1
    }

    pub fn stride(&self, access: Access, id: usize) -> Option<i64> {
        self.dependence.stride(access.place, id)
    }

    pub fn loads(&self) -> impl Iterator<Item = Access<'a>> + use<'a> {
        self.nest.accesses().filter(|access| access.load.is_some())
    }

    /// The bytes of the elements of an access, with each counted once for each place that it has in
    /// the nest.
    pub fn bytes(&self, access: Access) -> f64 {
        self.nest.points_of(self.loops_of(access)) * access.element.bytes() as f64
    }

    /// Whether every load changes along a loop.
    pub fn is_batch(&self, id: usize) -> bool {
        self.loads().all(|load| self.varies(load, id))
    }

    /// How many points share each element of an access.
    pub fn reuse(&self, access: Access) -> f64 {
        self.nest.points_of(!self.loops_of(access))
    }

    /// The lanes of one register, for the widest type that changes along a loop. A little work on
    /// 64-bit types does not halve the lanes of all the rest.
    pub fn register_lanes(&self, id: usize) -> usize {
        let terms = self.nest.terms.iter().enumerate();
        let varying = terms.filter(|(term, _)| self.dependence.of_term(*term) >> id & 1 == 1);
        let computed = varying.map(|(_, term)| match term.kind {
            TermKind::Within(..) => (ElementType::I32, 1),
            _ => (term.element, self.nest.term_cost(term).max(1)),
        });
        let stored = self.nest.accesses().filter(|access| access.load.is_none());
        let (mut widest, mut wide_cost, mut total_cost) = (1, 0, 0);
        for (element, cost) in computed.chain(stored.map(|access| (access.element, 1))) {
            widest = element.bytes().max(widest);
            wide_cost += if element.bytes() == 8 { cost } else { 0 };
            total_cost += cost;
        }
        self.machine.vector_bytes / if 4 * wide_cost < total_cost { widest.min(4) } else { widest }
    }

    /// The parallel loops, innermost first, along which a vector that is loaded stays the same.
    pub fn reusing_loops(&self, vector: usize) -> Vec<usize> {
        let is_reusing = |&id: &usize| {
            id != vector
                && self.loads().any(|load| self.varies(load, vector) && !self.varies(load, id))
        };
        self.nest.loops_with(Role::Parallel).rev().filter(is_reusing).collect()
    }

    /// Whether the nest is a light fold whose loads a register tile can share.
    pub fn is_contraction(&self, vector: usize) -> bool {
        self.nest.fold.as_ref().is_some_and(|fold| !fold.is_scan)
            && self.nest.cost() <= 7
            && !self.reusing_loops(vector).is_empty()
    }

    /// For a short, light fold: a parallel loop along which its results lie side by side, so that
    /// several vectors can be reduced into one.
    pub fn neighbouring_results(&self) -> Option<usize> {
        let nest = self.nest;
        let [output] = &nest.fold.as_ref().filter(|fold| !fold.is_scan)?.outputs[..] else {
            return None;
        };
        let terms = nest.points_of(nest.loops_with(Role::Reduced).map(|id| 1 << id).sum());
        let is_next = |&id: &usize| {
            self.dependence.stride(output, id) == Some(1) && nest.loops[id].extent >= 4
        };
        nest.loops_with(Role::Parallel)
            .find(is_next)
            .filter(|_| terms <= 128.0 && nest.cost() <= 40)
    }

    /// Whether it is a contraction whose vectors hold different results.
    pub fn has_panels(&self, vector: usize) -> bool {
        self.nest.loops[vector].role == Role::Parallel && self.is_contraction(vector)
    }

    /// A loop along which a load is contiguous, so that a tile can be transposed in registers.
    pub fn transposing_loop(&self, load: Access, vector: usize) -> Option<usize> {
        let is_far = self.stride(load, vector)?.abs() > SHUFFLED_STRIDE;
        let is_unrollable = |id: usize| {
            self.nest.loops[id].role != Role::Ordered && self.nest.loops[id].extent >= 4
        };
        (0..self.nest.loops.len()).find(|&id| {
            is_far
                && !self.is_guarded(load)
                && is_unrollable(id)
                && self.stride(load, id) == Some(1)
        })
    }

    fn is_guarded(&self, access: Access) -> bool {
        access.load.is_some_and(|id| {
            matches!(self.nest.terms[id].kind, TermKind::Load { guard: Some(_), .. })
        })
    }

    /// What it costs to move one vector of an access where it lies.
    fn direct_cost(&self, access: Access, vector: usize) -> f64 {
        let lanes = self.register_lanes(vector).min(self.nest.loops[vector].extent) as f64;
        match self.stride(access, vector).map(i64::abs) {
            Some(0) => 0.5,
            Some(1) => 1.0,
            Some(stride @ ..=SHUFFLED_STRIDE)
                if !self.is_guarded(access) && (access.load.is_some() || stride <= 4) =>
            {
                1.5 * stride as f64
            }
            Some(stride @ ..=4)
                if self.stride(access, vector) == Some(stride) && self.machine.has_masks =>
            {
                3.0 * stride as f64
            }
            _ if access.load.is_some() && self.transposing_loop(access, vector).is_some() => {
                TRANSPOSED
            }
            _ => 2.0 * lanes,
        }
    }

    /// The same if the load is packed first, with the packing shared by `runs` of the nest.
    fn packed_cost(&self, load: Access, vector: usize, packing: &dyn Packing) -> f64 {
        let runs = packing.runs(self, load);
        let is_large = self.bytes(load) > self.machine.cache_bytes as f64;
        let copying = if is_large { 20.0 } else { 4.0 };
        1.0 + (self.direct_cost(load, vector) + copying) / (self.reuse(load) * runs)
    }

    /// Whether it pays to copy a load's elements so that they are contiguous along a loop.
    pub fn should_pack(&self, load: Access, vector: usize, packing: &dyn Packing) -> bool {
        self.packed_cost(load, vector, packing) < 0.8 * self.direct_cost(load, vector)
    }

    /// The instructions that the whole nest takes with vectors along a loop, or with none.
    pub fn instructions(&self, vector: Option<usize>, packing: &dyn Packing) -> f64 {
        let nest = self.nest;
        let Some(vector) = vector else { return nest.points() * f64::from(nest.cost()) * 0.7 };
        let extent = nest.loops[vector].extent;
        let per_point = extent.div_ceil(self.register_lanes(vector)) as f64 / extent as f64;
        let varying = nest
            .terms
            .iter()
            .enumerate()
            .filter(|(id, _)| self.dependence.of_term(*id) >> vector & 1 == 1);
        let mut each: f64 = varying.map(|(_, term)| f64::from(nest.term_cost(term))).sum();
        let shared = match nest.loops[vector].role {
            _ if !self.is_contraction(vector) => 1.0,
            // The ten rows of a register tile come from beyond the first cache each time.
            Role::Reduced if 10 * 4 * extent > Machine::LEVEL_1_BYTES => 0.5,
            _ => 0.2,
        };
        for load in self.loads() {
            let cost = self.direct_cost(load, vector).min(self.packed_cost(load, vector, packing));
            each += if self.reuse(load) > 1.0 {
                cost.min(1.0) * shared + (cost - 1.0).max(0.0)
            } else {
                cost
            };
        }
        let mut written = nest.accesses().filter(|access| access.load.is_none());
        each += written
            .by_ref()
            .take(nest.stores.len())
            .map(|store| self.direct_cost(store, vector))
            .sum::<f64>();
        let Some(fold) = &nest.fold else { return nest.points() * per_point * each };

        let combining = fold.combiner.nodes().len() as f64;
        let results = nest.points_of(nest.loops_with(Role::Parallel).map(|id| 1 << id).sum());
        let storing: f64 = written.map(|output| self.direct_cost(output, vector)).sum();
        let finishing = match (fold.is_scan, nest.loops[vector].role) {
            (true, Role::Reduced) => nest.points() * per_point * (storing + HORIZONTAL),
            (true, _) => nest.points() * per_point * storing,
            (false, Role::Reduced) if self.neighbouring_results().is_some() => {
                results * HORIZONTAL / 3.0
            }
            (false, Role::Reduced) => results * HORIZONTAL * combining,
            (false, _) => results * per_point * storing.min(TRANSPOSED + 4.0),
        };
        nest.points() * per_point * (each + combining - 1.0).max(1.0) + finishing
    }

    pub fn best_vector_loop(&self, packing: &dyn Packing) -> Option<usize> {
        let allows = |&id: &usize| match self.nest.loops[id].role {
            Role::Parallel | Role::Window => true,
            Role::Reduced => self.nest.fold.as_ref().is_some_and(|fold| fold.merge.is_some()),
            Role::Ordered => false,
        };
        let candidates = (0..self.nest.loops.len()).rev().filter(allows).map(Some).chain([None]);
        candidates
            .map(|vector| (vector, self.instructions(vector, packing)))
            .min_by(|a, b| a.1.total_cmp(&b.1))?
            .0
    }

    pub fn nanoseconds(&self) -> f64 {
        self.instructions(self.nest.vector_loop, &NoPacking) / Machine::THROUGHPUT + 3.0
    }
}

/// Tells how much use a packed copy of a load would get.
pub trait Packing {
    /// How many runs of the nest one copy would serve; zero if it cannot be made.
    fn runs(&self, analysis: &Analysis, load: Access) -> f64;
}

pub struct NoPacking;

impl Packing for NoPacking {
    fn runs(&self, _: &Analysis, _: Access) -> f64 {
        0.0
    }
}
