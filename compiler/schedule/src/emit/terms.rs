//! Evaluates the terms and the combiners of a nest.

use ferrule_graph::{ElementType, Elementwise, Graph};
use ferrule_kernel::{Builder, Cast, Index, Scalar, Symbol, Value};
use itertools::Itertools;

use super::index;
use crate::elementwise::{self, register_scalar};
use crate::fusion::evaluate_combiner;
use crate::nest::{Fold, Nest, Place, TermId, TermKind};

/// One point of an unrolled body; along the vector loop, one vector of points.
#[derive(Clone)]
pub struct Instance {
    /// How far into each span it lies.
    pub position: Vec<usize>,
    /// The terms that are evaluated so far.
    pub values: Vec<Option<Value>>,
}

pub trait TermEmitter<'a> {
    fn b(&mut self) -> &mut Builder;

    fn nest(&self) -> &'a Nest;

    /// The lanes of the vectors being written.
    fn lanes(&self) -> usize;

    /// The counter of a loop, in terms of kernel values.
    fn counter(&self, id: usize, instance: &Instance) -> Index;

    fn load_term(
        &mut self,
        place: &Place,
        element: ElementType,
        guard: Option<Value>,
        instance: &mut Instance,
    ) -> Value;

    fn evaluate(&mut self, index: &Index) -> Value {
        let lanes = self.lanes();
        index::evaluate(self.b(), index, lanes)
    }

    fn within(&mut self, index: &Index, extent: i64) -> Value {
        let lanes = self.lanes();
        index::within(self.b(), index, extent, lanes)
    }

    fn instance(&self, position: Vec<usize>) -> Instance {
        Instance { position, values: vec![None; self.nest().terms.len()] }
    }

    fn combine(&mut self, combiner: &Graph, old: &[Value], new: &[Value]) -> Vec<Value> {
        let b = self.b();
        let lanes = b.ty(old[0]).lanes;
        let combined =
            evaluate_combiner(combiner, &[old, new].concat(), |op, element, operands| match op {
                Ok(op) => elementwise::emit(b, op, element, operands),
                Err(bits) => b.constant(register_scalar(element).lanes(1), bits),
            });
        combined.into_iter().map(|value| b.splat(value, lanes)).collect()
    }

    /// A fold's totals with one more point in them.
    fn fold_point(&mut self, fold: &Fold, totals: &[Value], instance: &mut Instance) -> Vec<Value> {
        let input = &self.nest().terms[fold.inputs[0]];
        let is_sum =
            fold.combiner.as_monoid() == Some(Elementwise::Add) && input.element.is_float();
        match &input.kind {
            TermKind::Apply(Elementwise::Mul, factors) if is_sum => {
                let (x, y) = (self.term(factors[0], instance), self.term(factors[1], instance));
                let b = self.b();
                vec![if b.is_for_gpu() {
                    b.multiply_add(x, y, totals[0])
                } else {
                    b.fma(x, y, totals[0])
                }]
            }
            _ => {
                let inputs = fold.inputs.iter().map(|&id| self.term(id, instance)).collect_vec();
                self.combine(&fold.combiner, totals, &inputs)
            }
        }
    }

    /// An index of the nest, in terms of kernel values.
    fn resolve(&mut self, index: &Index, instance: &mut Instance) -> Index {
        index.substitute(&mut |symbol, extent| match symbol {
            Symbol::Loop(id) => Some(self.counter(id, instance)),
            Symbol::Data(id) => {
                let value = self.term(id, instance);
                let value =
                    if self.b().is_uniform(value) { self.b().first_lane(value) } else { value };
                Some(Index::symbol(Symbol::Value(value), extent))
            }
            Symbol::Value(_) | Symbol::Lane => None,
        })
    }

    fn term(&mut self, id: TermId, instance: &mut Instance) -> Value {
        if let Some(value) = instance.values[id] {
            return value;
        }
        let nest = self.nest();
        let scalar = register_scalar(nest.terms[id].element);
        let value = match &nest.terms[id].kind {
            &TermKind::Constant(bits) => self.b().constant(scalar.lanes(1), bits),
            TermKind::Total(_) => unreachable!("a fold fills in its totals"),
            TermKind::Index(index) => {
                let index = self.resolve(index, instance);
                let value = self.evaluate(&index);
                self.b().cast(Cast::Signed, value, scalar)
            }
            TermKind::Within(index, extent) => {
                let index = self.resolve(index, instance);
                self.within(&index, *extent)
            }
            TermKind::Load { place, guard } => {
                let guard = guard.map(|guard| self.term(guard, instance));
                self.load_term(place, nest.terms[id].element, guard, instance)
            }
            TermKind::Apply(op, operands) => {
                let first = self.term(operands[0], instance);
                match self.b().constant_bits(first).filter(|_| *op == Elementwise::Select) {
                    Some(bits) => self.term(operands[if bits == 0 { 2 } else { 1 }], instance),
                    None => {
                        let values = operands
                            .iter()
                            .map(|&operand| self.term(operand, instance))
                            .collect_vec();
                        elementwise::emit(
                            self.b(),
                            *op,
                            nest.terms[operands[operands.len() - 1]].element,
                            &values,
                        )
                    }
                }
            }
        };
        debug_assert!(self.b().ty(value).scalar == scalar && scalar != Scalar::Pointer);
        instance.values[id] = Some(value);
        value
    }
}
