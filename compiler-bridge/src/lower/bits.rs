//! Operations on the bits that represent numbers.

use ferrule_graph::{Builder, Comparison, Dims, ElementType, Elementwise, TensorType, Value};

use super::{check_size, elementwise};
use crate::error::{Result, ensure, unsupported};

pub(super) fn integer_of_width(bits: usize, signed: bool) -> Option<ElementType> {
    use ElementType::*;
    let all =
        if signed { [I1, I2, I4, I8, I16, I32, I64] } else { [U1, U2, U4, U8, U16, U32, U64] };
    all.into_iter().find(|integer| integer.bits() == bits)
}

/// `op` on an integer tensor and a number.
pub(crate) fn with(b: &mut Builder, op: Elementwise, x: Value, number: i128) -> Value {
    let number = b.integer_like(x, number);
    b.binary(op, x, number)
}

/// Orders floats as -NaN < -∞ < -0 < +0 < +∞ < +NaN.
pub(crate) fn compare_totally(
    b: &mut Builder,
    comparison: Comparison,
    [x, y]: [Value; 2],
) -> Result<Value> {
    ensure!(b.ty(x) == b.ty(y), "the operands' types differ");
    let keys = [x, y].map(|x| if b.element(x).is_float() { total_order_key(b, x) } else { x });
    elementwise::apply(b, Elementwise::Compare(comparison), &keys)
}

/// An integer that orders as a float does in the total order.
pub(super) fn total_order_key(b: &mut Builder, x: Value) -> Value {
    use ElementType::*;
    let element = b.element(x);
    let Some(integer) = integer_of_width(element.bits(), element != F8E8M0Fnu) else {
        let wide = b.convert(x, F32);
        return total_order_key(b, wide);
    };
    let bits = b.bitcast(x, integer);
    if !integer.is_signed() {
        return bits;
    }
    let sign = with(b, Elementwise::ShiftRightArithmetic, bits, integer.bits() as i128 - 1);
    let magnitude_mask = with(b, Elementwise::ShiftRightLogical, sign, 1);
    let key = b.binary(Elementwise::Xor, bits, magnitude_mask);
    if !matches!(element, F8E4M3Fnuz | F8E5M2Fnuz | F8E4M3B11Fnuz) {
        return key;
    }
    // The one NaN has the bits of -0, and XLA puts it before everything.
    let key = b.convert(key, I16);
    let is_nan = with(b, Elementwise::Compare(Comparison::Eq), key, -1);
    let least = b.integer_like(key, i16::MIN.into());
    b.select(is_nan, least, key)
}

/// Reads the same little-endian bits as another type, whose last axis may split or join elements.
pub(crate) fn bitcast(b: &mut Builder, x: Value, to: &TensorType) -> Result<Value> {
    let from = b.ty(x).clone();
    let (wide, narrow) =
        if from.element.bits() < to.element.bits() { (to, &from) } else { (&from, to) };
    let ratio = wide.element.bits().checked_div(narrow.element.bits()).unwrap_or(0);
    let split: Dims = wide.shape.iter().copied().chain((ratio > 1).then_some(ratio)).collect();
    ensure!(
        ratio > 0 && ratio * narrow.element.bits() == wide.element.bits() && narrow.shape == split,
        "the two types do not have the same bits"
    );
    if from == *to {
        return Ok(x);
    }
    let mut words = x;
    if from.element.is_complex() {
        let column = [&from.shape[..], &[1]].concat();
        let parts = [Elementwise::Real, Elementwise::Imag].map(|part| {
            let part = b.unary(part, x);
            b.reshape(part, &column)
        });
        words = b.concatenate(&parts, from.rank());
    }
    if !to.element.is_complex() {
        return regroup(b, words, to);
    }
    let pairs = TensorType::new(to.element.component(), &[&to.shape[..], &[2]].concat());
    let pairs = regroup(b, words, &pairs)?;
    let [real, imaginary] = [0, 1].map(|part| component(b, pairs, part));
    Ok(b.binary(Elementwise::Complex, real, imaginary))
}

/// `x[..., index]`.
fn component(b: &mut Builder, x: Value, index: usize) -> Value {
    let shape = b.dims(x);
    let last = shape.len() - 1;
    let column = b.slice(x, last, index, 1);
    b.reshape(column, &shape[..last])
}

/// [`bitcast`] between types that are not complex, of any shapes that have the same bits in all.
fn regroup(b: &mut Builder, x: Value, to: &TensorType) -> Result<Value> {
    let (from_bits, to_bits) = (b.element(x).bits(), to.element.bits());
    if from_bits == to_bits {
        let x = b.reshape(x, &to.shape);
        return Ok(b.bitcast(x, to.element));
    }
    let (Some(from_word), Some(to_word)) =
        (integer_of_width(from_bits, false), integer_of_width(to_bits, false))
    else {
        return Err(unsupported!("six-bit floats cannot be split or joined"));
    };
    let is_boolean = b.element(x) == ElementType::Bool;
    let x = if is_boolean { b.convert(x, from_word) } else { b.bitcast(x, from_word) };
    let words = if from_bits > to_bits {
        let axes: Dims = (0..b.ty(x).rank()).collect();
        let shape = [b.shape(x), &[from_bits / to_bits]].concat();
        check_size(&shape)?;
        let (copies, position) =
            (b.broadcast(x, &axes, &shape), b.iota(from_word, axes.len(), &shape));
        let shift = with(b, Elementwise::Mul, position, to_bits as i128);
        let shifted = b.binary(Elementwise::ShiftRightLogical, copies, shift);
        let pieces = b.convert(shifted, to_word);
        b.reshape(pieces, &to.shape)
    } else {
        let ratio = to_bits / from_bits;
        let pieces = b.reshape(x, &[&to.shape[..], &[ratio]].concat());
        let pieces = b.convert(pieces, to_word);
        (1..ratio).fold(component(b, pieces, 0), |word, index| {
            let piece = component(b, pieces, index);
            let shifted = with(b, Elementwise::ShiftLeft, piece, (index * from_bits) as i128);
            b.binary(Elementwise::Or, word, shifted)
        })
    };
    let is_boolean = to.element == ElementType::Bool;
    Ok(if is_boolean { b.convert(words, to.element) } else { b.bitcast(words, to.element) })
}

/// The widths of a float's exponent and mantissa.
fn field_widths(float: ElementType) -> (usize, usize) {
    use ElementType::*;
    let exponent = match float {
        F8E8M0Fnu => return (8, 0),
        F4E2M1Fn | F6E2M3Fn => 2,
        F6E3M2Fn | F8E3M4 => 3,
        F8E4M3 | F8E4M3Fn | F8E4M3Fnuz | F8E4M3B11Fnuz => 4,
        F8E5M2 | F8E5M2Fnuz | F16 => 5,
        Bf16 | F32 => 8,
        _ => 11,
    };
    (exponent, float.bits() - 1 - exponent)
}

/// Rounds to the nearest float with narrower fields and no subnormals, ties to even.
pub(crate) fn reduce_precision(
    b: &mut Builder,
    x: Value,
    exponent_bits: usize,
    mantissa_bits: usize,
) -> Result<Value> {
    use Elementwise::{Add, And, Compare, Or, ShiftRightLogical};
    let element = b.element(x);
    ensure!(element.is_float() && exponent_bits > 0, "it needs a float and an exponent");
    let (own_exponent, own_mantissa) = field_widths(element);
    let narrows_exponent = exponent_bits < own_exponent;
    if !narrows_exponent && mantissa_bits >= own_mantissa {
        return Ok(x);
    }
    // The narrow floats do not all mark infinity and NaN as IEEE 754 does.
    let x = if element.bits() < 16 { b.convert(x, ElementType::F32) } else { x };
    let float = b.element(x);
    let (exponent, mantissa) = field_widths(float);
    let mut bits = b.bitcast(x, float.unsigned_of_same_size().unwrap_or(ElementType::U64));

    if mantissa_bits < own_mantissa {
        let dropped = (mantissa - mantissa_bits) as i128;
        let kept = with(b, ShiftRightLogical, bits, dropped);
        let is_odd = with(b, And, kept, 1);
        let half = with(b, Add, is_odd, (1 << (dropped - 1)) - 1);
        let rounded = b.binary(Add, bits, half);
        bits = with(b, And, rounded, -1 << dropped);
    }
    if narrows_exponent {
        let bias = |width: usize| (1_i128 << (width - 1)) - 1;
        let (middle, reach) = (bias(exponent), bias(exponent_bits));
        let infinity = ((1 << exponent) - 1) << mantissa;
        let field = with(b, And, bits, infinity);
        let overflows = with(b, Compare(Comparison::Gt), field, (middle + reach) << mantissa);
        let underflows = with(b, Compare(Comparison::Le), field, (middle - reach) << mantissa);
        let signed_zero = with(b, And, bits, 1 << (exponent + mantissa));
        let signed_infinity = with(b, Or, signed_zero, infinity);
        bits = b.select(overflows, signed_infinity, bits);
        bits = b.select(underflows, signed_zero, bits);
    }
    let (is_nan, reduced) = (b.compare(Comparison::Ne, x, x), b.bitcast(bits, float));
    let reduced = b.select(is_nan, x, reduced);
    Ok(b.convert(reduced, element))
}
