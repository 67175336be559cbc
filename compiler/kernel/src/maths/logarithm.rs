//! Logarithms, from a number's exponent and mantissa.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients;
use crate::{Expr, Scalar, Unary};

/// `e` and `f` for which `x = (1 + f) 2^e`.
pub(super) fn reduce(x: Expr) -> [Expr; 2] {
    [x.unary(Unary::Exponent), x.unary(Unary::Mantissa) - 1.0]
}

fn reduced_log1p(f: Expr) -> Expr {
    if f.scalar() == Scalar::F32 {
        return (f * f).fma(coefficients::LOG1P.at(f), f);
    }
    // `log(1 + f) = 2 atanh s`, whose first term is `2s = f - sf`.
    let s = f / (f + 2.0);
    s.fma(coefficients::TWICE_ATANH.at(s * s).fma(s * s, -f), f)
}

pub fn log(x: Expr) -> Expr {
    let [e, f] = reduce(x);
    e.fma(LN_2, reduced_log1p(f))
}

pub fn log2(x: Expr) -> Expr {
    let [e, f] = reduce(x);
    reduced_log1p(f).fma(LOG2_E, e)
}

/// Rounding `1 + x` matters only when its exponent is zero, and then `f` is `x` itself.
pub fn log1p(x: Expr) -> Expr {
    let [e, f] = reduce(x + 1.0);
    let reduced = reduced_log1p(f.unless(e.equals(0.0), x));
    e.fma(LN_2, reduced).unless(e.equals(0.0), reduced)
}
