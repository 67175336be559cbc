//! The hardware abstraction layer: what a driver offers, and the parts that all drivers share.
//!
//! It knows bytes, kernels and order, and must not know tensors, the compiler or any driver.
//!
//! - Timeline semaphores order all submissions, and submitting never waits for one.
//! - A command buffer holds control flow and names its memory through a binding table, so that a
//!   whole program is recorded once and run many times.
//! - Recordings are plain data and are validated here, once, above the drivers.
//! - A submission chooses its memory when it starts, so a deep queue holds none while it waits.

mod buffer;
mod command;
mod device;
mod error;
mod event;
pub mod fork;
mod host_bytes;
mod link;
mod memory_pool;
mod queue;
mod semaphore;
mod validate;
mod variant;
mod wait;

pub use buffer::{Allocator, Block, Buffer, Span};
pub use command::{
    Access, Command, CommandBuffer, Dispatch, HostFunction, HostKind, Recording, Serial, Slice,
    Source, Workers,
};
pub use device::{Device, Driver, Executable, Options};
pub use error::{Error, ErrorKind, Result, catch_panic};
pub use event::{Event, EventFlags};
pub use host_bytes::HostBytes;
pub use link::{Fabric, Link, Patience, Transfer};
pub use memory_pool::{MemoryPool, MemoryStats};
pub use queue::{Invocation, Operation, QueueAffinity, Submission, Timepoints};
pub use semaphore::{HostSemaphore, Listener, Semaphore, SemaphoreFlags, Ticket, Timepoint};
pub use validate::ValidRecording;
pub use variant::select_variant;
pub use wait::{WaitMode, wait, when_settled};
