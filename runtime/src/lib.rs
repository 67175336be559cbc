//! Runs a program on HAL devices.
//!
//! It knows tensors and programs, and must not know the compiler, a client's API or any driver.
//!
//! Nothing here waits for pending work, except [`Event::wait`]. Work that is ready and brief runs
//! on the calling thread; the rest is submitted, and ordered only by the tensors that it shares.
//! An error spoils the outputs of the work that failed and whatever is computed from them.

mod device;
mod event;
mod execute;
mod hazards;
mod host;
mod record;
mod relayout;
mod routine;
mod spread;
mod tensor;
mod timeline;
pub mod trace;
mod transfer;

pub use device::Device;
pub use event::{Event, Promise};
pub use execute::{ExecuteOptions, Execution, LoadedProgram};
pub use ferrule_hal::{Error, ErrorKind, MemoryStats, Result};
pub use host::{HostHandler, HostOperand, HostResult};
pub use spread::{Meeting, Roster, Seat};
pub use tensor::{ExternalReference, Tensor};
pub use transfer::{Lease, Release};
