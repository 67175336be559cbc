//! Portable expansions of the instructions that only some targets have.

use crate::{Binary, Builder, Cast, Op, Predicate, Scalar, Unary, Value};

pub(crate) type Expansion = fn(&mut Builder, &[Value]) -> Value;

/// How to do without an instruction, if it is an optional one.
pub(crate) fn expansion(op: &Op) -> Option<Expansion> {
    Some(match op {
        Op::Unary(Unary::RsqrtEstimate) => |b, x| reciprocal_root(b, x[0]),
        Op::Unary(Unary::Mantissa) => |b, x| mantissa(b, x[0]),
        Op::Unary(Unary::Exponent) => |b, x| exponent(b, x[0]),
        Op::Binary(Binary::Scale) => |b, x| scale(b, x[0], x[1]),
        _ => return None,
    })
}

fn reciprocal_root(b: &mut Builder, x: Value) -> Value {
    let (one, root) = (b.float(b.ty(x), 1.0), b.unary(Unary::Sqrt, x));
    b.binary(Binary::Div, one, root)
}

/// The bits of `x` less those of the least mantissa, and the latter.
fn bits_past_least_mantissa(b: &mut Builder, x: Value) -> [Value; 2] {
    let (integer, least) = (b.ty(x).scalar.as_integer(), b.float(b.ty(x), 0.75));
    let [bits, least] = [x, least].map(|value| b.cast(Cast::Bits, value, integer));
    [b.sub(bits, least), least]
}

fn mantissa(b: &mut Builder, x: Value) -> Value {
    let float = b.ty(x).scalar;
    let [past, least] = bits_past_least_mantissa(b, x);
    let fraction = b.binary_integer(Binary::And, past, (1 << float.mantissa_bits()) - 1);
    let bits = b.add(fraction, least);
    b.cast(Cast::Bits, bits, float)
}

fn exponent(b: &mut Builder, x: Value) -> Value {
    let ty = b.ty(x);
    let [past, _] = bits_past_least_mantissa(b, x);
    let whole = b.binary_integer(Binary::ShiftRightArithmetic, past, ty.scalar.mantissa_bits());
    // Few targets convert vectors of 64-bit integers.
    let whole = b.cast(Cast::Signed, whole, Scalar::I32);
    let whole = b.cast(Cast::Signed, whole, ty.scalar);
    let [zero, infinity, negative_infinity, nan] =
        [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|number| b.float(ty, number));
    let (finite, positive) =
        (b.compare(Predicate::Lt, x, infinity), b.compare(Predicate::Lt, zero, x));
    let is_zero = b.compare(Predicate::Eq, x, zero);
    let of_positive = b.select(finite, whole, infinity);
    let of_others = b.select(is_zero, negative_infinity, nan);
    b.select(positive, of_positive, of_others)
}

/// Multiplies by two powers of two, since one may be out of range when the product is not.
fn scale(b: &mut Builder, x: Value, exponent: Value) -> Value {
    let ty = b.ty(x);
    let (mantissa_bits, bias) = (ty.scalar.mantissa_bits(), ty.scalar.exponent_bias());
    // The sum's low bits hold the exponent with both factors' biases.
    let shifter = b.float(ty, ((1 << mantissa_bits) + 2 * bias) as f64);
    let sum = b.add(exponent, shifter);
    let both = b.cast(Cast::Bits, sum, ty.scalar.as_integer());
    let first = b.binary_integer(Binary::ShiftRightLogical, both, 1);
    let second = b.sub(both, first);
    [first, second].into_iter().fold(x, |product, biased| {
        let bits = b.binary_integer(Binary::ShiftLeft, biased, mantissa_bits);
        let factor = b.cast(Cast::Bits, bits, ty.scalar);
        b.mul(product, factor)
    })
}
