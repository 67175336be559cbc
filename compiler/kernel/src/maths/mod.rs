//! The elementary functions, for `f32` and `f64` at any number of lanes.
//!
//! Each is within 4 units in the last place over its whole range and has C99's special values,
//! given that denormals are flushed. Within that bound, fewer instructions beat more accuracy:
//! they set both the speed of a kernel and the time to compile it.

mod algebraic;
mod coefficients;
mod exponential;
mod logarithm;
mod power;
mod quadrant;
mod trigonometry;

pub use algebraic::{cbrt, rem, round_away, rsqrt};
pub use exponential::{erf, exp, exp2, expm1, logistic, tanh};
pub use logarithm::{log, log1p, log2};
pub use power::pow;
pub use trigonometry::{atan2, cos, sin, tan};

use crate::{Expr, Scalar};

/// Numbers that differ between the two precisions.
struct Series {
    single: &'static [f64],
    double: &'static [f64],
}

impl Series {
    fn terms(&self, x: Expr) -> &'static [f64] {
        by_precision(x, self.single, self.double)
    }

    /// The polynomial with these coefficients.
    fn at<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        let (&highest, rest) = self.terms(x).split_last().expect("fitted for this precision");
        rest.iter().rfold(x.like(highest), |sum, &coefficient| sum.fma(x, coefficient))
    }

    /// `x` less `count` times the sum of these terms.
    fn subtract<'a>(&self, count: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
        self.terms(x).iter().fold(x, |rest, &term| count.fma(-term, rest))
    }
}

fn by_precision<T>(x: Expr, single: T, double: T) -> T {
    if x.scalar() == Scalar::F32 { single } else { double }
}

/// The whole number nearest `x × factor`: as a float, and plus `bias` in the low bits of an
/// integer. The product must be below a quarter of where floats become whole.
fn nearest_whole(x: Expr, factor: f64, bias: i64) -> [Expr; 2] {
    let shifter = ((3 << (x.scalar().mantissa_bits() - 1)) + bias) as f64;
    let shifted = x.fma(factor, shifter);
    [shifted - shifter, shifted.bits()]
}
