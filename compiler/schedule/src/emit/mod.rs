//! The parts of writing a kernel that every family of schedules shares.

mod control;
pub mod index;
mod terms;

pub use control::TaskEmitter;
pub use terms::{Instance, TermEmitter};
