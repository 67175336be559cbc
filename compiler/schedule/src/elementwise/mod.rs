//! Elementwise operations as kernel instructions, with the choices of XLA's CPU backend.
//!
//! Types are expanded by now: `f16` and `bf16` are only moved, and converted to and from `f32`.

mod convert;
mod float;
mod integer;

use ferrule_graph::{Comparison, ElementType, Elementwise};
use ferrule_kernel::{Binary, Builder, Cast, Expr, Predicate, Scalar, Value};

/// An element as it lies in memory.
pub(crate) fn storage_scalar(element: ElementType) -> Scalar {
    match (element, element.bytes()) {
        (ElementType::F16, _) => Scalar::F16,
        (ElementType::F32, _) => Scalar::F32,
        (ElementType::F64, _) => Scalar::F64,
        (_, 2) => Scalar::I16,
        (_, 4) => Scalar::I32,
        (_, 8) => Scalar::I64,
        _ => Scalar::I8,
    }
}

/// An element as it is computed with.
pub(crate) fn register_scalar(element: ElementType) -> Scalar {
    if element == ElementType::Bool { Scalar::Bool } else { storage_scalar(element) }
}

/// `element` is that of the last operand. The result has as many lanes as the widest operand.
pub(crate) fn emit(
    b: &mut Builder,
    op: Elementwise,
    element: ElementType,
    operands: &[Value],
) -> Value {
    let lanes = operands.iter().map(|&x| b.ty(x).lanes).max().unwrap_or(1);
    let narrowed: Vec<Value> =
        operands.iter().map(|&x| if b.is_uniform(x) { b.first_lane(x) } else { x }).collect();
    let result = b.formula(&narrowed, |x| apply(op, element, x).value);
    b.splat(result, lanes)
}

fn apply<'a>(op: Elementwise, element: ElementType, x: &[Expr<'a>]) -> Expr<'a> {
    match op {
        Elementwise::Convert(to) => convert::convert(x[0], element, to),
        Elementwise::Bitcast(to) => x[0].cast(Cast::Bits, register_scalar(to)),
        Elementwise::Select => x[2].unless(x[0], x[1]),
        Elementwise::Compare(comparison) => compare(comparison, element, x[0], x[1]),
        Elementwise::PackedProducts(part) => packed_products(part, x[0], x[1]),
        Elementwise::Neg => -x[0],
        Elementwise::Add => x[0] + x[1],
        Elementwise::Sub => x[0] - x[1],
        Elementwise::Mul => x[0] * x[1],
        _ if element.is_float() => float::apply(op, x),
        _ => integer::apply(op, element.is_signed(), x),
    }
}

fn packed_products<'a>(part: ElementType, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let bits = part.bits() as i64;
    let product = |start: i64| {
        let raised = |word: Expr<'a>| word << (32 - bits - start);
        let signed = |word| raised(word).binary(Binary::ShiftRightArithmetic, 32 - bits);
        match part {
            ElementType::Bf16 => {
                (raised(x) & -0x10000).as_float() * (raised(y) & -0x10000).as_float()
            }
            ElementType::I16 => signed(x) * signed(y),
            _ => (raised(x) >> 24) * signed(y),
        }
    };
    (1..32 / bits).fold(product(0), |sum, at| sum + product(at * bits))
}

fn compare<'a>(comparison: Comparison, element: ElementType, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (less, at_most) = if element.is_float() || element.is_signed() {
        (Predicate::Lt, Predicate::Le)
    } else {
        (Predicate::UnsignedLt, Predicate::UnsignedLe)
    };
    match comparison {
        Comparison::Eq => x.equals(y),
        Comparison::Ne => x.differs(y),
        Comparison::Lt => x.compare(less, y),
        Comparison::Le => x.compare(at_most, y),
        Comparison::Gt => y.compare(less, x),
        Comparison::Ge => y.compare(at_most, x),
    }
}

/// Roughly how many vector instructions an operation takes, with a division as several.
pub(crate) fn cost(op: Elementwise, element: ElementType) -> u32 {
    use Elementwise::*;
    let by_width = |narrow, wide| if element.bits() == 64 { wide } else { narrow };
    match op {
        Bitcast(_) => 0,
        Convert(ElementType::Bf16) => 7,
        Convert(to) if element.is_float() && to.is_integer() => 5,
        Div | Rem if element.is_integer() => by_width(30, 100),
        Max | Min if element.is_float() => 2,
        Sign | RoundAway | PopCount | LeadingZeros => 3,
        Div => by_width(8, 12),
        Sqrt => by_width(12, 20),
        Rsqrt => by_width(7, 9),
        Exp | Exp2 => by_width(12, 18),
        Log | Log2 => by_width(15, 24),
        Expm1 | Log1p => by_width(18, 26),
        Logistic | Tanh => by_width(20, 28),
        Sin | Cos | Erf => by_width(24, 36),
        Tan | Cbrt | Atan2 | Rem => by_width(32, 50),
        Pow | Threefry(_) => 75,
        _ => 1,
    }
}
