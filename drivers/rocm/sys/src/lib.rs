//! Declarations of the HIP runtime's calls, as a table that is filled from a loaded library.
//!
//! `regenerate.sh` writes the module. This crate holds no logic, and links to nothing.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]

mod hip;

pub use hip::*;
