//! Graphs, their nodes and their values.

use smallvec::SmallVec;

use crate::{Op, Origin, TensorType};

/// A tensor in one graph. Values are numbered densely: the parameters, then each node's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

pub type Values = SmallVec<[Value; 3]>;

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub origin: Origin,
}

/// A function on tensors. A node uses only earlier values of its own graph, so a region receives
/// all that it needs as parameters. Side effects happen in the order of the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    parameter_count: usize,
    types: Vec<TensorType>,
    /// The node that defines each value after the parameters.
    definitions: Vec<u32>,
    nodes: Vec<Node>,
    has_effects: bool,
    pub results: Vec<Value>,
    /// That of the nodes that are pushed next.
    pub(crate) origin: Origin,
}

impl Graph {
    pub fn new(parameters: Vec<TensorType>) -> Self {
        Self { parameter_count: parameters.len(), types: parameters, ..Self::default() }
    }

    /// Appends a node exactly as given.
    pub fn push(&mut self, op: Op, operands: &[Value], types: &[TensorType]) -> Values {
        let first = self.types.len();
        let results: Values = (first..first + types.len()).map(|i| Value(i as u32)).collect();
        self.types.extend_from_slice(types);
        self.definitions.extend(types.iter().map(|_| self.nodes.len() as u32));
        self.has_effects |= op.has_effects();
        self.nodes.push(Node {
            op,
            operands: operands.into(),
            results: results.clone(),
            origin: self.origin.clone(),
        });
        results
    }

    pub fn parameters(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.parameter_count as u32).map(Value)
    }

    pub fn parameter_types(&self) -> &[TensorType] {
        &self.types[..self.parameter_count]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.types[value.index()]
    }

    pub fn types(&self, values: &[Value]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    /// The index of the node that defines a value; a parameter has none.
    pub fn position(&self, value: Value) -> Option<usize> {
        Some(self.definitions[value.index().checked_sub(self.parameter_count)?] as usize)
    }

    pub fn definition(&self, value: Value) -> Option<&Node> {
        self.position(value).map(|position| &self.nodes[position])
    }

    /// The bits of every element, if a value is a constant whose elements are all the same.
    pub fn splat_bits(&self, value: Value) -> Option<u128> {
        let node = self.definition(value)?;
        match &node.op {
            Op::Constant(literal) if self.ty(value).element_count() == 1 => Some(literal.bits()),
            Op::View(_) => self.splat_bits(node.operands[0]),
            _ => None,
        }
    }
}
