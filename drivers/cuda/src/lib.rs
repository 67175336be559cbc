//! The driver for NVIDIA GPUs. It needs only NVIDIA's own driver, which it loads when asked to.
//!
//! It holds NVIDIA's calls, and must know nothing of how they are put together; that is in
//! `ferrule-stream`.

mod blas;
mod calls;
mod driver;
mod status;

pub use driver::CudaDriver;
