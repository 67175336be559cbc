//! Real types that have no arithmetic of their own: it is done in a wider type, and rounded.

use super::formula::Expr;
use super::small_float::SmallFloat;
use crate::{ElementType, Elementwise};

fn is_sub_byte_integer(element: ElementType) -> bool {
    element.is_integer() && element.bits() < 8
}

/// The type that stands for a real one in an expanded graph.
pub(super) fn held_element(element: ElementType) -> ElementType {
    match element {
        _ if element.bytes() != 1 || element == ElementType::Bool => element,
        _ if element.is_signed() => ElementType::I8,
        _ => ElementType::U8,
    }
}

/// The type in which a real one's arithmetic is done.
pub(super) fn computed_element(element: ElementType) -> ElementType {
    if element.is_float() && element.bits() < 32 { ElementType::F32 } else { held_element(element) }
}

fn zero_extend(x: Expr, bits: usize) -> Expr {
    x & ((1 << bits) - 1)
}

fn sign_extend(x: Expr, bits: usize) -> Expr {
    let sign = 1 << (bits - 1);
    (zero_extend(x, bits) ^ sign) - sign
}

/// Also wraps an integer into range.
pub(super) fn from_memory(x: Expr, element: ElementType) -> Expr {
    if is_sub_byte_integer(element) && element.is_signed() {
        return sign_extend(x, element.bits());
    }
    let has_spare_bits = element.bits() < 8 && x.element() == ElementType::U8;
    if has_spare_bits { zero_extend(x, element.bits()) } else { x }
}

pub(super) fn to_memory(x: Expr, element: ElementType) -> Expr {
    let is_extended = is_sub_byte_integer(element) && element.is_signed();
    if is_extended { zero_extend(x, element.bits()) } else { x }
}

/// The equal value of the [`computed_element`].
pub(super) fn widen(x: Expr, element: ElementType) -> Expr {
    SmallFloat::of(element).map_or_else(|| x.to(computed_element(element)), |small| small.decode(x))
}

/// As in XLA, only the floats of a byte or less are rounded straight from an `f64`.
pub(super) fn convert(x: Expr, from: ElementType, to: ElementType) -> Expr {
    if from == to {
        return x;
    }
    let x = widen(x, from);
    if let Some(small) = SmallFloat::of(to) {
        return small.encode(if from == ElementType::F64 { x } else { x.to(ElementType::F32) });
    }
    let converted = x.to(computed_element(to));
    if !is_sub_byte_integer(to) {
        converted.to(to)
    } else if from.is_float() {
        let end = 1 << (to.bits() - usize::from(to.is_signed()));
        converted.min(end - 1).max(if to.is_signed() { -end } else { 0 })
    } else {
        from_memory(converted, to)
    }
}

/// Any operation but a conversion or a selection, on operands of the real type `element`.
pub(super) fn apply<'a>(op: Elementwise, element: ElementType, operands: &[Expr<'a>]) -> Expr<'a> {
    use Elementwise::*;
    if let Bitcast(to) = op {
        let (code, held) = (to_memory(operands[0], element), held_element(to));
        let is_boolean = [element, to].contains(&ElementType::Bool);
        return from_memory(if is_boolean { code.to(held) } else { code.bitcast(held) }, to);
    }
    let mut wide: Vec<Expr> = operands.iter().map(|&x| widen(x, element)).collect();
    let (bits, is_sub_byte) = (element.bits(), is_sub_byte_integer(element));
    match op {
        ShiftRightLogical | PopCount | LeadingZeros if is_sub_byte => {
            wide[0] = zero_extend(wide[0], bits);
        }
        ShiftRightArithmetic if is_sub_byte => wide[0] = sign_extend(wide[0], bits),
        _ => {}
    }
    let mut result = Expr::apply(op, &wide);
    if op == LeadingZeros && is_sub_byte {
        result = result - (8 - bits as i64);
    }
    convert(result, result.element(), op.result_element(element))
}
