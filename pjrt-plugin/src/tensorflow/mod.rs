//! TensorFlow's interface for pluggable devices, which leads it to the PJRT API.

mod library;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use ferrule_hal::{Error, ErrorKind, Options, Result, catch_panic};
use pjrt_sys::{PJRT_Buffer, PJRT_Client};

use crate::api::open_platform;
use crate::entry::{Shared, borrow};
use crate::{error, transfer};
use library::{Library, Object, SHAPE_BYTES};

const DEVICE_TYPE: &CStr = c"FERRULE";
/// Below the CPU's, so that an operation comes here only when it is asked to.
const PRIORITY: i32 = 10;

struct Prepared {
    library: Library,
    device_count: usize,
}

static PREPARED: OnceLock<Prepared> = OnceLock::new();

/// Finds every obstacle first, because TensorFlow aborts when a plugin fails to load.
pub fn prepare(version: &str) -> Result<()> {
    let library = Library::open(version)?;
    let device_count = open_platform(&Options::default())?.devices.len();
    PREPARED.get_or_init(|| Prepared { library, device_count });
    Ok(())
}

/// `TFNPD_PluginParams`.
#[repr(C)]
pub struct Parameters {
    struct_size: usize,
    extension: *mut c_void,
    device_type: *const c_char,
    compilation_device_name: *const c_char,
    priority: i32,
    is_pluggable_device: bool,
    use_pjrt_on_demand_compile: bool,
}

/// `TFNPD_Api`. Its events, allocators and transfers are for plugins without PJRT.
#[repr(C)]
struct Api {
    struct_size: usize,
    unused: [*const c_void; 17],
    copy: unsafe extern "C" fn(*mut PJRT_Buffer, *mut PJRT_Client, Object) -> *mut PJRT_Buffer,
    device_shape: unsafe extern "C" fn(*mut u8, c_int, bool, c_int, *mut u8, Object),
    device_count: extern "C" fn(Object) -> i32,
    start: unsafe extern "C" fn(Object),
}

/// Gives the `TFNPD_Api`. Unless [`prepare`] has succeeded, it lists no device.
pub fn initialize(parameters: &mut Parameters) -> *const c_void {
    static API: Shared<Api> = Shared(Api {
        struct_size: size_of::<Api>(),
        unused: [ptr::null(); 17],
        copy,
        device_shape,
        device_count,
        start,
    });
    parameters.device_type = DEVICE_TYPE.as_ptr();
    // TensorFlow turns operations into HLO only for the back ends that it knows by name.
    parameters.compilation_device_name = c"XLA_CPU_JIT".as_ptr();
    parameters.priority = PRIORITY;
    // Otherwise graphs would not move `int32` tensors between the host and the device.
    parameters.is_pluggable_device = true;
    parameters.use_pjrt_on_demand_compile = true;
    ptr::from_ref(&API.0).cast()
}

extern "C" fn device_count(_status: Object) -> i32 {
    PREPARED.get().map_or(0, |prepared| prepared.device_count as i32)
}

/// # Safety
/// `status` is a live `TF_Status`.
unsafe fn report(status: Object, error: Error) {
    let message = CString::new(error.message()).unwrap_or_default();
    if let Some(Prepared { library, .. }) = PREPARED.get() {
        // SAFETY: the caller's promise.
        unsafe { (library.set_status)(status, error::code(&error) as c_int, message.as_ptr()) };
    }
}

/// Called for each context or session, all of which share one client.
unsafe extern "C" fn start(status: Object) {
    static IS_STARTED: OnceLock<bool> = OnceLock::new();
    let Some(Prepared { library, .. }) = PREPARED.get() else { return };
    // SAFETY: TensorFlow passes a live status.
    unsafe {
        let start = || {
            keep_integer_constants_on_host(library, status);
            library.start_client()
        };
        if !IS_STARTED.get_or_init(start) {
            report(status, Error::new(ErrorKind::Internal, "Ferrule's client did not start"));
        }
    }
}

/// TensorFlow takes an eager `int32` constant to be in host memory whatever its kernel says, and
/// would read garbage from the kernel that it generates for the device.
///
/// # Safety
/// `status` is a live `TF_Status`.
unsafe fn keep_integer_constants_on_host(library: &Library, status: Object) {
    const INT32: c_int = 3;
    unsafe extern "C" fn forward(_kernel: Object, context: Object) {
        let Some(Prepared { library, .. }) = PREPARED.get() else { return };
        // SAFETY: the context is live, with one input and one output, so neither call can fail.
        unsafe {
            let (status, mut tensor) = ((library.new_status)(), ptr::null_mut());
            (library.get_input)(context, 0, &mut tensor, status);
            (library.set_output)(context, 0, tensor, status);
            (library.delete_tensor)(tensor);
            (library.delete_status)(status);
        }
    }
    let (name, none) = (c"_EagerConst".as_ptr(), ptr::null_mut());
    // SAFETY: the names end in zeros, and registering takes over the builder.
    unsafe {
        let kernel = (library.new_kernel)(name, DEVICE_TYPE.as_ptr(), none, forward, none);
        (library.constrain_type)(kernel, c"T".as_ptr(), INT32, status);
        (library.keep_on_host)(kernel, c"input".as_ptr());
        (library.keep_on_host)(kernel, c"output".as_ptr());
        (library.set_priority)(kernel, 1);
        (library.register_kernel)(name, kernel, status);
    }
}

unsafe extern "C" fn copy(
    buffer: *mut PJRT_Buffer,
    _client: *mut PJRT_Client,
    status: Object,
) -> *mut PJRT_Buffer {
    // SAFETY: TensorFlow passes a live buffer and a live status.
    unsafe {
        let copied =
            catch_panic(|| borrow(buffer).and_then(|x| transfer::copy(x, x.place.clone())));
        copied.map_err(|error| report(status, error)).unwrap_or(ptr::null_mut())
    }
}

/// A tensor has the same shape on the device. TensorFlow frees both shapes and reads only the
/// second, so the first is moved there.
unsafe extern "C" fn device_shape(
    shape: *mut u8,
    _data_type: c_int,
    _use_fast_memory: bool,
    _layout_preference: c_int,
    on_device: *mut u8,
    _status: Object,
) {
    // SAFETY: both are whole shapes, and zeros are one that owns nothing.
    unsafe {
        ptr::copy_nonoverlapping(shape, on_device, SHAPE_BYTES);
        shape.write_bytes(0, SHAPE_BYTES);
    }
}
