//! Errors as the client sees them.

use std::ffi::c_char;
use std::ptr;

use ferrule_hal::{Error, ErrorKind, Result};
use pjrt_sys::*;

use crate::entry::{Handle, borrow, give, on, serve, string, take, text};

#[repr(C)]
pub struct Exported {
    /// Its null table sends the client to the API's functions.
    header: PJRT_Error,
    error: Error,
}

impl Handle for PJRT_Error {
    type Object = Exported;
}

/// Null stands for success.
pub fn export(result: Result<()>) -> *mut PJRT_Error {
    let header = PJRT_Error { vtable: ptr::null() };
    result.err().map_or(ptr::null_mut(), |error| give(Exported { header, error }))
}

/// # Safety
/// `error` came from [`export`], and is not used again.
pub unsafe fn import(error: *mut PJRT_Error) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { take(error) }.map_or(Ok(()), |exported| Err(exported.error))
}

/// How a client's callback makes the error that it returns.
pub unsafe extern "C" fn create(
    code: PJRT_Error_Code,
    message: *const c_char,
    message_size: usize,
) -> *mut PJRT_Error {
    // SAFETY: the client passes text of that size.
    export(Err(with_code(code, unsafe { string(message, message_size) })))
}

pub fn with_code(code: PJRT_Error_Code, message: impl Into<String>) -> Error {
    let code = if code == PJRT_Error_Code_OK { PJRT_Error_Code_UNKNOWN } else { code };
    Error::new(ErrorKind::Client(code as i32), message)
}

pub fn unimplemented(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unimplemented, message)
}

pub fn from_compiler(error: ferrule_compiler_bridge::Error) -> Error {
    use ferrule_compiler_bridge::Error::*;
    match error {
        Invalid(message) => Error::invalid(message),
        Unsupported(message) => unimplemented(message),
        Internal(message) => Error::new(ErrorKind::Internal, message),
    }
}

/// The XLA FFI has the same codes.
pub fn code(error: &Error) -> PJRT_Error_Code {
    match error.kind() {
        ErrorKind::InvalidArgument => PJRT_Error_Code_INVALID_ARGUMENT,
        ErrorKind::FailedPrecondition => PJRT_Error_Code_FAILED_PRECONDITION,
        ErrorKind::ResourceExhausted => PJRT_Error_Code_RESOURCE_EXHAUSTED,
        ErrorKind::DeadlineExceeded => PJRT_Error_Code_DEADLINE_EXCEEDED,
        ErrorKind::Unavailable => PJRT_Error_Code_UNAVAILABLE,
        ErrorKind::Unimplemented => PJRT_Error_Code_UNIMPLEMENTED,
        ErrorKind::Internal => PJRT_Error_Code_INTERNAL,
        ErrorKind::Client(code @ 1..=16) => code as PJRT_Error_Code,
        ErrorKind::Client(_) => PJRT_Error_Code_UNKNOWN,
    }
}

pub fn fill(api: &mut PJRT_Api) {
    unsafe extern "C" fn destroy(args: *mut PJRT_Error_Destroy_Args) {
        // SAFETY: the client gives up an error that came from `export`.
        drop(unsafe { take((*args).error) });
    }
    unsafe extern "C" fn message(args: *mut PJRT_Error_Message_Args) {
        // SAFETY: the client passes valid arguments, with a live error.
        let (args, exported) = unsafe { (&mut *args, borrow((*args).error)) };
        (args.message, args.message_size) = text(exported.map_or("", |e| e.error.message()));
    }
    api.PJRT_Error_Destroy = Some(destroy);
    api.PJRT_Error_Message = Some(message);
    on!(api.PJRT_Error_GetCode, error, |exported, args| args.code = code(&exported.error));
    serve(&mut api.PJRT_Error_ForEachPayload, |_| {});
}
