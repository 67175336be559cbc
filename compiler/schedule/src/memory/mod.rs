//! Memory planning: which buffers share memory, and where each lies.

mod arena;
mod coalesce;
mod moves;
mod order;
mod reuse;

pub use arena::{Arena, lay_out};
pub use coalesce::coalesce;
pub use reuse::overwrite_dead_operands;
