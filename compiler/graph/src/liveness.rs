//! Which values of a graph are used.

use crate::{Graph, Node, Value, Values};

impl Graph {
    /// How many times each value is an operand or a result.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        let operands = self.nodes().iter().flat_map(|node| &node.operands);
        operands.chain(&self.results).for_each(|value| counts[value.index()] += 1);
        counts
    }

    /// Whether `results` or a side effect need each value.
    pub fn live_values(&self, results: &[Value]) -> Vec<bool> {
        self.needed_by(results, true)
    }

    /// The part of this graph that computes `results` and the side effects.
    pub fn extract(&self, results: &[Value]) -> Graph {
        self.slice_for(results, true)
    }

    /// The part of this graph that computes `results`.
    pub(crate) fn extract_pure(&self, results: &[Value]) -> Graph {
        self.slice_for(results, false)
    }

    fn needed_by(&self, results: &[Value], with_effects: bool) -> Vec<bool> {
        let mut live = vec![false; self.value_count()];
        results.iter().for_each(|result| live[result.index()] = true);
        for node in self.nodes().iter().rev() {
            if is_needed(node, &live, with_effects) {
                node.operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        live
    }

    fn slice_for(&self, results: &[Value], with_effects: bool) -> Graph {
        let live = self.needed_by(results, with_effects);
        let mut graph = Graph::new(self.parameter_types().to_vec());
        let mut copies: Vec<Value> = self.parameters().collect();
        for node in self.nodes() {
            if is_needed(node, &live, with_effects) {
                let operands: Values = node.operands.iter().map(|v| copies[v.index()]).collect();
                graph.origin = node.origin.clone();
                copies.extend(graph.push(node.op.clone(), &operands, &self.types(&node.results)));
            } else {
                copies.extend_from_slice(&node.results);
            }
        }
        graph.results = results.iter().map(|result| copies[result.index()]).collect();
        graph
    }
}

fn is_needed(node: &Node, live: &[bool], with_effects: bool) -> bool {
    node.results.iter().any(|result| live[result.index()])
        || (with_effects && node.op.has_effects())
}
