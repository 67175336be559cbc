//! HLO's shapes as lists of tensor types.

use std::ops::Range;

use ferrule_graph::{Dims, ElementType, TensorType};

use super::dimensions::sizes;
use super::proto::Shape;
use crate::error::{Result, invalid, unsupported};
use crate::lower::{check_permutation, checked_shape};

const TUPLE: i64 = 13;

/// Each element type with its `PrimitiveType`, and the field of `LiteralProto` that holds it.
#[rustfmt::skip]
const ELEMENTS: [(ElementType, i64, u32); 33] = {
    use ElementType::*;
    [
        (F32, 11, 8), (I32, 4, 4), (Bool, 1, 2), (I64, 5, 5), (F64, 12, 9), (U32, 8, 6),
        (U64, 9, 7), (Bf16, 16, 13), (F16, 10, 11), (I8, 2, 15), (U8, 6, 3), (I16, 3, 17),
        (U16, 7, 16), (C64, 15, 12), (C128, 18, 18), (Token, 17, 0), (I1, 30, 30), (I2, 26, 26),
        (I4, 21, 21), (U1, 31, 31), (U2, 27, 27), (U4, 22, 22), (F8E5M2, 19, 19),
        (F8E4M3Fn, 20, 20), (F8E4M3B11Fnuz, 23, 23), (F8E5M2Fnuz, 24, 24), (F8E4M3Fnuz, 25, 25),
        (F8E4M3, 28, 28), (F8E3M4, 29, 29), (F4E2M1Fn, 32, 32), (F8E8M0Fnu, 33, 33),
        (F6E3M2Fn, 35, 35), (F6E2M3Fn, 36, 36),
    ]
};

pub(super) fn literal_field(element: ElementType) -> u32 {
    ELEMENTS.iter().find(|row| row.0 == element).map_or(0, |row| row.2)
}

impl Shape {
    pub fn is_tuple(&self) -> bool {
        self.element == TUPLE
    }

    /// The arrays in it, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.is_tuple() {
            true => self.members.iter().flat_map(Self::leaves).collect(),
            false => vec![self],
        }
    }

    pub fn leaf_count(&self) -> usize {
        if self.is_tuple() { self.members.iter().map(Self::leaf_count).sum() } else { 1 }
    }

    /// The positions among the leaves of the part that `path` leads to through tuples.
    pub fn member(&self, path: &[i64]) -> Result<Range<usize>> {
        let (mut shape, mut start) = (self, 0);
        for &index in path {
            let member = shape.members.get(index as usize).filter(|_| shape.is_tuple());
            let member = member.ok_or_else(|| invalid!("there is no member {index} in a tuple"))?;
            start += shape.members[..index as usize].iter().map(Self::leaf_count).sum::<usize>();
            shape = member;
        }
        Ok(start..start + shape.leaf_count())
    }

    /// A dynamic axis has the extent of its bound.
    pub fn tensor(&self) -> Result<TensorType> {
        let code = self.element;
        let row = ELEMENTS.iter().find(|row| row.1 == code);
        let row = row.ok_or_else(|| unsupported!("XLA's element type {code} is not supported"))?;
        if self.extents.contains(&i64::MIN) {
            return Err(unsupported!("an axis without a bound is not supported"));
        }
        let shape = checked_shape(self.extents.iter().map(|&extent| extent.into()))?;
        Ok(TensorType { element: row.0, shape })
    }

    pub fn tensors(&self) -> Result<Vec<TensorType>> {
        self.leaves().into_iter().map(Self::tensor).collect()
    }

    /// The axes from major to minor, unless the layout leaves them in their own order.
    pub fn order(&self) -> Result<Option<Dims>> {
        let mut axes = sizes(&self.layout.minor_to_major)?;
        axes.reverse();
        if !axes.is_empty() {
            check_permutation(&axes, self.extents.len())?;
        }
        Ok((!axes.is_sorted()).then_some(axes))
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.tensor() {
            Ok(ty) => write!(f, "{ty}"),
            Err(_) if self.is_tuple() => write!(f, "a tuple of {}", self.members.len()),
            Err(_) => f.write_str("an unknown type"),
        }
    }
}
