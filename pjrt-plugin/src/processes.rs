//! Clients that span several processes.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use ferrule_hal::{Error, ErrorKind, Result};
use ferrule_network::{Job, Network, Store};
use pjrt_sys::*;

use crate::entry::{array, bytes, on, string, text};
use crate::error;
use crate::platform::{Platform, VERSION};

pub const OPTION_NAMES: [&str; 2] = ["peer_timeout", "ucc_library"];

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;

/// Meets the job's other processes, if there are any.
pub fn join(platform: &Platform, args: &PJRT_Client_Create_Args) -> Result<Option<Arc<Network>>> {
    let options = &platform.options;
    let Some(processes @ 2..) = options.get::<usize>("num_nodes")? else { return Ok(None) };
    let seconds = options.get("peer_timeout")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let job = Job {
        name: &platform.name,
        store: &ClientStore(args),
        process: options.get("node_id")?.ok_or_else(|| Error::invalid("node_id is missing"))?,
        processes,
        devices: &platform.devices,
        library: options.get("ucc_library")?.unwrap_or_else(|| "libucc.so.1".into()),
        timeout: Duration::from_secs(seconds.into()),
    };
    // Each process compiles for itself, and all must come to the same collectives in the same order.
    let compiler = format!("{} for {:?}", *VERSION, platform.devices[0].target());
    Network::join(&job, &compiler).map(Some)
}

struct ClientStore<'a>(&'a PJRT_Client_Create_Args);

fn no_store() -> Error {
    Error::invalid("a client of several processes needs a key-value store")
}

impl Store for ClientStore<'_> {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let put = self.0.kv_put_callback.ok_or_else(no_store)?;
        let mut create_error: PJRT_CallbackError = Some(error::create);
        let ((key, key_size), (value, value_size)) = (text(key), text(value));
        let mut args = PJRT_KeyValuePutCallback_Args {
            struct_size: size_of::<PJRT_KeyValuePutCallback_Args>(),
            extension_start: ptr::null_mut(),
            key,
            key_size,
            value,
            value_size,
            callback_error: &mut create_error,
            user_arg: self.0.kv_put_user_arg,
        };
        // SAFETY: the callback is valid while the client is made, and uses `create_error`.
        unsafe { error::import(put(&mut args)) }
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let get = self.0.kv_get_callback.ok_or_else(no_store)?;
        let mut create_error: PJRT_CallbackError = Some(error::create);
        // SAFETY: the structure holds only numbers and nullable pointers.
        let mut args: PJRT_KeyValueGetCallback_Args = unsafe { mem::zeroed() };
        (args.struct_size, args.user_arg) = (size_of_val(&args), self.0.kv_get_user_arg);
        (args.key, args.key_size) = text(key);
        args.timeout_in_ms = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
        args.callback_error = &mut create_error;
        // SAFETY: as for `put`. The value is valid until its deleter is called.
        unsafe {
            error::import(get(&mut args))?;
            let value = bytes(args.value, args.value_size).to_vec();
            args.value_deleter_callback.inspect(|delete| delete(args.value));
            Ok(value)
        }
    }
}

pub fn fill(api: &mut PJRT_Api) {
    on!(api.PJRT_Client_UpdateGlobalProcessInfo, client, |client, args| {
        // SAFETY: the client passes that many.
        let processes = unsafe { array(args.process_infos, args.num_process_infos) };
        let lost = processes.iter().find(|process| process.state == PJRT_ProcessState_kError);
        if let (Some(lost), Some(network)) = (lost, &client.network) {
            // SAFETY: the client passes text of that size.
            let cause = unsafe { string(lost.error_message, lost.error_message_size) };
            let message = format!("process {} is lost: {cause}", lost.task_id);
            network.abort(Error::new(ErrorKind::Unavailable, message));
        }
    });
}
