//! Conversions between element types.

use ferrule_graph::ElementType;
use ferrule_kernel::{Cast, Expr, Predicate, Scalar};

use super::register_scalar;

fn cast_of(integer: ElementType) -> Cast {
    if integer.is_signed() { Cast::Signed } else { Cast::Unsigned }
}

pub(super) fn convert(x: Expr, from: ElementType, to: ElementType) -> Expr {
    let scalar = register_scalar(to);
    match (from, to) {
        (ElementType::Bf16, _) => (x.cast(Cast::Unsigned, Scalar::I32) << 16).as_float(),
        (_, ElementType::Bf16) => round_to_bf16(x),
        (_, ElementType::Bool) => x.differs(0),
        (ElementType::Bool, _) if to.is_float() => {
            x.build(|b| b.float(scalar.lanes(1), 0.0)).unless(x, 1.0)
        }
        _ if from.is_float() && to.is_integer() => saturate(x, to),
        _ if from.is_float() => x.to(scalar),
        _ => x.cast(cast_of(from), scalar),
    }
}

fn round_to_bf16(x: Expr) -> Expr {
    let bits = x.bits();
    let rounded = bits + 0x7fff + (bits >> 16 & 1);
    // Rounding could carry a NaN over into an infinity or a zero.
    (rounded.unless(x.differs(x), bits | 0x40_0000) >> 16).to(Scalar::I16)
}

/// Rounds towards zero, and into range; NaN gives zero.
fn saturate(x: Expr, to: ElementType) -> Expr {
    let (scalar, value_bits) = (register_scalar(to), to.bits() - usize::from(to.is_signed()));
    let end = 2f64.powi(value_bits as i32);
    let raised = if to.is_signed() {
        x.at_least(-end).unless(x.differs(x), 0.0)
    } else {
        x.like(0.0).unless(x.above(0.0), x)
    };
    if value_bits as i64 <= x.scalar().mantissa_bits() {
        return raised.at_most(end - 1.0).cast(cast_of(to), scalar);
    }
    let overflows = x.like(end).compare(Predicate::Le, x);
    raised.cast(cast_of(to), scalar).unless(overflows, (u64::MAX >> (64 - value_bits)) as i64)
}
