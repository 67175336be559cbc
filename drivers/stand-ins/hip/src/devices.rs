//! Devices, each thread's current one, and HIP's results.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use ferrule_stand_in_machine::{
    Failure, Result, Settings, are_linked, require, settings, write_text,
};
use hip_sys::*;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipSuccess) };
}

pub fn current() -> usize {
    require!(LAST_ERROR.get() == hipSuccess, "an error was left for others to find");
    CURRENT.get()
}

pub fn gpu_name(settings: Settings) -> String {
    settings.gpu.unwrap_or("gfx942:sramecc+:xnack-".into())
}

fn describe(failure: &Failure) -> (hipError_t, &'static CStr) {
    match failure {
        Failure::NoDevice => (hipErrorNoDevice, c"hipErrorNoDevice"),
        Failure::NotReady => (hipErrorNotReady, c"hipErrorNotReady"),
        Failure::OutOfMemory => (hipErrorOutOfMemory, c"hipErrorOutOfMemory"),
        Failure::InvalidImage(_) => (hipErrorInvalidImage, c"hipErrorInvalidImage"),
        Failure::NotFound => (hipErrorNotFound, c"hipErrorNotFound"),
        Failure::Fault => (hipErrorIllegalAddress, c"hipErrorIllegalAddress"),
        Failure::Injected => (hipErrorUnknown, c"hipErrorUnknown"),
    }
}

pub fn status(result: Result<()>) -> hipError_t {
    let Err(failure) = result else { return hipSuccess };
    if let Failure::InvalidImage(why) = &failure {
        eprintln!("stand-in: a code object is refused: {why}");
    }
    LAST_ERROR.set(describe(&failure).0);
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    LAST_ERROR.replace(hipSuccess)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(error: hipError_t) -> *const c_char {
    use Failure::*;
    let all = [NoDevice, NotReady, OutOfMemory, InvalidImage(String::new()), NotFound, Fault];
    let found = all.iter().map(describe).find(|(code, _)| *code == error);
    found.unwrap_or(describe(&Injected)).1.as_ptr()
}

macro_rules! declared {
    ($name:ident($($type:ty),*)) => {
        const _: unsafe fn(&Hip, $($type),*) -> hipError_t = Hip::$name;
    };
}

macro_rules! hip_exports {
    ($($functions:tt)+) => {
        ferrule_stand_in_machine::exports! {
            hipError_t, crate::devices::status, crate::devices::current, declared; $($functions)+
        }
    };
}

fn checked(device: c_int) -> usize {
    require!((device as usize) < settings().devices, "there is no device {device}");
    device as usize
}

hip_exports! {
    fn hipRuntimeGetVersion(version: *mut c_int) {
        *version = settings().version.unwrap_or(70_051_831)
    }

    fn hipGetDeviceCount(count: *mut c_int) {
        *count = settings().devices as c_int;
        if *count == 0 {
            return Err(Failure::NoDevice);
        }
    }

    fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int) {
        checked(device);
        let (mut name, mut architecture) = ([0; _], [0; _]);
        write_text((&raw mut name).cast(), size_of_val(&name), "HIP stand-in");
        write_text((&raw mut architecture).cast(), size_of_val(&architecture), &gpu_name(settings()));
        *properties = hipDeviceProp_tR0600 {
            name,
            gcnArchName: architecture,
            totalGlobalMem: settings().memory_bytes,
            multiProcessorCount: settings().units as c_int,
            ..Default::default()
        }
    }

    fn hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int) {
        *can = are_linked(checked(device), checked(peer)).into()
    }

    fn hipGetDevice(device: *mut c_int) {
        *device = CURRENT.get() as c_int
    }

    fn hipSetDevice(device: c_int) {
        CURRENT.set(checked(device))
    }
}
