//! The HIP runtime's library, and its results as Ferrule's.

use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::LazyLock;

use ferrule_hal::{Error, ErrorKind, Result};
use hip_sys::{Hip, hipError_t, hipErrorOutOfMemory, hipSuccess};

/// A version is the major one times this, plus the minor and the patch.
const MAJOR: c_int = 10_000_000;

pub fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

pub fn hip() -> Result<&'static Hip> {
    static HIP: LazyLock<Result<Hip>> = LazyLock::new(load);
    HIP.as_ref().map_err(Error::clone)
}

/// Where a library may be: wherever the system's loader finds it, or else in ROCm's directory.
pub fn places(names: &[&str]) -> Vec<PathBuf> {
    let root = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    let installed = names.iter().map(|name| root.join("lib").join(name));
    names.iter().map(PathBuf::from).chain(installed).collect()
}

fn load() -> Result<Hip> {
    // The last two serve only to say which other version is installed.
    let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
    let library = ferrule_stream::open_first(&places(&names)).ok_or_else(|| {
        unavailable(
            "libamdhip64.so.7 and .6 were not found; install the HIP runtime of ROCm 6 or 7, or \
             set ROCM_PATH to where it is",
        )
    })?;
    // It starts threads and registers handlers, so it must stay loaded even if it is refused.
    let library = std::mem::ManuallyDrop::new(library);
    let incomplete = |error| unavailable(format!("{error}; reinstall ROCm's HIP runtime"));
    let mut version = 0;
    // SAFETY: every release has this call, with this signature.
    let status = unsafe {
        type GetVersion = unsafe extern "C" fn(*mut c_int) -> hipError_t;
        library.get::<GetVersion>(b"hipRuntimeGetVersion").map_err(incomplete)?(&mut version)
    };
    if status != hipSuccess {
        return Err(no_gpu());
    }
    if !(6..=7).contains(&(version / MAJOR)) {
        let (major, minor) = (version / MAJOR, version % MAJOR / 100_000);
        return Err(unavailable(format!(
            "the HIP runtime is version {major}.{minor}; install that of ROCm 6 or 7"
        )));
    }
    // SAFETY: these versions have the declared signatures.
    unsafe { Hip::from_library(std::mem::ManuallyDrop::into_inner(library)) }.map_err(incomplete)
}

pub fn no_gpu() -> Error {
    unavailable(
        "ROCm found no GPU; check rocminfo, HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd",
    )
}

pub fn check(hip: &Hip, call: &str, status: hipError_t) -> Result<()> {
    if status == hipSuccess {
        return Ok(());
    }
    // SAFETY: the calls have no preconditions, and every code has a static name.
    let name = unsafe {
        // The thread would keep the error, for another user of HIP to take as its own.
        hip.hipGetLastError();
        CStr::from_ptr(hip.hipGetErrorName(status)).to_string_lossy()
    };
    let is_full = status == hipErrorOutOfMemory;
    let kind = if is_full { ErrorKind::ResourceExhausted } else { ErrorKind::Internal };
    Err(Error::new(kind, format!("{call} failed with {name}")))
}

/// Makes a call and checks its result. With `_` for its first argument, gives what it writes there.
macro_rules! hip_call {
    ($hip:expr, $name:ident(_ $(, $argument:expr)* $(,)?)) => {
        ferrule_stream::output(|output| hip_call!($hip, $name(output $(, $argument)*)))
    };
    ($hip:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::library::check($hip, stringify!($name), $hip.$name($($argument),*))
    };
}

pub(crate) use hip_call;
