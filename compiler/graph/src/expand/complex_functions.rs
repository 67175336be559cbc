//! The elementary functions of a complex number. None overflows before its result does.

use super::complex::Complex;
use super::formula::Expr;
use crate::ElementType;
use crate::Elementwise::{Atan2, Cbrt, Cos, Exp, Expm1, Log, Log1p, Pow, Sin, Sqrt};

/// Whether `exp x` is about to overflow, though its product with a sine may not.
fn is_huge_exponent(x: Expr) -> Expr {
    x.above(if x.element() == ElementType::F32 { 88.0 } else { 709.0 })
}

/// `sinh x` and `cosh x`, each still to be multiplied by `factor`.
struct Hyperbolic<'a> {
    sinh: Expr<'a>,
    cosh: Expr<'a>,
    factor: Expr<'a>,
}

impl<'a> Hyperbolic<'a> {
    fn of(x: Expr<'a>) -> Self {
        let is_huge = is_huge_exponent(x.abs());
        let excess = x.abs().unless(is_huge, x.abs() * 0.5).unary(Expm1);
        let (growth, one) = (excess + 1.0, x.like(1.0));
        let cosh = (growth + one / growth) * 0.5;
        let sinh = ((excess + excess / growth) * 0.5).unless(is_huge, cosh).times_sign_of(x);
        Self { sinh, cosh, factor: one.unless(is_huge, growth) }
    }
}

impl<'a> Complex<'a> {
    /// The greater magnitude of a part, and the lesser one's ratio to it.
    fn size_and_ratio(self) -> (Expr<'a>, Expr<'a>) {
        let (more, less) = (self.re.abs().max(self.im.abs()), self.re.abs().min(self.im.abs()));
        (more, (less / more).unless(less.equals(more), 1.0))
    }

    /// NaN if either part is, unlike [`Self::abs`].
    fn modulus(self) -> Expr<'a> {
        let (size, ratio) = self.size_and_ratio();
        size * ratio.fma(ratio, 1.0).unary(Sqrt)
    }

    fn argument(self) -> Expr<'a> {
        self.im.binary(Atan2, self.re)
    }

    fn polar(modulus: Expr<'a>, angle: Expr<'a>) -> Self {
        Self { re: modulus * angle.unary(Cos), im: modulus * angle.unary(Sin) }
    }

    /// A real argument gives a real result, even where `∞ × 0` arose.
    fn real_where(self, argument: Self) -> Self {
        Self { re: self.re, im: self.im.unless(argument.im.equals(0.0), argument.im) }
    }

    pub fn abs(self) -> Expr<'a> {
        self.modulus().unless(self.is_infinite(), f64::INFINITY)
    }

    pub fn sqrt(self) -> Self {
        // A power of four keeps the sum from overflowing and from being flushed.
        let root_of_scale = self.re.like(2.0).unless(self.size_and_ratio().0.above(1.0), 0.5);
        let scaled = self.map(|part| part * (root_of_scale * root_of_scale));
        let major = ((scaled.re.abs() + scaled.modulus()) * 0.5).unary(Sqrt) / root_of_scale;
        let has_no_quotient = major.equals(0.0) | self.im.is_infinite();
        let minor = (self.im.abs() / (major + major)).unless(has_no_quotient, major);
        let root = self.like(major, minor).unless(self.re.below(0.0), self.like(minor, major));
        self.like(root.re, root.im.times_sign_of(self.im))
    }

    pub fn rsqrt(self) -> Self {
        let root = self.sqrt();
        let vanishing = self.conjugate().map(|part| part.like(0.0).times_sign_of(part));
        let reciprocal = root.conjugate().map(|part| part / root.modulus() / root.modulus());
        reciprocal
            .unless(self.is_infinite(), vanishing)
            .unless(self.is_zero(), self.like(f64::INFINITY, f64::NAN))
    }

    pub fn cbrt(self) -> Self {
        Self::polar(self.abs().unary(Cbrt), self.argument() / 3.0)
            .real_where(self.like(0.0, self.argument()))
    }

    /// Without the limits at infinity that do not depend on the angle.
    fn finite_exp(self) -> Self {
        let is_huge = is_huge_exponent(self.re);
        let growth = self.re.unless(is_huge, self.re * 0.5).unary(Exp);
        let factor = growth.like(1.0).unless(is_huge, growth);
        Self::polar(growth, self.im).map(|part| part * factor).real_where(self)
    }

    pub fn exp(self) -> Self {
        let limit =
            self.like(0.0, 0.0).unless(self.re.above(0.0), self.like(f64::INFINITY, f64::NAN));
        self.finite_exp().unless(self.re.is_infinite() & self.im.unary(Cos).is_nan(), limit)
    }

    pub fn expm1(self) -> Self {
        let (whole, half_sine) = (self.finite_exp(), (self.im * 0.5).unary(Sin));
        let re = self.re.unary(Expm1) * self.im.unary(Cos) - half_sine * half_sine * 2.0;
        self.like(re.unless(is_huge_exponent(self.re), whole.re), whole.im)
    }

    /// The logarithm, given `|z|² - 1` where `is_near` the unit circle.
    fn log_with(self, is_near: Expr<'a>, excess: Expr<'a>) -> Self {
        let (size, ratio) = self.size_and_ratio();
        let rest = (ratio * ratio).unless(is_near, excess).unary(Log1p);
        self.like(rest.fma(0.5, size.unary(Log).unless(is_near, 0.0)), self.argument())
    }

    /// Whether the number is near the unit circle, and then `|z|² - 1` without cancellation.
    fn excess_over_unit(self) -> (Expr<'a>, Expr<'a>) {
        let (more, less) = (self.re.abs().max(self.im.abs()), self.re.abs().min(self.im.abs()));
        let error = |x: Expr<'a>| x.fma(x, -(x * x));
        let excess = (more * more - 1.0) + less * less + (error(more) + error(less));
        (more.above(0.5) & more.below(2.0), excess)
    }

    pub fn log(self) -> Self {
        let (is_near, excess) = self.excess_over_unit();
        self.log_with(is_near, excess)
    }

    pub fn log1p(self) -> Self {
        let Self { re, im } = self;
        let is_small = self.size_and_ratio().0.below(0.5);
        let (is_near, excess) = self.like(re + 1.0, im).excess_over_unit();
        let excess = excess.unless(is_small, re.fma(re, im.fma(im, re + re)));
        self.like(re + 1.0, im).log_with(is_near | is_small, excess)
    }

    pub fn sinh(self) -> Self {
        let Hyperbolic { sinh, cosh, factor } = Hyperbolic::of(self.re);
        let parts = self.like(sinh * self.im.unary(Cos), cosh * self.im.unary(Sin));
        parts.map(|part| part * factor).real_where(self)
    }

    pub fn cosh(self) -> Self {
        let Hyperbolic { sinh, cosh, factor } = Hyperbolic::of(self.re);
        let parts = self.like(cosh * self.im.unary(Cos), sinh * self.im.unary(Sin));
        parts.map(|part| part * factor).real_where(self)
    }

    pub fn tanh(self) -> Self {
        let Hyperbolic { sinh, cosh, .. } = Hyperbolic::of(self.re);
        let (sin, cos) = (self.im.unary(Sin), self.im.unary(Cos));
        let divisor = sinh * sinh + cos * cos;
        let sign = self.re.like(1.0).times_sign_of(self.re);
        let re = (sinh * cosh / divisor).unless(self.re.abs().above(20.0), sign);
        let im = (sin * cos / divisor).unless(is_huge_exponent(self.re.abs()), 0.0);
        self.like(re, im).real_where(self)
    }

    pub fn pow(self, exponent: Self) -> Self {
        let (modulus, angle, Self { re: c, im: d }) = (self.abs(), self.argument(), exponent);
        let size = modulus.binary(Pow, c) * (-d * angle).unary(Exp);
        let power = Self::polar(size, c * angle + d * modulus.unary(Log));
        let is_real_limit =
            self.is_zero() & c.above(0.0) | self.re.equals(f64::INFINITY) & !c.is_nan();
        let is_one = self.re.equals(1.0) & self.im.equals(0.0);
        power
            .unless(is_real_limit & self.im.equals(0.0) & d.equals(0.0), self.like(size, 0.0))
            .unless(exponent.is_zero() | is_one, self.like(1.0, 0.0))
    }
}
