//! `x^y`, as `exp(y log x)` with a logarithm of extra precision.

use super::{coefficients, exponential, logarithm, nearest_whole};
use crate::{Expr, Scalar, Unary};

pub fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let size = x.abs();
    let power = if x.scalar() == Scalar::F32 { single(size, y) } else { double(size, y) };
    let power = power.unless(size.equals(1.0) | y.equals(0.0), 1.0);
    let is_fraction = |z: Expr<'a>| z.unary(Unary::Truncate).differs(z);
    let is_odd = is_fraction(y * 0.5) & !is_fraction(y);
    let has_no_root = x.below(0.0) & x.above(f64::NEG_INFINITY) & is_fraction(y);
    power.unless(is_odd, power.times_sign_of(x)).unless(has_no_root, f64::NAN)
}

/// In `f64`, so that a power that an `f32` can hold comes out exactly.
fn single<'a>(size: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [e, f] = logarithm::reduce(size).map(|part| part.to(Scalar::F64));
    let s = f / (f + 2.0);
    let exponent = coefficients::SHORT_LOG2.at(s * s).fma(s, e) * y.to(Scalar::F64);
    let exponent = exponent.at_most(200.0).at_least(-200.0);
    let [n, _] = nearest_whole(exponent, 1.0, 0);
    coefficients::SHORT_EXP2.at(exponent - n).fma(exponent - n, 1.0).scale(n).to(Scalar::F32)
}

fn double<'a>(size: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [rough, tail] = long_log(size);
    let high = rough + tail;
    let low = (rough - high) + tail;
    let product = y * high;
    let [n, r] = exponential::reduce(product);
    let r = r + y.fma(low, y.fma(high, -product));
    let power = (exponential::reduced_expm1(r) + 1.0).scale(n);
    // Only the rough logarithm keeps its infinities.
    let estimate = y * rough;
    let in_range = estimate.abs().below(exponential::exp_limit(y) + 1.0);
    (estimate.at_least(0.0) * f64::MAX).unless(in_range, power)
}

/// A logarithm to 64 bits, as a rough value and a correction: `2 atanh(f / (2 + f)) + e ln 2`, with
/// the rounding errors of its large terms carried along.
fn long_log(x: Expr) -> [Expr; 2] {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, f64::EPSILON / 6.0];
    let [e, f] = logarithm::reduce(x);
    let reciprocal = 1.0 / (f + 2.0);
    let s = f * reciprocal;
    let s_error = (-s).fma(f, s.fma(-2.0, f)) * reciprocal;
    let square = s * s;
    let cube = square * s;
    let cube_error = s.fma(s, -square).fma(s, square.fma(s, -cube));

    let series = cube.fma(TWO_THIRDS[0], s + s);
    let series_error = cube.fma(TWO_THIRDS[0], (s + s) - series);
    let slope = square.fma(square, square).fma(2.0, 2.0);
    let small = s_error.fma(slope, cube_error.fma(TWO_THIRDS[0], series_error));

    let ln_2 = coefficients::LN_2.terms(x);
    let rough = e.fma(ln_2[0], series);
    let whole = e * ln_2[0];
    let rough_error = (whole - rough) + series + e.fma(ln_2[0], -whole);
    let higher = coefficients::LONG_ATANH.at(square).fma(square + square, TWO_THIRDS[1]);
    [rough, cube.fma(higher, e.fma(ln_2[1], small + rough_error))]
}
