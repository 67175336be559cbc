//! Each thread's current context, and CUDA's results.

use std::cell::Cell;

use cudarc::driver::sys::{CUcontext, CUresult};
use ferrule_stand_in_machine::{Failure, Result, breach, pointer};

thread_local! {
    /// One context deep is all that a driver needs, and a cell outlives the thread's destructors.
    pub static PUSHED: Cell<Option<usize>> = const { Cell::new(None) };
}

pub fn current() -> usize {
    PUSHED.get().unwrap_or_else(|| breach("no context is current"))
}

pub fn context_of(device: usize) -> CUcontext {
    pointer(device + 1)
}

pub fn status(result: Result<()>) -> CUresult {
    use CUresult::*;
    match result {
        Ok(()) => CUDA_SUCCESS,
        Err(Failure::NoDevice) => CUDA_ERROR_NO_DEVICE,
        Err(Failure::NotReady) => CUDA_ERROR_NOT_READY,
        Err(Failure::OutOfMemory) => CUDA_ERROR_OUT_OF_MEMORY,
        Err(Failure::InvalidImage(_)) => CUDA_ERROR_INVALID_PTX,
        Err(Failure::NotFound) => CUDA_ERROR_NOT_FOUND,
        Err(Failure::Fault) => CUDA_ERROR_ILLEGAL_ADDRESS,
        Err(Failure::Injected) => CUDA_ERROR_UNKNOWN,
    }
}

macro_rules! declared {
    ($name:ident($($type:ty),*)) => {
        const _: unsafe fn($($type),*) -> CUresult = cudarc::driver::sys::$name;
    };
}

macro_rules! cuda_exports {
    ($($functions:tt)+) => {
        ferrule_stand_in_machine::exports! {
            CUresult, crate::context::status, crate::context::current, declared; $($functions)+
        }
    };
}
