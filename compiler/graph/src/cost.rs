//! Counts a graph's arithmetic and memory traffic as written, before any fusion.

use ferrule_program::Cost;

use crate::{Graph, Op, Value};

impl Graph {
    pub fn cost(&self) -> Cost {
        let mut total = Cost::default();
        let count = |value: Value| self.ty(value).element_count() as f64;
        for node in self.nodes() {
            let region_runs = match &node.op {
                Op::Reduce { .. } => count(node.operands[0]),
                Op::Scatter { .. } => count(node.operands[node.results.len()]),
                Op::Repeat { count, .. } => *count as f64,
                _ => 1.0,
            };
            for inner in node.op.regions().into_iter().map(|region| region.cost()) {
                total.flops += inner.flops * region_runs;
                total.transcendentals += inner.transcendentals * region_runs;
                if matches!(node.op, Op::Repeat { .. } | Op::While { .. } | Op::Case(_)) {
                    total.bytes_accessed += inner.bytes_accessed * region_runs;
                }
            }
            match &node.op {
                Op::Constant(_) | Op::View(_) | Op::Reshape => continue,
                Op::Elementwise(op) if op.is_transcendental() => {
                    total.transcendentals += count(node.results[0])
                }
                Op::Elementwise(_) | Op::Scan { .. } => total.flops += count(node.results[0]),
                Op::Dot(contraction) => {
                    let extents = contraction
                        .extents(self.shape(node.operands[0]), self.shape(node.operands[1]));
                    total.flops +=
                        2.0 * extents.iter().map(|&extent| extent as f64).product::<f64>();
                }
                Op::Routine(routine) => total.flops += routine.flops(),
                _ => {}
            }
            let bytes = |value: Value| self.ty(value).bytes();
            let read = |&operand: &Value| {
                bytes(operand).min(bytes(self.as_view(operand).map_or(operand, |view| view.0)))
            };
            let moved = node
                .operands
                .iter()
                .map(read)
                .chain(node.results.iter().map(|&result| bytes(result)));
            total.bytes_accessed += moved.map(|bytes| bytes as f64).sum::<f64>();
        }
        total
    }
}
