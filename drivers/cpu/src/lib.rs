//! The local-sync and local-task drivers.
//!
//! Both load the same ELF kernels and walk command buffers in the same way; only the threads
//! differ. They must not know tensors or the compiler.
//!
//! `local-sync` starts no threads: work runs on the thread that submits it, or that signals the
//! last thing it waits for. `local-task` runs it on the process's pool of workers.

mod allocator;
mod code;
mod command_buffer;
mod device;
mod driver;
mod elf;
mod job;
mod mapping;
mod pool;
mod relocation;
mod scratch;
mod target;
mod walk;

use ferrule_hal::fork;

pub use driver::CpuDriver;
