//! Rewrites of elementwise operations.

use super::fold::fold;
use crate::{
    AffineIndex, AffineMap, Builder, Dims, ElementType, Elementwise, Op, TensorType, Value, Values,
};

impl Builder {
    pub(super) fn simplify_elementwise(
        &mut self,
        op: Elementwise,
        operands: &[Value],
        ty: &TensorType,
    ) -> Option<Value> {
        let constants: Option<Vec<u128>> = operands.iter().map(|&x| self.splat_bits(x)).collect();
        let element = self.element(operands[0]);
        if let Some(bits) = constants.and_then(|constants| fold(op, element, &constants)) {
            return Some(self.splat(ty.element, bits, &ty.shape));
        }
        let simpler = match *operands {
            [x] => self.simplify_unary(op, x),
            [x, y] => self.simplify_binary(op, x, y),
            [condition, x, y] if op == Elementwise::Select => match self.splat_bits(condition) {
                Some(0) => Some(y),
                Some(_) => Some(x),
                None => (x == y).then_some(x),
            },
            _ => None,
        };
        simpler.or_else(|| self.compute_before_broadcasting(op, operands, &ty.shape))
    }

    fn simplify_unary(&mut self, op: Elementwise, x: Value) -> Option<Value> {
        use Elementwise::{Bitcast, Convert, Neg, Not};
        if matches!(op, Convert(to) | Bitcast(to) if to == self.element(x)) {
            return Some(x);
        }
        let node = self.definition(x)?;
        match (op, &node.op) {
            (Neg, Op::Elementwise(Neg)) | (Not, Op::Elementwise(Not)) => Some(node.operands[0]),
            (Bitcast(to), Op::Elementwise(Bitcast(_))) => Some(self.bitcast(node.operands[0], to)),
            // Sliding windows hold each element several times.
            (_, Op::View(map))
                if self.ty(node.operands[0]).element_count() < self.ty(x).element_count() =>
            {
                let (map, shape) = (map.clone(), self.dims(x));
                let result = self.unary(op, node.operands[0]);
                Some(self.view(result, map, &shape))
            }
            _ => None,
        }
    }

    /// As in XLA, `x + 0` is `x` even for `-0`, and a constant divisor becomes a factor.
    fn simplify_binary(&mut self, op: Elementwise, x: Value, y: Value) -> Option<Value> {
        use Elementwise::*;
        let commutes = matches!(op, Add | Mul | And | Or | Xor);
        if commutes && self.splat_bits(x).is_some() && self.splat_bits(y).is_none() {
            return Some(self.binary(op, y, x));
        }
        if x == y && matches!(op, And | Or | Max | Min) {
            return Some(x);
        }
        let element = self.element(x);
        let is_wide_float = matches!(element, ElementType::F32 | ElementType::F64);
        match (op, self.splat_number(y)?) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, 0.0)
            | (Mul | Div | Pow, 1.0) => Some(x),
            (Mul | And, 0.0) if !element.is_float() => Some(y),
            (And, 1.0) if element == ElementType::Bool => Some(x),
            (Or, 1.0) if element == ElementType::Bool => Some(y),
            (Pow, 2.0) => Some(self.binary(Mul, x, x)),
            (Div, divisor) if is_wide_float && (1e-30..1e30).contains(&divisor.abs()) => {
                let reciprocal = self.full_like(x, divisor.recip());
                Some(self.binary(Mul, x, reciprocal))
            }
            _ => None,
        }
    }

    /// Leaves out the axes along which no operand changes.
    fn compute_before_broadcasting(
        &mut self,
        op: Elementwise,
        operands: &[Value],
        shape: &[usize],
    ) -> Option<Value> {
        let views: Vec<(Value, &AffineMap)> =
            operands.iter().map(|&x| self.as_view(x)).collect::<Option<_>>()?;
        let changes = |axis: usize| views.iter().any(|(_, map)| map.uses(axis));
        let kept: Dims = (0..shape.len()).filter(|&axis| changes(axis)).collect();
        if kept.len() == shape.len() {
            return None;
        }
        let index_of = |axis| kept.iter().position(|&k| k == axis).map(AffineIndex::axis);
        let narrowing =
            AffineMap((0..shape.len()).map(|axis| index_of(axis).unwrap_or_default()).collect());
        let narrow_shape: Dims = kept.iter().map(|&axis| shape[axis]).collect();
        let narrow: Values =
            operands.iter().map(|&x| self.view(x, narrowing.clone(), &narrow_shape)).collect();
        let result = self.elementwise(op, &narrow);
        Some(self.broadcast(result, &kept, shape))
    }
}
