//! Regions, and the ways to apply one to whole tensors.

use std::sync::Arc;

use ferrule_graph::{
    Addressing, AffineIndex, AffineMap, Builder, ElementType, Elementwise, Graph, Op, Region,
    TensorType, Value,
};

use super::control::repeat;
use super::{check_types, common_shape};
use crate::error::{Result, ensure};

/// A region whose parameters are its arguments, then the values that it captures from outside.
/// Constants whose elements are all the same are never captured.
#[derive(Clone)]
pub(crate) struct Closure {
    pub graph: Region,
    pub captures: Vec<Value>,
}

impl Closure {
    pub fn new(graph: Graph, captures: Vec<Value>) -> Self {
        Self { graph: Arc::new(graph), captures }
    }

    pub fn argument_types(&self) -> &[TensorType] {
        let parameters = self.graph.parameter_types();
        &parameters[..parameters.len() - self.captures.len()]
    }

    pub fn result_types(&self) -> Vec<TensorType> {
        self.graph.types(&self.graph.results)
    }

    /// Copies the region in, once.
    pub fn call(&self, b: &mut Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        check_types(b, arguments, self.argument_types(), "the arguments")?;
        Ok(b.call(&self.graph, &[arguments, &self.captures].concat()))
    }

    /// Whether there are only elementwise operations and constants, all on scalars.
    fn is_elementwise(&self) -> bool {
        let graph = &self.graph;
        let is_simple = |op: &Op| matches!(op, Op::Elementwise(_) | Op::Constant(_));
        graph.nodes().iter().all(|node| is_simple(&node.op))
            && (0..graph.value_count()).all(|value| graph.shape(Value(value as u32)).is_empty())
    }

    /// The region itself, if the graph IR can take it as a combiner.
    pub fn as_combiner(&self) -> Option<Region> {
        (self.captures.is_empty() && self.is_elementwise()).then(|| self.graph.clone())
    }

    /// Applies a region on scalars to each element of one or more tensors of one shape.
    pub fn map(&self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let shape = common_shape(b, inputs)?;
        let elements = inputs.iter().map(|&input| TensorType::scalar(b.element(input)));
        ensure!(
            elements.eq(self.argument_types().iter().cloned())
                && self.result_types().iter().all(|ty| ty.shape.is_empty()),
            "the region does not take the operands' elements and give scalars"
        );
        if !self.is_elementwise() {
            return self.map_in_a_loop(b, inputs, &shape);
        }
        let mut arguments = inputs.to_vec();
        arguments.extend(self.captures.iter().map(|&capture| b.broadcast(capture, &[], &shape)));
        Ok(b.inline_with(&self.graph, &arguments, |b, node, operands| {
            let value = match &node.op {
                &Op::Elementwise(op) => b.elementwise(op, operands),
                constant => {
                    let ty = self.graph.ty(node.results[0]).clone();
                    let scalar = b.add_one(constant.clone(), &[], ty);
                    b.broadcast(scalar, &[], &shape)
                }
            };
            [value][..].into()
        }))
    }

    fn map_in_a_loop(
        &self,
        b: &mut Builder,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<Vec<Value>> {
        let count = shape.iter().product();
        let outputs: Vec<Value> =
            self.result_types().iter().map(|ty| b.splat(ty.element, 0, &[count])).collect();
        let inputs: Vec<Value> = inputs.iter().map(|&input| b.reshape(input, &[count])).collect();
        let outputs = self.repeat(b, count, &outputs, &inputs, |b, this, i, outputs, inputs| {
            let arguments: Vec<Value> = inputs.iter().map(|&input| load(b, input, i)).collect();
            let results = this.call(b, &arguments)?;
            Ok(outputs.iter().zip(results).map(|(&output, x)| store(b, output, i, x)).collect())
        })?;
        Ok(outputs.into_iter().map(|output| b.reshape(output, shape)).collect())
    }

    /// A [`repeat`] whose body is also handed this closure, as seen from inside the loop.
    pub fn repeat(
        &self,
        b: &mut Builder,
        count: usize,
        carried: &[Value],
        read: &[Value],
        body: impl FnOnce(&mut Builder, &Self, Value, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        repeat(b, count, carried, &[read, &self.captures].concat(), |b, step, carried, all| {
            let (read, captures) = all.split_at(read.len());
            let inside = Self { graph: self.graph.clone(), captures: captures.to_vec() };
            body(b, &inside, step, carried, read)
        })
    }

    /// Checks that this combines `n` accumulated scalars with `n` new ones, and gives their types.
    pub fn combined_elements(&self, n: usize) -> Result<Vec<ElementType>> {
        let results = self.result_types();
        ensure!(
            results.len() == n
                && results.iter().all(|ty| ty.shape.is_empty())
                && self.argument_types().iter().eq(results.iter().chain(&results)),
            "the region does not combine two sets of {n} scalars into one"
        );
        Ok(results.iter().map(|ty| ty.element).collect())
    }

    /// The operation of a combiner that is one associative and commutative operation.
    pub fn as_monoid(&self) -> Option<Elementwise> {
        self.as_combiner()?.as_monoid()
    }
}

/// Addresses one position along the first axis, and all of the `rank` other axes.
fn row(rank: usize) -> Addressing {
    let mut map = AffineMap::identity(rank);
    map.0.insert(0, AffineIndex::constant(0));
    Addressing { map, axes: [0][..].into() }
}

/// `x[index]`, for a scalar index.
pub(crate) fn load(b: &mut Builder, x: Value, index: Value) -> Value {
    let shape = &b.dims(x)[1..];
    let start = b.broadcast(index, &[], shape);
    b.gather(x, row(shape.len()), &[start], shape)
}

/// A vector with one element replaced, or unchanged if the index is out of bounds.
pub(crate) fn store(b: &mut Builder, vector: Value, index: Value, scalar: Value) -> Value {
    b.scatter(&[vector], &[scalar], &[index], row(0), None)[0]
}
