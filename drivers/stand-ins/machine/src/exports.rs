//! What the two libraries' exported functions have in common.

use std::ffi::c_char;

use crate::{Handle, require};

/// Exports C functions whose bodies give a [`crate::Result`], which `$status` turns into the
/// vendor's. `$declared` is a macro that checks a signature against the vendor's declaration. A body
/// that names a `|call|` has it on the device that `$current` gives.
#[macro_export]
macro_rules! exports {
    (
        $code:ty, $status:path, $current:path, $declared:ident;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(|$call:ident|)? $body:block)+
    ) => {$(
        $declared!($name($($type),*));

        #[unsafe(no_mangle)]
        #[allow(non_snake_case, unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $code {
            $status((|| {
                $(let $call = &mut $crate::Call::begin(stringify!($name), $current())?;)?
                // SAFETY: the pointers are as the vendor's header asks.
                unsafe { $body };
                Ok(())
            })())
        }
    )+};
}

pub fn pointer<T>(handle: Handle) -> *mut T {
    std::ptr::without_provenance_mut(handle)
}

/// Fills a C array with as much of the text as fits.
///
/// # Safety
/// The array has `capacity` characters.
pub unsafe fn write_text(array: *mut c_char, capacity: usize, text: &str) {
    require!(capacity > 0, "there is no room for text");
    let length = text.len().min(capacity - 1);
    // SAFETY: the caller's promise.
    unsafe {
        array.copy_from(text.as_ptr().cast(), length);
        array.add(length).write(0);
    }
}
