//! What every GPU driver shares: a whole HAL device, over a [`Backend`] that offers one queue.
//!
//! It must not know any vendor's API, tensors or the compiler.
//!
//! - A submission is held on the host until the work that it follows is in the same queue, or has
//!   ended. One that waits therefore holds up no other, and a chain keeps the queue full.
//! - A recording is cut into straight-line batches, which are recorded once and replayed with new
//!   addresses. Only host functions and branches on data make a round trip to the host.
//! - Each running submission has a thread, so that neither launching nor waiting stalls a caller.

mod activity;
mod backend;
mod batch;
mod device;
mod job;
mod kernels;
mod lower;
mod process;
mod semaphore;
mod threads;
mod walk;
mod workers;

pub use activity::{Activity, activity};
pub use backend::{Backend, Launch, Work};
pub use device::GpuDevice;
pub use kernels::KernelCache;
pub use process::{Permit, permit};
