//! Constant folding, and the identities of the instructions that work lane by lane.

use smallvec::SmallVec;

use crate::{Binary, Builder, Cast, Op, Predicate, Scalar, Type, Unary, Value};

/// Whether the first two operands may change places.
pub(crate) fn commutes(op: &Op, operands: Scalar) -> bool {
    use Binary::*;
    match op {
        Op::Binary(Max | Min) => !operands.is_float(),
        Op::Binary(op) => matches!(op, Add | Mul | And | Or | Xor | UnsignedMax | UnsignedMin),
        Op::Compare(Predicate::Eq | Predicate::Ne) | Op::Fma => true,
        _ => false,
    }
}

/// A float as arithmetic reads it, with denormals flushed.
fn decode(scalar: Scalar, bits: u64) -> Option<f64> {
    let (number, subnormal) = match scalar {
        Scalar::F32 => {
            let number = f32::from_bits(bits as u32);
            (f64::from(number), number.is_subnormal())
        }
        Scalar::F64 => (f64::from_bits(bits), f64::from_bits(bits).is_subnormal()),
        _ => return None,
    };
    Some(if subnormal { 0f64.copysign(number) } else { number })
}

/// Rounding an `f64` sum, product, quotient or root of `f32`s gives what `f32` arithmetic does.
fn encode(scalar: Scalar, number: f64) -> Option<u64> {
    let bits = |number: f64| match scalar {
        Scalar::F32 => (number as f32).to_bits().into(),
        _ => number.to_bits(),
    };
    decode(scalar, bits(number)).map(bits)
}

fn evaluate_unary(op: Unary, scalar: Scalar, x: u64) -> Option<u64> {
    let float = |function: fn(f64) -> f64| encode(scalar, function(decode(scalar, x)?));
    match op {
        Unary::Neg => Some(x ^ 1 << (scalar.bits() - 1)),
        Unary::Abs => Some(x & scalar.ones() >> 1),
        Unary::Sqrt => float(f64::sqrt),
        Unary::Floor => float(f64::floor),
        Unary::Ceil => float(f64::ceil),
        Unary::Truncate => float(f64::trunc),
        Unary::RoundEven => float(f64::round_ties_even),
        Unary::PopCount => Some(x.count_ones().into()),
        Unary::LeadingZeros => Some(u64::from(x.leading_zeros()) + scalar.bits() as u64 - 64),
        Unary::RsqrtEstimate | Unary::Mantissa | Unary::Exponent => None,
    }
}

fn evaluate_float(op: Binary, x: f64, y: f64) -> Option<f64> {
    Some(match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Maximum | Binary::Minimum if x.is_nan() || y.is_nan() => x + y,
        Binary::Maximum => std::cmp::max_by(x, y, f64::total_cmp),
        Binary::Minimum => std::cmp::min_by(x, y, f64::total_cmp),
        Binary::Max if x > y => x,
        Binary::Min if x < y => x,
        Binary::Max | Binary::Min => y,
        _ => return None,
    })
}

fn evaluate_integer(op: Binary, scalar: Scalar, x: u64, y: u64) -> Option<u64> {
    let (signed_x, signed_y, width) = (scalar.signed(x), scalar.signed(y), scalar.bits() as u32);
    let amount = y as u32 % width;
    Some(match op {
        Binary::Add => x.wrapping_add(y),
        Binary::Sub => x.wrapping_sub(y),
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => signed_x.checked_div(signed_y)? as u64,
        Binary::UnsignedDiv => x.checked_div(y)?,
        Binary::Rem => signed_x.checked_rem(signed_y)? as u64,
        Binary::UnsignedRem => x.checked_rem(y)?,
        Binary::Max => signed_x.max(signed_y) as u64,
        Binary::Min => signed_x.min(signed_y) as u64,
        Binary::UnsignedMax => x.max(y),
        Binary::UnsignedMin => x.min(y),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => x << amount,
        Binary::ShiftRightLogical => x >> amount,
        Binary::ShiftRightArithmetic => (signed_x >> amount) as u64,
        Binary::RotateLeft => x << amount | x >> ((width - amount) % width),
        Binary::UnsignedMulHigh => ((u128::from(x) * u128::from(y)) >> width) as u64,
        Binary::Maximum | Binary::Minimum | Binary::Scale => return None,
    })
}

fn evaluate_comparison(predicate: Predicate, scalar: Scalar, x: u64, y: u64) -> Option<bool> {
    let order = match predicate {
        Predicate::UnsignedLt | Predicate::UnsignedLe => Some(x.cmp(&y)),
        _ if scalar.is_float() => decode(scalar, x)?.partial_cmp(&decode(scalar, y)?),
        _ => Some(scalar.signed(x).cmp(&scalar.signed(y))),
    };
    Some(order.map_or(predicate == Predicate::Ne, |order| match predicate {
        Predicate::Eq => order.is_eq(),
        Predicate::Ne => order.is_ne(),
        Predicate::Lt | Predicate::UnsignedLt => order.is_lt(),
        Predicate::Le | Predicate::UnsignedLe => order.is_le(),
    }))
}

fn evaluate_cast(cast: Cast, from: Scalar, to: Scalar, x: u64) -> Option<u64> {
    let integer = if cast == Cast::Signed { i128::from(from.signed(x)) } else { x.into() };
    match (from.is_float(), to.is_float()) {
        _ if cast == Cast::Bits => Some(x),
        (true, true) => encode(to, decode(from, x)?),
        (true, false) => Some(decode(from, x)? as i128 as u64),
        (false, true) if to == Scalar::F32 => encode(to, (integer as f32).into()),
        (false, true) => encode(to, integer as f64),
        (false, false) => Some(integer as u64),
    }
}

fn evaluate(op: &Op, from: Scalar, to: Scalar, operands: &[u64]) -> Option<u64> {
    match (op, operands) {
        (&Op::Unary(op), &[x]) => evaluate_unary(op, from, x),
        (&Op::Binary(op), &[x, y]) if from.is_float() => {
            encode(to, evaluate_float(op, decode(from, x)?, decode(from, y)?)?)
        }
        (&Op::Binary(op), &[x, y]) => evaluate_integer(op, from, x, y),
        (&Op::Compare(op), &[x, y]) => evaluate_comparison(op, from, x, y).map(u64::from),
        (&Op::Cast(cast), &[x]) => evaluate_cast(cast, from, to, x),
        _ => None,
    }
}

impl Builder {
    /// The number in every lane, if a value is an `f32` or `f64` constant.
    pub fn constant_float(&self, value: Value) -> Option<f64> {
        decode(self.ty(value).scalar, self.constant_bits(value)?)
    }

    /// A simpler value that equals an instruction's result of type `ty`, once it is splatted.
    pub(crate) fn fold(&mut self, op: &Op, operands: &[Value], ty: Type) -> Option<Value> {
        let from = self.ty(operands[0]).scalar;
        let constants: Option<SmallVec<[u64; 3]>> =
            operands.iter().map(|&x| self.constant_bits(x)).collect();
        if let Some(bits) = constants.and_then(|bits| evaluate(op, from, ty.scalar, &bits)) {
            return Some(self.constant(ty, bits));
        }
        match (op, operands) {
            (&Op::Binary(binary), &[x, y]) => {
                let swap = commutes(op, from) && self.constant_bits(x).is_some();
                let (x, y) = if swap { (y, x) } else { (x, y) };
                if from.is_float() {
                    self.fold_float(binary, x, y)
                } else {
                    self.fold_integer(binary, x, y)
                }
            }
            (&Op::Compare(predicate), &[x, y]) if !from.is_float() => {
                self.fold_comparison(predicate, x, y)
            }
            (Op::Select, &[condition, x, y]) => self.fold_select(condition, x, y),
            (&Op::Cast(cast), &[x]) => self.fold_cast(cast, x, ty.scalar),
            _ => None,
        }
    }

    fn fold_float(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        let neutral: f64 = match op {
            Binary::Add => -0.0,
            Binary::Sub | Binary::Scale => 0.0,
            Binary::Mul | Binary::Div => 1.0,
            _ => return None,
        };
        (self.constant_float(y)?.to_bits() == neutral.to_bits()).then_some(x)
    }

    fn fold_integer(&mut self, op: Binary, x: Value, y: Value) -> Option<Value> {
        use Binary::*;
        let ty = self.ty(x);
        match (op, self.constant_bits(y).map(|bits| ty.scalar.signed(bits))) {
            (And | Or | Max | Min | UnsignedMax | UnsignedMin, _) if x == y => Some(x),
            (Sub | Xor, _) if x == y => Some(self.constant(ty, 0)),
            (Add | Sub | Or | Xor | UnsignedMax | RotateLeft, Some(0))
            | (ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, Some(0))
            | (Mul | Div | UnsignedDiv, Some(1))
            | (And | UnsignedMin, Some(-1)) => Some(x),
            (Mul | And | UnsignedMin, Some(0)) | (Or | UnsignedMax, Some(-1)) => Some(y),
            (Rem | UnsignedRem, Some(1)) => Some(self.constant(ty, 0)),
            _ => None,
        }
    }

    fn fold_comparison(&mut self, predicate: Predicate, x: Value, y: Value) -> Option<Value> {
        let Type { scalar, lanes } = self.ty(x);
        if x == y {
            return evaluate_comparison(predicate, scalar, 0, 0).map(|holds| self.boolean(holds));
        }
        // The mask of a tail that turns out to be whole, or empty.
        let bound = self.constant_bits(y).filter(|_| self.is_lane_index(x))?;
        let at = |lane: usize| evaluate_comparison(predicate, scalar, lane as u64, bound);
        let holds = at(0)?;
        (1..lanes).all(|lane| at(lane) == Some(holds)).then(|| self.boolean(holds))
    }

    fn fold_select(&mut self, condition: Value, x: Value, y: Value) -> Option<Value> {
        let booleans = self.ty(x).scalar == Scalar::Bool;
        match [condition, x, y].map(|value| self.constant_bits(value)) {
            [Some(0), ..] => Some(y),
            [Some(_), ..] => Some(x),
            _ if x == y => Some(x),
            [_, Some(1), _] if booleans => Some(self.or(condition, y)),
            [_, _, Some(0)] if booleans => Some(self.and(condition, x)),
            _ => None,
        }
    }

    fn fold_cast(&mut self, cast: Cast, x: Value, to: Scalar) -> Option<Value> {
        let (first, source) = self.cast_of(x)?;
        let (from, middle) = (self.ty(source), self.ty(x));
        let integers = [from.scalar, middle.scalar, to].iter().all(|s| *s == s.as_integer());
        let widened = integers && from.scalar.bits() < middle.scalar.bits();
        let merges = match (first, cast) {
            (Cast::Bits, Cast::Bits) => from.lanes == middle.lanes,
            (Cast::Bits, _) | (_, Cast::Bits) => false,
            _ => widened && (first == cast || to.bits() < middle.scalar.bits()),
        };
        merges.then(|| self.cast(first, source, to))
    }
}
