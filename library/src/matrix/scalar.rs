//! The four types of number that matrices hold.

use std::ops::{Add, AddAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::Pod;
use faer::traits::ComplexField;
use faer::{c32, c64};

/// Real quantities, such as norms, are always `f64`.
pub trait Scalar:
    ComplexField
    + Pod
    + Send
    + Sync
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    type Component: Scalar;
    type Complex: Scalar;
    /// The same kind of number in double precision.
    type Wide: Scalar;

    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;
    const EPSILON: f64;
    /// The least positive number that is not a denormal.
    const TINY: f64;

    /// A real type drops the imaginary part.
    fn new(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conjugate(self) -> Self;
    /// A quotient whose intermediate values do not overflow.
    fn over(self, divisor: Self) -> Self;

    #[inline(always)]
    fn of(re: f64) -> Self {
        Self::new(re, 0.0)
    }

    #[inline(always)]
    fn cast<U: Scalar>(self) -> U {
        U::new(self.re(), self.im())
    }

    #[inline(always)]
    fn modulus(self) -> f64 {
        if Self::IS_REAL { self.re().abs() } else { self.re().hypot(self.im()) }
    }

    /// `|re| + |im|`, by which LAPACK chooses pivots.
    #[inline(always)]
    fn size(self) -> f64 {
        if Self::IS_REAL { self.re().abs() } else { self.re().abs() + self.im().abs() }
    }

    #[inline(always)]
    fn squared(self) -> f64 {
        let re = self.re() * self.re();
        if Self::IS_REAL { re } else { re + self.im() * self.im() }
    }
}

macro_rules! scalars {
    ($real:ident, $complex:ident) => {
        impl Scalar for $real {
            type Component = $real;
            type Complex = $complex;
            type Wide = f64;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NAN: Self = $real::NAN;
            const EPSILON: f64 = $real::EPSILON as f64;
            const TINY: f64 = $real::MIN_POSITIVE as f64;

            #[inline(always)]
            fn new(re: f64, _: f64) -> Self {
                re as $real
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                0.0
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Scalar for $complex {
            type Component = $real;
            type Complex = $complex;
            type Wide = c64;

            const ZERO: Self = Self { re: 0.0, im: 0.0 };
            const ONE: Self = Self { re: 1.0, im: 0.0 };
            const NAN: Self = Self { re: $real::NAN, im: $real::NAN };
            const EPSILON: f64 = <$real as Scalar>::EPSILON;
            const TINY: f64 = <$real as Scalar>::TINY;

            #[inline(always)]
            fn new(re: f64, im: f64) -> Self {
                Self { re: re as $real, im: im as $real }
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.re.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                self.im.into()
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                Self { re: self.re, im: -self.im }
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                let direction = divisor / scale;
                self * direction.conjugate() / (direction.norm_sqr() * scale)
            }
        }
    };
}

scalars!(f32, c32);
scalars!(f64, c64);
