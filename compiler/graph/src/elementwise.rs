//! The operations that work on each element by itself.

use crate::literal::encode_number;
use crate::{ElementKind, ElementType};

/// Floats compare as IEEE 754 says: only `Ne` holds of a NaN. Complex numbers order by their real
/// parts, then by their imaginary parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// All operands have the result's shape and, unless noted, its element type. Each operation means
/// what StableHLO's of that name does, with the choices of XLA's CPU backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Elementwise {
    /// To any other element type.
    Convert(ElementType),
    /// To another type of as many bits. Neither is complex.
    Bitcast(ElementType),
    Neg,
    /// Of a complex number, gives a real one.
    Abs,
    Sign,
    Not,
    PopCount,
    LeadingZeros,
    Floor,
    Ceil,
    RoundEven,
    RoundAway,
    Sqrt,
    Rsqrt,
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Logistic,
    Sin,
    Cos,
    Tan,
    Tanh,
    Erf,
    /// A part of a complex number.
    Real,
    Imag,

    /// Never on booleans, nor are the other arithmetic operations.
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Atan2,
    /// Gives NaN if either operand is one.
    Max,
    Min,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
    /// Gives booleans.
    Compare(Comparison),
    /// The sum of the products of the parts of two `u32`s: an `f32` from `bf16`s, or an `i32` from
    /// `i16`s or from bytes, which are unsigned in the first operand. Only schedules make it.
    PackedProducts(ElementType),
    /// From a real and an imaginary part.
    Complex,

    /// The second operand where the boolean first is true, else the third.
    Select,
    /// `a * b + c` on floats, rounded once.
    Fma,

    /// Word 0 or 1 of Threefry-2x32 with 20 rounds, from two key words and two counter words.
    Threefry(u8),
}

impl Elementwise {
    pub fn arity(self) -> usize {
        use Elementwise::*;
        match self {
            Add | Sub | Mul | Div | Rem | Pow | Atan2 | Max | Min | And | Or | Xor | ShiftLeft
            | ShiftRightLogical | ShiftRightArithmetic | Compare(_) | PackedProducts(_)
            | Complex => 2,
            Select | Fma => 3,
            Threefry(_) => 4,
            _ => 1,
        }
    }

    /// The result's element type, given that of the last operand.
    pub fn result_element(self, operand: ElementType) -> ElementType {
        match self {
            Self::Convert(to) | Self::Bitcast(to) => to,
            Self::PackedProducts(part) if part.is_float() => ElementType::F32,
            Self::PackedProducts(_) => ElementType::I32,
            Self::Compare(_) => ElementType::Bool,
            Self::Abs | Self::Real | Self::Imag => operand.component(),
            Self::Complex if operand == ElementType::F32 => ElementType::C64,
            Self::Complex => ElementType::C128,
            _ => operand,
        }
    }

    /// The bits of the value that an associative operation ignores. Narrow floats and complex
    /// numbers have none here.
    pub fn identity(self, element: ElementType) -> Option<u128> {
        let ones = u128::MAX.checked_shr(128 - element.bits() as u32)?;
        match (self, element.kind()) {
            (_, ElementKind::Complex) => None,
            (Self::Add | Self::Or | Self::Xor, _) => encode_number(element, 0.0),
            (Self::Mul, _) => encode_number(element, 1.0),
            (Self::Max, ElementKind::Float) => encode_number(element, f64::NEG_INFINITY),
            (Self::Min, ElementKind::Float) => encode_number(element, f64::INFINITY),
            (Self::Max, ElementKind::Signed) => Some(ones ^ ones >> 1),
            (Self::Min, ElementKind::Signed) => Some(ones >> 1),
            (Self::Max, _) => Some(0),
            (Self::Min | Self::And, _) => Some(ones),
            _ => None,
        }
    }

    pub fn is_transcendental(self) -> bool {
        use Elementwise::*;
        matches!(self, Sqrt | Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic)
            || matches!(self, Sin | Cos | Tan | Tanh | Erf | Pow | Atan2)
    }
}
