//! The table of functions, and its chain of extensions.

use std::sync::OnceLock;
use std::{mem, ptr};

use ferrule_compiler_bridge::STABLEHLO_VERSION;
use ferrule_hal::{Driver, Options, Result};
use pjrt_sys::*;

use crate::entry::{Shared, serve, shared_list};
use crate::named_value::{self, NamedValue};
use crate::platform::{Platform, choose_driver};
use crate::{buffer, callback, client, device, error, event};
use crate::{executable, layout, loaded, topology, transfer};

struct Plugin {
    drivers: &'static [&'static dyn Driver],
    attributes: [NamedValue; 1],
    table: Shared<PJRT_Api>,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

/// The API over some drivers, in order of preference. Those of the first call stay.
pub fn api(drivers: &'static [&'static dyn Driver]) -> &'static PJRT_Api {
    let plugin = PLUGIN.get_or_init(|| Plugin {
        drivers,
        attributes: [named_value::integers("stablehlo_current_version", &STABLEHLO_VERSION)],
        table: Shared(table()),
    });
    &plugin.table.0
}

fn plugin() -> &'static Plugin {
    PLUGIN.get().expect("entries are reached only through the table")
}

pub(crate) fn open_platform(options: &Options) -> Result<Platform> {
    Platform::open(choose_driver(plugin().drivers, options)?, options.clone())
}

fn table() -> PJRT_Api {
    // SAFETY: the table holds only numbers and nullable pointers.
    let mut api: PJRT_Api = unsafe { mem::zeroed() };
    api.struct_size = size_of::<PJRT_Api>();
    api.pjrt_api_version.struct_size = size_of::<PJRT_Api_Version>();
    api.pjrt_api_version.major_version = PJRT_API_MAJOR as i32;
    api.pjrt_api_version.minor_version = PJRT_API_MINOR as i32;
    api.extension_start = layout::extension(crate::shardings::extension(
        device::memory_descriptions_extension(crate::profiler::extension(ptr::null_mut())),
    ));
    serve(&mut api.PJRT_Plugin_Initialize, |_| {});
    serve(&mut api.PJRT_Plugin_Attributes, |args| {
        (args.attributes, args.num_attributes) = shared_list(&plugin().attributes);
    });
    let fills = [
        buffer::fill,
        callback::fill,
        client::fill,
        device::fill,
        error::fill,
        event::fill,
        executable::fill,
        loaded::fill,
        crate::processes::fill,
        topology::fill,
        transfer::fill,
        fill_unimplemented,
    ];
    fills.iter().for_each(|fill| fill(&mut api));
    api
}

/// An extension with empty slots, which lives as long as the process.
///
/// # Safety
/// `E` is a `PJRT_Extension_Base` and then function pointers.
pub(crate) unsafe fn new_extension<E>(
    type_: PJRT_Extension_Type,
    next: *mut PJRT_Extension_Base,
) -> &'static mut E {
    // SAFETY: the caller's promise.
    unsafe {
        let extension = Box::into_raw(Box::new(mem::zeroed::<E>()));
        *extension.cast() = PJRT_Extension_Base { struct_size: size_of::<E>(), type_, next };
        &mut *extension
    }
}

/// Clients call through a slot without checking it, so even these must be filled.
fn fill_unimplemented(api: &mut PJRT_Api) {
    macro_rules! refuse {
        ($($name:ident),*) => {
            $(serve(&mut api.$name, |_| {
                tracing::debug!(entry = stringify!($name), "refused");
                Err(error::unimplemented(concat!("Ferrule does not offer ", stringify!($name))))
            });)*
        };
    }
    refuse!(
        PJRT_AsyncHostToDeviceTransferManager_AddMetadata,
        PJRT_AsyncHostToDeviceTransferManager_BufferCount,
        PJRT_AsyncHostToDeviceTransferManager_BufferSize,
        PJRT_AsyncHostToDeviceTransferManager_Destroy,
        PJRT_AsyncHostToDeviceTransferManager_Device,
        PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer,
        PJRT_AsyncHostToDeviceTransferManager_SetBufferError,
        PJRT_AsyncHostToDeviceTransferManager_TransferData,
        PJRT_AsyncHostToDeviceTransferManager_TransferLiteral,
        PJRT_AsyncTrackingEvent_Destroy,
        PJRT_Buffer_Bitcast,
        PJRT_Buffer_CopyRawToHost,
        PJRT_Buffer_CopyRawToHostFuture,
        PJRT_Buffer_DonateWithControlDependency,
        PJRT_Client_CreateAliasBuffer,
        PJRT_Client_CreateBuffersForAsyncHostToDevice,
        PJRT_Client_DmaMap,
        PJRT_Client_DmaUnmap,
        PJRT_Client_FulfillAliasBuffer,
        PJRT_Device_ClearMemoryStats,
        PJRT_Device_CreateAsyncTrackingEvent,
        PJRT_Device_PoisonExecution,
        PJRT_Event_Create,
        PJRT_Event_Set,
        PJRT_ExecuteContext_Create,
        PJRT_ExecuteContext_Destroy,
        PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace
    );
}

#[cfg(test)]
mod tests {
    use ferrule_hal::ErrorKind;

    use super::*;

    #[test]
    fn every_slot_is_filled() {
        let first = mem::offset_of!(PJRT_Api, PJRT_Error_Destroy);
        let table = ptr::from_ref(api(&[]));
        for offset in (first..size_of::<PJRT_Api>()).step_by(size_of::<usize>()) {
            // SAFETY: from `first` on, the table holds only function pointers.
            let slot = unsafe { table.byte_add(offset).cast::<usize>().read() };
            assert_ne!(slot, 0, "slot {}", (offset - first) / size_of::<usize>());
        }
    }

    #[test]
    fn fields_past_the_struct_size_are_left_alone() {
        let mut args = PJRT_Plugin_Attributes_Args {
            struct_size: mem::offset_of!(PJRT_Plugin_Attributes_Args, num_attributes),
            extension_start: ptr::null_mut(),
            attributes: ptr::null(),
            num_attributes: 77,
        };
        // SAFETY: the arguments are valid.
        assert!(unsafe { api(&[]).PJRT_Plugin_Attributes.unwrap()(&mut args) }.is_null());
        assert!(!args.attributes.is_null());
        assert_eq!(args.num_attributes, 77);
    }

    #[test]
    fn a_panic_becomes_an_error() {
        let mut panics = None;
        serve(&mut panics, |size: &mut usize| assert_eq!(*size, 0, "too large"));
        // SAFETY: the argument is a structure that holds only its size.
        let error = unsafe { error::import(panics.unwrap()(&mut size_of::<usize>())) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.message().contains("too large"));
    }

    #[test]
    fn a_null_handle_is_an_error() {
        // SAFETY: the arguments are valid but for their null handle.
        let error = unsafe {
            let mut args: PJRT_Buffer_Delete_Args = mem::zeroed();
            args.struct_size = size_of_val(&args);
            error::import(api(&[]).PJRT_Buffer_Delete.unwrap()(&mut args)).unwrap_err()
        };
        assert!(error.message().contains("PJRT_Buffer is null"), "{error}");
    }
}
