//! The process's handlers, and the types of their state.

use std::collections::BTreeMap;
use std::ffi::c_void;

use ferrule_hal::Result;
use parking_lot::Mutex;
use pjrt_sys::PJRT_Error_Code_NOT_FOUND;
use pjrt_sys::ffi::*;

use crate::error;

/// A handler for each of the stages instantiate, prepare, initialize and execute.
pub type Stages = [XLA_FFI_Handler; 4];
pub type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// The `api_version` under which `jax.ffi` registers a typed handler.
const TYPED_API: i32 = 1;
/// Our ids lie above those that XLA gives out in the same process.
const FIRST_TYPE_ID: i64 = 1 << 32;

static TARGETS: Mutex<BTreeMap<String, (i32, Stages)>> = Mutex::new(BTreeMap::new());
static TYPES: Mutex<BTreeMap<i64, Deleter>> = Mutex::new(BTreeMap::new());

/// Programs that are loaded from now on call these handlers for the target.
///
/// # Safety
/// The handlers keep the contract of their API version, and stay loaded.
pub unsafe fn register_target(name: &str, api_version: i32, stages: Stages) {
    TARGETS.lock().insert(name.into(), (api_version, stages));
}

/// Gives the type an id, unless it has one.
///
/// # Safety
/// The deleter frees a value of the type, and stays loaded.
pub unsafe fn register_type(id: &mut XLA_FFI_TypeId, info: Option<&XLA_FFI_TypeInfo>) {
    let mut types = TYPES.lock();
    if id.type_id == 0 {
        id.type_id = FIRST_TYPE_ID + types.len() as i64;
    }
    types.insert(id.type_id, info.and_then(|info| info.deleter));
}

pub fn find_target(name: &str) -> Result<Stages> {
    match TARGETS.lock().get(name) {
        Some(&(TYPED_API, stages @ [.., Some(_)])) => Ok(stages),
        Some(_) => Err(error::unimplemented(format!(
            "the custom call {name:?} needs an execute handler with api_version={TYPED_API}"
        ))),
        None => Err(error::with_code(
            PJRT_Error_Code_NOT_FOUND,
            format!("no FFI handler is registered for the custom call {name:?}"),
        )),
    }
}

pub fn find_deleter(id: i64) -> Deleter {
    TYPES.lock().get(&id).copied().flatten()
}
