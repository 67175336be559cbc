//! The one error type of drivers and of the runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cheap to clone, since one failure reaches everything that depends on it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message())]
pub struct Error(Arc<(ErrorKind, String)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidArgument,
    FailedPrecondition,
    ResourceExhausted,
    DeadlineExceeded,
    /// The device is absent or lost.
    Unavailable,
    Unimplemented,
    Internal,
    /// The client's own code failed, with a status code of its own.
    Client(i32),
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into())))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub fn out_of_memory(bytes: usize) -> Self {
        Self::new(ErrorKind::ResourceExhausted, format!("out of memory allocating {bytes} bytes"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }
}

/// Turns a panic into an error, so that it fails one operation and not the thread that ran it.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorKind::Internal, format!("panic: {text}")))
    })
}
