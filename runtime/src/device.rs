//! A HAL device, and the timelines of its work.

use std::sync::Arc;

use ferrule_hal::{self as hal, MemoryStats, Result};
use ferrule_program::{DeviceTarget, TensorType};
use parking_lot::{Mutex, MutexGuard};

use crate::tensor::Storage;
use crate::timeline::Timelines;
use crate::{Event, Tensor};

/// A shared handle; two are equal if one is a clone of the other.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    hal: Arc<dyn hal::Device>,
    timelines: Timelines,
    last_networked_run: Mutex<Option<Event>>,
}

impl Device {
    pub fn new(hal: Arc<dyn hal::Device>) -> Self {
        Self(Arc::new(Shared {
            hal,
            timelines: Timelines::default(),
            last_networked_run: Mutex::default(),
        }))
    }

    pub fn description(&self) -> &str {
        self.hal().description()
    }

    pub fn target(&self) -> &DeviceTarget {
        self.hal().target()
    }

    pub fn shares_host_memory(&self) -> bool {
        self.hal().shares_host_memory()
    }

    pub fn memory_stats(&self) -> MemoryStats {
        self.hal().memory().stats()
    }

    /// A tensor with arbitrary contents, which counts as written once `ready` is.
    pub fn allocate(&self, ty: TensorType, ready: Event) -> Result<Tensor> {
        self.hal().health()?;
        let storage = Storage::allocated(self, crate::tensor::checked_bytes(&ty)?)?;
        Ok(Tensor::new(ty, storage, ready))
    }

    pub(crate) fn hal(&self) -> &Arc<dyn hal::Device> {
        &self.0.hal
    }

    pub(crate) fn last_networked_run(&self) -> MutexGuard<'_, Option<Event>> {
        self.0.last_networked_run.lock()
    }

    pub(crate) fn timelines(&self) -> &Timelines {
        &self.0.timelines
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
