//! TensorFlow's interface for pluggable devices, and all that is tied to its version.
//!
//! That interface lists a device, but TensorFlow's wheels leave out the C function that gives it a
//! PJRT client. So this calls the C++ functions behind it, by the Itanium ABI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use ferrule_hal::{Error, ErrorKind, Options, Result};

use crate::api::open_platform;
use crate::entry::Shared;

const VERSION: &str = "2.22";
const LIBRARY: &CStr = c"libtensorflow_cc.so.2";
const DEVICE_TYPE: &CStr = c"FERRULE";
/// Below the CPU's, so that an operation comes here only when it is asked to.
const PRIORITY: i32 = 10;
/// The size of `XLA_Shape`.
const SHAPE_BYTES: usize = 536;
/// Where `XlaOpsCommonFlags` has `tf_xla_use_device_api.enabled_for_xla_launch_`.
const LAUNCH_FLAG_OFFSET: usize = 8;

const GET_CLIENT: &CStr = c"_ZN3xla13GetCApiClientESt17basic_string_viewIcSt11char_traitsIcEERKN4\
absl12lts_2026052613flat_hash_mapINSt7__cxx1112basic_stringIcS2_SaIcEEESt7variantIJSA_blSt6vectorI\
lSaIlEEfEENS5_18container_internal10StringHashENSG_8StringEqESaISt4pairIKSA_SF_EEEESt10shared_ptrI\
NS_22KeyValueStoreInterfaceEE";
const SET_CLIENT: &CStr = c"_ZN10tensorflow38SetPjRtClientInTFGlobalResourceManagerERKN3tsl10Devic\
eTypeESt10unique_ptrIN3xla10PjRtClientESt14default_deleteIS6_EE";
const GET_FLAGS: &CStr = c"_ZN10tensorflow20GetXlaOpsCommonFlagsEv";

/// An `absl::Status`, or a `StatusOr` of a pointer. It is large so that it returns through memory,
/// as they do.
#[repr(C)]
struct Returned {
    status: usize,
    value: *mut c_void,
    _room: usize,
}

const STATUS_OK: usize = 1;

/// All zeros, which is an empty `flat_hash_map` and a null `shared_ptr`.
type Empty = [usize; 4];

/// libstdc++'s `std::string`, for one that is only read.
#[repr(C)]
struct Text(*const c_char, usize, [usize; 2]);

struct TensorFlow {
    /// A `string_view` is a length, and then an address.
    get_client: unsafe extern "C" fn(usize, *const c_char, &Empty, &mut Empty) -> Returned,
    set_client: unsafe extern "C" fn(&Text, &mut *mut c_void) -> Returned,
    get_flags: unsafe extern "C" fn() -> *mut bool,
    set_status: unsafe extern "C" fn(*mut c_void, c_int, *const c_char),
    device_count: usize,
}

static TENSORFLOW: OnceLock<TensorFlow> = OnceLock::new();

/// Finds every obstacle first, because TensorFlow aborts when a plugin fails to load.
pub fn prepare(version: &str) -> Result<()> {
    let refuse = |why: String| {
        let message = format!("Ferrule works with TensorFlow {VERSION}, but not with {why}");
        Error::new(ErrorKind::FailedPrecondition, message)
    };
    if !version.starts_with(&format!("{VERSION}.")) {
        return Err(refuse(format!("TensorFlow {version}")));
    }
    // SAFETY: this only looks for a library that is already loaded.
    let library = unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let find = |name: &CStr| {
        // SAFETY: the handle is a library's, and the name ends in a zero.
        let address = (!library.is_null()).then(|| unsafe { libc::dlsym(library, name.as_ptr()) });
        let address = address.filter(|address| !address.is_null());
        address.ok_or_else(|| refuse(format!("this build of it, which lacks {name:?}")))
    };
    // SAFETY: the mangled names spell out these types.
    #[allow(clippy::missing_transmute_annotations)]
    let found = unsafe {
        TensorFlow {
            get_client: mem::transmute(find(GET_CLIENT)?),
            set_client: mem::transmute(find(SET_CLIENT)?),
            get_flags: mem::transmute(find(GET_FLAGS)?),
            set_status: mem::transmute(find(c"TF_SetStatus")?),
            device_count: open_platform(&Options::default())?.devices.len(),
        }
    };
    TENSORFLOW.get_or_init(|| found);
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
    unused: [*const c_void; 18],
    device_shape: unsafe extern "C" fn(*mut u8, c_int, bool, c_int, *mut u8, *mut c_void),
    device_count: extern "C" fn(*mut c_void) -> i32,
    start: unsafe extern "C" fn(*mut c_void),
}

/// Gives the `TFNPD_Api`. Unless [`prepare`] has succeeded, it lists no device.
pub fn initialize(parameters: &mut Parameters) -> *const c_void {
    static API: Shared<Api> = Shared(Api {
        struct_size: size_of::<Api>(),
        unused: [ptr::null(); 18],
        device_shape,
        device_count,
        start,
    });
    parameters.device_type = DEVICE_TYPE.as_ptr();
    // TensorFlow turns operations into HLO only for the back ends that it knows by name.
    parameters.compilation_device_name = c"XLA_CPU_JIT".as_ptr();
    parameters.priority = PRIORITY;
    parameters.is_pluggable_device = false;
    parameters.use_pjrt_on_demand_compile = true;
    ptr::from_ref(&API.0).cast()
}

extern "C" fn device_count(_status: *mut c_void) -> i32 {
    TENSORFLOW.get().map_or(0, |tensorflow| tensorflow.device_count as i32)
}

/// A tensor has the same shape on the device. TensorFlow frees both shapes and reads only the
/// second, so the first is moved there.
unsafe extern "C" fn device_shape(
    shape: *mut u8,
    _data_type: c_int,
    _use_fast_memory: bool,
    _layout_preference: c_int,
    on_device: *mut u8,
    _status: *mut c_void,
) {
    // SAFETY: both are whole shapes, and zeros are one that owns nothing.
    unsafe {
        ptr::copy_nonoverlapping(shape, on_device, SHAPE_BYTES);
        shape.write_bytes(0, SHAPE_BYTES);
    }
}

/// Called for each context or session, all of which share one client.
unsafe extern "C" fn start(status: *mut c_void) {
    static IS_STARTED: OnceLock<bool> = OnceLock::new();
    let Some(tensorflow) = TENSORFLOW.get() else { return };
    let (name, length) = (DEVICE_TYPE.as_ptr(), DEVICE_TYPE.count_bytes());
    // SAFETY: the arguments have the layouts of the version that `prepare` accepted.
    let create = || unsafe {
        // Without this flag, `jit_compile=True` would bypass PJRT.
        (tensorflow.get_flags)().add(LAUNCH_FLAG_OFFSET).write(true);
        let mut client = (tensorflow.get_client)(length, name, &[0; 4], &mut [0; 4]);
        client.status == STATUS_OK
            && (tensorflow.set_client)(&Text(name, length, [0; 2]), &mut client.value).status
                == STATUS_OK
    };
    if !IS_STARTED.get_or_init(create) {
        let code = pjrt_sys::PJRT_Error_Code_INTERNAL as c_int;
        // SAFETY: TensorFlow passes a live status.
        unsafe {
            (tensorflow.set_status)(status, code, c"Ferrule's client did not start".as_ptr())
        };
    }
}
