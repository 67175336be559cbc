//! The shared library: it hands the drivers to the plugin, and exports the entry points.
//!
//! This is the only crate that names a driver. Signatures use plain C types, because maturin
//! derives a C header from them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use ferrule_hal::{Driver, Options, catch_panic};
use ferrule_pjrt::{ffi, tensorflow};
use pjrt_sys::ffi::XLA_FFI_TypeInfo;

/// In order of preference.
static DRIVERS: &[&dyn Driver] = &[
    &ferrule_cuda::CudaDriver,
    &ferrule_rocm::RocmDriver,
    &ferrule_vulkan::VulkanDriver,
    &ferrule_cpu::CpuDriver,
];

/// The `PJRT_Api`.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const c_void {
    ptr::from_ref(ferrule_pjrt::api(DRIVERS)).cast()
}

/// Shows `sink` a report on the drivers, and says whether it holds no error.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_describe(sink: extern "C" fn(*const c_char)) -> bool {
    let report = ferrule_pjrt::describe(DRIVERS);
    let (Ok(text) | Err(text)) = &report;
    show(sink, text);
    report.is_ok()
}

/// Shows `sink` the name of each driver.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_drivers(sink: extern "C" fn(*const c_char)) {
    DRIVERS.iter().for_each(|driver| show(sink, driver.name()));
}

/// Shows `sink` the name of the driver that a client gets if it names none, or else an error.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_best_driver(sink: extern "C" fn(*const c_char)) -> bool {
    let best = ferrule_pjrt::choose_driver(DRIVERS, &Options::default());
    show(sink, best.as_ref().map_or_else(|error| error.message(), |driver| driver.name()));
    best.is_ok()
}

fn show(sink: extern "C" fn(*const c_char), text: &str) {
    sink(CString::new(text).unwrap_or_default().as_ptr());
}

/// How many launches, and how many round trips to the host, programs have made on GPUs.
#[unsafe(no_mangle)]
pub extern "C" fn ferrule_gpu_activity(launches: &mut u64, round_trips: &mut u64) {
    let activity = ferrule_gpu::activity();
    (*launches, *round_trips) = (activity.launches, activity.round_trips);
}

/// Gets ready for TensorFlow to load this library, or shows `sink` why it cannot.
///
/// # Safety
/// `version` ends in a zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ferrule_prepare_tensorflow(
    version: *const c_char,
    sink: extern "C" fn(*const c_char),
) -> bool {
    GetPjrtApi();
    // SAFETY: the caller's promise.
    let version = unsafe { CStr::from_ptr(version) }.to_string_lossy();
    let prepared = catch_panic(|| tensorflow::prepare(&version));
    prepared.inspect_err(|error| show(sink, error.message())).is_ok()
}

/// The `TFNPD_Api`.
///
/// # Safety
/// `parameters` is a `TFNPD_PluginParams`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFNPD_InitPlugin(
    parameters: *mut c_void,
    _status: *mut c_void,
) -> *const c_void {
    // SAFETY: the caller's promise.
    tensorflow::initialize(unsafe { &mut *parameters.cast() })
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
