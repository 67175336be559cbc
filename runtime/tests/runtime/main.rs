//! The runtime on the CPU drivers, with hand-written programs.

mod allocations;
mod donation;
mod execution;
mod host_calls;
mod support;
mod transfers;
