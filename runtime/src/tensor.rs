//! Tensors, and the memory behind them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ferrule_hal::{Buffer, Error, ErrorKind, Result};
use ferrule_program::TensorType;
use parking_lot::{Mutex, RwLock};

use crate::{Device, Event};

/// A dense row-major value on a device. Pending work keeps its memory alive, so it may be deleted
/// or dropped at any time.
pub struct Tensor {
    ty: TensorType,
    pub(crate) writer: Event,
    /// Empty once deleted or donated. A run on the calling thread holds the lock throughout.
    pub(crate) storage: RwLock<Option<Arc<Storage>>>,
}

impl Tensor {
    pub(crate) fn new(ty: TensorType, storage: Arc<Storage>, writer: Event) -> Self {
        Self { ty, writer, storage: RwLock::new(Some(storage)) }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The completion of the work that writes it.
    pub fn ready(&self) -> &Event {
        &self.writer
    }

    pub fn delete(&self) {
        // The release of imported memory must find the lock free.
        let storage = self.storage.write().take();
        drop(storage);
    }

    /// Whether it was deleted or donated.
    pub fn is_deleted(&self) -> bool {
        self.storage.read_recursive().is_none()
    }

    /// Keeps the memory alive and out of donations. It holds the value once the tensor is ready.
    /// The address is the device's, and so of use to the host only if they share their memory.
    pub fn external_reference(&self) -> Result<ExternalReference> {
        let guard = self.storage.read_recursive();
        let storage = guard.as_ref().ok_or_else(deleted)?;
        let address = storage.buffer()?.span().address as usize;
        storage.external_references.fetch_add(1, Ordering::Relaxed);
        Ok(ExternalReference { storage: storage.clone(), address })
    }
}

/// A client's hold on a tensor's memory.
pub struct ExternalReference {
    storage: Arc<Storage>,
    address: usize,
}

impl ExternalReference {
    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for ExternalReference {
    fn drop(&mut self) {
        self.storage.external_references.fetch_sub(1, Ordering::Release);
    }
}

/// Memory that donation hands from tensor to tensor.
pub(crate) struct Storage {
    pub device: Device,
    pub bytes: usize,
    /// Allocated at first use, so that a deep queue reuses the memory of the work that ended.
    buffer: OnceLock<Buffer>,
    readers: Mutex<Vec<Event>>,
    external_references: AtomicUsize,
}

impl Storage {
    pub fn deferred(device: &Device, bytes: usize) -> Arc<Self> {
        Self::new(device, bytes, OnceLock::new())
    }

    pub fn allocated(device: &Device, bytes: usize) -> Result<Arc<Self>> {
        Ok(Self::holding(device, device.hal().memory().allocate(bytes)?))
    }

    pub fn holding(device: &Device, buffer: Buffer) -> Arc<Self> {
        Self::new(device, buffer.span().bytes, buffer.into())
    }

    fn new(device: &Device, bytes: usize, buffer: OnceLock<Buffer>) -> Arc<Self> {
        let (readers, external_references) = Default::default();
        Arc::new(Self { device: device.clone(), bytes, buffer, readers, external_references })
    }

    pub fn buffer(&self) -> Result<&Buffer> {
        if let Some(buffer) = self.buffer.get() {
            return Ok(buffer);
        }
        self.device.hal().health()?;
        let buffer = self.device.hal().memory().allocate(self.bytes)?;
        Ok(self.buffer.get_or_init(|| buffer))
    }

    /// Absent if the host cannot reach the memory.
    pub fn host_pointer(&self) -> Result<Option<*mut u8>> {
        let pointer = std::ptr::with_exposed_provenance_mut(self.buffer()?.span().address as usize);
        Ok(self.device.shares_host_memory().then_some(pointer))
    }

    pub fn is_imported(&self) -> bool {
        self.buffer.get().is_some_and(Buffer::is_foreign)
    }

    pub fn is_externally_referenced(&self) -> bool {
        self.external_references.load(Ordering::Acquire) > 0
    }

    pub fn add_reader(&self, reader: Event) {
        let mut readers = self.readers.lock();
        // Pruning only before the list grows, and then leaving room, keeps the cost constant.
        if readers.len() == readers.capacity() {
            readers.retain(|reader| !reader.is_ready());
            let pending = readers.len();
            readers.reserve(pending);
        }
        readers.push(reader);
    }

    /// Shows `visit` the submitted work that reads the memory and has not ended.
    pub fn pending_readers<T>(&self, visit: impl FnOnce(&[Event]) -> T) -> T {
        let mut readers = self.readers.lock();
        readers.retain(|reader| !reader.is_ready());
        visit(&readers)
    }

    /// For a new writer that follows them all.
    pub fn forget_readers(&self) {
        self.readers.lock().clear();
    }
}

pub(crate) fn deleted() -> Error {
    Error::invalid("the buffer has been deleted or donated")
}

pub(crate) fn checked_bytes(ty: &TensorType) -> Result<usize> {
    ty.checked_bytes().ok_or_else(|| {
        Error::new(ErrorKind::ResourceExhausted, format!("{ty} is larger than any memory"))
    })
}
