//! Starting the library, and finding devices and their contexts.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUresult};
use ferrule_stand_in_machine::{
    Call, Failure, Settings, are_linked, breach, require, settings, write_text,
};

use crate::context::{PUSHED, context_of, current};

static IS_STARTED: AtomicBool = AtomicBool::new(false);

fn device_count() -> c_int {
    require!(IS_STARTED.load(Relaxed), "cuInit comes first");
    settings().devices as c_int
}

fn checked(device: CUdevice) -> usize {
    require!((0..device_count()).contains(&device), "there is no device {device}");
    device as usize
}

pub fn compute_capability(settings: Settings) -> (u32, u32) {
    let text = settings.gpu.unwrap_or("9.0".into());
    let parts = text.split_once('.');
    let parsed = parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    parsed.unwrap_or_else(|| breach(format_args!("{text} is no compute capability")))
}

cuda_exports! {
    fn cuDriverGetVersion(version: *mut c_int) {
        *version = settings().version.unwrap_or(12_000)
    }

    fn cuGetErrorName(error: CUresult, name: *mut *const c_char) {
        *name = CString::new(format!("{error:?}")).unwrap_or_default().into_raw()
    }

    fn cuInit(flags: c_uint) {
        require!(flags == 0, "cuInit takes no flags");
        if settings().devices == 0 {
            return Err(Failure::NoDevice);
        }
        IS_STARTED.store(true, Relaxed)
    }

    fn cuDeviceGetCount(count: *mut c_int) {
        *count = device_count()
    }

    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int) {
        *device = checked(ordinal) as CUdevice
    }

    fn cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice) {
        checked(device);
        write_text(name, capacity as usize, "CUDA stand-in")
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) {
        checked(device);
        *bytes = settings().memory_bytes
    }

    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice) {
        use CUdevice_attribute::*;
        checked(device);
        *value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => compute_capability(settings()).0 as c_int,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => compute_capability(settings()).1 as c_int,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => settings().units as c_int,
            CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => 1,
            _ => breach(format_args!("{attribute:?} is not simulated")),
        }
    }

    fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice) {
        *can = are_linked(checked(device), checked(peer)).into()
    }

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) {
        Call::begin("cuDevicePrimaryCtxRetain", checked(device))?;
        *context = context_of(device as usize)
    }

    fn cuCtxPushCurrent_v2(context: CUcontext) {
        let previous = PUSHED.replace(Some(checked(context.addr() as CUdevice - 1)));
        require!(previous.is_none(), "a context was left current");
    }

    fn cuCtxPopCurrent_v2(context: *mut CUcontext) {
        *context = context_of(current());
        PUSHED.set(None)
    }
}
