//! Compiles kernels for every target, and runs them on this machine.

mod gpu;
mod host;
mod instructions;
mod interpreted;
mod maths;
mod objects;
