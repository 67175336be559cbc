//! Builds a graph, simplifying and sharing as it goes.

use std::ops::Deref;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Graph, Op, Origin, TensorType, Value, Values};

type NodeKey = (Op, Values, SmallVec<[TensorType; 1]>);

/// Trusts its caller: the operands of each operation must be as [`Op`] describes them.
pub struct Builder {
    graph: Graph,
    shared: FxHashMap<NodeKey, Values>,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    pub fn new(parameters: Vec<TensorType>) -> Self {
        Self { graph: Graph::new(parameters), shared: FxHashMap::default() }
    }

    /// Values equal to the results of an operation, which have the given types.
    pub fn add(&mut self, op: Op, operands: &[Value], types: &[TensorType]) -> Values {
        if let Some(simpler) = self.simplify(&op, operands, types) {
            return simpler;
        }
        if op.has_effects() {
            return self.graph.push(op, operands, types);
        }
        let entry = self.shared.entry((op, operands.into(), types.into()));
        entry.or_insert_with_key(|key| self.graph.push(key.0.clone(), operands, types)).clone()
    }

    /// [`Self::add`] for an operation with one result.
    pub fn add_one(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        self.add(op, operands, &[ty])[0]
    }

    /// Copies a graph in, with `arguments` for its parameters, and gives its results.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Vec<Value> {
        self.inline_with(graph, arguments, |builder, node, operands| {
            builder.add(node.op.clone(), operands, &graph.types(&node.results))
        })
    }

    /// Names the operations that are added from now on.
    pub fn set_origin(&mut self, origin: Origin) {
        self.graph.origin = origin;
    }

    /// [`Self::inline`] for a function, whose operations are named within the current origin.
    pub fn call(&mut self, function: &Graph, arguments: &[Value]) -> Vec<Value> {
        let caller = self.graph.origin.clone();
        self.inline_with(function, arguments, |builder, node, operands| {
            builder.set_origin(caller.join(&node.origin));
            builder.add(node.op.clone(), operands, &function.types(&node.results))
        })
    }

    /// [`Self::inline`], with `copy` making the stand-ins for each node's results from those of
    /// its operands.
    pub fn inline_with(
        &mut self,
        graph: &Graph,
        arguments: &[Value],
        mut copy: impl FnMut(&mut Self, &crate::Node, &[Value]) -> Values,
    ) -> Vec<Value> {
        let mut copies = arguments.to_vec();
        let outer = self.graph.origin.clone();
        for node in graph.nodes() {
            self.graph.origin = if node.origin.0.is_some() { &node.origin } else { &outer }.clone();
            let operands: Values = node.operands.iter().map(|v| copies[v.index()]).collect();
            copies.extend(copy(self, node, &operands));
        }
        self.graph.origin = outer;
        graph.results.iter().map(|result| copies[result.index()]).collect()
    }

    /// The graph with these results, less the nodes that nothing needs.
    pub fn finish(self, results: &[Value]) -> Graph {
        self.graph.extract(results)
    }
}
