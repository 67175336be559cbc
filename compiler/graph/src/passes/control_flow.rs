//! Narrows loops and branches to what they need: constants move in, and dead values drop out.

use std::sync::Arc;

use itertools::Itertools;

use super::counters::use_counters;
use super::hoist::hoist_invariants;
use super::trip_count::trip_count;
use crate::{Builder, Graph, Op, Region, Value, Values};

/// A loop apart from the graph that holds it. Its regions take `operands`, the carried ones first.
pub(super) struct Loop {
    pub operands: Vec<Value>,
    pub body: Graph,
    pub exit: Exit,
}

pub(super) enum Exit {
    After(u64),
    Unless(Graph),
}

/// Copies `graph` into `builder`, optimising each region on the way.
pub(super) fn copy_optimized(
    builder: &mut Builder,
    graph: &Graph,
    arguments: &[Value],
) -> Vec<Value> {
    let uses = graph.use_counts();
    builder.inline_with(graph, arguments, |builder, node, operands| {
        let needed: Vec<bool> =
            node.results.iter().map(|result| uses[result.index()] > 0).collect();
        let types = graph.types(&node.results);
        let (body, exit) = match &node.op {
            Op::While { condition, body } => (body, Exit::Unless(Graph::clone(condition))),
            Op::Repeat { count, body } => (body, Exit::After(*count)),
            Op::Case(branches) => return copy_case(builder, branches, operands, &needed),
            op => return builder.add(op.clone(), operands, &types),
        };
        copy_loop(
            builder,
            Loop { operands: operands.to_vec(), body: Graph::clone(body), exit },
            &needed,
        )
    })
}

/// How the parameters of a region follow from a new list of operands.
struct Rebinding<'a> {
    outer: &'a Graph,
    operands: Vec<Value>,
    /// For each old parameter, the new one that it is, or else the outer value to rebuild inside.
    parameters: Vec<Result<usize, Value>>,
}

impl<'a> Rebinding<'a> {
    /// Keeps the operands at `carried` first, and passes the rest that are `used` at most once.
    fn new(outer: &'a Graph, old: &[Value], carried: &[usize], used: &[bool]) -> Self {
        let mut operands: Vec<Value> = carried.iter().map(|&index| old[index]).collect();
        let rest = (0..old.len()).filter(|index| used[*index] && !carried.contains(index));
        operands.extend(rest.filter_map(|index| Self::source(outer, old[index])).unique());
        let parameter = |index| carried.iter().position(|&c| c == index).ok_or(old[index]);
        Self { outer, operands, parameters: (0..old.len()).map(parameter).collect() }
    }

    /// What must be passed for a region to have `value`: broadcasts, counters and constants are
    /// cheaper to make again.
    fn source(outer: &Graph, value: Value) -> Option<Value> {
        let Some(node) = outer.definition(value) else { return Some(value) };
        let count = |value| outer.ty(value).element_count();
        match node.op {
            Op::Iota(_) => None,
            Op::Constant(_) if count(value) <= 1 => None,
            Op::View(_) if count(node.operands[0]) < count(value).max(2) => {
                Self::source(outer, node.operands[0])
            }
            _ => Some(value),
        }
    }

    fn rebuild(&self, inner: &mut Builder, value: Value, first_invariant: usize) -> Value {
        let ty = self.outer.ty(value);
        if let Some(at) = self.operands[first_invariant..].iter().position(|&v| v == value) {
            return Value((first_invariant + at) as u32);
        }
        match self.outer.definition(value) {
            Some(node) if Self::source(self.outer, value) != Some(value) => {
                let rebuilt = |&operand| self.rebuild(inner, operand, first_invariant);
                let operands: Values = node.operands.iter().map(rebuilt).collect();
                inner.add_one(node.op.clone(), &operands, ty.clone())
            }
            // The region does not use it.
            _ => inner.splat(ty.element, 0, &ty.shape),
        }
    }

    /// `region` on the new operands, with `copy` to bring its nodes across.
    fn apply(
        &self,
        region: &Graph,
        copy: fn(&mut Builder, &Graph, &[Value]) -> Vec<Value>,
    ) -> Graph {
        let mut inner = Builder::new(self.outer.types(&self.operands));
        let carried = self.parameters.iter().flatten().count();
        let argument = |parameter: &Result<usize, Value>| match *parameter {
            Ok(index) => Value(index as u32),
            Err(value) => self.rebuild(&mut inner, value, carried),
        };
        let arguments: Vec<Value> = self.parameters.iter().map(argument).collect();
        let results = copy(&mut inner, region, &arguments);
        inner.finish(&results)
    }
}

fn pick(values: &[Value], indices: &[usize]) -> Vec<Value> {
    indices.iter().map(|&index| values[index]).collect()
}

impl Loop {
    /// Drops the carries that nothing needs and stops carrying those that never change. Gives the
    /// old index of each carry that is left.
    fn narrow(
        &mut self,
        outer: &Graph,
        needed: &[bool],
        copy: fn(&mut Builder, &Graph, &[Value]) -> Vec<Value>,
    ) -> Vec<usize> {
        let mut used = match &self.exit {
            Exit::Unless(condition) => condition.live_values(&condition.results),
            Exit::After(_) => Vec::new(),
        };
        used.resize(self.operands.len(), false);
        let changes = |index: usize| self.body.results[index] != Value(index as u32);
        let mut carried: Vec<usize> =
            (0..needed.len()).filter(|&i| needed[i] && changes(i)).collect();
        loop {
            let live = self.body.live_values(&pick(&self.body.results, &carried));
            used.iter_mut().zip(live).for_each(|(used, live)| *used |= live);
            let wanted = (0..needed.len()).filter(|&i| (needed[i] || used[i]) && changes(i));
            let wanted: Vec<usize> = wanted.collect();
            if std::mem::replace(&mut carried, wanted).len() == carried.len() {
                break;
            }
        }
        let rebinding = Rebinding::new(outer, &self.operands, &carried, &used);
        self.body = rebinding.apply(&self.body.extract(&pick(&self.body.results, &carried)), copy);
        if let Exit::Unless(condition) = &mut self.exit {
            *condition = rebinding.apply(condition, copy);
        }
        self.operands = rebinding.operands;
        carried
    }
}

fn copy_loop(builder: &mut Builder, mut the_loop: Loop, needed: &[bool]) -> Values {
    // A carry that is dropped is either its initial value or unused.
    let mut results: Values = the_loop.operands[..needed.len()].into();
    let first = the_loop.narrow(builder, needed, copy_optimized);
    if let Some(count) = trip_count(builder, &the_loop) {
        the_loop.exit = Exit::After(count);
    }
    use_counters(builder, &mut the_loop);
    hoist_invariants(builder, &mut the_loop);
    let needed: Vec<bool> = first.iter().map(|&index| needed[index]).collect();
    let second = the_loop.narrow(builder, &needed, Builder::inline);

    let types = builder.types(&the_loop.operands[..second.len()]);
    let body = Arc::new(the_loop.body);
    let op = match the_loop.exit {
        Exit::After(count) => Op::Repeat { count, body },
        Exit::Unless(condition) => Op::While { condition: Arc::new(condition), body },
    };
    for (index, result) in second.into_iter().zip(builder.add(op, &the_loop.operands, &types)) {
        results[first[index]] = result;
    }
    results
}

fn copy_case(
    builder: &mut Builder,
    branches: &[Region],
    operands: &[Value],
    needed: &[bool],
) -> Values {
    let (index, arguments) = (operands[0], &operands[1..]);
    let passed_through = |result: usize| {
        let same = branches.iter().map(|branch| branch.results[result]).all_equal_value();
        arguments.get(same.ok()?.index()).copied()
    };
    // The index stands in for the results that nothing uses.
    let mut results: Values =
        (0..needed.len()).map(|r| passed_through(r).unwrap_or(index)).collect();
    let kept: Vec<usize> =
        (0..needed.len()).filter(|&r| needed[r] && passed_through(r).is_none()).collect();

    let branches: Vec<Graph> =
        branches.iter().map(|b| b.extract(&pick(&b.results, &kept))).collect();
    let live: Vec<Vec<bool>> = branches.iter().map(|b| b.live_values(&b.results)).collect();
    let used: Vec<bool> = (0..arguments.len()).map(|i| live.iter().any(|live| live[i])).collect();
    let rebinding = Rebinding::new(builder, arguments, &[], &used);
    let branches: Vec<Region> =
        branches.iter().map(|branch| Arc::new(rebinding.apply(branch, copy_optimized))).collect();

    let operands = [&[index], &rebinding.operands[..]].concat();
    let types = branches[0].types(&branches[0].results);
    for (result, value) in kept.into_iter().zip(builder.add(Op::Case(branches), &operands, &types))
    {
        results[result] = value;
    }
    results
}
