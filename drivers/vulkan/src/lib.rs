//! The Vulkan driver, for any GPU with Vulkan 1.2 and buffer device addresses.
//!
//! It must not know tensors or the compiler. The loader is opened at run time, so the library
//! loads without one.
//!
//! - Kernels find their buffers through a table in device memory, so a recorded command buffer is
//!   replayed on other buffers by rewriting the table.
//! - Each queue has a timeline semaphore, and each submission ends with a full barrier.
//! - Memory that the host can reach at full speed is mapped. The rest is reached through staging
//!   buffers, on a queue of its own where the GPU has one.
//!
//! Every `unsafe` call into Vulkan rests on its handles being alive, which their owners see to.

mod adapter;
mod backend;
mod batch;
mod buffer;
mod commands;
mod context;
mod driver;
mod features;
mod instance;
mod memory;
mod pipeline;
mod queue;
mod transfer;

pub use driver::VulkanDriver;
