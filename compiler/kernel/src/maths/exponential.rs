//! The functions that reduce their argument by multiples of `ln 2`.

use std::f64::consts::{LN_2, LOG2_E};

use super::{by_precision, coefficients, nearest_whole};
use crate::{Expr, Scalar};

/// `exp` overflows above it, and underflows below its negation.
pub(super) fn exp_limit(x: Expr) -> f64 {
    by_precision(x, 89.0, 710.0)
}

/// `n` and `r` for which `x = n ln 2 + r`.
pub(super) fn reduce(x: Expr) -> [Expr; 2] {
    let [n, _] = nearest_whole(x, LOG2_E, 0);
    [n, coefficients::LN_2.subtract(n, x)]
}

/// `2^n` and `r` for which `x = n × step + r`. It is cheaper than [`reduce`], for functions that
/// flatten out before `n` magnifies the rounding of `step`.
fn reduce_roughly(x: Expr, step: f64) -> [Expr; 2] {
    let [n, biased] = nearest_whole(x, step.recip(), x.scalar().exponent_bias());
    [(biased << x.scalar().mantissa_bits()).as_float(), n.fma(-step, x)]
}

pub(super) fn reduced_expm1(r: Expr) -> Expr {
    (r * r).fma(coefficients::EXPM1.at(r), r)
}

fn has_instruction(x: Expr) -> bool {
    x.scalar() == Scalar::F32 && x.constant_bits().is_none() && x.with_builder(|b| b.has_exp2)
}

pub fn exp(x: Expr) -> Expr {
    if !has_instruction(x) {
        return exp_by_series(x);
    }
    // What the rounded product has lost is put back to first order.
    let product = x * LOG2_E;
    let (rough, high) = (exp2(product), f64::from(LN_2 as f32));
    let lost = product.fma(high - LN_2, product.fma(-high, x));
    rough.unless(product.abs().below(128.0), rough.fma(lost, rough))
}

fn exp_by_series(x: Expr) -> Expr {
    let [n, r] = reduce(x.at_most(exp_limit(x)).at_least(-exp_limit(x)));
    coefficients::EXP.at(r).fma(r, 1.0).scale(n)
}

pub fn exp2(x: Expr) -> Expr {
    if has_instruction(x) {
        return x.build(|b| b.exp2(x.value));
    }
    let limit = (x.scalar().exponent_bias() + 2) as f64;
    let x = x.at_most(limit).at_least(-limit);
    let [n, _] = nearest_whole(x, 1.0, 0);
    coefficients::EXP2.at(x - n).fma(x - n, 1.0).scale(n)
}

pub fn expm1(x: Expr) -> Expr {
    let [n, r] = reduce(x.at_most(exp_limit(x)).at_least(-40.0));
    // A product keeps the sign of a zero, which the sum in `reduced_expm1` loses.
    let reduced = coefficients::EXPM1.at(r).fma(r, 1.0) * r;
    (reduced - (x.like(1.0).scale(-n) - 1.0)).scale(n)
}

/// A GPU's own exponential would leave no room for the sum and the quotient.
pub fn logistic(x: Expr) -> Expr {
    1.0 / (1.0 + exp_by_series(-x))
}

/// By the addition formula, with `tanh(n ln 2 / 2) = (2^n - 1) / (2^n + 1)`.
pub fn tanh(x: Expr) -> Expr {
    let limit = by_precision(x, 10.0, 20.0);
    let [power, r] = reduce_roughly(x.at_most(limit).at_least(-limit), LN_2 / 2.0);
    let reduced = coefficients::TANH.at(r * r).fma(r * r, 1.0) * r;
    // Negated rather than reversed, so that a zero keeps its sign.
    let (less, more) = (-(1.0 - power), 1.0 + power);
    more.fma(reduced, less) / less.fma(reduced, more)
}

/// `1 - exp(log erfc |x|)`: the logarithm is smooth, and matters less the larger it grows.
pub fn erf(x: Expr) -> Expr {
    let size = x.abs().at_most(by_precision(x, 4.0, 6.0));
    let [power, r] = reduce_roughly(-coefficients::ERF.at(size).fma(size, size), LN_2);
    (-power).fma(reduced_expm1(r), 1.0 - power).times_sign_of(x)
}
