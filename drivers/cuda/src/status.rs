//! CUDA's results as Ferrule's.

use std::ffi::CStr;

use cudarc::driver::{DriverError, sys::CUresult};
use ferrule_hal::{Error, ErrorKind, Result};

pub fn check(call: &str, status: CUresult) -> Result<()> {
    let kind = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::ResourceExhausted,
        _ => ErrorKind::Internal,
    };
    let error = DriverError(status);
    let name =
        error.error_name().map_or(format!("code {}", status as u32).into(), CStr::to_string_lossy);
    Err(Error::new(kind, format!("{call} failed with {name}")))
}

/// Makes a call and checks its result. With `_` for its first argument, gives what it writes there.
macro_rules! cu {
    ($name:ident(_ $(, $argument:expr)* $(,)?)) => {
        ferrule_stream::output(|output| cu!($name(output $(, $argument)*)))
    };
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::status::check(stringify!($name), cudarc::driver::sys::$name($($argument),*))
    };
}

pub(crate) use cu;
