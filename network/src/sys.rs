//! The part of UCC's C API (`ucc/api/ucc.h`, 1.x) that is used.
//!
//! UCC reads only the fields that a structure's mask names, but copies the whole of it. Each
//! therefore ends in zeros that stand for the later fields, with room for more.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

pub type Status = c_int;
pub type Handle = *mut c_void;

pub const OK: Status = 0;
pub const FAILED: Status = -6;
pub const API_VERSION: [c_uint; 2] = [1, 3];

pub const LIBRARY_HAS_THREAD_MODE: u64 = 1;
pub const THREAD_MULTIPLE: c_int = 2;
pub const CONTEXT_HAS_OUT_OF_BAND: u64 = 1 << 2;
/// The endpoint, that endpoints are contiguous, and the out-of-band collective.
pub const TEAM_FIELDS: u64 = 1 << 2 | 1 << 4 | 1 << 7;
pub const HAS_TAG_AND_ACTIVE_SET: u64 = 1 << 1 | 1 << 4;
pub const BROADCAST: c_int = 1 << 6;
pub const UINT8: u64 = 5 << 3;

type Later = [u64; 32];

#[repr(C)]
#[derive(Default)]
pub struct LibraryParameters {
    pub mask: u64,
    pub thread_mode: c_int,
    pub later: Later,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct OutOfBand {
    pub all_gather:
        Option<unsafe extern "C" fn(*mut u8, *mut u8, usize, usize, *mut Handle) -> Status>,
    pub test: Option<extern "C" fn(Handle) -> Status>,
    pub free: Option<extern "C" fn(Handle) -> Status>,
    /// An address, for `all_gather`.
    pub context: usize,
    pub size: u32,
    pub rank: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ContextParameters {
    pub mask: u64,
    pub unused: u64,
    pub out_of_band: OutOfBand,
    pub later: Later,
}

#[repr(C)]
#[derive(Default)]
pub struct TeamParameters {
    pub mask: u64,
    pub unused: [u64; 3],
    pub endpoint: u64,
    pub also_unused: [u64; 4],
    pub out_of_band: OutOfBand,
    pub later: Later,
}

/// Its zeros say that the memory is the host's.
#[repr(C)]
#[derive(Default)]
pub struct CollectiveArguments {
    pub mask: u64,
    pub kind: c_int,
    pub address: usize,
    pub count: u64,
    pub element: u64,
    pub unused: [u64; 9],
    pub root: u64,
    pub error_kind: c_int,
    pub tag: u16,
    pub also_unused: [u64; 4],
    pub first_member: u64,
    pub member_stride: i64,
    pub members: u64,
    pub later: Later,
}

const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(ContextParameters, out_of_band) == 16);
    assert!(offset_of!(TeamParameters, out_of_band) == 72);
    assert!(offset_of!(CollectiveArguments, root) == 112);
    assert!(offset_of!(CollectiveArguments, tag) == 124);
    assert!(offset_of!(CollectiveArguments, first_member) == 160);
};

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Functions {
            /// The library stays loaded for good.
            pub fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the user names this as UCC, whose functions have these types.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(path)?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    ucc_status_string(Status) -> *const c_char;
    ucc_lib_config_read(*const c_char, *const c_char, *mut Handle) -> Status;
    ucc_lib_config_release(Handle);
    ucc_init_version(c_uint, c_uint, *const LibraryParameters, Handle, *mut Handle) -> Status;
    ucc_context_config_read(Handle, *const c_char, *mut Handle) -> Status;
    ucc_context_config_release(Handle);
    ucc_context_create(Handle, *const ContextParameters, Handle, *mut Handle) -> Status;
    ucc_context_progress(Handle) -> Status;
    ucc_team_create_post(*mut Handle, u32, *const TeamParameters, *mut Handle) -> Status;
    ucc_team_create_test(Handle) -> Status;
    ucc_collective_init(*mut CollectiveArguments, *mut *mut Status, Handle) -> Status;
    ucc_collective_post(*mut Status) -> Status;
    ucc_collective_finalize(*mut Status) -> Status;
}
