//! All that the CUDA and ROCm drivers share: a [`ferrule_gpu::Backend`] over streams, events, graphs
//! and stream-ordered memory.
//!
//! A vendor's crate implements [`Gpu`], one method for each call. This crate must not know which
//! vendor it serves.
//!
//! - Nothing here waits for a whole device, or for a stream that holds work; only for events.
//! - Copies to and from the host pass through pinned memory, on streams of their own.
//! - Work that is run again becomes a graph, of which only the nodes whose buffers moved are edited.
//! - A device has no context until it is first used.

mod api;
mod backend;
mod batch;
mod blas;
mod context;
mod graphs;
mod kernels;
mod memory;
mod nccl;
mod staging;

pub use api::{
    Event, Facts, Function, Gpu, Graph, Launch, Module, Node, Object, Pool, Replay, Stream, Task,
    output, text,
};
pub use backend::{OPTION_NAMES, alike, open_devices};
pub use blas::{Dialect, open_first};
