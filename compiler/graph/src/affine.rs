//! Affine maps from the indices of one tensor to those of another.

use smallvec::{SmallVec, smallvec};

use crate::Dims;

/// `offset + Σ coefficient × index[axis]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AffineIndex {
    pub offset: i64,
    /// Pairs of an axis and its coefficient.
    pub terms: SmallVec<[(usize, i64); 2]>,
}

impl AffineIndex {
    pub fn constant(offset: i64) -> Self {
        Self { offset, terms: SmallVec::new() }
    }

    pub fn axis(axis: usize) -> Self {
        Self::strided(axis, 0, 1)
    }

    pub fn strided(axis: usize, offset: i64, stride: i64) -> Self {
        Self { offset, terms: smallvec![(axis, stride)] }
    }

    /// The least and the greatest value over a shape that is not empty.
    pub fn range(&self, shape: &[usize]) -> (i64, i64) {
        self.terms.iter().fold((self.offset, self.offset), |(low, high), &(axis, coefficient)| {
            let reach = coefficient * (shape[axis] as i64 - 1);
            (low + reach.min(0), high + reach.max(0))
        })
    }

    /// Sorts and merges the terms, and drops those that are always zero.
    fn normalized(&self, shape: &[usize]) -> Self {
        let coefficient = |axis| self.terms.iter().filter(|t| t.0 == axis).map(|t| t.1).sum();
        let terms = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let terms = terms.map(|axis| (axis, coefficient(axis))).filter(|term| term.1 != 0);
        Self { offset: self.offset, terms: terms.collect() }
    }
}

/// One index for each axis of the tensor that is addressed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AffineMap(pub Vec<AffineIndex>);

impl AffineMap {
    /// Addresses axis `i` by the index along `axes[i]`.
    pub fn from_axes(axes: impl IntoIterator<Item = usize>) -> Self {
        Self(axes.into_iter().map(AffineIndex::axis).collect())
    }

    pub fn identity(rank: usize) -> Self {
        Self::from_axes(0..rank)
    }

    /// The map that applies `first`, then this one.
    pub fn after(&self, first: &Self) -> Self {
        let compose = |index: &AffineIndex| {
            let mut composed = AffineIndex::constant(index.offset);
            for &(axis, coefficient) in &index.terms {
                let inner = &first.0[axis];
                composed.offset += coefficient * inner.offset;
                composed.terms.extend(inner.terms.iter().map(|&(a, c)| (a, c * coefficient)));
            }
            composed
        };
        Self(self.0.iter().map(compose).collect())
    }

    /// The one spelling that all equal maps over `shape` share.
    pub fn normalized(&self, shape: &[usize]) -> Self {
        Self(self.0.iter().map(|index| index.normalized(shape)).collect())
    }

    pub fn uses(&self, axis: usize) -> bool {
        self.0.iter().any(|index| index.terms.iter().any(|term| term.0 == axis))
    }

    /// The axes, of the `rank` that there are, along which the addressed element changes.
    pub fn used_axes(&self, rank: usize) -> Dims {
        (0..rank).filter(|&axis| self.uses(axis)).collect()
    }
}
