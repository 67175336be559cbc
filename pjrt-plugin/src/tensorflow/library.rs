//! Calls into TensorFlow's library: all that is tied to its version.
//!
//! Its wheels leave out the C function that gives a device its PJRT client, so this calls the C++
//! functions behind that one, by the Itanium ABI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr};

use ferrule_hal::{Error, ErrorKind, Result};

use super::DEVICE_TYPE;

const VERSION: &str = "2.22";
/// The size of `XLA_Shape`.
pub const SHAPE_BYTES: usize = 536;
/// Where `XlaOpsCommonFlags` has the set of devices whose `jit_compile=True` goes through PJRT.
const LAUNCH_DEVICES_OFFSET: usize = 16;
const STATUS_OK: usize = 1;

/// One of TensorFlow's objects.
pub type Object = *mut c_void;

macro_rules! functions {
    ($($field:ident($($parameter:ty),*) $(-> $result:ty)? = $symbol:expr;)*) => {
        pub struct Library {
            $(pub $field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Library {
            /// # Safety
            /// `find` gives functions of the types that are declared for their names.
            #[allow(clippy::missing_transmute_annotations)]
            unsafe fn bind(find: impl Fn(&CStr) -> Result<Object>) -> Result<Self> {
                // SAFETY: the caller's promise.
                Ok(unsafe { Self { $($field: mem::transmute(find($symbol)?),)* } })
            }
        }
    };
}

functions! {
    get_client(usize, *const c_char, &Empty, &mut Empty) -> Returned =
        c"_ZN3xla13GetCApiClientESt17basic_string_viewIcSt11char_traitsIcEERKN4absl12lts_202605261\
        3flat_hash_mapINSt7__cxx1112basic_stringIcS2_SaIcEEESt7variantIJSA_blSt6vectorIlSaIlEEfEEN\
        S5_18container_internal10StringHashENSG_8StringEqESaISt4pairIKSA_SF_EEEESt10shared_ptrINS_\
        22KeyValueStoreInterfaceEE";
    set_client(*mut Text, &mut Object) -> Returned =
        c"_ZN10tensorflow38SetPjRtClientInTFGlobalResourceManagerERKN3tsl10DeviceTypeESt10unique_p\
        trIN3xla10PjRtClientESt14default_deleteIS6_EE";
    insert(*mut u8, *mut Text) -> Returned =
        c"_ZN4absl12lts_2026052618container_internal12raw_hash_setINS1_17FlatHashSetPolicyINSt7__c\
        xx1112basic_stringIcSt11char_traitsIcESaIcEEEEEJEE6insertEOS9_";
    get_flags() -> *mut u8 = c"_ZN10tensorflow20GetXlaOpsCommonFlagsEv";

    new_status() -> Object = c"TF_NewStatus";
    set_status(Object, c_int, *const c_char) = c"TF_SetStatus";
    delete_status(Object) = c"TF_DeleteStatus";
    new_kernel(*const c_char, *const c_char, Object, unsafe extern "C" fn(Object, Object), Object)
        -> Object = c"TF_NewKernelBuilder";
    constrain_type(Object, *const c_char, c_int, Object) = c"TF_KernelBuilder_TypeConstraint";
    keep_on_host(Object, *const c_char) = c"TF_KernelBuilder_HostMemory";
    set_priority(Object, i32) = c"TF_KernelBuilder_Priority";
    register_kernel(*const c_char, Object, Object) = c"TF_RegisterKernelBuilder";
    get_input(Object, c_int, &mut Object, Object) = c"TF_GetInput";
    set_output(Object, c_int, Object, Object) = c"TF_SetOutput";
    delete_tensor(Object) = c"TF_DeleteTensor";
}

/// An `absl::Status`, a `StatusOr` of a pointer, or an insertion's outcome. It is large enough to
/// be returned through memory, as they are.
#[repr(C)]
pub struct Returned {
    status: usize,
    value: Object,
    _room: [usize; 2],
}

/// All zeros, which is an empty `flat_hash_map` and a null `shared_ptr`.
type Empty = [usize; 4];

/// libstdc++'s `std::string`, when it is short enough to point into itself.
#[repr(C)]
pub struct Text(*const u8, usize, [u8; 16]);

fn with_device_type<R>(action: impl FnOnce(*mut Text) -> R) -> R {
    let mut text = Text(ptr::null(), DEVICE_TYPE.count_bytes(), [0; 16]);
    text.2[..text.1].copy_from_slice(DEVICE_TYPE.to_bytes());
    text.0 = (&raw const text.2).cast();
    action(&raw mut text)
}

impl Library {
    /// Binds the TensorFlow that the process has loaded, which says that it is this version.
    pub fn open(version: &str) -> Result<Self> {
        let refuse = |what: String| {
            let message = format!("Ferrule works with TensorFlow {VERSION}, but not with {what}");
            Error::new(ErrorKind::FailedPrecondition, message)
        };
        if !version.starts_with(&format!("{VERSION}.")) {
            return Err(refuse(format!("TensorFlow {version}")));
        }
        let mode = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: this only looks for a library that is already loaded.
        let library = unsafe { libc::dlopen(c"libtensorflow_cc.so.2".as_ptr(), mode) };
        let find = |name: &CStr| {
            // SAFETY: the handle is a library's, and the name ends in a zero.
            let address =
                (!library.is_null()).then(|| unsafe { libc::dlsym(library, name.as_ptr()) });
            let address = address.filter(|address| !address.is_null());
            address.ok_or_else(|| refuse(format!("this build of it, which lacks {name:?}")))
        };
        // SAFETY: the types are those of this version's headers.
        unsafe { Self::bind(find) }
    }

    /// Makes the client, and sends the device's compiled functions to it. The flag
    /// `--tf_xla_use_device_api` would send the CPU's to PJRT too, which has no client.
    pub fn start_client(&self) -> bool {
        let (name, length) = (DEVICE_TYPE.as_ptr(), DEVICE_TYPE.count_bytes());
        // SAFETY: the arguments have the layouts of the version that `open` accepted, in which a
        // `string_view` is a length and then an address.
        unsafe {
            let launch_devices = (self.get_flags)().add(LAUNCH_DEVICES_OFFSET);
            with_device_type(|name| (self.insert)(launch_devices, name));
            let mut client = (self.get_client)(length, name, &[0; 4], &mut [0; 4]);
            client.status == STATUS_OK
                && with_device_type(|name| (self.set_client)(name, &mut client.value)).status
                    == STATUS_OK
        }
    }
}
