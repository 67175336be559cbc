//! The runtime half of the XLA FFI: what a handler can ask of its caller.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, LazyLock, OnceLock};
use std::{mem, ptr};

use ferrule_hal::{Error, Result};
use parking_lot::Mutex;
use pjrt_sys::ffi::*;

use super::{Run, registry};
use crate::entry::Shared;
use crate::error;

/// What a handler's earlier stages left for the later ones.
#[derive(Default)]
pub struct States(Mutex<Vec<State>>);

struct State {
    stage: XLA_FFI_ExecutionStage,
    type_id: i64,
    value: Shared<*mut c_void>,
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(deleter) = registry::find_deleter(self.type_id) {
            // SAFETY: the handler gave us a value of the type that this deleter was registered for.
            unsafe { deleter(self.value.0) };
        }
    }
}

/// Of one call, or of an instantiation, which belongs to no run.
pub struct Context<'a> {
    instance: &'a States,
    call: States,
    run: Option<Run>,
}

impl<'a> Context<'a> {
    pub fn new(instance: &'a States, run: Option<Run>) -> Self {
        Self { instance, call: States::default(), run }
    }

    fn states(&self, stage: XLA_FFI_ExecutionStage) -> &States {
        if stage == XLA_FFI_ExecutionStage_INSTANTIATE { self.instance } else { &self.call }
    }

    fn run(&self) -> Result<Run> {
        self.run.ok_or_else(|| Error::invalid("a handler is instantiated outside any run"))
    }
}

/// What an `XLA_FFI_Error` points to.
struct Failure {
    error: Error,
    message: CString,
}

/// What an `XLA_FFI_Future` points to, inside an `Arc`.
type Future = OnceLock<Result<()>>;

fn give_error(result: Result<()>) -> *mut XLA_FFI_Error {
    let Err(error) = result else { return ptr::null_mut() };
    let message = CString::new(error.message()).unwrap_or_default();
    Box::into_raw(Box::new(Failure { error, message })).cast()
}

/// # Safety
/// The error is null or was made by this API, and is not used again.
pub unsafe fn take_error(error: *mut XLA_FFI_Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    Err(unsafe { Box::from_raw(error.cast::<Failure>()) }.error)
}

/// # Safety
/// The future is null or was made by this API, and is waited for once.
pub unsafe fn wait(future: *mut XLA_FFI_Future) -> Result<()> {
    if future.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { Arc::from_raw(future.cast::<Future>()) }.wait().clone()
}

/// # Safety
/// The future was made by this API, and has not been set.
unsafe fn settle(future: *mut XLA_FFI_Future, result: Result<()>) {
    // SAFETY: the waiter holds the future until it is set; from then on, this count does.
    let future = unsafe {
        Arc::increment_strong_count(future.cast::<Future>());
        Arc::from_raw(future.cast::<Future>())
    };
    future.get_or_init(|| result);
}

/// A function of the table. Its body may use what the arguments point to, as a block that is
/// `unsafe` may, and may fail with `?`.
macro_rules! service {
    ($Args:ty, |$args:pat_param| $body:expr) => {{
        #[allow(unsafe_op_in_unsafe_fn)]
        unsafe fn serve($args: &mut $Args) -> Result<()> {
            $body
        }
        unsafe extern "C" fn call(args: *mut $Args) -> *mut XLA_FFI_Error {
            // SAFETY: the handler passes valid arguments, with the context of a call in progress.
            give_error(ferrule_hal::catch_panic(|| unsafe { serve(&mut *args) }))
        }
        Some(call)
    }};
}

macro_rules! refuse {
    ($Args:ty, $what:literal) => {
        service!($Args, |_| Err(error::unimplemented(concat!("a handler cannot ", $what))))
    };
}

/// # Safety
/// The context is that of a call in progress.
unsafe fn context<'a>(context: *mut XLA_FFI_InvokeContext) -> &'a Context<'a> {
    // SAFETY: the caller's promise.
    unsafe { &*context.cast() }
}

unsafe extern "C" fn create_error(args: *mut XLA_FFI_Error_Create_Args) -> *mut XLA_FFI_Error {
    // SAFETY: the handler passes valid arguments, with a message that ends in a zero.
    let (code, message) = unsafe { ((*args).errc, CStr::from_ptr((*args).message)) };
    give_error(Err(error::with_code(code, message.to_string_lossy())))
}

unsafe extern "C" fn error_details(args: *mut XLA_FFI_Error_GetDetails_Args) {
    // SAFETY: the handler passes a live error, and room for as many fields as it declares.
    unsafe {
        let failure = &*(*args).error.cast::<Failure>();
        (*args).message = failure.message.as_ptr();
        if (*args).struct_size > mem::offset_of!(XLA_FFI_Error_GetDetails_Args, errc) {
            (*args).errc = error::code(&failure.error);
        }
    }
}

unsafe extern "C" fn destroy_error(args: *mut XLA_FFI_Error_Destroy_Args) {
    // SAFETY: the handler gives up an error that this API made.
    drop(unsafe { take_error((*args).error) });
}

pub fn api() -> &'static XLA_FFI_Api {
    static API: LazyLock<Shared<XLA_FFI_Api>> = LazyLock::new(|| Shared(table()));
    &API.0
}

fn table() -> XLA_FFI_Api {
    XLA_FFI_Api {
        struct_size: size_of::<XLA_FFI_Api>(),
        extension_start: ptr::null_mut(),
        api_version: XLA_FFI_Api_Version {
            struct_size: size_of::<XLA_FFI_Api_Version>(),
            extension_start: ptr::null_mut(),
            major_version: XLA_FFI_API_MAJOR as i32,
            minor_version: XLA_FFI_API_MINOR as i32,
        },
        internal_api: ptr::null(),
        XLA_FFI_Error_Create: Some(create_error),
        XLA_FFI_Error_GetDetails: Some(error_details),
        XLA_FFI_Error_Destroy: Some(destroy_error),
        XLA_FFI_Type_Register: service!(XLA_FFI_Type_Register_Args, |args| {
            registry::register_type(&mut *args.type_id, args.type_info.as_ref());
            Ok(())
        }),
        XLA_FFI_State_Set: service!(XLA_FFI_State_Set_Args, |args| {
            let (stage, type_id) = (args.stage, (*args.type_id).type_id);
            let state = State { stage, type_id, value: Shared(args.state) };
            context(args.ctx).states(stage).0.lock().push(state);
            Ok(())
        }),
        XLA_FFI_State_Get: service!(XLA_FFI_State_Get_Args, |args| {
            let wanted = (args.stage, (*args.type_id).type_id);
            let states = context(args.ctx).states(args.stage).0.lock();
            let state = states.iter().find(|state| (state.stage, state.type_id) == wanted);
            args.state =
                state.ok_or_else(|| Error::invalid("no state of that type is set"))?.value.0;
            Ok(())
        }),
        XLA_FFI_DeviceMemory_Allocate: service!(XLA_FFI_DeviceMemory_Allocate_Args, |args| {
            let alignment = args.alignment.max(ferrule_program::ALIGNMENT);
            match libc::posix_memalign(&mut args.data, alignment, args.size) {
                0 => Ok(()),
                _ => Err(Error::out_of_memory(args.size)),
            }
        }),
        XLA_FFI_DeviceMemory_Free: service!(XLA_FFI_DeviceMemory_Free_Args, |args| {
            libc::free(args.data);
            Ok(())
        }),
        // The handler's own thread is its pool.
        XLA_FFI_ThreadPool_Schedule: service!(XLA_FFI_ThreadPool_Schedule_Args, |args| {
            args.task.map(|task| task(args.data)).ok_or_else(|| Error::invalid("the task is null"))
        }),
        XLA_FFI_ThreadPool_NumThreads: service!(XLA_FFI_ThreadPool_NumThreads_Args, |args| {
            *args.num_threads = 1;
            Ok(())
        }),
        XLA_FFI_Future_Create: service!(XLA_FFI_Future_Create_Args, |args| {
            args.future = Arc::into_raw(Arc::new(Future::new())).cast_mut().cast();
            Ok(())
        }),
        XLA_FFI_Future_SetAvailable: service!(XLA_FFI_Future_SetAvailable_Args, |args| {
            settle(args.future, Ok(()));
            Ok(())
        }),
        XLA_FFI_Future_SetError: service!(XLA_FFI_Future_SetError_Args, |args| {
            settle(args.future, take_error(args.error));
            Ok(())
        }),
        XLA_FFI_RunId_Get: service!(XLA_FFI_RunId_Get_Args, |args| {
            context(args.ctx).run().map(|run| args.run_id = run.id)
        }),
        XLA_FFI_DeviceOrdinal_Get: service!(XLA_FFI_DeviceOrdinal_Get_Args, |args| {
            context(args.ctx).run().map(|run| args.device_ordinal = run.device)
        }),
        XLA_FFI_LogicalDeviceInfo_Get: service!(XLA_FFI_LogicalDeviceInfo_Get_Args, |args| {
            (args.replica_id, args.partition_id) = (0, 0);
            (args.replica_count, args.partition_count) = (1, 1);
            Ok(())
        }),
        XLA_FFI_InvokeContext_FindExtension: service!(
            XLA_FFI_InvokeContext_FindExtension_Args,
            |args| {
                args.extension = ptr::null();
                Ok(())
            }
        ),
        XLA_FFI_Handler_Register: refuse!(XLA_FFI_Handler_Register_Args, "register another"),
        XLA_FFI_Stream_Get: refuse!(XLA_FFI_Stream_Get_Args, "use a stream on a CPU"),
        XLA_FFI_InvokeContext_Get: refuse!(XLA_FFI_InvokeContext_Get_Args, "read user data"),
        XLA_FFI_CustomOptions_Get: refuse!(XLA_FFI_CustomOptions_Get_Args, "read custom options"),
    }
}
