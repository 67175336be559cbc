//! The profiler extension, which hands the runtime's trace to the client.
//!
//! Clients leave the `struct_size` of its arguments unset, so its entries do not use `serve`.

use std::{mem, ptr};

use ferrule_hal::catch_panic;
use ferrule_program::TensorType;
use ferrule_runtime::Event;
use ferrule_runtime::trace::{self, Span, Tracing};
use itertools::Itertools;
use parking_lot::Mutex;
use pjrt_sys::*;

use crate::api::new_extension;
use crate::device::Place;
use crate::entry::{Handle, borrow, give, take};

#[derive(Default)]
pub struct Profiler {
    tracing: Option<Tracing>,
    /// The client reads it after the call that made it has returned.
    profile: Vec<u8>,
}

impl Handle for PLUGIN_Profiler {
    type Object = Mutex<Profiler>;
}

/// Times a movement of data, from when it is asked for.
pub struct Transfer(Option<Span>);

impl Transfer {
    pub fn begin() -> Self {
        Self(trace::is_on().then(|| Span::begin("", "")))
    }

    pub fn ends_with(self, done: &Event, kind: &str, place: &Place, ty: &TensorType) {
        if let Some(span) = self.0 {
            let line = format!("device {} transfers", place.device.description.id).into();
            let span = Span { line, name: format!("{kind} {ty}").into(), ..span };
            done.on_ready(|_| span.end());
        }
    }
}

/// None of the entries can fail, so none makes an error.
pub fn extension(next: *mut PJRT_Extension_Base) -> *mut PJRT_Extension_Base {
    macro_rules! entry {
        ($args:ident: $ty:ty => $body:expr) => {{
            unsafe extern "C" fn entry(args: *mut $ty) -> *mut PLUGIN_Profiler_Error {
                // SAFETY: the client passes valid arguments, with a profiler that it created.
                catch_panic(|| unsafe {
                    let $args = &mut *args;
                    $body;
                    Ok(())
                })
                .ok();
                ptr::null_mut()
            }
            Some(entry)
        }};
    }
    let api = PLUGIN_Profiler_Api {
        struct_size: mem::offset_of!(PLUGIN_Profiler_Api, consume),
        create: entry!(args: PLUGIN_Profiler_Create_Args => args.profiler = give(Mutex::default())),
        destroy: entry!(args: PLUGIN_Profiler_Destroy_Args => take(args.profiler)),
        start: entry!(args: PLUGIN_Profiler_Start_Args =>
            borrow(args.profiler)?.lock().tracing = Some(Tracing::start())),
        stop: entry!(args: PLUGIN_Profiler_Stop_Args => borrow(args.profiler)?.lock().tracing = None),
        collect_data: entry!(args: PLUGIN_Profiler_CollectData_Args =>
            borrow(args.profiler)?.lock().collect(args)),
        // SAFETY: the rest are nullable pointers.
        ..unsafe { mem::zeroed() }
    };
    // SAFETY: the type is that extension, for whose other fields zeros will do.
    let table: &mut PJRT_Profiler_Extension =
        unsafe { new_extension(PJRT_Extension_Type_Profiler, next) };
    table.profiler_api = Box::leak(Box::new(api));
    ptr::from_mut(table).cast()
}

impl Profiler {
    /// JAX makes a profiler for each of Ferrule's platforms, and the first to ask gets everything.
    fn collect(&mut self, args: &mut PLUGIN_Profiler_CollectData_Args) {
        let spans = trace::take();
        let spans = spans.iter().map(|span| (&*span.line, &*span.name, span.start, span.end));
        // Messages that follow one another are read as one.
        self.profile.extend(ferrule_compiler_bridge::encode_profile(&spans.collect_vec()));
        (args.buffer, args.buffer_size_in_bytes) = (self.profile.as_mut_ptr(), self.profile.len());
    }
}
