//! Loops and branches.

use std::sync::Arc;

use ferrule_graph::{Builder, ElementType, Elementwise, Op, TensorType, Value};

use super::{Closure, check_types};
use crate::error::{Result, ensure};

/// The two closures capture the same values.
pub(crate) fn while_loop(
    b: &mut Builder,
    carried: &[Value],
    condition: &Closure,
    body: &Closure,
) -> Result<Vec<Value>> {
    check_types(b, carried, condition.argument_types(), "the condition's arguments")?;
    check_types(b, carried, body.argument_types(), "the body's arguments")?;
    let (types, boolean) = (b.types(carried), TensorType::scalar(ElementType::Bool));
    check_types(&body.graph, &body.graph.results, &types, "the body's results")?;
    check_types(&condition.graph, &condition.graph.results, &[boolean], "the condition's results")?;
    let op = Op::While { condition: condition.graph.clone(), body: body.graph.clone() };
    Ok(b.add(op, &[carried, &body.captures].concat(), &types).to_vec())
}

/// The branches take no arguments and capture the same values. A boolean picks the first of two
/// when true; an `i32` picks by position.
pub(crate) fn case(b: &mut Builder, selector: Value, branches: &[Closure]) -> Result<Vec<Value>> {
    ensure!(!branches.is_empty(), "there are no branches");
    let types = branches[0].result_types();
    for branch in branches {
        ensure!(branch.argument_types().is_empty(), "a branch takes arguments");
        check_types(&branch.graph, &branch.graph.results, &types, "a branch's results")?;
    }
    let mut regions: Vec<_> = branches.iter().map(|branch| branch.graph.clone()).collect();
    let mut index = selector;
    if b.element(selector) == ElementType::Bool && regions.len() == 2 {
        index = b.convert(selector, ElementType::I32);
        regions.reverse();
    }
    check_types(b, &[index], &[TensorType::scalar(ElementType::I32)], "the selectors")?;
    Ok(b.add(Op::Case(regions), &[&[index], &branches[0].captures[..]].concat(), &types).to_vec())
}

/// Runs `body` `count` times. It is handed the step's number as an `i64` scalar, the carried
/// values and those that it only reads, and gives the next carried values.
pub(crate) fn repeat(
    b: &mut Builder,
    count: usize,
    carried: &[Value],
    read: &[Value],
    body: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if count == 0 {
        return Ok(carried.to_vec());
    }
    let operands = [&[b.splat(ElementType::I64, 0, &[])], carried, read].concat();
    let types = b.types(&operands);
    let mut inner = Builder::new(types.clone());
    let parameters: Vec<Value> = inner.parameters().collect();
    let (step, (carried, read)) = (parameters[0], parameters[1..].split_at(carried.len()));
    let one = inner.integer_like(step, 1);
    let mut results = vec![inner.binary(Elementwise::Add, step, one)];
    results.extend(body(&mut inner, step, carried, read)?);
    let op = Op::Repeat { count: count as u64, body: Arc::new(inner.finish(&results)) };
    Ok(b.add(op, &operands, &types[..results.len()])[1..].to_vec())
}
