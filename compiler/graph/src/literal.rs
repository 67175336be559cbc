//! Constant data.

use std::sync::Arc;

use half::{bf16, f16};

use crate::{ElementKind, ElementType};

/// The elements of a constant as they lie in memory: dense, row-major and little-endian.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal(pub Arc<[u8]>);

impl Literal {
    /// One element, from the low bits of `bits`.
    pub fn from_bits(element: ElementType, bits: u128) -> Self {
        let mask = u128::MAX.checked_shr(128 - element.bits() as u32).unwrap_or(0);
        Self((bits & mask).to_le_bytes()[..element.bytes()].into())
    }

    /// The bits of a literal that has one element.
    pub fn bits(&self) -> u128 {
        self.0.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
    }
}

/// The nearest element to a number, for every type but the floats narrower than 16 bits.
pub(crate) fn encode_number(element: ElementType, number: f64) -> Option<u128> {
    Some(match (element.component(), element.kind()) {
        (ElementType::F64, _) => number.to_bits().into(),
        (ElementType::F32, _) => (number as f32).to_bits().into(),
        (ElementType::F16, _) => f16::from_f64(number).to_bits().into(),
        (ElementType::Bf16, _) => bf16::from_f64(number).to_bits().into(),
        (_, ElementKind::Float) => return None,
        (_, ElementKind::Bool) => (number != 0.0).into(),
        _ => number as i128 as u128,
    })
}

/// The value of an integer or a boolean.
pub(crate) fn decode_integer(element: ElementType, bits: u128) -> i128 {
    let unused = 128 - element.bits();
    if element.is_signed() { (bits << unused) as i128 >> unused } else { bits as i128 }
}

/// The value of a float of 16 bits or more.
pub(crate) fn decode_float(element: ElementType, bits: u128) -> Option<f64> {
    match element {
        ElementType::F64 => Some(f64::from_bits(bits as u64)),
        ElementType::F32 => Some(f32::from_bits(bits as u32).into()),
        ElementType::F16 => Some(f16::from_bits(bits as u16).into()),
        ElementType::Bf16 => Some(bf16::from_bits(bits as u16).into()),
        _ => None,
    }
}

impl crate::Graph {
    /// The value of every element, if they are all one integer or boolean constant.
    pub fn splat_integer(&self, value: crate::Value) -> Option<i128> {
        let element = self.ty(value).element;
        let is_whole = element.is_integer() || element == ElementType::Bool;
        self.splat_bits(value).filter(|_| is_whole).map(|bits| decode_integer(element, bits))
    }

    /// The value of every element, if they are all one real constant; large integers are rounded.
    pub fn splat_number(&self, value: crate::Value) -> Option<f64> {
        let float = decode_float(self.ty(value).element, self.splat_bits(value)?);
        float.or_else(|| self.splat_integer(value).map(|integer| integer as f64))
    }
}
