//! The simulated GPUs behind the stand-in `libcuda` and `libamdhip64`. It serves only tests.
//!
//! It knows the contracts that the two vendors' calls share, and must not know how Ferrule's
//! drivers use them.
//!
//! - A breach of a contract ends the process with a message, so that no test can overlook one.
//! - Device addresses are not the host's, and fresh memory holds noise.
//! - Streams run late: only while someone asks about an event, and in a seeded order that favours
//!   what that event needs. So work that is missing a dependency runs before it.

pub mod collectives;
mod control;
mod exports;
mod graphs;
mod memory;
mod modules;
mod objects;
mod products;
mod streams;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};

pub use control::{Settings, count, set};
pub use exports::{pointer, write_text};
pub use memory::are_linked;
pub use products::{Constants, Descriptor};
pub use streams::Task;

use crate::memory::Memory;
use crate::objects::Objects;
use crate::streams::Queue;

/// What the vendors' libraries give out as pointers. None is ever given twice.
pub type Handle = usize;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How a call that keeps its contract may still fail.
#[derive(Clone, Debug)]
pub enum Failure {
    NoDevice,
    NotReady,
    OutOfMemory,
    InvalidImage(String),
    NotFound,
    /// A kernel went wrong. Every later call on its device says so.
    Fault,
    Injected,
}

#[macro_export]
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $crate::breach(format_args!($($message)+))
        }
    };
}

pub fn breach(message: impl std::fmt::Display) -> ! {
    eprintln!("stand-in: a contract is broken: {message}");
    std::process::abort()
}

struct Machine {
    settings: Settings,
    random: fastrand::Rng,
    objects: Objects,
    memory: Memory,
    queues: Vec<Queue>,
    devices: BTreeMap<usize, Device>,
}

#[derive(Default)]
struct Device {
    is_held: bool,
    has_faulted: bool,
    /// Whether its linked device may reach its memory.
    is_shared: bool,
    /// How often each call was made, and what is alive.
    counts: BTreeMap<&'static str, i64>,
    /// The calls that are to fail, each after this many more successes.
    failures: BTreeMap<String, u64>,
}

fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
        let (settings, objects, memory, queues, devices) = Default::default();
        let random = fastrand::Rng::with_seed(0);
        let mut machine = Machine { settings, random, objects, memory, queues, devices };
        machine.apply(&std::env::var("STAND_IN").unwrap_or_default());
        Mutex::new(machine)
    });
    MACHINE.lock()
}

/// Not for use during a [`Call`], which has its own.
pub fn settings() -> Settings {
    machine().settings.clone()
}

/// One call's use of the machine, with a device current.
pub struct Call {
    machine: MutexGuard<'static, Machine>,
    device: usize,
}

impl Call {
    /// Counts the call, and fails it if that was asked for or the device has faulted.
    pub fn begin(name: &'static str, device: usize) -> Result<Self> {
        let mut call = Self { machine: machine(), device };
        call.tally(name, 1);
        let state = call.machine.device(device);
        match state.failures.get_mut(name) {
            _ if state.has_faulted => return Err(Failure::Fault),
            Some(0) => {
                return state.failures.remove(name).map_or(Ok(call), |_| Err(Failure::Injected));
            }
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(call)
    }

    pub fn settings(&self) -> Settings {
        self.machine.settings.clone()
    }

    fn tally(&mut self, name: &'static str, change: i64) {
        *self.machine.device(self.device).counts.entry(name).or_default() += change;
    }
}

impl Machine {
    fn device(&mut self, ordinal: usize) -> &mut Device {
        require!(ordinal < self.settings.devices, "there is no device {ordinal}");
        self.devices.entry(ordinal).or_default()
    }
}
