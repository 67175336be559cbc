//! Integer instructions on carriers of 32 or 64 bits.

use super::legalize::{carrier, is_narrow};
use crate::{Binary, Cast, Expr, Predicate, Scalar, Unary};

/// A carrier with copies of the sign above the scalar's bits.
fn signed(scalar: Scalar, x: Expr) -> Expr {
    let spare = (x.scalar().bits() - scalar.bits()) as i64;
    (x << spare).binary(Binary::ShiftRightArithmetic, spare)
}

fn wrap(scalar: Scalar, x: Expr) -> Expr {
    if is_narrow(scalar) { x & scalar.ones() as i64 } else { x }
}

/// Keeps the value. Neither type is `f16`.
pub(super) fn cast(cast: Cast, from: Scalar, to: Scalar, x: Expr) -> Expr {
    if from == to {
        return x;
    }
    let x = match (from, cast) {
        (Scalar::Bool, _) => {
            let set = if cast == Cast::Signed { -1 } else { 1 };
            x.build(|b| b.integer(Scalar::I32.lanes(1), 0)).unless(x, set)
        }
        (Scalar::I8 | Scalar::I16, Cast::Signed) => signed(from, x),
        _ => x,
    };
    match to {
        Scalar::Bool => (x.cast(cast, Scalar::I32) & 1).differs(0),
        _ => wrap(to, x.cast(cast, carrier(to))),
    }
}

pub(super) fn compare<'a>(
    predicate: Predicate,
    scalar: Scalar,
    x: Expr<'a>,
    y: Expr<'a>,
) -> Expr<'a> {
    if !is_narrow(scalar) && scalar != Scalar::Bool {
        return x.compare(predicate, y);
    }
    let is_signed = matches!(predicate, Predicate::Lt | Predicate::Le);
    let reading = if is_signed { Cast::Signed } else { Cast::Unsigned };
    cast(reading, scalar, Scalar::I32, x).compare(predicate, cast(reading, scalar, Scalar::I32, y))
}

pub(super) fn count_bits(op: Unary, scalar: Scalar, x: Expr) -> Expr {
    if scalar != Scalar::I64 {
        let spare = if op == Unary::LeadingZeros { 32 - scalar.bits() as i64 } else { 0 };
        return x.unary(op) - spare;
    }
    let [high, low] = [x >> 32, x].map(|half| half.to(Scalar::I32).unary(op));
    let count = match op {
        Unary::LeadingZeros => high.unless(high.equals(32), high + low),
        _ => high + low,
    };
    count.cast(Cast::Unsigned, scalar)
}

pub(super) fn binary<'a>(op: Binary, scalar: Scalar, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    use Binary::*;
    let width = scalar.bits() as i64;
    match op {
        Div | Max | Min => wrap(scalar, signed(scalar, x).binary(op, signed(scalar, y))),
        // Vulkan leaves the remainders of negative numbers undefined.
        Rem => wrap(scalar, x - binary(Div, scalar, x, y) * y),
        ShiftRightArithmetic => wrap(scalar, signed(scalar, x).binary(op, y)),
        RotateLeft => wrap(scalar, (x << y) | (x >> (-y & (width - 1)))),
        UnsignedMulHigh if scalar == Scalar::I64 => multiply_high(x, y),
        UnsignedMulHigh => {
            let [x, y] = [x, y].map(|factor| factor.cast(Cast::Unsigned, Scalar::I64));
            ((x * y) >> width).to(Scalar::I32)
        }
        Add | Sub | Mul | ShiftLeft => wrap(scalar, x.binary(op, y)),
        _ => x.binary(op, y),
    }
}

fn multiply_high<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let low = |z: Expr<'a>| z & 0xffff_ffff;
    let first = (x >> 32) * low(y) + ((low(x) * low(y)) >> 32);
    let second = low(x) * (y >> 32) + low(first);
    (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
}
