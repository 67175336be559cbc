//! The driver for AMD GPUs. It needs only the HIP runtime of ROCm 6 or 7, which it loads when asked to.
//!
//! It holds AMD's calls, and must know nothing of how they are put together; that is in
//! `ferrule-stream`.

mod blas;
mod calls;
mod driver;
mod library;

pub use driver::RocmDriver;
