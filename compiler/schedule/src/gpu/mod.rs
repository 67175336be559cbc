//! The GPU family of schedules: workgroups, subgroups of any width, and shared memory.
//!
//! One general schedule serves every nest. A workgroup takes a tile of rows through all the nests
//! of its kernel, and a [`layout`] spreads each nest's points over its invocations. [`prepare`]
//! rewrites the nests that would leave most of a GPU idle, grouping chooses the kernels, and
//! [`emit`] writes them. A [`product`], a [`transpose`] and [`attention`] have schedules of their
//! own, and a kernel to themselves.

mod attention;
mod emit;
mod epilogue;
mod group;
mod layout;
mod library;
mod machine;
mod prepare;
mod product;
mod profile;
mod scatter;
mod split;
mod storage;
mod tiling;
mod transpose;

pub use emit::emit;
pub use group::Launch;
pub use library::plain_product;
pub use machine::Machine;
pub use storage::keep_what_fits;

use crate::task::{Block, Buffers};

/// Turns fused tasks into kernels.
pub fn arrange(block: &mut Block, buffers: &mut Buffers, machine: Machine) {
    attention::fuse_attention(block, buffers, machine);
    prepare::prepare(block, buffers, machine);
    epilogue::fuse_epilogues(block, buffers, machine);
    crate::memory::coalesce(block, buffers);
    prepare::drop_idle_stores(block, buffers);
    crate::group::group(block, buffers, machine);
    crate::registers::separate_carried_scalars(block, buffers);
}
