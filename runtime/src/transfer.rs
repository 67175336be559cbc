//! Moves tensors between the host and devices.

use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use ferrule_hal::{
    self as hal, Buffer, Error, HostBytes, Invocation, Operation, Result, Serial, Span, Workers,
};
use ferrule_program::{ALIGNMENT, ElementType, Program, TensorType};
use parking_lot::Mutex;

use crate::relayout::{Relayout, is_narrow, normalise};
use crate::tensor::{Storage, checked_bytes, deleted};
use crate::timeline::Dependencies;
use crate::{Device, Event, Tensor};

/// Up to this size, copying is quicker than handing the copy over.
const BRIEF_BYTES: usize = 1 << 20;

/// Hands host memory back to its owner. It is called exactly once, even after an error, with no
/// lock held, on any thread.
pub type Release = Box<dyn FnOnce() + Send>;

/// How long the source of an upload stays valid and unchanged.
pub enum Lease {
    DuringCall,
    /// Until the release, which comes no later than the tensor is ready.
    UntilCopied(Release),
    /// Until the release. The tensor uses the memory in place if it is dense, row-major and
    /// aligned like a device's own, and its elements fill whole bytes.
    WhileUsed(Release),
}

struct Loan(Mutex<Option<Release>>);

impl Loan {
    fn new(release: Release) -> Self {
        Self(Mutex::new(Some(release)))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(release) = self.0.get_mut().take() {
            release();
        }
    }
}

impl Device {
    /// `strides` are in bytes, and may be negative or zero; without them the data is dense and
    /// row-major. It need not be aligned.
    ///
    /// # Safety
    /// Every element that `data` and `strides` address is readable for as long as `lease` says.
    pub unsafe fn upload(
        &self,
        ty: TensorType,
        data: *const u8,
        strides: Option<&[i64]>,
        lease: Lease,
    ) -> Result<Tensor> {
        let (loan, may_alias) = match lease {
            Lease::DuringCall => (None, false),
            Lease::UntilCopied(release) => (Some(Loan::new(release)), false),
            Lease::WhileUsed(release) => (Some(Loan::new(release)), true),
        };
        self.hal().health()?;
        let bytes = checked_bytes(&ty)?;
        let relayout = Relayout::new(&ty, strides, None)?;
        let is_aligned = bytes > 0 && data.addr().is_multiple_of(ALIGNMENT);
        let may_alias = may_alias && self.shares_host_memory();
        if may_alias && is_aligned && relayout.is_identity() && !is_narrow(ty.element) {
            // SAFETY: the caller lends the memory until the loan is dropped.
            return Ok(unsafe { self.borrow(ty, data.cast_mut(), Box::new(loan)) });
        }
        let storage = Storage::deferred(self, bytes);
        let is_brief = loan.is_none() || bytes <= BRIEF_BYTES;
        let transfer = Transfer {
            from: Place::Host { address: data.expose_provenance(), _loan: loan },
            to: Place::Device(storage.clone()),
            relayout,
            element: ty.element,
        };
        if is_brief {
            transfer.run(&Serial)?;
            return Ok(Tensor::new(ty, storage, Event::settled(Ok(()))));
        }
        let scheduled = Dependencies::begin().schedule(self)?;
        let ready = scheduled.event();
        scheduled.submit(transfer);
        Ok(Tensor::new(ty, storage, ready))
    }

    /// A tensor that uses dense row-major host memory in place, and never writes to it.
    ///
    /// # Safety
    /// The memory holds a value of the type, and stays valid until the release.
    pub unsafe fn import(&self, ty: TensorType, data: *mut u8, release: Release) -> Result<Tensor> {
        let loan = Box::new(Loan::new(release));
        self.hal().health()?;
        if !self.shares_host_memory() {
            let message = format!("a {} device cannot use foreign memory", self.target().device);
            return Err(Error::new(hal::ErrorKind::Unimplemented, message));
        }
        if checked_bytes(&ty)? == 0 {
            return self.allocate(ty, Event::settled(Ok(())));
        }
        if data.is_null() || !data.addr().is_multiple_of(ty.element.component().bytes()) {
            return Err(Error::invalid(format!("{data:p} is not aligned for {}", ty.element)));
        }
        // SAFETY: the caller lends the memory until the loan is dropped.
        Ok(unsafe { self.borrow(ty, data, loan) })
    }

    /// # Safety
    /// The device shares the memory, which holds a value of the type until `owner` is dropped.
    unsafe fn borrow(&self, ty: TensorType, data: *mut u8, owner: Box<dyn Send + Sync>) -> Tensor {
        let span = Span { address: data.expose_provenance() as u64, bytes: ty.bytes() };
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::foreign(span, owner) };
        Tensor::new(ty, Storage::holding(self, buffer), Event::settled(Ok(())))
    }
}

impl Tensor {
    /// Copies the value to the host once it is ready. `strides` are as for [`Device::upload`].
    ///
    /// # Safety
    /// The elements that `data` and `strides` address are distinct, and are left to this call to
    /// write until the event is ready.
    pub unsafe fn download(&self, data: *mut u8, strides: Option<&[i64]>) -> Result<Event> {
        let to = Place::Host { address: data.expose_provenance(), _loan: None };
        self.send(to, Relayout::new(self.ty(), None, strides)?)
    }

    /// A copy on `device`, which may be the tensor's own.
    pub fn copy_to(&self, device: &Device) -> Result<Tensor> {
        device.hal().health()?;
        if !device.shares_host_memory() && self.is_on(device) {
            return self.copy_within(device);
        }
        let storage = Storage::deferred(device, self.ty().bytes());
        let relayout = Relayout::new(self.ty(), None, None)?;
        let ready = self.send(Place::Device(storage.clone()), relayout)?;
        Ok(Tensor::new(self.ty().clone(), storage, ready))
    }

    fn is_on(&self, device: &Device) -> bool {
        self.storage.read_recursive().as_ref().is_some_and(|storage| storage.device == *device)
    }

    /// Copies without leaving the device, by running a program of one step.
    fn copy_within(&self, device: &Device) -> Result<Tensor> {
        // SAFETY: it has no kernels.
        let copy = unsafe { device.load(&Program::copy(self.ty())) }?;
        Ok(copy.execute(&[self], Default::default())?.outputs.remove(0))
    }

    fn send(&self, to: Place, relayout: Relayout) -> Result<Event> {
        let transfer = |storage: &Arc<Storage>| {
            let (from, element) = (Place::Device(storage.clone()), self.ty().element);
            Transfer { from, to, relayout, element }
        };
        {
            let guard = self.storage.read_recursive();
            let storage = guard.as_ref().ok_or_else(deleted)?;
            if storage.bytes <= BRIEF_BYTES
                && storage.device.shares_host_memory()
                && let Some(written) = self.ready().poll()
            {
                return Ok(Event::settled(written.and_then(|()| transfer(storage).run(&Serial))));
            }
            storage.device.hal().health()?;
        }
        let mut dependencies = Dependencies::begin();
        dependencies.require(self.ready());
        let guard = self.storage.read_recursive();
        let storage = guard.as_ref().ok_or_else(deleted)?;
        let scheduled = dependencies.schedule(&storage.device)?;
        let done = scheduled.event();
        storage.add_reader(done.clone());
        let transfer = transfer(storage);
        drop(guard);
        scheduled.submit(transfer);
        Ok(done)
    }
}

enum Place {
    Host { address: usize, _loan: Option<Loan> },
    Device(Arc<Storage>),
}

impl Place {
    /// Absent if the host cannot reach it.
    fn pointer(&self) -> Result<Option<*mut u8>> {
        match self {
            Self::Host { address, .. } => Ok(Some(std::ptr::with_exposed_provenance_mut(*address))),
            Self::Device(storage) => storage.host_pointer(),
        }
    }

    fn on_device(&self) -> Result<(&dyn hal::Device, Span)> {
        match self {
            Self::Host { .. } => unreachable!("the host reaches its own memory"),
            Self::Device(storage) => Ok((&**storage.device.hal(), storage.buffer()?.span())),
        }
    }
}

/// Made only for places that stay valid, and free of other writers, while it lives.
struct Transfer {
    from: Place,
    to: Place,
    relayout: Relayout,
    element: ElementType,
}

impl Transfer {
    fn run(&self, workers: &dyn Workers) -> Result<()> {
        let (from, to) = (self.from.pointer()?, self.to.pointer()?);
        if let (Some(from), Some(to)) = (from, to) {
            // SAFETY: the places are valid for the layouts that the transfer was made with.
            unsafe { self.rearrange(from, to, workers) };
            return Ok(());
        }
        let (device, Span { address, bytes }) =
            if from.is_none() { self.from.on_device() } else { self.to.on_device() }?;
        if bytes == 0 {
            return Ok(());
        }
        if from.is_none() && to.is_none() {
            let (peer, span) = self.to.on_device()?;
            // SAFETY: as above, and both sides are dense.
            if unsafe { device.send(address, peer, span.address, bytes) }? {
                return Ok(());
            }
        }
        let is_plain = self.relayout.is_identity() && !is_narrow(self.element);
        // SAFETY: as above, and a device's side is dense, as is the other in a plain transfer.
        unsafe {
            match (from, to) {
                (Some(from), _) if is_plain => device.write(address, from_raw_parts(from, bytes)),
                (_, Some(to)) if is_plain => device.read(address, from_raw_parts_mut(to, bytes)),
                _ => {
                    let mut staged = HostBytes::zeroed(bytes)?;
                    match from {
                        Some(from) => self.rearrange(from, staged.as_mut_ptr(), workers),
                        None => device.read(address, &mut staged)?,
                    }
                    let Some(to) = to else {
                        let (device, span) = self.to.on_device()?;
                        return device.write(span.address, &staged);
                    };
                    self.rearrange(staged.as_ptr(), to, workers);
                    Ok(())
                }
            }
        }
    }

    /// # Safety
    /// The pointers are valid for the layouts of the two places, and `to` has no other user.
    unsafe fn rearrange(&self, from: *const u8, to: *mut u8, workers: &dyn Workers) {
        // SAFETY: the caller's promise.
        unsafe {
            self.relayout.copy(from, to, workers);
            if let (Place::Host { .. }, Place::Device(storage)) = (&self.from, &self.to) {
                normalise(self.element, from_raw_parts_mut(to, storage.bytes));
            }
        }
    }
}

impl Operation for Transfer {
    fn start(&mut self, workers: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        self.run(workers).map(|()| None)
    }
}
