//! What each of StableHLO's operations means in the graph IR, apart from any wire format.
//!
//! A lowering takes a [`Builder`](ferrule_graph::Builder), operands and plain attributes, and gives
//! values. The builder trusts its caller, so each lowering first checks all that it relies on.

mod checks;
mod closure;
pub(crate) mod control;

pub(crate) use checks::*;
pub(crate) use closure::Closure;
