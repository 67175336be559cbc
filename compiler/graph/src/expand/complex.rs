//! Complex arithmetic on pairs of real tensors.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, Div, Mul};

use smallvec::smallvec;

use super::Parts;
use super::formula::{Expr, Term};
use crate::{Comparison, Elementwise};

#[derive(Clone, Copy)]
pub(super) struct Complex<'a> {
    pub re: Expr<'a>,
    pub im: Expr<'a>,
}

/// Any operation but a conversion, a selection or the taking of a part.
pub(super) fn apply<'a>(op: Elementwise, operands: &[Complex<'a>]) -> Parts<'a> {
    let (z, w) = (operands[0], operands[operands.len().min(2) - 1]);
    let result = match op {
        Elementwise::Abs => return smallvec![z.abs()],
        Elementwise::Compare(comparison) => return smallvec![z.compare(comparison, w)],
        Elementwise::Sign => z.map(|part| part / z.abs()).unless(z.is_zero(), z),
        Elementwise::Mul => z * w,
        Elementwise::Div => z / w,
        Elementwise::Fma => z * w + operands[2],
        Elementwise::Rem => {
            z + w * (z / w).map(|q| -q.abs().unary(Elementwise::Floor).times_sign_of(q))
        }
        Elementwise::Max => w.unless(z.compare(Comparison::Ge, w), z),
        Elementwise::Min => w.unless(z.compare(Comparison::Le, w), z),
        Elementwise::Sqrt => z.sqrt(),
        Elementwise::Rsqrt => z.rsqrt(),
        Elementwise::Cbrt => z.cbrt(),
        Elementwise::Exp => z.exp(),
        Elementwise::Exp2 => z.map(|part| part * LN_2).exp(),
        Elementwise::Expm1 => z.expm1(),
        Elementwise::Log => z.log(),
        Elementwise::Log2 => z.log().map(|part| part * LOG2_E),
        Elementwise::Log1p => z.log1p(),
        Elementwise::Logistic => z.like(1.0, 0.0) / (z.map(|part| -part).exp() + z.like(1.0, 0.0)),
        Elementwise::Sin => z.times_i().sinh().over_i(),
        Elementwise::Cos => z.times_i().cosh(),
        Elementwise::Tan => z.times_i().tanh().over_i(),
        Elementwise::Tanh => z.tanh(),
        Elementwise::Pow => z.pow(w),
        Elementwise::Atan2 => ((w + z.times_i()) / (z * z + w * w).sqrt()).log().over_i(),
        // Negation, sums and differences work on each part.
        _ => {
            let (re, im): (Vec<_>, Vec<_>) = operands.iter().map(|z| (z.re, z.im)).unzip();
            Complex { re: Expr::apply(op, &re), im: Expr::apply(op, &im) }
        }
    };
    smallvec![result.re, result.im]
}

/// A prefix combination that mixes the parts, in steps that each double their reach.
pub(super) fn scan<'a>(
    parts: &[Expr<'a>],
    axis: usize,
    reverse: bool,
    op: Elementwise,
) -> Parts<'a> {
    let orient = |x: Expr<'a>| if reverse { x.build(|b| b.reverse(x.value, &[axis])) } else { x };
    let mut z = Complex::of(parts).map(orient);
    let extent = z.re.extent(axis);
    for reach in std::iter::successors(Some(1), |r| Some(r * 2)).take_while(|&r| r < extent) {
        let slice = |start, count| z.map(|x| x.build(|b| b.slice(x.value, axis, start, count)));
        let (done, rest) = (slice(0, reach), extent - reach);
        let combined = apply(op, &[slice(0, rest), slice(reach, rest)]);
        let join = |x: Expr<'a>, y: Expr| x.build(|b| b.concatenate(&[x.value, y.value], axis));
        z = Complex { re: join(done.re, combined[0]), im: join(done.im, combined[1]) };
    }
    smallvec![orient(z.re), orient(z.im)]
}

impl<'a> Complex<'a> {
    pub fn of(parts: &[Expr<'a>]) -> Self {
        Self { re: parts[0], im: parts[1] }
    }

    pub fn like(self, re: impl Term, im: impl Term) -> Self {
        Self { re: self.re.like(re), im: self.im.like(im) }
    }

    pub fn map(self, function: impl Fn(Expr<'a>) -> Expr<'a>) -> Self {
        Self { re: function(self.re), im: function(self.im) }
    }

    /// This number, with `other` where `condition` holds.
    pub fn unless(self, condition: Expr<'a>, other: Self) -> Self {
        Self { re: self.re.unless(condition, other.re), im: self.im.unless(condition, other.im) }
    }

    fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    fn over_i(self) -> Self {
        Self { re: self.im, im: -self.re }
    }

    pub fn conjugate(self) -> Self {
        Self { re: self.re, im: -self.im }
    }

    pub fn is_zero(self) -> Expr<'a> {
        self.re.equals(0.0) & self.im.equals(0.0)
    }

    pub fn is_infinite(self) -> Expr<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn is_finite(self) -> Expr<'a> {
        self.re.abs().below(f64::INFINITY) & self.im.abs().below(f64::INFINITY)
    }

    fn is_all_nan(self) -> Expr<'a> {
        self.re.is_nan() & self.im.is_nan()
    }

    /// The sign of each infinite part, and a signed zero for any other.
    fn direction(self) -> Self {
        self.map(|part| part.like(0.0).unless(part.is_infinite(), 1.0).times_sign_of(part))
    }

    fn compare(self, comparison: Comparison, other: Self) -> Expr<'a> {
        let [re, im] =
            [(self.re, other.re), (self.im, other.im)].map(|(x, y)| x.compare(comparison, y));
        match comparison {
            Comparison::Eq => re & im,
            Comparison::Ne => re | im,
            _ => re.unless(self.re.equals(other.re), im),
        }
    }

    /// Smith's method, which never squares a part of the divisor.
    fn finite_quotient(self, divisor: Self) -> Self {
        let is_steep = divisor.re.abs().below(divisor.im.abs());
        let (z, w) =
            (self.unless(is_steep, self.over_i()), divisor.unless(is_steep, divisor.over_i()));
        let ratio = w.im / w.re;
        let size = w.re + w.im * ratio;
        Self { re: (z.re + z.im * ratio) / size, im: (z.im - z.re * ratio) / size }
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (Self { re: a, im: b }, Self { re: c, im: d }) = (self, other);
        Self { re: a * c - b * d, im: a * d + b * c }
    }
}

impl Div for Complex<'_> {
    type Output = Self;

    /// Recovers the infinities and zeros of C99's annex G where both parts come out as NaN.
    fn div(self, divisor: Self) -> Self {
        if divisor.im.is_constant_zero() {
            return self.map(|part| part / divisor.re);
        }
        let quotient = self.finite_quotient(divisor);
        let is_lost = quotient.is_all_nan();
        let infinity = self.re.like(f64::INFINITY);
        let by_zero = self.map(|part| part * infinity.times_sign_of(divisor.re));
        let of_infinity = (self.direction() * divisor.conjugate()).map(|part| part * infinity);
        let by_infinity = (self * divisor.direction().conjugate()).map(|part| part * 0.0);
        quotient
            .unless(is_lost & self.is_finite() & divisor.is_infinite(), by_infinity)
            .unless(is_lost & self.is_infinite() & divisor.is_finite(), of_infinity)
            .unless(is_lost & divisor.is_zero(), by_zero)
    }
}
