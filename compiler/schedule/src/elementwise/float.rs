//! The operations on `f32` and `f64`.

use ferrule_graph::Elementwise;
use ferrule_kernel::{Binary, Expr, Predicate, Unary, maths};

pub(super) fn apply<'a>(op: Elementwise, operands: &[Expr<'a>]) -> Expr<'a> {
    let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
    match op {
        Elementwise::Abs => x.abs(),
        Elementwise::Sign => x.unless(x.abs().above(0.0), x.like(1.0).times_sign_of(x)),
        Elementwise::Floor => x.unary(Unary::Floor),
        Elementwise::Ceil => x.unary(Unary::Ceil),
        Elementwise::RoundEven => x.unary(Unary::RoundEven),
        Elementwise::RoundAway => maths::round_away(x),
        Elementwise::Sqrt => x.unary(Unary::Sqrt),
        Elementwise::Rsqrt => maths::rsqrt(x),
        Elementwise::Cbrt => maths::cbrt(x),
        Elementwise::Exp => maths::exp(x),
        Elementwise::Exp2 => maths::exp2(x),
        Elementwise::Expm1 => maths::expm1(x),
        Elementwise::Log => maths::log(x),
        Elementwise::Log2 => maths::log2(x),
        Elementwise::Log1p => maths::log1p(x),
        Elementwise::Logistic => maths::logistic(x),
        Elementwise::Sin => maths::sin(x),
        Elementwise::Cos => maths::cos(x),
        Elementwise::Tan => maths::tan(x),
        Elementwise::Tanh => maths::tanh(x),
        Elementwise::Erf => maths::erf(x),
        Elementwise::Div => x / y,
        Elementwise::Rem => maths::rem(x, y),
        Elementwise::Pow => maths::pow(x, y),
        Elementwise::Atan2 => maths::atan2(x, y),
        Elementwise::Max => extremum(Binary::Maximum, x, y),
        Elementwise::Min => extremum(Binary::Minimum, x, y),
        Elementwise::Fma => x.fma(y, operands[2]),
        _ => unreachable!("{op:?} is not an operation on real floats"),
    }
}

/// Against a constant, only a zero needs more than the instruction that keeps its second operand.
fn extremum<'a>(op: Binary, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (x, y) = if x.constant_bits().is_some() { (y, x) } else { (x, y) };
    match (op, y.constant_float().filter(|limit| !limit.is_nan())) {
        (Binary::Maximum, Some(f64::NEG_INFINITY)) | (Binary::Minimum, Some(f64::INFINITY)) => x,
        (Binary::Maximum, Some(limit)) if limit.to_bits() == 0 => {
            x.unless(x.compare(Predicate::Le, y), y)
        }
        (Binary::Maximum, Some(_)) => x.at_least(y),
        (Binary::Minimum, Some(limit)) if (-limit).to_bits() != 0 => x.at_most(y),
        _ => x.binary(op, y),
    }
}
