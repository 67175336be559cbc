//! Compiles kernels for every target, and runs them on this machine.

mod host;
mod instructions;
mod maths;
mod objects;
