//! The shared library: it hands the drivers to the plugin, and exports the entry points.
//!
//! This is the only crate that names a driver. Signatures use plain C types, because maturin
//! derives a C header from them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use ferrule_hal::Driver;
use ferrule_pjrt::ffi;
use pjrt_sys::ffi::XLA_FFI_TypeInfo;

/// In order of preference.
static DRIVERS: &[&dyn Driver] = &[&ferrule_cpu::CpuDriver];

/// The `PJRT_Api`.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const c_void {
    ptr::from_ref(ferrule_pjrt::api(DRIVERS)).cast()
}

/// Shows `sink` a report on the drivers, and says whether any has a device.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_describe(sink: extern "C" fn(*const c_char)) -> bool {
    let report = ferrule_pjrt::describe(DRIVERS);
    let (Ok(text) | Err(text)) = &report;
    sink(CString::new(text.as_str()).unwrap_or_default().as_ptr());
    report.is_ok()
}

/// Registers the `XLA_FFI_Handler`s of a custom call.
///
/// # Safety
/// `name` ends in a zero. `stages` holds a handler or null for each of instantiate, prepare,
/// initialize and execute, and they stay loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ferrule_register_ffi_target(
    name: *const c_char,
    api_version: c_int,
    stages: *const c_void,
) {
    // SAFETY: the caller's promise.
    unsafe {
        ffi::register_target(&CStr::from_ptr(name).to_string_lossy(), api_version, *stages.cast());
    }
}

/// Registers a type of the state that handlers keep.
///
/// # Safety
/// `id` is an `XLA_FFI_TypeId`, and `info` is null or its `XLA_FFI_TypeInfo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ferrule_register_ffi_type(id: *mut c_void, info: *const c_void) {
    // SAFETY: the caller's promise.
    unsafe { ffi::register_type(&mut *id.cast(), info.cast::<XLA_FFI_TypeInfo>().as_ref()) };
}
