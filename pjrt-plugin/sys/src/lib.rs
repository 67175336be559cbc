//! Declarations of the PJRT C API, and of the XLA FFI C API that `jax.ffi` handlers are built on.
//!
//! `regenerate.sh` writes both modules. This crate holds no logic.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

pub mod ffi;
mod pjrt;

pub use pjrt::*;
