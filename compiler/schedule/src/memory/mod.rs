//! Memory planning: which buffers share memory, and where each lies.

mod arena;
mod coalesce;
mod moves;
mod order;

pub use arena::{Arena, lay_out};
pub use coalesce::coalesce;
