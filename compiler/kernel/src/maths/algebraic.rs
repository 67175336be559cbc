//! Roots, remainders and rounding.

use super::{by_precision, coefficients, nearest_whole};
use crate::{Binary, Expr, Predicate, Scalar, Unary};

/// Refines an estimate `y` by the series of `y / √(1 - e)`, where `e = 1 - x y²`.
pub fn rsqrt(x: Expr) -> Expr {
    let y = x.unary(Unary::RsqrtEstimate);
    // For zero and infinity the estimate is exact, and the minimum replaces the NaN.
    let e = (-(x * y)).fma(y, 1.0).binary(Binary::Min, 1.0);
    let series = by_precision(x, x.like(0.5), e.fma(5.0 / 16.0, 3.0 / 8.0).fma(e, 0.5));
    (e * series).fma(y, y)
}

pub fn cbrt(x: Expr) -> Expr {
    let e = x.abs().unary(Unary::Exponent);
    let [third, _] = nearest_whole(e, 1.0 / 3.0, 0);
    let reduced = x.abs().unary(Unary::Mantissa).scale(third.fma(-3.0, e));
    // Each step of Halley's method triples the right digits.
    let root = (0..by_precision(x, 1, 2)).fold(coefficients::CBRT.at(reduced), |y, _| {
        let excess = (y * y).fma(y, -reduced);
        (-y).fma(excess / excess.fma(2.0, reduced * 3.0), y)
    });
    x.unless(e.abs().below(f64::INFINITY), root.scale(third).times_sign_of(x))
}

/// Rounds halves away from zero.
pub fn round_away(x: Expr) -> Expr {
    let under_half = by_precision(x, 0.5f32.next_down().into(), 0.5f64.next_down());
    (x + x.like(under_half).times_sign_of(x)).unary(Unary::Truncate)
}

/// The exact remainder, with the sign of `x`. Each round of the loop takes off as many bits of the
/// quotient as a float holds exactly, so one round is usually enough.
pub fn rem<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [remainder] = Expr::function("rem", &[x, y], |operands| {
        let (x, divisor) = (operands[0], operands[1].abs());
        let lanes = x.ty().lanes.max(divisor.ty().lanes);
        let start = x.abs().unless(divisor.equals(0.0), f64::NAN);
        let [rest] = Expr::repeat([start.build(|b| b.splat(start.value, lanes))], |[rest]| {
            let next = shorten(rest, divisor).unless(rest.below(divisor), rest);
            (divisor.compare(Predicate::Le, next).any(), [next])
        });
        [rest.times_sign_of(x)]
    });
    remainder
}

/// `rest` modulo the divisor times a power of two.
fn shorten<'a>(rest: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    let mantissa_bits = Scalar::mantissa_bits(rest.scalar());
    let mantissa = (1 << mantissa_bits) - 1;
    let exponent = (rest.bits() & !mantissa) - ((mantissa_bits - 2) << mantissa_bits);
    let step = (exponent | divisor.bits() & mantissa).at_least(divisor.bits()).as_float();
    let quotient = (rest / step).unary(Unary::Truncate);
    // The quotient may have been rounded up; a flushed remainder still shows it by its sign.
    let remainder = (-quotient).fma(step, rest);
    remainder.unless(remainder.bits().below(0), (1.0 - quotient).fma(step, rest))
}
