//! Transfers between processes through NCCL, or through RCCL, which has the same calls.
//!
//! Communicators do not block, so that a wait for a peer that is gone can be given up.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_hal::{Error, ErrorKind, Fabric, Link, Patience, Result, Transfer};
use libloading::Library;

use crate::api::{Event, Owned, Stream};
use crate::staging::Staging;

type Status = c_int;
type Communicator = *mut c_void;
type Move = unsafe extern "C" fn(u64, usize, c_int, c_int, Communicator, *mut c_void) -> Status;

const SUCCESS: Status = 0;
const IN_PROGRESS: Status = 7;
const UINT8: c_int = 1;

/// A wait spins for this long, and then naps for a hundredth of it at a time.
const SPIN: Duration = Duration::from_millis(2);

#[repr(C)]
#[derive(Clone, Copy)]
struct Name([u8; 128]);

/// As version 2.14 has it. Later ones give their further fields their defaults.
#[repr(C)]
struct Configuration {
    size: usize,
    magic: c_uint,
    version: c_uint,
    is_blocking: c_int,
    padding: c_int,
}

pub struct Nccl {
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    new_name: unsafe extern "C" fn(*mut Name) -> Status,
    join: unsafe extern "C" fn(*mut Communicator, c_int, Name, c_int, *mut Configuration) -> Status,
    status: unsafe extern "C" fn(Communicator, *mut Status) -> Status,
    abort: unsafe extern "C" fn(Communicator) -> Status,
    open_group: unsafe extern "C" fn() -> Status,
    close_group: unsafe extern "C" fn() -> Status,
    send: Move,
    receive: Move,
}

impl Nccl {
    /// The library is never unloaded.
    pub fn open(file: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the user vouches for the file, whose functions then have these types.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new(file)?);
            Ok(Self {
                describe: *library.get(b"ncclGetErrorString")?,
                new_name: *library.get(b"ncclGetUniqueId")?,
                join: *library.get(b"ncclCommInitRankConfig")?,
                status: *library.get(b"ncclCommGetAsyncError")?,
                abort: *library.get(b"ncclCommAbort")?,
                open_group: *library.get(b"ncclGroupStart")?,
                close_group: *library.get(b"ncclGroupEnd")?,
                send: *library.get(b"ncclSend")?,
                receive: *library.get(b"ncclRecv")?,
            })
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        if matches!(status, SUCCESS | IN_PROGRESS) {
            return Ok(());
        }
        // SAFETY: there is a static string for any status.
        let text = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Unavailable, format!("the collective library failed: {text}")))
    }
}

#[derive(Clone)]
pub struct NcclFabric {
    pub nccl: Arc<Nccl>,
    pub staging: Arc<Staging>,
}

impl NcclFabric {
    fn call(&self, mut call: impl FnMut(&Nccl) -> Status) -> Result<()> {
        self.staging.context.gpu.while_current(&mut || self.nccl.check(call(&self.nccl)))
    }
}

impl Fabric for NcclFabric {
    fn new_name(&self) -> Result<Vec<u8>> {
        let mut name = Name([0; _]);
        // SAFETY: there is room for the name.
        self.call(|nccl| unsafe { (nccl.new_name)(&mut name) })?;
        Ok(name.0.into())
    }

    fn join(
        &self,
        name: &[u8],
        rank: usize,
        ranks: usize,
        patience: Patience,
    ) -> Result<Box<dyn Link>> {
        let name = Name(name.try_into().map_err(|_| Error::invalid("the name is not NCCL's"))?);
        let gpu = &self.staging.context.gpu;
        let (stream, end) =
            (Owned::new(gpu, gpu.create_stream()?), Owned::new(gpu, gpu.create_event()?));
        let mut link = NcclLink { fabric: self.clone(), communicator: null_mut(), stream, end };
        let (size, magic, version) = (size_of::<Configuration>(), 0xcafe_beef, 21_400);
        let mut configuration = Configuration { size, magic, version, is_blocking: 0, padding: 0 };
        let (place, ranks, rank) = (&raw mut link.communicator, ranks as c_int, rank as c_int);
        // SAFETY: there is room for the communicator.
        self.call(|nccl| unsafe { (nccl.join)(place, ranks, name, rank, &mut configuration) })?;
        link.wait(patience, || Ok(true))?;
        Ok(Box::new(link))
    }
}

struct NcclLink {
    fabric: NcclFabric,
    /// Null once it is aborted.
    communicator: Communicator,
    stream: Owned<Stream>,
    end: Owned<Event>,
}

impl NcclLink {
    /// Waits until the communicator has nothing in progress, and `is_over` holds too.
    fn wait(&self, patience: Patience, is_over: impl Fn() -> Result<bool>) -> Result<()> {
        let (since, mut status) = (Instant::now(), SUCCESS);
        loop {
            // SAFETY: the communicator is alive.
            self.fabric.call(|nccl| unsafe { (nccl.status)(self.communicator, &mut status) })?;
            self.fabric.nccl.check(status)?;
            if status == SUCCESS && is_over()? {
                return Ok(());
            }
            patience()?;
            if since.elapsed() < SPIN {
                std::thread::yield_now()
            } else {
                std::thread::sleep(SPIN / 100)
            }
        }
    }

    /// # Safety
    /// As for [`Link::exchange`].
    unsafe fn run(&self, transfers: &[Transfer], patience: Patience) -> Result<()> {
        let (gpu, stream) = (&self.fabric.staging.context.gpu, *self.stream);
        self.fabric.staging.finish_uploads()?;
        // SAFETY: the caller vouches for the memory, and the handles are this link's.
        unsafe {
            self.fabric.call(|nccl| {
                let mut statuses = vec![(nccl.open_group)()];
                statuses.extend(transfers.iter().map(|&Transfer { is_send, peer, span }| {
                    let call = if is_send { nccl.send } else { nccl.receive };
                    call(
                        span.address,
                        span.bytes,
                        UINT8,
                        peer as c_int,
                        self.communicator,
                        stream.raw(),
                    )
                }));
                statuses.push((nccl.close_group)());
                statuses.into_iter().find(|&status| nccl.check(status).is_err()).unwrap_or(SUCCESS)
            })?;
            // Only then are the group's kernels in the stream.
            self.wait(patience, || Ok(true))?;
            gpu.record(*self.end, stream)?;
            self.wait(patience, || gpu.is_reached(*self.end))
        }
    }

    /// Stops the kernels that still wait for a peer, so that their memory may be freed.
    fn abort(&mut self) {
        let communicator = std::mem::replace(&mut self.communicator, null_mut());
        if !communicator.is_null() {
            // SAFETY: the communicator is alive, and is not used again.
            crate::api::release(|| self.fabric.call(|nccl| unsafe { (nccl.abort)(communicator) }));
        }
    }
}

impl Link for NcclLink {
    unsafe fn exchange(&mut self, transfers: &[Transfer], patience: Patience) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(transfers, patience) }.inspect_err(|_| self.abort())
    }
}

impl Drop for NcclLink {
    fn drop(&mut self) {
        self.abort();
    }
}
