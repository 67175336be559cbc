//! Rewrites of reductions and contractions.

use smallvec::smallvec;

use crate::{
    Builder, Contraction, Dims, Elementwise, Graph, Op, Region, TensorType, Value, Values,
};

impl Builder {
    /// Leaves a reduction by a monoid starting from its identity, so that a schedule may start
    /// any number of partial results from that value.
    pub(super) fn simplify_reduce(
        &mut self,
        axes: &[usize],
        combiner: &Region,
        operands: &[Value],
        shape: &[usize],
    ) -> Option<Values> {
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        if let Some(parts) = independent_parts(combiner) {
            let reduce = |(k, part)| self.reduce(&[inputs[k]], &[initial[k]], axes, part)[0];
            return Some(parts.into_iter().enumerate().map(reduce).collect());
        }
        let count: usize = axes.iter().map(|&axis| self.shape(inputs[0])[axis]).product();
        let element = self.element(inputs[0]);
        let identity = combiner.as_monoid().and_then(|op| op.identity(element));
        let starts_from_identity = identity.is_some() && self.splat_bits(initial[0]) == identity;
        let reduced: Values = match (count, identity) {
            (0, _) => return Some(self.broadcast_all(initial, shape)),
            (1, _) => inputs.iter().map(|&input| self.reshape(input, shape)).collect(),
            (_, Some(identity)) if !starts_from_identity => {
                let identity = self.splat(element, identity, &[]);
                self.reduce(inputs, &[identity], axes, combiner.clone())
            }
            _ => return None,
        };
        if starts_from_identity {
            return Some(reduced);
        }
        let arguments = [self.broadcast_all(initial, shape), reduced].concat();
        Some(self.apply_combiner(combiner, &arguments).into())
    }

    /// A combiner's results at each element of some tensors of one shape.
    pub fn apply_combiner(&mut self, combiner: &Graph, arguments: &[Value]) -> Vec<Value> {
        let shape = self.dims(arguments[0]);
        self.inline_with(combiner, arguments, |builder, node, operands| {
            smallvec![match node.op {
                Op::Elementwise(op) => builder.elementwise(op, operands),
                ref constant => {
                    let ty = combiner.ty(node.results[0]).clone();
                    let scalar = builder.add_one(constant.clone(), &[], ty);
                    builder.broadcast(scalar, &[], &shape)
                }
            }]
        })
    }

    fn broadcast_all(&mut self, scalars: &[Value], shape: &[usize]) -> Values {
        scalars.iter().map(|&scalar| self.broadcast(scalar, &[], shape)).collect()
    }

    pub(super) fn simplify_dot(
        &mut self,
        contraction: &Contraction,
        operands: &[Value],
        ty: &TensorType,
    ) -> Option<Value> {
        let extents = contraction.extents(self.shape(operands[0]), self.shape(operands[1]));
        match extents[ty.rank()..].iter().product::<usize>() {
            0 => Some(self.full(ty.element, 0.0, &ty.shape)),
            1 => {
                let mut spread = |x, loops: &Dims| self.broadcast(x, loops, &ty.shape);
                let lhs = spread(operands[0], &contraction.lhs);
                let rhs = spread(operands[1], &contraction.rhs);
                Some(self.binary(Elementwise::Mul, lhs, rhs))
            }
            _ => None,
        }
    }
}

/// The combiners of a variadic reduction that is only several plain ones side by side.
fn independent_parts(combiner: &Graph) -> Option<Vec<Region>> {
    let count = combiner.results.len();
    let part = |(k, &result): (usize, &Value)| {
        let node = combiner.definition(result)?;
        let Op::Elementwise(op) = node.op else { return None };
        let is_own = node.operands[..] == [Value(k as u32), Value((count + k) as u32)];
        is_own.then(|| Graph::combiner(op, combiner.ty(result).element))
    };
    (count > 1).then(|| combiner.results.iter().enumerate().map(part).collect())?
}
