//! Evaluates elementwise operations on constants, where the result is exactly a device's.

use std::cmp::Ordering;

use crate::literal::{decode_float, decode_integer, encode_number};
use crate::{Comparison, ElementKind, ElementType, Elementwise};

/// The bits of the result. `element` is the type of the operands.
pub(super) fn fold(op: Elementwise, element: ElementType, operands: &[u128]) -> Option<u128> {
    let (first, last) = (operands[0], operands[operands.len() - 1]);
    match (op, element.kind()) {
        (Elementwise::Bitcast(_), _) => Some(first),
        (_, ElementKind::Bool | ElementKind::Signed | ElementKind::Unsigned) => {
            fold_integers(op, decode_integer(element, first), decode_integer(element, last))
        }
        _ => fold_floats(op, element, decode_float(element, first)?, decode_float(element, last)?),
    }
}

fn fold_integers(op: Elementwise, x: i128, y: i128) -> Option<u128> {
    use Elementwise::*;
    let result = match op {
        Convert(ElementType::Bool) => (x != 0).into(),
        Convert(to) if to.is_integer() => x,
        Convert(ElementType::F32) => (x as f32).to_bits().into(),
        Convert(ElementType::F64) => (x as f64).to_bits().into(),
        Neg => -x,
        Not => !x,
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        Div if y > 0 => x / y,
        Rem if y > 0 => x % y,
        Max => x.max(y),
        Min => x.min(y),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Compare(comparison) => holds(comparison, x.cmp(&y)).into(),
        _ => return None,
    };
    Some(result as u128)
}

fn fold_floats(op: Elementwise, element: ElementType, x: f64, y: f64) -> Option<u128> {
    use Elementwise::*;
    // Devices flush denormals and choose their own NaNs.
    let is_ordinary = |number: f64| number == 0.0 || number.abs() >= f32::MIN_POSITIVE.into();
    if !is_ordinary(x) || !is_ordinary(y) {
        return None;
    }
    // For these operations, rounding first to f64 and then to a narrower type rounds correctly.
    let (result, element) = match op {
        Compare(comparison) => return Some(holds(comparison, x.partial_cmp(&y)?).into()),
        Convert(to @ (ElementType::F32 | ElementType::F64)) => (x, to),
        Neg => (-x, element),
        Abs => (x.abs(), element),
        Sqrt => (x.sqrt(), element),
        Add => (x + y, element),
        Sub => (x - y, element),
        Mul => (x * y, element),
        Div => (x / y, element),
        _ => return None,
    };
    encode_number(element, result).filter(|_| is_ordinary(result))
}

fn holds(comparison: Comparison, ordering: Ordering) -> bool {
    match comparison {
        Comparison::Eq => ordering.is_eq(),
        Comparison::Ne => ordering.is_ne(),
        Comparison::Lt => ordering.is_lt(),
        Comparison::Le => ordering.is_le(),
        Comparison::Gt => ordering.is_gt(),
        Comparison::Ge => ordering.is_ge(),
    }
}
