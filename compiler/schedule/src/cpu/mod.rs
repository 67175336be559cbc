//! The CPU family of schedules: explicit vectors, register tiles, cache tiles and threads.
//!
//! One general schedule serves every nest; a contraction is a fold whose loads are reused, which
//! earns it a register tile and packed operands. [`prepare`] picks each nest's vector loop and
//! rewrites nests to suit it, grouping runs neighbouring nests tile by tile, and [`emit`] orders
//! a group's loops and writes its kernel.

mod emit;
mod group;
mod loop_order;
mod machine;
mod narrow_factors;
mod packing;
mod prepare;
mod split_fold;
mod split_loop;
mod tiling;
mod vectorize;

pub use emit::emit;
pub use machine::Machine;
pub use prepare::prepare;
pub use split_loop::split_loops;
