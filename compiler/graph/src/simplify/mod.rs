//! The local rewrites that the [`Builder`] applies to every operation.
//!
//! Beyond saving work they give later stages a guarantee: no operation has only empty results, and
//! none but a loop, a branch or a call has an empty operand.

mod addressing;
mod algebra;
mod fold;
mod reduction;

use smallvec::smallvec;

use crate::{Builder, Literal, Op, TensorType, Value, Values};

impl Builder {
    pub(crate) fn simplify(
        &mut self,
        op: &Op,
        operands: &[Value],
        types: &[TensorType],
    ) -> Option<Values> {
        if let Op::Constant(literal) = op {
            return self.uniform_constant(literal, &types[0]).map(|value| smallvec![value]);
        }
        if types.iter().all(|ty| ty.bytes() == 0) && !op.has_effects() {
            let empty = |ty: &TensorType| self.constant(Literal([].into()), ty.clone());
            return Some(types.iter().map(empty).collect());
        }
        let value = match op {
            Op::Iota(axis) if types[0].shape[*axis] == 1 => {
                self.splat(types[0].element, 0, &types[0].shape)
            }
            Op::Elementwise(op) => self.simplify_elementwise(*op, operands, &types[0])?,
            Op::View(map) => self.simplify_view(map, operands[0], &types[0].shape)?,
            Op::Reshape => self.simplify_reshape(operands[0], &types[0].shape)?,
            Op::Pad(padding) => self.simplify_pad(padding, operands, &types[0].shape)?,
            Op::Concatenate(axis) => self.simplify_concatenate(*axis, operands)?,
            Op::Gather(addressing) => self.simplify_gather(addressing, operands, &types[0])?,
            Op::Scatter { addressing, .. } => return self.simplify_scatter(addressing, operands),
            Op::Reduce { axes, combiner } => {
                return self.simplify_reduce(axes, combiner, operands, &types[0].shape);
            }
            Op::Scan { axis, .. } if types[0].shape[*axis] == 1 => operands[0],
            Op::Dot(contraction) => self.simplify_dot(contraction, operands, &types[0])?,
            Op::Repeat { count: 0, .. } => return Some(operands[..types.len()].into()),
            Op::Repeat { count: 1, body } => return Some(self.inline(body, operands).into()),
            Op::Case(branches) => {
                let index = self.splat_bits(operands[0])? as usize;
                let branch = &branches[index.min(branches.len() - 1)];
                return Some(self.inline(branch, &operands[1..]).into());
            }
            _ => return None,
        };
        Some(smallvec![value])
    }

    /// A constant whose elements are all the same, as a broadcast scalar.
    fn uniform_constant(&mut self, literal: &Literal, ty: &TensorType) -> Option<Value> {
        let (bytes, size) = (&literal.0, ty.element.bytes());
        if ty.rank() == 0 || bytes.is_empty() || bytes[size..] != bytes[..bytes.len() - size] {
            return None;
        }
        Some(self.splat(ty.element, Literal(bytes[..size].into()).bits(), &ty.shape))
    }
}
