//! Events, which are the runtime's own.

use ferrule_hal::Error;
use ferrule_runtime::Event;
use pjrt_sys::*;

use crate::entry::{Handle, Shared, destroy, on};
use crate::error;

impl Handle for PJRT_Event {
    type Object = Event;
}

pub fn fill(api: &mut PJRT_Api) {
    destroy!(api.PJRT_Event_Destroy, event);
    on!(api.PJRT_Event_IsReady, event, |event, args| args.is_ready = event.is_ready());
    on!(api.PJRT_Event_Error, event, |event, _| event.wait());
    on!(api.PJRT_Event_Await, event, |event, _| event.wait());
    on!(api.PJRT_Event_OnReady, event, |event, args| {
        let callback = args.callback.ok_or_else(|| Error::invalid("the callback is null"))?;
        let context = Shared(args.user_arg);
        // The callback may destroy the client's event before `on_ready` returns.
        event.clone().on_ready(move |result| {
            // SAFETY: the client's callback takes its own context, once, on any thread.
            unsafe { callback(error::export(result), context.get()) }
        });
        Ok(())
    });
}
