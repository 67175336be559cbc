//! Float instructions that round as a CPU's do, from the rougher ones that a GPU promises.

use ferrule_program::{GpuFeatures, GpuFlag};

use crate::expand::expansion;
use crate::{Binary, Cast, Expr, GpuOp, Op, Predicate, Scalar, Unary, Value};

#[derive(Clone, Copy)]
pub(super) struct Floats<'a>(pub &'a GpuFeatures);

/// Two to the power of a share of the largest exponent, and of `more`.
fn power(x: Expr, share: f64, more: i32) -> f64 {
    2f64.powi(((x.scalar().exponent_bias() + 1) as f64 * share) as i32 + more)
}

/// `refined`, but where zeros and infinities have spoiled it.
fn refined_or<'a>(refined: Expr<'a>, rough: Expr<'a>) -> Expr<'a> {
    rough.unless(refined.abs().above(0.0), refined)
}

fn expand<'a>(op: Op, operands: &[Expr<'a>]) -> Expr<'a> {
    let values: Vec<Value> = operands.iter().map(|x| x.value).collect();
    operands[0].build(|b| expansion(&op).expect("the instruction is optional")(b, &values))
}

impl Floats<'_> {
    pub fn unary(self, op: Unary, x: Expr) -> Expr {
        match op {
            Unary::Mantissa => expand(Op::Unary(op), &[x]),
            Unary::Exponent => expand(Op::Unary(op), &[self.flush(x)]),
            Unary::RsqrtEstimate => self.flush(x).unary(op),
            Unary::Sqrt if !self.0.has(GpuFlag::ExactDivision) && x.constant_bits().is_none() => {
                self.root(x)
            }
            _ => x.unary(op),
        }
    }

    pub fn binary<'a>(self, op: Binary, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
        let extremum = |wins: Expr<'a>, tie: Expr<'a>| {
            y.unless(wins | x.differs(x), x).unless(x.equals(y), tie.as_float())
        };
        match op {
            Binary::Max => y.unless(x.above(y), x),
            Binary::Min => y.unless(x.below(y), x),
            Binary::Maximum => extremum(x.above(y), x.bits() & y.bits()),
            Binary::Minimum => extremum(x.below(y), x.bits() | y.bits()),
            Binary::Scale => self.flush(expand(Op::Binary(op), &[x, y])),
            Binary::Div if !self.0.has(GpuFlag::ExactDivision) => self.divide(x, y),
            _ => x.binary(op, y),
        }
    }

    /// The maths library counts on denormals being zero in a few places, even where a device keeps
    /// them: `exp` clamps its argument just past underflow.
    fn flush(self, x: Expr) -> Expr {
        let is_single = x.scalar() == Scalar::F32;
        if self.0.has(if is_single { GpuFlag::FlushDenormals32 } else { GpuFlag::FlushDenormals64 })
        {
            return x;
        }
        let least = if is_single { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        x.unless(x.abs().below(least), x.like(0.0).times_sign_of(x))
    }

    /// Without a fused instruction, the result may be rounded twice, the first time at twice the
    /// precision.
    pub fn fma<'a>(self, x: Expr<'a>, y: Expr<'a>, addend: Expr<'a>) -> Expr<'a> {
        if self.0.has(GpuFlag::ExactFma) || self.0.has(GpuFlag::FusedFma) {
            return x.fma(y, addend);
        }
        if x.scalar() == Scalar::F32 && self.0.has(GpuFlag::Float64) {
            let [x, y, addend] = [x, y, addend].map(|term| term.to(Scalar::F64));
            return (x * y + addend).to(Scalar::F32);
        }
        // The low parts of a tiny factor would underflow, so it is scaled up first.
        let is_lesser = x.abs().below(y.abs());
        let (lesser, greater) = (y.unless(is_lesser, x), x.unless(is_lesser, y));
        let room = power(x, 0.47, 0);
        let is_tiny = lesser.abs().below(power(x, -0.3, 0))
            & (x * y).abs().below(room)
            & addend.abs().below(room);
        let [up, down] = [room, 1.0 / room].map(|factor| x.like(1.0).unless(is_tiny, factor));
        Self::exact_fma(lesser * up, greater, addend * up) * down
    }

    /// Dekker's exact product, and Knuth's exact sum.
    fn exact_fma<'a>(x: Expr<'a>, y: Expr<'a>, addend: Expr<'a>) -> Expr<'a> {
        let dropped = x.scalar().mantissa_bits() / 2 + 1;
        let [[x_high, x_low], [y_high, y_low]] = [x, y].map(|factor| {
            let high = ((factor.bits() + (1 << (dropped - 1))) & (-1 << dropped)).as_float();
            [high, factor - high]
        });
        let product = x * y;
        let product_error =
            x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low;
        let sum = product + addend;
        let added = sum - product;
        let error = (product - (sum - added)) + (addend - added) + product_error;
        sum.unless(error.abs().above(0.0) & error.abs().below(f64::INFINITY), sum + error)
    }

    /// Estimates of `f64`s need only be as good as those of `f32`s.
    fn newton_steps(x: Expr) -> std::ops::Range<usize> {
        0..if x.scalar() == Scalar::F64 { 2 } else { 0 }
    }

    /// Corrects a product with the reciprocal by its exact remainder. Both operands are first scaled
    /// alike, so that neither the reciprocal nor the remainder underflows.
    fn divide<'a>(self, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
        let factor = x.like(1.0).unless(y.abs().above(power(x, 1.0, -3)), 0.125);
        let factor = factor.unless(x.abs().below(power(x, -0.5, 0)), power(x, 0.25, 0));
        let (x, y) = (x * factor, y * factor);
        let rough = 1.0 / y;
        let reciprocal = Self::newton_steps(x)
            .fold(rough, |r, _| refined_or(self.fma(self.fma(-y, r, x.like(1.0)), r, r), rough));
        let quotient = x * reciprocal;
        refined_or(self.fma(self.fma(-quotient, y, x), reciprocal, quotient), quotient)
    }

    fn root(self, x: Expr) -> Expr {
        let x = self.flush(x);
        let is_small = x.below(power(x, -0.5, 0));
        let scaled = x.unless(is_small, x * power(x, 0.5, 0));
        let inverse = Self::newton_steps(x).fold(scaled.unary(Unary::RsqrtEstimate), |r, _| {
            self.fma(self.fma(-(scaled * r), r, x.like(1.0)), r * 0.5, r)
        });
        let rough = scaled * inverse;
        let root = self.fma(self.fma(-rough, rough, scaled), inverse * 0.5, rough);
        let root = root.unless(is_small, root * power(x, -0.25, 0));
        x.unless(x.above(0.0) & x.below(f64::INFINITY), root).unless(x.below(0.0), f64::NAN)
    }

    /// The `f16` whose bits a carrier holds.
    pub fn as_half(bits: Expr) -> Expr {
        bits.build(|b| {
            let pair = b.reinterpret(bits.value, Scalar::F16.lanes(2));
            b.first_lane(pair)
        })
    }

    /// The carrier of an `f16`.
    pub fn half_bits(half: Expr) -> Expr {
        half.build(|b| {
            let zero = b.constant(Scalar::F16.lanes(1), 0);
            let pair = b.pure(Op::Gpu(GpuOp::Pack), &[half.value, zero], Scalar::F16.lanes(2));
            b.reinterpret(pair, Scalar::I32.lanes(1))
        })
    }

    pub fn widen_half(self, half: Expr) -> Expr {
        if self.0.has(GpuFlag::Float16) {
            return Self::as_half(half).to(Scalar::F32);
        }
        let size = half & 0x7fff;
        let normal = (size << 13) + (HALF_BIAS_GAP << 23);
        let denormal = size.to(Scalar::F32) * 2f64.powi(-24);
        let bits = normal.unless(size.below(0x400), denormal.bits());
        let bits = bits.unless(size.above(0x7bff), normal | 0x7f80_0000);
        (bits | ((half & 0x8000) << 16)).as_float()
    }

    pub fn round_to_half(self, x: Expr) -> Expr {
        if self.0.has(GpuFlag::Float16) {
            return Self::half_bits(x.cast(Cast::Signed, Scalar::F16));
        }
        let size = x.bits() & 0x7fff_ffff;
        let normal = (size - (HALF_BIAS_GAP << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
        // The last place of a half is that of a denormal `f16`.
        let denormal = (x.abs() + 0.5).bits() - x.like(0.5).bits();
        let is_denormal = size.compare(Predicate::Lt, (HALF_BIAS_GAP + 1) << 23);
        let half = normal.at_most(0x7c00).unless(is_denormal, denormal);
        let half = half.unless(size.above(0x7f80_0000), ((size >> 13) & 0x3ff) | 0x7e00);
        half | ((x.bits() >> 16) & 0x8000)
    }
}

/// The exponent bias of `f32`, less that of `f16`.
const HALF_BIAS_GAP: i64 = 127 - 15;
