//! Rewrites complex and narrow types in terms of those that processors compute with.
//!
//! Inside a graph each value becomes its *parts*: a complex tensor two real ones, a float of a byte
//! or less its `u8` code, and an integer of less than a byte the equal `i8` or `u8`. Where others
//! see its memory, it is one tensor with the original's bytes.

mod complex;
mod complex_functions;
mod elementwise;
pub(crate) mod formula;
mod narrow;
mod small_float;

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::formula::Expr;
use crate::{
    AffineIndex, AffineMap, Builder, Contraction, Dims, ElementType, Elementwise, Graph, Node, Op,
    Region, TensorType, Value,
};

type Parts<'a> = SmallVec<[Expr<'a>; 2]>;

/// An equal graph with no complex value and none narrower than a byte or of an 8-bit float type,
/// in which `f16` and `bf16` are only moved, selected, bitcast, and converted to and from `f32`.
///
/// Parameters and results, and those of routines and host calls, keep their order and their bytes:
/// a complex tensor gains a last axis of 2, and other types become `i8` or `u8`.
pub fn expand_types(graph: &Graph) -> Graph {
    if is_plain(graph) {
        return graph.clone();
    }
    let types = graph.parameter_types();
    let builder = RefCell::new(Builder::new(types.iter().map(stored_type).collect()));
    let mut expander = Expander::new(&builder, graph);
    for (parameter, ty) in graph.parameters().zip(types) {
        expander.push_stored(Expr::new(&builder, parameter), ty);
    }
    graph.nodes().iter().for_each(|node| expander.node(node));
    let results: Vec<Value> = graph.results.iter().map(|&result| expander.stored(result)).collect();
    drop(expander);
    builder.into_inner().finish(&results)
}

fn expand_region(graph: &Graph) -> Graph {
    if is_plain(graph) {
        return graph.clone();
    }
    let builder = RefCell::new(Builder::new(part_types(graph.parameter_types())));
    let mut expander = Expander::new(&builder, graph);
    let parameters: Vec<Value> = builder.borrow().parameters().collect();
    expander.push_parts(&parameters, graph.parameter_types());
    graph.nodes().iter().for_each(|node| expander.node(node));
    let results = expander.flatten(&graph.results);
    drop(expander);
    builder.into_inner().finish(&results)
}

fn is_plain(graph: &Graph) -> bool {
    let elements = (0..graph.value_count()).map(|i| graph.ty(Value(i as u32)).element);
    let mut regions = graph.nodes().iter().flat_map(|node| node.op.regions());
    elements.into_iter().all(is_computable) && regions.all(|region| is_plain(region))
}

fn is_computable(element: ElementType) -> bool {
    narrow::computed_element(element.component()) == element
}

fn part_count(element: ElementType) -> usize {
    1 + usize::from(element.is_complex())
}

fn part_type(ty: &TensorType) -> TensorType {
    TensorType::new(narrow::held_element(ty.element.component()), &ty.shape)
}

fn part_types(types: &[TensorType]) -> Vec<TensorType> {
    types.iter().flat_map(|ty| vec![part_type(ty); part_count(ty.element)]).collect()
}

fn stored_type(ty: &TensorType) -> TensorType {
    let mut stored = part_type(ty);
    stored.shape.extend(ty.element.is_complex().then_some(2));
    stored
}

struct Expander<'a> {
    builder: &'a RefCell<Builder>,
    graph: &'a Graph,
    /// Of each value so far.
    parts: Vec<Parts<'a>>,
    /// The memory that parts were read from, which need not be put together again.
    origins: FxHashMap<Vec<Value>, Value>,
}

impl<'a> Expander<'a> {
    fn new(builder: &'a RefCell<Builder>, graph: &'a Graph) -> Self {
        Self { builder, graph, parts: Vec::new(), origins: FxHashMap::default() }
    }

    fn flatten(&self, values: &[Value]) -> Vec<Value> {
        values.iter().flat_map(|value| &self.parts[value.index()]).map(|part| part.value).collect()
    }

    /// Takes `flat` as the parts of the next values, which have `types`.
    fn push_parts(&mut self, flat: &[Value], types: &[TensorType]) {
        let mut flat = flat.iter().map(|&value| Expr::new(self.builder, value));
        self.parts
            .extend(types.iter().map(|ty| flat.by_ref().take(part_count(ty.element)).collect()));
    }

    /// Takes `stored` as the memory of the next value.
    fn push_stored(&mut self, stored: Expr<'a>, ty: &TensorType) {
        let part = |index| {
            let mut map = AffineMap::identity(ty.rank());
            map.0.push(AffineIndex::constant(index));
            stored.build(|b| b.view(stored.value, map, &ty.shape))
        };
        let parts: Parts = if ty.element.is_complex() {
            let parts: Parts = smallvec![part(0), part(1)];
            self.origins.insert(parts.iter().map(|part| part.value).collect(), stored.value);
            parts
        } else {
            smallvec![narrow::from_memory(stored, ty.element)]
        };
        self.parts.push(parts);
    }

    fn origin(&self, value: Value) -> Option<Value> {
        self.origins.get(&self.flatten(&[value])).copied()
    }

    fn stored(&self, value: Value) -> Value {
        let (ty, parts) = (self.graph.ty(value), &self.parts[value.index()]);
        if let [only] = parts[..] {
            return narrow::to_memory(only, ty.element).value;
        }
        self.origin(value).unwrap_or_else(|| {
            let b = &mut self.builder.borrow_mut();
            let (axes, shape): (Dims, _) =
                ((0..ty.rank()).collect(), [&ty.shape[..], &[1]].concat());
            let columns: Vec<_> =
                parts.iter().map(|p| b.broadcast(p.value, &axes, &shape)).collect();
            b.concatenate(&columns, ty.rank())
        })
    }

    fn add(&self, op: Op, operands: &[Value], types: &[TensorType]) -> Parts<'a> {
        let results = self.builder.borrow_mut().add(op, operands, types);
        results.iter().map(|&value| Expr::new(self.builder, value)).collect()
    }

    fn node(&mut self, node: &Node) {
        self.builder.borrow_mut().set_origin(node.origin.clone());
        let (operands, types) = (&node.operands[..], self.graph.types(&node.results));
        let is_complex = matches!(&types[..], [ty] if ty.element.is_complex());
        let parts = match &node.op {
            Op::Constant(_) | Op::Routine(_) | Op::Host { .. } => {
                return self.on_memory(node, &types);
            }
            Op::Reshape if is_complex && self.origin(operands[0]).is_some() => {
                return self.on_memory(node, &types);
            }
            &Op::Elementwise(op) => {
                let element = self.graph.ty(operands[operands.len() - 1]).element;
                let parts: Vec<_> = operands.iter().map(|x| &self.parts[x.index()][..]).collect();
                elementwise::expand(op, element, &parts)
            }
            Op::View(_) | Op::Reshape | Op::Pad(_) | Op::Concatenate(_) | Op::Gather(_) => {
                self.part_by_part(&node.op, operands, &types[0])
            }
            Op::Dot(contraction) if is_complex => {
                self.complex_dot(contraction, operands, &types[0])
            }
            &Op::Scan { axis, reverse, combine } if is_complex && combine != Elementwise::Add => {
                complex::scan(&self.parts[operands[0].index()], axis, reverse, combine)
            }
            Op::Dot(_) | Op::Scan { .. } => self.accumulate(&node.op, operands, &types[0]),
            Op::Reduce { combiner, .. } if is_separable(combiner) => {
                self.accumulate(&node.op, operands, &types[0])
            }
            Op::Scatter { combiner, .. } if is_complex && combiner.iter().all(is_separable) => {
                self.accumulate(&node.op, operands, &types[0])
            }
            op => {
                let (op, flat) = (op.map_regions(expand_region), self.flatten(operands));
                let results = self.builder.borrow_mut().add(op, &flat, &part_types(&types));
                return self.push_parts(&results, &types);
            }
        };
        self.parts.push(parts);
    }

    fn on_memory(&mut self, node: &Node, types: &[TensorType]) {
        let operands: Vec<Value> = node.operands.iter().map(|&x| self.stored(x)).collect();
        let stored_types: Vec<_> = types.iter().map(stored_type).collect();
        for (stored, ty) in
            self.add(node.op.clone(), &operands, &stored_types).into_iter().zip(types)
        {
            self.push_stored(stored, ty);
        }
    }

    /// Part `index` of a value, or all that there is of a real one.
    fn part(&self, value: Value, index: usize) -> Expr<'a> {
        let parts = &self.parts[value.index()];
        parts[index.min(parts.len() - 1)]
    }

    fn part_by_part(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Parts<'a> {
        let apply = |index| {
            let operands: Vec<Value> =
                operands.iter().map(|&x| self.part(x, index).value).collect();
            self.add(op.clone(), &operands, &[part_type(ty)])[0]
        };
        (0..part_count(ty.element)).map(apply).collect()
    }

    /// Combines each part by itself in a type that has arithmetic, and rounds once at the end.
    fn accumulate(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Parts<'a> {
        let element = ty.element.component();
        let computed = TensorType::new(narrow::computed_element(element), &ty.shape);
        let op = op.map_regions(|combiner| {
            let monoid = combiner.as_monoid().expect("a separable combiner");
            Arc::unwrap_or_clone(Graph::combiner(monoid, computed.element))
        });
        let apply = |index| {
            let widen =
                |&x| narrow::widen(self.part(x, index), self.graph.ty(x).element.component());
            let operands: Vec<Value> = operands.iter().map(|x| widen(x).value).collect();
            let combined = self.add(op.clone(), &operands, std::slice::from_ref(&computed))[0];
            narrow::convert(combined, computed.element, element)
        };
        (0..part_count(ty.element)).map(apply).collect()
    }

    fn complex_dot(&self, loops: &Contraction, operands: &[Value], ty: &TensorType) -> Parts<'a> {
        let dot = |i, j| {
            let (lhs, rhs) = (self.part(operands[0], i), self.part(operands[1], j));
            lhs.build(|b| b.dot(lhs.value, rhs.value, loops.clone(), ty.rank()))
        };
        smallvec![dot(0, 0) - dot(1, 1), dot(0, 1) + dot(1, 0)]
    }
}

/// Whether a combiner is one operation that treats each part by itself.
fn is_separable(combiner: &Region) -> bool {
    let is_complex = combiner.parameter_types()[0].element.is_complex();
    combiner.as_monoid().is_some_and(|op| !is_complex || op == Elementwise::Add)
}
