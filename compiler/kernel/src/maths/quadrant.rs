//! Reduces an angle by multiples of `π / 2`.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{by_precision, coefficients, nearest_whole};
use crate::{Binary, Cast, Expr, Predicate, Scalar};

/// `r` and the low bits of `n`, for which `x = n π / 2 + r`.
pub(super) fn reduce(x: Expr) -> [Expr; 2] {
    Expr::function("quadrant", &[x], |operands| {
        let x = operands[0];
        let [n, quadrant] = nearest_whole(x, FRAC_2_PI, 0);
        let usual = [coefficients::HALF_PI.subtract(n, x), quadrant];
        is_huge(x).any().branch(|| mend_huge_lanes(x, usual), usual)
    })
}

/// Whether three terms of `π / 2` are too few.
fn is_huge(x: Expr) -> Expr {
    x.abs().above(2f64.powi(by_precision(x, 17, 40)))
}

/// A loop over the lanes, which keeps this rare path short at any width.
fn mend_huge_lanes<'a>(x: Expr<'a>, [r, quadrant]: [Expr<'a>; 2]) -> [Expr<'a>; 2] {
    let lanes = x.ty().lanes as i64;
    let first = x.build(|b| b.integer(Scalar::I32.lanes(1), 0));
    let [_, r, quadrant] = Expr::repeat([first, r, quadrant], |[lane, r, quadrant]| {
        let angle = x.build(|b| b.extract(x.value, lane.value));
        let [exact_r, exact_quadrant] = reduce_huge(angle);
        let target = lane.like(-1).unless(is_huge(angle), lane).to(quadrant.scalar());
        let here = x.build(|b| b.lane_index(b.ty(quadrant.value))).equals(target);
        let next = [lane + 1, r.unless(here, exact_r), quadrant.unless(here, exact_quadrant)];
        (next[0].below(lanes), next)
    });
    [r, quadrant]
}

/// The 64 bits of `2 / π` that start `offset` bits after its binary point.
fn bits_of_two_over_pi(offset: i64) -> u64 {
    let word = |i| usize::try_from(i).map_or(0, |i| u128::from(coefficients::TWO_OVER_PI[i]));
    let first = offset.div_euclid(64);
    ((word(first) << 64 | word(first + 1)) << offset.rem_euclid(64) >> 64) as u64
}

/// Payne and Hanek's method: the significand, as an integer, times only those bits of `2 / π` that
/// the exponent puts below the fours. Any scalar gives a result, and one from 2^17 up the right one.
fn reduce_huge(x: Expr) -> [Expr; 2] {
    let (float, words) = (x.scalar(), by_precision(x, 2, 3));
    let (mantissa_bits, bias) = (float.mantissa_bits(), float.exponent_bias());
    let bits = x.abs().bits().cast(Cast::Unsigned, Scalar::I64);
    let exponent = ((bits >> mantissa_bits) - bias).at_least(0);
    let significand = (bits & ((1 << mantissa_bits) - 1) | (1 << mantissa_bits)) << (exponent & 7);

    // The table has a word for every eighth exponent, so neighbouring words are eight apart.
    let entries = 0..(bias + 1) / 8 + 8 * words;
    let windows = entries.map(|entry| bits_of_two_over_pi(8 * entry - mantissa_bits - 2));
    let row = x.build(|b| b.table(windows));
    let word = |i: i64| {
        let bytes = (exponent & !7) + 64 * i;
        x.build(|b| {
            let address = b.offset(row.value, bytes.value);
            b.load(Scalar::I64.lanes(1), address, None, true)
        })
    };
    let product =
        |i| (significand * word(i), significand.binary(Binary::UnsignedMulHigh, word(i + 1)));

    // Quarter turns, with 62 bits after the point; for an `f64`, then 64 more that are signed.
    let mut turns = product(0).0 + product(0).1;
    let mut low = None;
    if float == Scalar::F64 {
        let sum = product(1).0 + product(1).1;
        let carry = sum.compare(Predicate::UnsignedLt, product(1).0);
        turns = turns + carry.cast(Cast::Unsigned, Scalar::I64) + (sum >> 63);
        low = Some(sum);
    }
    let quadrant = (turns + (1 << 61)) >> 62;
    let fraction = turns - (quadrant << 62);
    let (high, unit) = (fraction.to(float), 2f64.powi(-62));
    let lost = (fraction - high.to(Scalar::I64)).to(float);
    let rest = low.map_or(lost, |low| low.to(float).fma(2f64.powi(-64), lost)) * (FRAC_PI_2 * unit);
    let half_pi = coefficients::HALF_PI.terms(x);
    let r = high.fma(half_pi[0] * unit, high.fma(half_pi[1] * unit, rest));
    let quadrant = quadrant.to(float.as_integer());
    // An infinity gives NaN.
    [x.fma(0.0, r.times_sign_of(x)), quadrant.unless(x.below(0.0), -quadrant)]
}
