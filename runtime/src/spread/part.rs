//! Stretches of device memory on their way between devices.

use std::ptr::with_exposed_provenance_mut;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::{Arc, OnceLock};

use ferrule_hal::{Error, HostBytes, Invocation, Operation, Result, Span, Workers};

use crate::{Device, Promise};

/// The end of one device's share in a collective, which comes when the last of its parts is dropped.
pub(super) struct Exchange {
    pub device: Device,
    promise: Option<Promise>,
    failure: OnceLock<Error>,
}

impl Exchange {
    pub fn new(device: Device, promise: Promise) -> Arc<Self> {
        Arc::new(Self { device, promise: Some(promise), failure: OnceLock::new() })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.take() {
            promise.fulfil(self.failure.take().map_or(Ok(()), Err));
        }
    }
}

/// Memory that its run keeps, and leaves alone, until the exchange ends. Dropping a part may resume
/// that run, so no lock may be held.
pub(super) struct Part {
    pub span: Span,
    pub exchange: Arc<Exchange>,
}

impl Part {
    pub fn fail(&self, error: &Error) {
        self.exchange.failure.get_or_init(|| error.clone());
    }

    /// Absent if the host cannot reach the memory.
    pub fn host_pointer(&self) -> Option<*mut u8> {
        let pointer = with_exposed_provenance_mut(self.span.address as usize);
        self.exchange.device.shares_host_memory().then_some(pointer)
    }

    pub fn download(&self) -> Result<HostBytes> {
        let mut staged = HostBytes::zeroed(self.span.bytes)?;
        // SAFETY: the run leaves a part alone.
        unsafe { self.exchange.device.hal().read(self.span.address, &mut staged) }?;
        Ok(staged)
    }

    /// For a part that is received, and data of its size.
    pub fn upload(&self, data: &[u8]) -> Result<()> {
        // SAFETY: the run leaves a part alone, and no two that it receives overlap.
        unsafe { self.exchange.device.hal().write(self.span.address, data) }
    }

    fn copy_from(&self, source: &Self) -> Result<()> {
        let bytes = self.span.bytes;
        if source.span.bytes != bytes {
            return Err(Error::invalid("two devices are in different collectives"));
        }
        // SAFETY: as above, and an operand overlaps no result.
        unsafe {
            match (source.host_pointer(), self.host_pointer()) {
                (Some(from), _) => self.upload(from_raw_parts(from, bytes)),
                (None, Some(to)) => source
                    .exchange
                    .device
                    .hal()
                    .read(source.span.address, from_raw_parts_mut(to, bytes)),
                (None, None) => {
                    let [from, to] = [source, self].map(|part| &**part.exchange.device.hal());
                    match from.send(source.span.address, to, self.span.address, bytes)? {
                        true => Ok(()),
                        false => self.upload(&source.download()?),
                    }
                }
            }
        }
    }
}

/// Pairs of a part that is sent and the part that receives it.
pub(super) struct Copies(pub Vec<(Part, Part)>);

impl Copies {
    /// Whether copying is quicker than handing the copies over.
    pub fn is_brief(&self) -> bool {
        const BRIEF_BYTES: usize = 256 << 10;
        self.0.iter().map(|(from, _)| from.span.bytes).sum::<usize>() <= BRIEF_BYTES
            && self.0.iter().all(|(from, to)| from.host_pointer().and(to.host_pointer()).is_some())
    }

    pub fn run(&self, workers: &dyn Workers) {
        workers.for_each(self.0.len(), &|index| {
            let (from, to) = &self.0[index];
            if let Err(error) = to.copy_from(from) {
                [from, to].iter().for_each(|part| part.fail(&error));
            }
        });
    }
}

impl Operation for Copies {
    fn start(&mut self, workers: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        self.run(workers);
        Ok(None)
    }

    fn finish(self: Box<Self>, result: Result<()>) -> Result<()> {
        if let Err(error) = result {
            self.0.iter().flat_map(|(from, to)| [from, to]).for_each(|part| part.fail(&error));
        }
        Ok(())
    }
}
