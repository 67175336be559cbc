//! Moves what a loop computes anew on each trip to before the loop.

use super::control_flow::{Exit, Loop};
use crate::{Builder, Graph, Node, Op, Value};

/// Past this many elements, reading a value back costs more than a cheap operation does.
const LARGE: usize = 1 << 14;

pub(super) fn hoist_invariants(outer: &mut Builder, the_loop: &mut Loop) {
    let body = &the_loop.body;
    let hoisted = hoistable_values(body);
    if hoisted.is_empty() {
        return;
    }
    let computed = outer.inline(&body.extract_pure(&hoisted), &the_loop.operands);
    let old_count = the_loop.operands.len();
    the_loop.operands.extend(computed);

    let types = outer.types(&the_loop.operands);
    let with_new_parameters = |region: &Graph, replaced: &[Value]| {
        let mut inner = Builder::new(types.clone());
        let arguments: Vec<Value> = region.parameters().collect();
        let results = inner.inline_with(region, &arguments, |inner, node, operands| {
            let mut copies = inner.add(node.op.clone(), operands, &region.types(&node.results));
            for (copy, result) in copies.iter_mut().zip(&node.results) {
                if let Ok(at) = replaced.binary_search(result) {
                    *copy = Value((old_count + at) as u32);
                }
            }
            copies
        });
        inner.finish(&results)
    };
    the_loop.body = with_new_parameters(body, &hoisted);
    if let Exit::Unless(condition) = &mut the_loop.exit {
        *condition = with_new_parameters(condition, &[]);
    }
}

/// The invariant values that are worth keeping for the rest of the body to read, in order.
fn hoistable_values(body: &Graph) -> Vec<Value> {
    let mut invariant = vec![false; body.value_count()];
    invariant[body.results.len()..body.parameter_types().len()].fill(true);
    for node in body.nodes() {
        if node.operands.iter().all(|operand| invariant[operand.index()]) && always_ends(&node.op) {
            node.results.iter().for_each(|result| invariant[result.index()] = true);
        }
    }
    let mut read_inside = vec![false; body.value_count()];
    body.results.iter().for_each(|result| read_inside[result.index()] = true);
    let mut hoisted = Vec::new();
    for node in body.nodes().iter().rev() {
        let is_invariant = node.results.first().is_some_and(|result| invariant[result.index()]);
        let read = node.results.iter().rev().filter(|result| read_inside[result.index()]);
        if is_invariant && !is_cheaper_than_memory(body, node) {
            hoisted.extend(read);
        } else if !is_invariant || read.count() > 0 {
            node.operands.iter().for_each(|operand| read_inside[operand.index()] = true);
        }
    }
    hoisted.reverse();
    hoisted
}

/// Whether an operation may run although the loop never does.
fn always_ends(op: &Op) -> bool {
    !matches!(op, Op::Host { .. } | Op::While { .. })
        && !op.has_effects()
        && op.regions().iter().all(|region| region.nodes().iter().all(|node| always_ends(&node.op)))
}

fn is_cheaper_than_memory(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Constant(_) | Op::Iota(_) | Op::Undefined | Op::View(_) | Op::Reshape => true,
        Op::Elementwise(_) => {
            let (value, ty) = (node.results[0], graph.ty(node.results[0]));
            ty.element_count() > LARGE && 4 * bytes_behind(graph, value, 3) <= 3 * ty.bytes()
        }
        _ => false,
    }
}

/// The fewest bytes from which up to `depth` cheap operations make a value.
fn bytes_behind(graph: &Graph, value: Value, depth: usize) -> usize {
    let is_cheap = |node: &&Node| match node.op {
        Op::Elementwise(op) => depth > 0 && !op.is_transcendental(),
        _ => matches!(node.op, Op::View(_) | Op::Reshape),
    };
    let own = graph.ty(value).bytes();
    graph.definition(value).filter(is_cheap).map_or(own, |node| {
        let depth = depth - usize::from(matches!(node.op, Op::Elementwise(_)));
        own.min(node.operands.iter().map(|&x| bytes_behind(graph, x, depth)).sum())
    })
}
