//! The operations on integers and booleans.

use ferrule_graph::Elementwise;
use ferrule_kernel::{Binary, Cast, Expr, Predicate, Scalar, Unary};

pub(super) fn apply<'a>(op: Elementwise, signed: bool, operands: &[Expr<'a>]) -> Expr<'a> {
    let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
    let is_boolean = x.scalar() == Scalar::Bool;
    let width = x.scalar().bits() as i64;
    let shift = |op| {
        let in_range = y.compare(Predicate::UnsignedLt, width);
        x.like(0).unless(in_range, x.binary(op, y & (width - 1)))
    };
    match op {
        Elementwise::Abs if signed => x.at_least(-x),
        Elementwise::Abs => x,
        Elementwise::Sign if signed => x.at_least(-1).at_most(1),
        Elementwise::Sign => x.binary(Binary::UnsignedMin, 1),
        Elementwise::Not => !x,
        Elementwise::PopCount => x.unary(Unary::PopCount),
        Elementwise::LeadingZeros => x.unary(Unary::LeadingZeros),
        Elementwise::Div => quotient(signed, x, y),
        Elementwise::Rem => remainder(signed, x, y),
        Elementwise::Pow => power(signed, x, y),
        Elementwise::Max if is_boolean => x | y,
        Elementwise::Min if is_boolean => x & y,
        Elementwise::Max => x.binary(if signed { Binary::Max } else { Binary::UnsignedMax }, y),
        Elementwise::Min => x.binary(if signed { Binary::Min } else { Binary::UnsignedMin }, y),
        Elementwise::And => x & y,
        Elementwise::Or => x | y,
        Elementwise::Xor => x ^ y,
        Elementwise::ShiftLeft => shift(Binary::ShiftLeft),
        Elementwise::ShiftRightLogical => shift(Binary::ShiftRightLogical),
        Elementwise::ShiftRightArithmetic => {
            x.binary(Binary::ShiftRightArithmetic, y.binary(Binary::UnsignedMin, width - 1))
        }
        Elementwise::Threefry(word) => {
            threefry([x, y], [operands[2], operands[3]])[usize::from(word)]
        }
        _ => unreachable!("{op:?} is not an operation on integers"),
    }
}

/// `x / 0` is -1, and the one quotient that overflows wraps.
fn quotient<'a>(signed: bool, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let negates = y.equals(-1) & y.build(|b| b.boolean(signed));
    let divisor = y.unless(y.equals(0) | negates, 1);
    let (scalar, lanes) = (x.scalar(), x.ty().lanes.max(y.ty().lanes));
    let is_cpu_vector = lanes > 1 && !x.with_builder(|b| b.is_for_gpu());
    let quotient = if is_cpu_vector && scalar != Scalar::I64 && y.constant_bits().is_none() {
        // No processor divides vectors of integers, but a float of twice the width is exact enough.
        let float = if scalar == Scalar::I32 { Scalar::F64 } else { Scalar::F32 };
        let cast = if signed { Cast::Signed } else { Cast::Unsigned };
        (x.cast(cast, float) / divisor.cast(cast, float)).cast(cast, scalar)
    } else {
        x.binary(if signed { Binary::Div } else { Binary::UnsignedDiv }, divisor)
    };
    quotient.unless(negates, -x).unless(y.equals(0), -1)
}

fn remainder<'a>(signed: bool, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    match y.constant_bits() {
        Some(divisor) if divisor != 0 && divisor != x.scalar().ones() => {
            x.binary(if signed { Binary::Rem } else { Binary::UnsignedRem }, y)
        }
        _ => x - quotient(signed, x, y) * y,
    }
}

/// By squaring. A negative power is zero, except of 1 and -1.
fn power<'a>(signed: bool, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let lanes = x.ty().lanes.max(y.ty().lanes);
    let is_negative = y.below(0) & y.build(|b| b.boolean(signed));
    let exponent = y.unless(is_negative, y & 1);
    let start = [x.like(1), x, exponent].map(|z| z.build(|b| b.splat(z.value, lanes)));
    let [product, ..] = Expr::repeat(start, |[product, base, exponent]| {
        let product = (product * base).unless((exponent & 1).equals(0), product);
        ((exponent >> 1).differs(0).any(), [product, base * base, exponent >> 1])
    });
    product.unless(is_negative & x.differs(1) & x.differs(-1), 0)
}

/// Threefry-2x32 with 20 rounds (Salmon and others, 2011).
fn threefry<'a>(key: [Expr<'a>; 2], counter: [Expr<'a>; 2]) -> [Expr<'a>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: i64 = 0x1BD1_1BDA;
    let keys = [key[0], key[1], key[0] ^ key[1] ^ PARITY];
    let (mut x, mut y) = (counter[0] + keys[0], counter[1] + keys[1]);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = y.binary(Binary::RotateLeft, rotation) ^ x;
        }
        (x, y) = (x + keys[group % 3], y + (keys[(group + 1) % 3] + group as i64));
    }
    [x, y]
}
