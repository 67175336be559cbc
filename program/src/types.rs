//! Element and tensor types.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Extents, or a list of axes.
pub type Dims = SmallVec<[usize; 4]>;

/// In memory, a type narrower than a byte fills the low bits of one byte, whose other bits are
/// ignored when read and zero when written. A boolean is a byte that holds 0 or 1.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
#[strum(serialize_all = "lowercase")]
pub enum ElementType {
    /// Orders side effects, and takes no memory.
    Token,
    Bool,
    I1,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    U1,
    U2,
    U4,
    U8,
    U16,
    U32,
    U64,
    F4E2M1Fn,
    F6E2M3Fn,
    F6E3M2Fn,
    F8E3M4,
    F8E4M3,
    F8E4M3Fn,
    F8E4M3Fnuz,
    F8E4M3B11Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F8E8M0Fnu,
    F16,
    Bf16,
    F32,
    F64,
    C64,
    C128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementKind {
    Token,
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

impl ElementType {
    pub fn kind(self) -> ElementKind {
        use ElementType::*;
        match self {
            Token => ElementKind::Token,
            Bool => ElementKind::Bool,
            I1 | I2 | I4 | I8 | I16 | I32 | I64 => ElementKind::Signed,
            U1 | U2 | U4 | U8 | U16 | U32 | U64 => ElementKind::Unsigned,
            C64 | C128 => ElementKind::Complex,
            _ => ElementKind::Float,
        }
    }

    /// The bits that carry the value.
    pub fn bits(self) -> usize {
        use ElementType::*;
        match self {
            Token => 0,
            Bool | I1 | U1 => 1,
            I2 | U2 => 2,
            I4 | U4 | F4E2M1Fn => 4,
            F6E2M3Fn | F6E3M2Fn => 6,
            I8 | U8 | F8E3M4 | F8E4M3 | F8E4M3Fn | F8E4M3Fnuz | F8E4M3B11Fnuz | F8E5M2
            | F8E5M2Fnuz | F8E8M0Fnu => 8,
            I16 | U16 | F16 | Bf16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 | C64 => 64,
            C128 => 128,
        }
    }

    /// The bytes that an element takes in memory.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        self.kind() == ElementKind::Float
    }

    pub fn is_complex(self) -> bool {
        self.kind() == ElementKind::Complex
    }

    pub fn is_signed(self) -> bool {
        self.kind() == ElementKind::Signed
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind(), ElementKind::Signed | ElementKind::Unsigned)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub fn component(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The unsigned integer that takes as many bytes.
    pub fn unsigned_of_same_size(self) -> Option<Self> {
        [Self::U8, Self::U16, Self::U32, Self::U64].into_iter().find(|u| u.bytes() == self.bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub element: ElementType,
    pub shape: Dims,
}

impl TensorType {
    pub fn new(element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: shape.into() }
    }

    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, &[])
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.element_count() * self.element.bytes()
    }

    /// The size, unless no address space could hold it.
    pub fn checked_bytes(&self) -> Option<usize> {
        let bytes = self.shape.iter().try_fold(self.element.bytes(), |n, &e| n.checked_mul(e));
        bytes.filter(|&bytes| isize::try_from(bytes).is_ok())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.element, extents.join(","))
    }
}

/// The distance, in elements, between neighbours along each axis of a dense row-major tensor.
pub fn row_major_strides(shape: &[usize]) -> Dims {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}
