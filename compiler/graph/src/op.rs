//! The operations of the tensor IR.

use std::sync::Arc;

use ferrule_program::{HostCall, Routine};

use crate::{AffineMap, Dims, Elementwise, Graph, Literal, TensorType};

pub type Region = Arc<Graph>;

/// A *combiner* is a region of elementwise operations and constants on scalars. It takes `n`
/// accumulated values, then `n` new ones, and gives `n`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(Literal),
    /// Each element's index along an axis, as an `i32` or an `i64`.
    Iota(usize),
    /// Elements that nothing reads before they are overwritten.
    Undefined,
    Elementwise(Elementwise),

    /// `result[i] = operand[map(i)]`, always in bounds: any mix of broadcast, transpose, slice,
    /// reverse and sliding window.
    View(AffineMap),
    /// The same elements in row-major order.
    Reshape,
    /// Operands: a tensor, and the scalar that fills the gaps.
    Pad(Vec<Padding>),
    Concatenate(usize),
    /// Operands: a tensor, then the starts, which have the result's shape. Each start is clamped
    /// so that its whole window is in bounds.
    Gather(Addressing),
    /// Operands: `n` targets, `n` updates, then the starts, which have the updates' shape.
    /// In row-major order, each update is combined into the element that it addresses, unless its
    /// start puts some of the window out of bounds. No combiner means that it overwrites.
    /// Points that differ along an axis that the map uses, and have the same starts, address
    /// different elements.
    Scatter {
        addressing: Addressing,
        combiner: Option<Region>,
    },

    /// Operands: `n` tensors of one shape, then `n` scalar initial values. The axes ascend. The
    /// result is that of combining in row-major order, starting from the initial values, except
    /// that sums, products and the like may be reassociated.
    Reduce {
        axes: Dims,
        combiner: Region,
    },
    /// The inclusive prefix combination of one operand, by `Add`, `Mul`, `Max`, `Min`, `And`, `Or`
    /// or `Xor`; from the far end if `reverse`.
    Scan {
        axis: usize,
        reverse: bool,
        combine: Elementwise,
    },
    /// A sum of products of two operands that have the result's element type, which is not boolean.
    Dot(Contraction),

    /// Operands: the carried values, then values that the loop only reads. Both regions take them
    /// all. `condition` gives one boolean scalar; `body` and the node give the carried values.
    While {
        condition: Region,
        body: Region,
    },
    /// A `While` that runs `count` times.
    Repeat {
        count: u64,
        body: Region,
    },
    /// Operands: an `i32` scalar that names a branch, or the last if it names none; then the
    /// values that every branch takes.
    Case(Vec<Region>),

    /// Operands and results have the sizes in bytes that the routine states, in any shape.
    Routine(Routine),
    /// A call without effects may be dropped, shared or moved.
    Host {
        call: HostCall,
        has_effects: bool,
        /// As the client sees them. The values' own types change when they are expanded.
        operand_types: Vec<TensorType>,
        result_types: Vec<TensorType>,
    },

    /// Only in a graph that has yet to be [partitioned](crate::partition).
    Spmd {
        directive: crate::Directive,
        region: Option<Region>,
    },
}

/// Negative `low` and `high` remove elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

impl Padding {
    pub fn padded_extent(self, extent: usize) -> i64 {
        self.low + (extent + extent.saturating_sub(1) * self.interior) as i64 + self.high
    }
}

/// Addresses the element `map(i)`, moved along each of `axes` by that axis's start at `i`. The
/// *window* along an axis is the range of `map` there. Starts are `i32` or `i64`; they are usually
/// broadcasts, which cost nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Addressing {
    pub map: AffineMap,
    pub axes: Dims,
}

impl Addressing {
    /// The least and the greatest start that keep the window along `axis` within `addressed`.
    pub fn start_range(&self, axis: usize, addressed: &[usize], indices: &[usize]) -> (i64, i64) {
        let (low, high) = self.map.0[axis].range(indices);
        (-low, addressed[axis] as i64 - 1 - high)
    }
}

/// Names the loop that runs along each axis of each operand, as einsum's letters do. The loops
/// below the result's rank are its axes, and each is in at least one operand. The others are
/// summed over, and each is in both. No operand has a loop twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub lhs: Dims,
    pub rhs: Dims,
    pub factors: Factors,
}

/// The narrowest form to which a dot may round its operands, on a device that gains by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Factors {
    #[default]
    Full,
    /// An `f32` with 11 bits of precision.
    Tf32,
    /// These two lose nothing: the operands were of that type, or of one that it holds.
    F16,
    Bf16,
}

impl Contraction {
    /// The extent of every loop.
    pub fn extents(&self, lhs_shape: &[usize], rhs_shape: &[usize]) -> Dims {
        let loops = || self.lhs.iter().zip(lhs_shape).chain(self.rhs.iter().zip(rhs_shape));
        let mut extents = Dims::from_elem(1, loops().map(|(&l, _)| l + 1).max().unwrap_or(0));
        loops().for_each(|(&l, &extent)| extents[l] = extent);
        extents
    }
}

impl Op {
    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Self::Scatter { combiner: region, .. } | Self::Spmd { region, .. } => {
                region.iter().collect()
            }
            Self::Reduce { combiner: region, .. } | Self::Repeat { body: region, .. } => {
                vec![region]
            }
            Self::While { condition, body } => vec![condition, body],
            Self::Case(branches) => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The same operation with each region replaced.
    pub fn map_regions(&self, mut replace: impl FnMut(&Graph) -> Graph) -> Self {
        let mut op = self.clone();
        let mut visit = |region: &mut Region| *region = Arc::new(replace(region));
        match &mut op {
            Self::Scatter { combiner: region, .. } | Self::Spmd { region, .. } => {
                region.iter_mut().for_each(visit)
            }
            Self::Reduce { combiner: region, .. } | Self::Repeat { body: region, .. } => {
                visit(region);
            }
            Self::While { condition, body } => [condition, body].into_iter().for_each(visit),
            Self::Case(branches) => branches.iter_mut().for_each(visit),
            _ => {}
        }
        op
    }

    pub fn has_effects(&self) -> bool {
        match self {
            Self::Host { has_effects, .. } => *has_effects,
            Self::Routine(routine) => *routine == Routine::Nonce,
            _ => self.regions().iter().any(|region| region.has_effects()),
        }
    }
}
