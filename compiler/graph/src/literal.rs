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
