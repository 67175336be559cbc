//! The circular functions.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{coefficients, quadrant};
use crate::Expr;

/// `sin(x + turns × π / 2)`. The sine and cosine of one angle share all but the last few steps.
fn turned_sin(x: Expr, turns: i64) -> Expr {
    let [r, quadrant] = quadrant::reduce(x);
    let (square, quadrant) = (r * r, quadrant + turns);
    let sine = coefficients::SIN.at(square).fma(square, 1.0) * r;
    let cosine = coefficients::COS.at(square).fma(square, 1.0);
    let sign = quadrant << (x.scalar().bits() as i64 - 2);
    cosine.unless((quadrant & 1).equals(0), sine).times_sign_of(sign)
}

pub fn sin(x: Expr) -> Expr {
    turned_sin(x, 0)
}

pub fn cos(x: Expr) -> Expr {
    turned_sin(x, 1)
}

pub fn tan(x: Expr) -> Expr {
    let [r, quadrant] = quadrant::reduce(x);
    let tangent = (coefficients::TAN.at(r * r) * (r * r)).fma(r, r);
    (-1.0 / tangent).unless((quadrant & 1).equals(0), tangent)
}

pub fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let is_steep = y.abs().above(x.abs());
    let (less, more) = (y.abs().unless(is_steep, x.abs()), x.abs().unless(is_steep, y.abs()));
    // Two zeros or two infinities have no quotient.
    let diagonal = less.like(1.0).unless(more.equals(0.0), 0.0);
    let slope = (less / more).unless(less.equals(more), diagonal);
    let angle = (coefficients::ATAN.at(slope * slope) * (slope * slope)).fma(slope, slope);
    let angle = angle.unless(is_steep, FRAC_PI_2 - angle);
    angle.unless(x.bits().below(0), PI - angle).times_sign_of(y)
}
