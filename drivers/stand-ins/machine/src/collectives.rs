//! NCCL's and RCCL's sends and receives, for communicators that do not block. Ranks pass their
//! messages as files in the temporary directory.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use crate::memory::View;
use crate::require;

thread_local! {
    static OPEN_GROUPS: Cell<usize> = const { Cell::new(0) };
}

pub const IN_PROGRESS: i32 = 7;

#[repr(C)]
pub struct Name(pub [u8; 128]);

impl Name {
    pub fn fresh() -> Self {
        Self(std::array::from_fn(|_| fastrand::alphanumeric() as u8))
    }
}

pub fn open_group() {
    OPEN_GROUPS.set(OPEN_GROUPS.get() + 1);
}

pub fn close_group() {
    require!(OPEN_GROUPS.get() > 0, "a group is closed that was not opened");
    OPEN_GROUPS.set(OPEN_GROUPS.get() - 1);
}

pub struct Communicator {
    stem: String,
    device: usize,
    rank: i32,
    ranks: i32,
    /// How many messages there have been from a rank to a rank.
    counts: BTreeMap<[i32; 2], u64>,
    awaited: VecDeque<(PathBuf, u64, usize)>,
}

impl Communicator {
    /// `configuration` holds its size in two words, then the magic, the version and `blocking`.
    pub fn new(
        name: &Name,
        [rank, ranks]: [i32; 2],
        configuration: [u32; 5],
        device: usize,
    ) -> Self {
        let [size, _, magic, version, blocking] = configuration;
        require!(
            size >= 20 && magic == 0xcafe_beef && version >= 21_400,
            "a configuration is amiss"
        );
        require!(blocking == 0, "a communicator would block");
        require!((0..ranks).contains(&rank), "there is no rank {rank} among {ranks}");
        let stem = String::from_utf8_lossy(&name.0[..16]).into();
        Self { stem, device, rank, ranks, counts: BTreeMap::new(), awaited: VecDeque::new() }
    }

    fn next_file(&mut self, [from, to]: [i32; 2], device: usize) -> PathBuf {
        require!(OPEN_GROUPS.get() > 0, "a send or a receive outside a group could deadlock");
        require!(device == self.device, "a communicator is used with another device current");
        require!(from != to && from.max(to) < self.ranks, "rank {from} cannot send to rank {to}");
        let count = self.counts.entry([from, to]).or_default();
        *count += 1;
        std::env::temp_dir().join(format!("{}-{from}-{to}-{count}", self.stem))
    }

    pub fn send(&mut self, address: u64, bytes: usize, peer: i32, device: usize) {
        let (file, view) = (self.next_file([self.rank, peer], device), View::of(device));
        // SAFETY: the view checked and keeps the memory.
        let data = unsafe { std::slice::from_raw_parts(view.pointer(address, bytes), bytes) };
        let draft = file.with_extension("draft");
        let written = std::fs::write(&draft, data).and_then(|()| std::fs::rename(draft, file));
        require!(written.is_ok(), "a message cannot be written: {written:?}");
    }

    pub fn receive(&mut self, address: u64, bytes: usize, peer: i32, device: usize) {
        let file = self.next_file([peer, self.rank], device);
        self.awaited.push_back((file, address, bytes));
    }

    /// Delivers what has arrived.
    pub fn status(&mut self) -> i32 {
        while let Some((file, address, bytes)) = self.awaited.front() {
            let Ok(data) = std::fs::read(file) else { return IN_PROGRESS };
            require!(data.len() == *bytes, "{} bytes were sent for {bytes}", data.len());
            let view = View::of(self.device);
            // SAFETY: the view checked and keeps the memory.
            unsafe { view.pointer(*address, *bytes).copy_from(data.as_ptr(), *bytes) };
            std::fs::remove_file(file).ok();
            self.awaited.pop_front();
        }
        0
    }
}

/// Exports the calls, on the device that `$current` gives.
#[macro_export]
macro_rules! collective_exports {
    ($current:path) => {
        use $crate::collectives::{Communicator, Name};

        #[unsafe(no_mangle)]
        extern "C" fn ncclGetErrorString(_: i32) -> *const std::ffi::c_char {
            c"the stand-in's error".as_ptr()
        }

        $crate::collective_exports! { @each
            ncclGetUniqueId(name: *mut Name) { name.write(Name::fresh()) }
            ncclCommInitRankConfig(made: *mut *mut Communicator, ranks: i32, name: Name, rank: i32, settings: *const [u32; 5]) {
                *made = Box::into_raw(Box::new(Communicator::new(&name, [rank, ranks], *settings, $current())))
            }
            ncclCommGetAsyncError(communicator: *mut Communicator, status: *mut i32) {
                *status = (*communicator).status()
            }
            ncclCommAbort(communicator: *mut Communicator) { drop(Box::from_raw(communicator)) }
            ncclGroupStart() { $crate::collectives::open_group() }
            ncclGroupEnd() { $crate::collectives::close_group() }
            ncclSend(address: u64, count: usize, element: i32, peer: i32, own: *mut Communicator, _stream: usize) {
                $crate::require!(element == 1, "only bytes are sent");
                (*own).send(address, count, peer, $current())
            }
            ncclRecv(address: u64, count: usize, element: i32, peer: i32, own: *mut Communicator, _stream: usize) {
                $crate::require!(element == 1, "only bytes are received");
                (*own).receive(address, count, peer, $current())
            }
        }
    };
    (@each $($name:ident($($argument:ident: $type:ty),*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            // SAFETY: the pointers are as the vendor's header asks.
            unsafe { $body };
            0
        }
    )+};
}
