//! Uses what a counted loop knows of its counters.
//!
//! A scan wraps and clamps its counter before each use, and fills its outputs with zeros before it
//! overwrites them. Neither is needed.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::control_flow::{Exit, Loop};
use super::trip_count::with_constant;
use crate::{AffineIndex, Builder, Comparison, Elementwise, Graph, Op, TensorType, Value};

/// An integer that is `first` on a loop's first trip, and grows by `step` on each.
#[derive(Clone, Copy, PartialEq)]
struct Progression {
    first: i128,
    step: i128,
}

struct Counters {
    trips: i128,
    known: FxHashMap<Value, Progression>,
}

pub(super) fn use_counters(outer: &mut Builder, the_loop: &mut Loop) {
    let (Exit::After(trips @ 1..), body) = (&the_loop.exit, &the_loop.body) else { return };
    let mut counters = Counters { trips: (*trips).into(), known: FxHashMap::default() };
    for (carry, &next) in body.parameters().zip(&body.results) {
        let step = with_constant(body, next, Elementwise::Add).filter(|stepped| stepped.0 == carry);
        if let Some((first, (_, step))) =
            outer.splat_integer(the_loop.operands[carry.index()]).zip(step)
        {
            counters.learn(carry, Progression { first, step }, body.ty(carry));
        }
    }
    let mut inner = Builder::new(body.parameter_types().to_vec());
    let parameters: Vec<Value> = body.parameters().collect();
    let results = inner.inline_with(body, &parameters, |inner, node, operands| {
        if let Some(settled) = counters.settle(inner, &node.op, operands) {
            return smallvec![settled];
        }
        let copies = inner.add(node.op.clone(), operands, &body.types(&node.results));
        copies.iter().for_each(|&copy| counters.follow(inner, copy));
        copies
    });
    let uses = body.use_counts();
    for (carry, &next) in parameters.into_iter().zip(&results) {
        if uses[carry.index()] == 1
            && uses[body.results[carry.index()].index()] == 1
            && counters.overwrites(&inner, carry, next)
        {
            the_loop.operands[carry.index()] =
                outer.add_one(Op::Undefined, &[], body.ty(carry).clone());
        }
    }
    the_loop.body = inner.finish(&results);
}

impl Counters {
    fn of(&self, graph: &Graph, value: Value) -> Option<Progression> {
        let constant = graph.splat_integer(value).map(|first| Progression { first, step: 0 });
        constant.or_else(|| self.known.get(&value).copied())
    }

    fn range(&self, Progression { first, step }: Progression) -> (i128, i128) {
        let last = first.saturating_add(step.saturating_mul(self.trips - 1));
        (first.min(last), first.max(last))
    }

    /// Notes a progression, if it stays among the values that any 32-bit integer has.
    fn learn(&mut self, value: Value, progression: Progression, ty: &TensorType) {
        let (low, high) = self.range(progression);
        let least = if ty.element.is_signed() { i32::MIN } else { 0 };
        if ty.element.bits() >= 32 && low >= least.into() && high <= i32::MAX.into() {
            self.known.insert(value, progression);
        }
    }

    fn follow(&mut self, graph: &Graph, value: Value) {
        let Some(node) = graph.definition(value).filter(|_| graph.ty(value).element.is_integer())
        else {
            return;
        };
        let Some(operands) =
            node.operands.iter().map(|&x| self.of(graph, x)).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let (first, step) = match (&node.op, &operands[..]) {
            (Op::View(_) | Op::Reshape | Op::Elementwise(Elementwise::Convert(_)), [x]) => {
                (x.first, x.step)
            }
            (Op::Elementwise(Elementwise::Add), [x, y]) => (x.first + y.first, x.step + y.step),
            (Op::Elementwise(Elementwise::Sub), [x, y]) => (x.first - y.first, x.step - y.step),
            _ => return,
        };
        self.learn(value, Progression { first, step }, graph.ty(value));
    }

    /// The result of a comparison or a clamp, if it comes out the same on every trip.
    fn settle(&self, inner: &mut Builder, op: &Op, operands: &[Value]) -> Option<Value> {
        let (&Op::Elementwise(op), &[x, y]) = (op, operands) else { return None };
        let (a, b) = (self.of(inner, x)?, self.of(inner, y)?);
        let (least, most) =
            self.range(Progression { first: a.first - b.first, step: a.step - b.step });
        match op {
            Elementwise::Max | Elementwise::Min if least >= 0 || most <= 0 => {
                Some(if (least >= 0) == (op == Elementwise::Max) { x } else { y })
            }
            Elementwise::Compare(Comparison::Lt) if least >= 0 || most < 0 => {
                Some(inner.splat(crate::ElementType::Bool, (most < 0).into(), &inner.dims(x)))
            }
            _ => None,
        }
    }

    /// Whether `next` is `carry` with one slice replaced, and the trips replace every slice.
    fn overwrites(&self, graph: &Graph, carry: Value, next: Value) -> bool {
        let Some(node) = graph.definition(next) else { return false };
        let (Op::Scatter { addressing, combiner: None }, [target, update, starts @ ..]) =
            (&node.op, &node.operands[..])
        else {
            return false;
        };
        let (shape, window) = (graph.shape(carry), graph.shape(*update));
        let map = addressing.map.normalized(window);
        let start = |axis| match addressing.axes.iter().position(|&each| each == axis) {
            Some(at) => self.of(graph, starts[at]),
            None => Some(Progression { first: 0, step: 0 }),
        };
        let is_swept = |axis: usize| {
            map.0[axis] == AffineIndex::default()
                && start(axis).is_some_and(|start| {
                    start.step.abs() == 1 && self.range(start) == (0, shape[axis] as i128 - 1)
                })
        };
        let is_whole = |axis: usize| {
            let covers = map.0[axis].range(window) == (0, shape[axis] as i64 - 1)
                && map.0[axis].terms.iter().all(|term| term.1 == 1);
            covers && start(axis) == Some(Progression { first: 0, step: 0 })
        };
        let Some(swept) = (0..shape.len()).find(|&axis| is_swept(axis)) else { return false };
        let is_slice =
            graph.ty(*update).element_count() * shape[swept] == graph.ty(carry).element_count();
        *target == carry
            && node.results.len() == 1
            && is_slice
            && (0..shape.len()).all(|axis| axis == swept || is_whole(axis))
    }
}
