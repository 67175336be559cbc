//! The PJRT C API over the compiler and the runtime.
//!
//! This is the only crate that knows PJRT, and it must not know any driver by name. Each module
//! holds one kind of object, and has a `fill` function that puts its entries into the API's table.
//! Every `unsafe` block here rests on the client keeping the contract in PJRT's headers.

// Patterns name the C API's constants.
#![allow(non_upper_case_globals)]

mod api;
mod assignment;
mod buffer;
mod callback;
mod client;
mod device;
mod element;
mod entry;
mod error;
mod event;
mod executable;
pub mod ffi;
mod layout;
mod loaded;
mod named_value;
mod platform;
mod processes;
mod profiler;
mod shardings;
pub mod tensorflow;
mod topology;
mod transfer;
mod trim;

pub use api::api;
pub use platform::{choose_driver, describe};
