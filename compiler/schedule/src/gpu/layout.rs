//! Spreads a nest's points over the invocations of a workgroup.
//!
//! The nest's *results* are the points of its parallel loops, and each has `steps` points along the
//! others. A *team* of invocations shares the steps of one result.

use ferrule_graph::Elementwise;
use ferrule_kernel::Index;
use itertools::Itertools;

use super::Machine;
use crate::nest::{Access, Dependence, LoopSet, Nest, Role, TermKind};

/// An unrolled body stays under this many instructions. A longer one is not waiting for memory.
const UNROLLED_COST: u32 = 320;
/// A last loop this short is unrolled whole.
const TINY: usize = 4;

/// The loops whose points are results, slowest first.
pub fn result_loops(nest: &Nest) -> Vec<usize> {
    nest.loops_with(Role::Parallel).chain(nest.loops_with(Role::Window)).collect()
}

pub fn step_loops(nest: &Nest) -> Vec<usize> {
    nest.loops_with(Role::Reduced).chain(nest.loops_with(Role::Ordered)).collect()
}

pub fn set_of(loops: &[usize]) -> LoopSet {
    loops.iter().map(|id| 1 << id).sum()
}

pub fn points(nest: &Nest, loops: &[usize]) -> usize {
    loops.iter().map(|&id| nest.loops[id].extent).product()
}

/// The row-major position of a point along some loops.
pub fn position(nest: &Nest, loops: &[usize]) -> Index {
    let (counters, shape): (Vec<_>, Vec<_>) =
        loops.iter().map(|&id| (nest.counter(id), nest.loops[id].extent)).unzip();
    Index::ravel(&counters, &shape)
}

/// The most trips of the loops within one point's arithmetic, and of those that retry its stores.
pub fn hidden_trips(nest: &Nest) -> f64 {
    let trips = nest.terms.iter().map(|term| match term.kind {
        TermKind::Apply(Elementwise::Pow, _) if term.element.is_integer() => 64.0,
        TermKind::Apply(Elementwise::Rem, _) if term.element.is_float() => {
            if term.element.bits() == 64 { 44.0 } else { 14.0 }
        }
        TermKind::Apply(Elementwise::Sin | Elementwise::Cos | Elementwise::Tan, _) => 1.0,
        _ => 0.0,
    });
    let retries = nest.accesses().filter(|access| access.load.is_none()).map(|access| match () {
        _ if nest.is_atomic => 32.0,
        _ if access.element.bytes() < 4 => 4.0,
        _ => 0.0,
    });
    trips.chain(retries).sum()
}

/// What a layout needs to know of a nest.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub results: usize,
    pub steps: usize,
    /// Whether the steps may be taken in any order.
    can_share: bool,
    /// Whether memory runs along the steps, as in a reduction of rows.
    pub along_steps: bool,
    /// The most neighbouring results, and steps, that one invocation should take together.
    result_width: usize,
    step_width: usize,
    /// Instructions at each step, and once for each result.
    step_cost: f64,
    result_cost: f64,
    hidden_trips: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The invocations of a team, a power of two.
    pub team: usize,
    pub teams: usize,
    /// Whether the members of a team are neighbours; otherwise the teams are.
    pub is_team_dense: bool,
    /// The neighbouring results and steps that an invocation unrolls. One of the two is 1.
    pub result_width: usize,
    pub step_width: usize,
}

/// What one workgroup spends on a nest.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    /// Nanoseconds with a unit to itself, and those for which it keeps a unit busy.
    pub latency: f64,
    pub busy: f64,
    /// Trips of one invocation's loops.
    pub trips: f64,
}

impl Shape {
    pub fn new(nest: &Nest, dependence: &Dependence) -> Self {
        let (results, steps) = (result_loops(nest), step_loops(nest));
        let stride = |access: Access, id| dependence.stride(access.place, id).map(i64::abs);
        let varies = |access, id: usize| dependence.of_access(access) >> id & 1 == 1;
        let cost = |only_steps: bool| {
            let counts = |loops: LoopSet| !only_steps || loops & set_of(&steps) != 0;
            let terms =
                nest.terms.iter().enumerate().filter(|(id, _)| counts(dependence.of_term(*id)));
            let accesses = nest.accesses().filter(|&access| counts(dependence.of_access(access)));
            let combining = nest.fold.as_ref().map_or(0, |fold| fold.combiner.nodes().len());
            terms.map(|(_, term)| nest.term_cost(term)).sum::<u32>()
                + (3 * accesses.count() + combining) as u32
        };
        let step_cost = cost(true);
        let width = |id: usize| {
            let moving = nest.accesses().filter(|&access| varies(access, id)).collect_vec();
            let dense = moving.iter().filter(|&&access| stride(access, id) == Some(1)).count();
            let widest = moving.iter().map(|access| access.element.bytes()).max().unwrap_or(4);
            let most = (Machine::ACCESS_BYTES / widest).min(8);
            let unrolled = if steps.contains(&id) { step_cost } else { nest.cost() };
            let most = most.min((UNROLLED_COST / unrolled.max(1)).max(1) as usize);
            match 2 * dense > moving.len() && !nest.is_atomic {
                true => 1 << most.ilog2().min(nest.loops[id].extent.trailing_zeros()),
                false => 1,
            }
        };
        let tiny = results.last().map(|&id| nest.loops[id].extent).filter(|&extent| {
            nest.fold.is_some() && extent <= TINY && nest.cost() * extent as u32 <= UNROLLED_COST
        });
        let fastest = results.iter().rev().nth(usize::from(tiny.is_some())).copied();
        let along_steps = steps.last().is_some_and(|&step| {
            let Some(result) = fastest else { return true };
            let reach = |access, id| stride(access, id).unwrap_or(i64::MAX);
            let of_both = nest.accesses().filter(|&a| varies(a, step) && varies(a, result));
            let votes = of_both.map(|a| reach(a, result).cmp(&reach(a, step)) as i32);
            votes.sum::<i32>() > 0
        });
        let can_share = nest.fold.as_ref().is_some_and(|fold| fold.merge.is_some());
        Self {
            results: points(nest, &results),
            steps: points(nest, &steps),
            can_share,
            along_steps,
            result_width: tiny
                .or(results.last().filter(|_| !along_steps).map(|&id| width(id)))
                .unwrap_or(1),
            step_width: match steps.last() {
                Some(&id) if along_steps && tiny.is_none() && nest.fold.is_some() => width(id),
                _ => 1,
            },
            step_cost: step_cost.into(),
            result_cost: (cost(false) - step_cost).into(),
            hidden_trips: hidden_trips(nest),
        }
    }

    /// For a tile of `count` results.
    pub fn layout(&self, count: usize, invocations: usize) -> Layout {
        let is_shared = self.can_share && self.steps >= 8;
        let mut result_width = self.result_width;
        // Idle invocations are better used than wide accesses.
        let wanted = if is_shared { 8 } else { invocations };
        while result_width > 1
            && (!count.is_multiple_of(result_width)
                || !self.along_steps && count / result_width < wanted)
        {
            result_width = if result_width.is_power_of_two() { result_width / 2 } else { 1 };
        }
        let room = invocations / (count / result_width).next_power_of_two().min(invocations);
        let steps = self.steps / self.step_width;
        let team = match (is_shared, self.along_steps) {
            (false, _) => 1,
            // Eight neighbours read a whole line of the cache.
            (true, true) => room.max(8).min(steps.next_power_of_two()).min(invocations),
            (true, false) => room.min(1 << (steps / 4).ilog2()),
        };
        Layout {
            team,
            teams: invocations / team,
            is_team_dense: self.along_steps,
            result_width,
            step_width: self.step_width,
        }
    }

    /// `wait` is the time that a load takes.
    pub fn effort(&self, count: usize, invocations: usize, wait: f64) -> Effort {
        let Layout { team, teams, result_width, step_width, .. } = self.layout(count, invocations);
        let rounds = (count / result_width).div_ceil(teams) as f64;
        let trips = (self.steps / step_width).div_ceil(team) as f64;
        let unrolled = (result_width * step_width) as f64;
        let merging = f64::from(team.ilog2()) * result_width as f64;
        let instructions = trips * (4.0 + unrolled * self.step_cost)
            + result_width as f64 * self.result_cost
            + 5.0 * merging
            + 8.0;
        let active = ((count / result_width).min(teams) * team).next_multiple_of(32);
        Effort {
            latency: 100.0 + rounds * (wait * trips + 15.0 * merging + instructions),
            busy: rounds * instructions * active as f64 / Machine::THROUGHPUT,
            // The steps may be two loops or more, of which each is at least half of the next.
            trips: rounds * (2.0 + trips * (2.0 + unrolled * self.hidden_trips)),
        }
    }
}
