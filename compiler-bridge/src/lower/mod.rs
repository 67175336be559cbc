//! What each of StableHLO's operations means in the graph IR, apart from any wire format.
//!
//! A lowering takes a [`Builder`](ferrule_graph::Builder), operands and plain attributes, and gives
//! values. The builder trusts its caller, so each lowering first checks all that it relies on.

pub(crate) mod batch_norm;
pub(crate) mod bits;
mod checks;
mod closure;
pub(crate) mod collective;
mod comparator;
pub(crate) mod contraction;
pub(crate) mod control;
pub(crate) mod derived;
pub(crate) mod elementwise;
pub(crate) mod host;
pub(crate) mod indexing;
pub(crate) mod linalg;
pub(crate) mod named;
mod phases;
pub(crate) mod random;
pub(crate) mod reduction;
pub(crate) mod shape;
pub(crate) mod sort;
pub(crate) mod window;

pub(crate) use checks::*;
pub(crate) use closure::Closure;
