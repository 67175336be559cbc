//! The matrix products that a GPU vendor's library can take over from a kernel.

use serde::{Deserialize, Serialize};

use crate::ElementType;

/// `result = left × right` for each of `batch` items, as BLAS has it: matrices are column-major.
/// Sums are in `f32`, or in `f64` for factors of that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Product {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Whether `f32` factors may be rounded to 11 bits.
    pub allows_tf32: bool,
    /// The left factor, the right one, and the result, which overlaps neither and is not transposed.
    pub matrices: [Matrix; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Matrix {
    /// Which of the kernel's bindings holds it.
    pub binding: usize,
    /// In bytes, and a multiple of [`crate::GPU_BINDING_ALIGNMENT`].
    pub offset: usize,
    pub element: ElementType,
    /// Whether memory holds its transpose.
    pub is_transposed: bool,
    /// Elements from one column in memory to the next, and from one item to the next.
    pub column_stride: usize,
    pub item_stride: usize,
}
