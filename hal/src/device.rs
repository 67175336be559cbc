//! Drivers and their devices.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ferrule_program::{DeviceTarget, ExecutableTarget};

use crate::{
    CommandBuffer, Error, MemoryPool, QueueAffinity, Result, Semaphore, SemaphoreFlags, Submission,
    Timepoint, ValidRecording, WaitMode,
};

pub trait Driver: Send + Sync {
    /// The family of its devices, such as `cpu`.
    fn name(&self) -> &'static str;

    /// The [`Options`] that it reads.
    fn option_names(&self) -> &'static [&'static str];

    /// Whether there is a device that is not a simulation in software. It opens none.
    fn has_hardware(&self) -> bool;

    /// Opens at least one device, or says why it cannot. If the machine lacks something, the
    /// error is [`Unavailable`](crate::ErrorKind::Unavailable).
    fn create_devices(&self, options: &Options) -> Result<Vec<Arc<dyn Device>>>;
}

/// Settings by name, as text. A driver ignores the names that it does not know.
#[derive(Clone, Debug, Default)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &String| {
            text.parse().map_err(|why| Error::invalid(format!("option {name}={text:?}: {why}")))
        };
        self.0.get(name).map(parse).transpose()
    }
}

/// Work that was submitted runs to its end even if the device is dropped.
pub trait Device: Any + Send + Sync {
    /// For people to read.
    fn description(&self) -> &str;

    fn target(&self) -> &DeviceTarget;

    fn queues(&self) -> QueueAffinity;

    /// Fails once the device can do no more work, as in a forked child. It takes no lock.
    fn health(&self) -> Result<()>;

    fn memory(&self) -> &Arc<MemoryPool>;

    /// Whether the device's addresses are the host's. Each can then use the other's memory in place.
    fn shares_host_memory(&self) -> bool;

    /// Copies bytes to the device, outside any queue. Whatever is submitted afterwards sees them.
    ///
    /// # Safety
    /// The memory is allocated, and no work uses it.
    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()>;

    /// Copies bytes from the device, outside any queue.
    ///
    /// # Safety
    /// The memory is allocated, and no work writes it.
    unsafe fn read(&self, from: u64, data: &mut [u8]) -> Result<()>;

    /// Copies bytes to another device, outside any queue, and says so; or says that they must pass
    /// through the host.
    ///
    /// # Safety
    /// As for [`read`](Self::read) here and for [`write`](Self::write) there.
    unsafe fn send(&self, _from: u64, _peer: &dyn Device, _to: u64, _bytes: usize) -> Result<bool> {
        Ok(false)
    }

    /// Present if the driver moves memory between processes by itself.
    fn fabric(&self) -> Option<Arc<dyn crate::Fabric>> {
        None
    }

    fn create_semaphore(&self, initial: u64, flags: SemaphoreFlags) -> Result<Arc<dyn Semaphore>>;

    /// Loads the first variant that suits the device.
    fn load_executable(
        &self,
        executable: &ferrule_program::Executable,
    ) -> Result<Arc<dyn Executable>>;

    fn create_command_buffer(&self, recording: ValidRecording) -> Result<Arc<dyn CommandBuffer>>;

    /// Never waits for a semaphore, though a driver without threads runs ready work before it
    /// returns. Errors reach [`Operation::finish`](crate::Operation::finish).
    fn submit(&self, submission: Submission);

    /// As [`wait`](crate::wait), and safe even in a listener, on a thread that the work needs.
    fn wait(&self, points: &[Timepoint], mode: WaitMode, timeout: Option<Duration>) -> Result<()>;
}

/// The kernels of the variant that a device loaded.
pub trait Executable: Any + Send + Sync {
    fn target(&self) -> &ExecutableTarget;

    fn kernel_count(&self) -> usize;
}
