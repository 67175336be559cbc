//! `x^y`, as `exp(y log x)` with a logarithm of extra precision.

use std::f64::consts::LOG2_E;

use super::{Series, by_precision, coefficients, exponential, logarithm, nearest_whole};
use crate::{Expr, Scalar, Unary};

pub fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let size = x.abs();
    // On most GPUs `f64` is slow or absent.
    let widens = x.scalar() == Scalar::F32 && !x.with_builder(|b| b.is_for_gpu());
    let power = if widens { widened(size, y) } else { compensated(size, y) };
    let power = power.unless(size.equals(1.0) | y.equals(0.0), 1.0);
    let is_fraction = |z: Expr<'a>| z.unary(Unary::Truncate).differs(z);
    let is_odd = is_fraction(y * 0.5) & !is_fraction(y);
    let has_no_root = x.below(0.0) & x.above(f64::NEG_INFINITY) & is_fraction(y);
    power.unless(is_odd, power.times_sign_of(x)).unless(has_no_root, f64::NAN)
}

/// In `f64`, so that a power that an `f32` can hold comes out exactly.
fn widened<'a>(size: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [e, f] = logarithm::reduce(size).map(|part| part.to(Scalar::F64));
    let s = f / (f + 2.0);
    let exponent = coefficients::SHORT_LOG2.at(s * s).fma(s, e) * y.to(Scalar::F64);
    let exponent = exponent.at_most(200.0).at_least(-200.0);
    let [n, _] = nearest_whole(exponent, 1.0, 0);
    coefficients::SHORT_EXP2.at(exponent - n).fma(exponent - n, 1.0).scale(n).to(Scalar::F32)
}

fn compensated<'a>(size: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [rough, tail] = long_log(size);
    let high = rough + tail;
    let low = (rough - high) + tail;
    let product = y * high;
    let error = y.fma(low, y.fma(high, -product));
    let power = if y.scalar() == Scalar::F32 {
        long_exp(product, error)
    } else {
        let [n, r] = exponential::reduce(product);
        (exponential::reduced_expm1(r + error) + 1.0).scale(n)
    };
    // Only the rough logarithm keeps its infinities.
    let estimate = y * rough;
    let in_range = estimate.abs().below(exponential::exp_limit(y) + 1.0);
    (estimate.at_least(0.0) * by_precision(y, f32::MAX.into(), f64::MAX)).unless(in_range, power)
}

/// `exp(x + error)` in `f32`, so nearly rounded right that a power it can hold comes out exactly.
fn long_exp<'a>(x: Expr<'a>, error: Expr<'a>) -> Expr<'a> {
    /// The Taylor series of `(exp r - 1 - r) / r²`.
    const TAIL: Series = Series {
        single: &[
            1.0 / 2.0,
            1.0 / 6.0,
            1.0 / 24.0,
            1.0 / 120.0,
            1.0 / 720.0,
            1.0 / 5040.0,
            1.0 / 40320.0,
        ],
        double: &[],
    };
    let ([n, _], ln_2) = (nearest_whole(x, LOG2_E, 0), coefficients::LN_2.terms(x));
    let (r, error) = (n.fma(-ln_2[0], x), n.fma(-ln_2[1], error));
    let (head, tail) = (r + 1.0, r * r * TAIL.at(r));
    (head + (error.fma(head + tail, (1.0 - head) + r) + tail)).scale(n)
}

/// A logarithm with ten bits to spare, as a rough value and a correction: `2 atanh(f / (2 + f)) + e ln 2`, with
/// the rounding errors of its large terms carried along.
fn long_log(x: Expr) -> [Expr; 2] {
    let two_thirds =
        [2.0 / 3.0, by_precision(x, f64::from(f32::EPSILON) / -6.0, f64::EPSILON / 6.0)];
    let [e, f] = logarithm::reduce(x);
    let reciprocal = 1.0 / (f + 2.0);
    let s = f * reciprocal;
    let s_error = (-s).fma(f, s.fma(-2.0, f)) * reciprocal;
    let square = s * s;
    let cube = square * s;
    let cube_error = s.fma(s, -square).fma(s, square.fma(s, -cube));

    let series = cube.fma(two_thirds[0], s + s);
    let series_error = cube.fma(two_thirds[0], (s + s) - series);
    let slope = square.fma(square, square).fma(2.0, 2.0);
    let small = s_error.fma(slope, cube_error.fma(two_thirds[0], series_error));

    let ln_2 = coefficients::LN_2.terms(x);
    let rough = e.fma(ln_2[0], series);
    let whole = e * ln_2[0];
    let rough_error = (whole - rough) + series + e.fma(ln_2[0], -whole);
    let higher = coefficients::LONG_ATANH.at(square).fma(square + square, two_thirds[1]);
    [rough, cube.fma(higher, e.fma(ln_2[1], small + rough_error))]
}
