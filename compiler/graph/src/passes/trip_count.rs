//! Recognises loops that count from one constant to another.

use super::control_flow::{Exit, Loop};
use crate::{Comparison, Elementwise, Graph, Op, Value};

pub(super) fn trip_count(outer: &Graph, the_loop: &Loop) -> Option<u64> {
    let Exit::Unless(condition) = &the_loop.exit else { return None };
    let (counter, limit) =
        with_constant(condition, condition.results[0], Elementwise::Compare(Comparison::Lt))?;
    let next = *the_loop.body.results.get(counter.index())?;
    let (stepped, step) = with_constant(&the_loop.body, next, Elementwise::Add)?;
    let start = outer.splat_integer(the_loop.operands[counter.index()])?;
    // A larger step could wrap around past the limit.
    let counts = stepped == counter && step == 1 && !condition.has_effects();
    counts.then(|| (limit - start).max(0) as u64)
}

/// The operands of `value`, if it is `op` of something and an integer constant.
pub(super) fn with_constant(graph: &Graph, value: Value, op: Elementwise) -> Option<(Value, i128)> {
    let node = graph.definition(value).filter(|node| node.op == Op::Elementwise(op))?;
    Some((node.operands[0], graph.splat_integer(node.operands[1])?))
}
