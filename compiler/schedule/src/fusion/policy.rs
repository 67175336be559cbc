//! Chooses between computing a value again and storing it, and where to compute one that is stored.

use ferrule_graph::{Elementwise, Graph, Node, Op, Value};
use ferrule_kernel::{Atom, Index, Symbol};

use super::draft::{Draft, Purpose};
use super::inline::reachable_parts;
use super::{Fuser, Request, StepId};
use crate::elementwise;
use crate::nest::LoopSet;

/// What a store and the load after it cost, in instructions.
const ROUND_TRIP: f64 = 8.0;
/// A code generator's time grows faster than a block's size, so no nest grows much past this.
const NEST_BUDGET: u32 = 600;
/// Each buffer is a parameter of a GPU's kernel, which can have only so many.
const MOST_GPU_LOADS: usize = 300;
/// Up to this many elements, sharing a nest saves more in code than it can cost in locality.
const SMALL: usize = 4096;
/// An inner loop this long hides what is computed once outside it.
const LONG_LOOP: f64 = 128.0;
/// On a GPU, a launch is worth this many more instructions written, and this many more run.
const LAUNCH_CODE: f64 = 64.0;
const LAUNCH_WORK: f64 = 2e7;

/// Arithmetic on counters is always inlined up to this depth, since it folds into one index.
const DEEPEST_INDEX: u8 = 12;

pub(super) struct Policy {
    /// How many operations lie between each value and the counters and constants that it is made of.
    index_depth: Vec<u8>,
    /// What it costs to compute an element of each value from those that will be stored, beyond
    /// the one load that reading it back would take.
    extra_cost: Vec<f64>,
    /// For each value, the position of the last node that could update it in place.
    overwritten_at: Vec<Option<usize>>,
}

/// How many elements a reduction or a contraction combines into each of its results.
fn combined_count(graph: &Graph, node: &Node) -> usize {
    match &node.op {
        Op::Reduce { axes, .. } => {
            axes.iter().map(|&axis| graph.shape(node.operands[0])[axis]).product()
        }
        Op::Dot(contraction) => {
            let extents =
                contraction.extents(graph.shape(node.operands[0]), graph.shape(node.operands[1]));
            extents[graph.ty(node.results[0]).rank()..].iter().product()
        }
        _ => 1,
    }
}

/// Whether one element of a node's result takes only a few elements of its operands.
pub(super) fn can_inline(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Constant(literal) => {
            !literal.0.is_empty() && graph.ty(node.results[0]).element_count() == 1
        }
        Op::Iota(_) | Op::Undefined | Op::Elementwise(_) | Op::View(_) | Op::Reshape => true,
        Op::Pad(_) | Op::Concatenate(_) | Op::Gather(_) => true,
        Op::Reduce { .. } | Op::Dot(_) => {
            node.results.len() == 1 && combined_count(graph, node) <= 4
        }
        _ => false,
    }
}

fn is_index_arithmetic(graph: &Graph, node: &Node) -> bool {
    use Elementwise::{Add, Convert, Mul, ShiftLeft, ShiftRightLogical, Sub};
    graph.ty(node.results[0]).element.is_integer()
        && match node.op {
            Op::Iota(_) | Op::Constant(_) | Op::View(_) | Op::Reshape => true,
            Op::Elementwise(Add | Sub | Convert(_)) => true,
            Op::Elementwise(Mul | ShiftLeft | ShiftRightLogical) => {
                graph.splat_bits(node.operands[1]).is_some()
            }
            _ => false,
        }
}

impl Policy {
    pub fn new(graph: &Graph) -> Self {
        let uses = graph.use_counts();
        let mut extra_cost = vec![0.0; graph.value_count()];
        let mut index_depth = vec![u8::MAX; graph.value_count()];
        let mut overwritten_at = vec![None; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate() {
            let overwritten = match node.op {
                Op::Scatter { .. } | Op::While { .. } | Op::Repeat { .. } => node.results.len(),
                Op::Case(_) => node.operands.len(),
                _ => 0,
            };
            for &operand in &node.operands[..overwritten] {
                overwritten_at[graph.before_reshapes(operand).index()] = Some(position);
            }
            if !can_inline(graph, node) {
                continue;
            }
            let result = node.results[0].index();
            if is_index_arithmetic(graph, node) {
                let deepest =
                    node.operands.iter().map(|operand| index_depth[operand.index()]).max();
                index_depth[result] = deepest.unwrap_or(0).saturating_add(1);
            }
            if index_depth[result] <= DEEPEST_INDEX {
                continue;
            }
            let read = |&operand: &Value| match extra_cost[operand.index()] {
                _ if graph.splat_bits(operand).is_some() => 0.0,
                cost if cost > ROUND_TRIP && uses[operand.index()] > 1 => 1.0,
                cost => cost + 1.0,
            };
            let own = match node.op {
                Op::Elementwise(op) => {
                    elementwise::cost(op, graph.ty(node.operands[op.arity() - 1]).element).into()
                }
                Op::Constant(_) | Op::View(_) | Op::Reshape => 0.0,
                _ => 1.0,
            };
            let once = own + node.operands.iter().map(read).sum::<f64>();
            extra_cost[result] = (once * combined_count(graph, node) as f64 - 1.0).max(0.0);
        }
        Self { index_depth, extra_cost, overwritten_at }
    }
}

impl Fuser<'_> {
    fn asking(&self, request: &Request) -> &Draft {
        self.draft_at(request.step).expect("only nests make requests")
    }

    fn has_room(&self, draft: &Draft) -> bool {
        draft.cost < NEST_BUDGET && (!self.is_for_gpu || draft.loads() < MOST_GPU_LOADS)
    }

    pub(super) fn should_inline(&self, value: Value) -> bool {
        let (graph, requests) = (self.graph, &self.requests[value.index()]);
        let node = graph.definition(value).expect("parameters are stored");
        if requests.is_empty() {
            return true;
        }
        if self.would_outlive_its_source(node, requests) {
            return false;
        }
        match node.op {
            Op::View(_) | Op::Reshape => return true,
            _ if self.policy.index_depth[value.index()] <= DEEPEST_INDEX => return true,
            Op::Elementwise(Elementwise::Convert(_)) if self.widens_factors(node, requests) => {
                return true;
            }
            Op::Concatenate(axis) if !self.is_cheap_to_choose(node, axis) => return false,
            _ => {}
        }
        let extra_cost = self.policy.extra_cost[value.index()];
        let evaluations: f64 = requests.iter().map(|request| self.evaluations(request)).sum();
        let repeats = (evaluations / graph.ty(value).element_count() as f64)
            .max(requests.len() as f64 / 4.0)
            - 1.0;
        let fits = requests.iter().all(|request| self.has_room(self.asking(request)));
        fits && (repeats * extra_cost.max(0.5) <= ROUND_TRIP
            || self.is_for_gpu && self.saves_a_launch(node, requests, extra_cost, evaluations))
    }

    /// Whether a GPU should compute a value again, though a processor would store it.
    fn saves_a_launch(
        &self,
        node: &Node,
        requests: &[Request],
        extra_cost: f64,
        evaluations: f64,
    ) -> bool {
        let is_factor = |request: &Request| {
            let draft = self.asking(request);
            draft.purpose == Purpose::Exclusive && draft.nest.fold.is_some()
        };
        let bytes = |value| self.graph.ty(value).element.bytes();
        let only_fetches = match node.op {
            Op::Elementwise(Elementwise::Convert(to)) => bytes(node.operands[0]) < to.bytes(),
            _ => matches!(node.op, Op::Pad(_)),
        };
        // A product fetches its factors once for a whole tile, but has no time for much arithmetic.

        let most_code = if requests.iter().any(is_factor) { ROUND_TRIP } else { LAUNCH_CODE };
        only_fetches && requests.iter().all(is_factor)
            || extra_cost * requests.len() as f64 <= most_code
                && extra_cost * evaluations <= LAUNCH_WORK
    }

    /// Whether a conversion only widens the factors of contractions, whose schedules would rather
    /// have them narrow. A convolution's windows are the exception: they would repeat it.
    fn widens_factors(&self, node: &Node, requests: &[Request]) -> bool {
        let (from, to) = (self.graph.ty(node.operands[0]), self.graph.ty(node.results[0]));
        let is_factor = |request: &Request| {
            let draft = self.asking(request);
            let loops = draft.loops_of(&draft.point(request.point).indices);
            draft.purpose == Purpose::Exclusive
                && draft.nest.fold.is_some()
                && draft.nest.points_of(loops) <= to.element_count() as f64
        };
        from.element.bytes() <= 2 && to.element.bytes() == 4 && requests.iter().all(is_factor)
    }

    /// Whether inlining would read part of a buffer after its update, and so force a copy of all.
    fn would_outlive_its_source(&self, node: &Node, requests: &[Request]) -> bool {
        let (Op::View(_) | Op::Gather(_)) = node.op else { return false };
        let source = self.graph.before_reshapes(node.operands[0]);
        let is_part = self.graph.ty(node.results[0]).bytes() < self.graph.ty(source).bytes();
        self.policy.overwritten_at[source.index()].is_some_and(|at| {
            is_part
                && self.position < at
                && requests.iter().any(|request| self.steps[request.step].0 >= at)
        })
    }

    /// An inlined concatenation evaluates every part in reach at every element.
    fn is_cheap_to_choose(&self, node: &Node, axis: usize) -> bool {
        self.requests[node.results[0].index()].iter().all(|request| {
            let point = self.asking(request).point(request.point);
            let parts = reachable_parts(self.graph, &node.operands, axis, &point.indices[axis]);
            let cost: f64 =
                parts.iter().map(|(part, _)| self.policy.extra_cost[part.index()] + 2.0).sum();
            parts.len() <= 1 || cost <= ROUND_TRIP
        })
    }

    /// How many times a nest would compute the element that it asks for.
    fn evaluations(&self, request: &Request) -> f64 {
        let draft = self.asking(request);
        let loops = draft.loops_of(&draft.point(request.point).indices);
        let enclosing = LoopSet::MAX.checked_shr(loops.leading_zeros()).unwrap_or(0);
        let is_hoisted =
            draft.purpose != Purpose::Exclusive && draft.nest.points_of(!enclosing) >= LONG_LOOP;
        if loops == 0 || is_hoisted { draft.nest.points_of(enclosing) } else { draft.nest.points() }
    }

    /// Whether a value that `step` computes is there in time for all that read it, but `except`.
    fn is_in_time(&self, value: Value, step: StepId, except: Option<usize>) -> bool {
        let mut others =
            self.requests[value.index()].iter().enumerate().filter(|(at, _)| Some(*at) != except);
        self.draft_at(step)
            .is_some_and(|draft| draft.purpose != Purpose::Exclusive && self.has_room(draft))
            && self.first_whole_use[value.index()].is_none_or(|whole| whole < step)
            && others.all(|(_, other)| other.step < step)
    }

    /// The request, if any, whose nest meets each element of a value once, before all others do.
    pub(super) fn hosting_request(&self, value: Value) -> Option<usize> {
        let requests = self.requests[value.index()].iter().enumerate();
        let (at, request) = requests.max_by_key(|(_, request)| request.step)?;
        let node = self.graph.definition(value)?;
        let draft = self.asking(request);
        let point = draft.point(request.point);
        let offset = Index::ravel(&point.indices, self.graph.shape(value));
        let is_exact = draft.nest.points() == self.graph.ty(value).element_count() as f64;
        let suits = is_exact && point.guard.is_none() && walks_in_order(&offset, draft);
        (suits
            && self.is_in_time(value, request.step, Some(at))
            && !self.would_outlive_its_source(node, &[*request]))
        .then_some(at)
    }

    /// A recent nest of the same shape that is worth adding a node's result to.
    pub(super) fn sibling(&self, node: &Node) -> Option<StepId> {
        let value = node.results[0];
        let purpose = Purpose::Map(self.graph.shape(value).into());
        let recent = (0..self.steps.len())
            .rev()
            .take(16)
            .map_while(|step| Some((step, self.draft_at(step)?)));
        let is_small = self.graph.ty(value).element_count() <= SMALL;
        let mut candidates =
            recent.filter(|(_, draft)| draft.purpose == purpose && draft.nest.stores.len() < 12);
        let suits = |step| {
            let request = Request { step, point: Draft::OWN_POINT, term: 0 };
            self.is_in_time(value, step, None)
                && !self.would_outlive_its_source(node, &[request])
                && (is_small || self.shares_input(node, step, 3))
        };
        candidates.find(|(step, _)| suits(*step)).map(|(step, _)| step)
    }

    /// Whether a nest already asks for something that `node` needs, `depth` operations back.
    fn shares_input(&self, node: &Node, step: StepId, depth: usize) -> bool {
        matches!(node.op, Op::Elementwise(_))
            && node.operands.iter().any(|&operand| {
                let producer = self.graph.definition(operand);
                let is_asked = self.requests[operand.index()]
                    .iter()
                    .any(|r| r.step == step && r.point == Draft::OWN_POINT);
                (is_asked && self.graph.as_view(operand).is_none())
                    || (depth > 1
                        && producer.is_some_and(|node| self.shares_input(node, step, depth - 1)))
            })
    }
}

/// Whether an offset counts through a nest's points in the order of its loops.
fn walks_in_order(offset: &Index, draft: &Draft) -> bool {
    let mut stride = 1;
    let is_next = |(atom, coefficient): &(Atom, i64)| match *atom {
        Atom::Symbol { symbol: Symbol::Loop(_), extent } => {
            stride *= extent;
            coefficient * extent == stride
        }
        _ => false,
    };
    offset.constant() == 0
        && offset.terms().len() == draft.nest.loops.len()
        && offset.terms().iter().rev().all(is_next)
}
