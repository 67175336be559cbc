//! Fuses a product into the sum that uses it.
//!
//! Only a product with no other use is fused. If one user saw it rounded and another did not,
//! `x * c - max(x * c)` could come out above zero.

use crate::{Builder, Elementwise, Op, Value};

pub(super) fn fuse(
    builder: &mut Builder,
    op: Elementwise,
    operands: &[Value],
    side: usize,
) -> Option<Value> {
    let product = builder.definition(operands[side])?;
    if product.op != Op::Elementwise(Elementwise::Mul) || !builder.element(operands[0]).is_float() {
        return None;
    }
    let mut fused = [product.operands[0], product.operands[1], operands[1 - side]];
    if op == Elementwise::Sub {
        let negated = &mut fused[if side == 0 { 2 } else { 1 }];
        *negated = builder.unary(Elementwise::Neg, *negated);
    }
    Some(builder.elementwise(Elementwise::Fma, &fused))
}
