//! The tasks of the operations that work on whole buffers: loops, branches and calls.

use ferrule_graph::{Graph, Node, Op, Region, Value};
use itertools::Itertools;

use super::{Fuser, Step, fuse};
use crate::task::{Buffer, Task};

impl Fuser<'_> {
    pub(super) fn opaque(&mut self, node: &Node) {
        let results = node.results.iter().map(|&result| self.buffer(result)).collect_vec();
        // For each operand, the result whose buffer starts as a copy of it and is updated in place.
        let updated: Vec<Option<usize>> = match &node.op {
            Op::While { .. } | Op::Repeat { .. } => {
                (0..node.operands.len()).map(|k| (k < results.len()).then_some(k)).collect()
            }
            Op::Case(branches) => [None].into_iter().chain(updated_by_branches(branches)).collect(),
            _ => vec![None; node.operands.len()],
        };
        let operand = |(&value, updated): (&Value, &Option<usize>)| {
            updated.map_or_else(|| self.whole(value), |k| results[k])
        };
        let operands = node.operands.iter().zip(&updated).map(operand).collect_vec();
        let task = self.task(&node.op, operands, results.clone());
        self.push(Step::Task(task));
        for (&value, updated) in node.operands.iter().zip(updated).rev() {
            updated.into_iter().for_each(|k| self.initialize(results[k], value));
        }
    }

    fn task(&mut self, op: &Op, operands: Vec<Buffer>, results: Vec<Buffer>) -> Task {
        let (buffers, is_for_gpu) = (&mut *self.buffers, self.is_for_gpu);
        match op {
            Op::Repeat { count, body } => Task::Repeat {
                count: *count,
                body: fuse(body, &operands, &results, buffers, is_for_gpu),
            },
            Op::While { condition, body } => {
                let predicate = buffers.temporary(1);
                let condition = fuse(condition, &operands, &[predicate], buffers, is_for_gpu);
                Task::While {
                    condition,
                    predicate,
                    body: fuse(body, &operands, &results, buffers, is_for_gpu),
                }
            }
            Op::Case(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| fuse(branch, &operands[1..], &results, buffers, is_for_gpu));
                Task::Case { index: operands[0], branches: branches.collect() }
            }
            Op::Routine(routine) => Task::Routine { routine: routine.clone(), operands, results },
            Op::Host { call, operand_types, result_types, .. } => Task::Host {
                call: call.clone(),
                operands: operands.into_iter().zip(operand_types.iter().cloned()).collect(),
                results: results.into_iter().zip(result_types.iter().cloned()).collect(),
            },
            _ => unreachable!("{op:?} has a nest"),
        }
    }
}

/// For each parameter of some branches, a result that one of them makes by updating it.
fn updated_by_branches(branches: &[Region]) -> Vec<Option<usize>> {
    let mut updated = vec![None; branches[0].parameter_types().len()];
    for result in 0..branches[0].results.len() {
        let mut origins =
            branches.iter().map(|branch| origin(branch, branch.results[result]).index());
        if let Some(parameter) = origins.find(|&origin| updated.get(origin) == Some(&None)) {
            updated[parameter] = Some(result);
        }
    }
    updated
}

/// The value that a chain of in-place updates started from.
fn origin(graph: &Graph, value: Value) -> Value {
    let value = graph.before_reshapes(value);
    let Some(node) = graph.definition(value) else { return value };
    let result = value.index() - node.results[0].index();
    let operand = match &node.op {
        Op::Scatter { .. } | Op::While { .. } | Op::Repeat { .. } => Some(result),
        Op::Case(branches) => {
            updated_by_branches(branches).iter().position(|&k| k == Some(result)).map(|at| at + 1)
        }
        _ => None,
    };
    operand.map_or(value, |operand| origin(graph, node.operands[operand]))
}
