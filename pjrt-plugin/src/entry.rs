//! The boundary with C: entries of the API's tables, handles, and borrowed arrays.

use std::ffi::c_char;
use std::mem::{self, MaybeUninit};
use std::{ptr, slice};

use ferrule_hal::{Error, Result, catch_panic};
use pjrt_sys::PJRT_Error;

pub type Entry<Args> = Option<unsafe extern "C" fn(*mut Args) -> *mut PJRT_Error>;

/// What the body of an entry returns: nothing, if it cannot fail.
pub trait Outcome {
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {
    fn into_result(self) -> Result<()> {
        self
    }
}

/// Fills a slot with a C function that runs `body`, a closure that captures nothing. A panic
/// becomes an error.
pub fn serve<Args, Body, O>(slot: &mut Entry<Args>, _body: Body)
where
    Body: Fn(&mut Args) -> O + Copy,
    O: Outcome,
{
    unsafe extern "C" fn call<Args, Body, O>(args: *mut Args) -> *mut PJRT_Error
    where
        Body: Fn(&mut Args) -> O + Copy,
        O: Outcome,
    {
        const { assert!(size_of::<Body>() == 0) };
        // SAFETY: the type has no bytes and is `Copy`, and `serve` was shown a value of it.
        let body: Body = unsafe { mem::zeroed() };
        // SAFETY: the client passes the structure that this entry's type names.
        let result = catch_panic(|| unsafe { widened(args, |args| body(args).into_result()) });
        crate::error::export(result)
    }
    *slot = Some(call::<Args, Body, O>);
}

/// Shows `body` the whole of a structure of which an older client knows only the start. The other
/// fields read as zero, and what is written to them is dropped.
///
/// # Safety
/// `T` is plain C data that starts with its `struct_size`, and that much of it is at `partial`.
pub unsafe fn widened<T, R>(partial: *mut T, body: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    if partial.is_null() {
        return Err(Error::invalid("a structure of arguments is null"));
    }
    // SAFETY: only the declared size is touched, and the padding that follows it.
    unsafe {
        let size = partial.cast::<usize>().read();
        if size.next_multiple_of(align_of::<T>()) >= size_of::<T>() {
            return body(&mut *partial);
        }
        let mut whole = MaybeUninit::<T>::zeroed();
        ptr::copy_nonoverlapping(partial.cast::<u8>(), whole.as_mut_ptr().cast(), size);
        let result = body(whole.assume_init_mut());
        ptr::copy_nonoverlapping(whole.as_ptr().cast::<u8>(), partial.cast(), size);
        result
    }
}

/// Serves an entry about the object in one field of its arguments:
/// `on!(slot, field, |object, args| ...)`.
macro_rules! on {
    ($slot:expr, $field:ident, $body:expr) => {
        $crate::entry::serve(&mut $slot, |args| {
            // SAFETY: the client passes a live handle that the plugin gave it.
            let object = unsafe { $crate::entry::borrow(args.$field) }?;
            $crate::entry::apply(object, args, $body)
        })
    };
}

/// Serves an entry that destroys the object in one field of its arguments.
macro_rules! destroy {
    ($slot:expr, $field:ident) => {
        // SAFETY: the client gives up a handle that came from `give`.
        $crate::entry::serve(&mut $slot, |args| drop(unsafe { $crate::entry::take(args.$field) }))
    };
}

pub(crate) use {destroy, on};

/// Lets the compiler infer the types of a closure's parameters.
pub fn apply<T, Args, O: Outcome>(
    object: &T,
    args: &mut Args,
    body: impl FnOnce(&T, &mut Args) -> O,
) -> Result<()> {
    body(object, args).into_result()
}

/// One of the API's opaque types, and what a pointer to it really points to.
pub trait Handle: Sized {
    type Object;
}

/// A handle that the client owns.
pub fn give<H: Handle>(object: H::Object) -> *mut H {
    Box::into_raw(Box::new(object)).cast()
}

/// A handle to an object that stays the plugin's.
pub fn lend<H: Handle>(object: &H::Object) -> *mut H {
    ptr::from_ref(object).cast_mut().cast()
}

/// # Safety
/// The handle is null, or its object outlives `'a`.
pub unsafe fn borrow<'a, H: Handle>(handle: *const H) -> Result<&'a H::Object> {
    // SAFETY: the caller's promise.
    let object = unsafe { handle.cast::<H::Object>().as_ref() };
    object.ok_or_else(|| Error::invalid(format!("a {} is null", std::any::type_name::<H>())))
}

/// # Safety
/// The handle is null, or came from [`give`] and is not used again.
pub unsafe fn take<H: Handle>(handle: *mut H) -> Option<Box<H::Object>> {
    // SAFETY: the caller's promise.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle.cast()) })
}

/// C data that holds pointers, which no thread writes through while it is shared.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Shared<T>(pub T);

impl<T: Copy> Shared<T> {
    /// Unlike a use of the field, this makes a closure capture the wrapper.
    pub fn get(&self) -> T {
        self.0
    }
}

// SAFETY: the pointers are only handed to the client, whose API is thread-safe.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

/// # Safety
/// Unless `data` is null, `count` elements lie there for `'a`.
pub unsafe fn array<'a, T>(data: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if data.is_null() || count == 0 { &[] } else { unsafe { slice::from_raw_parts(data, count) } }
}

/// # Safety
/// As for [`array`].
pub unsafe fn bytes<'a>(data: *const c_char, size: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { array(data.cast(), size) }
}

/// # Safety
/// As for [`array`].
pub unsafe fn string(data: *const c_char, size: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { bytes(data, size) }).into_owned()
}

/// The address and length of text or bytes.
pub fn text(text: &(impl AsRef<[u8]> + ?Sized)) -> (*const c_char, usize) {
    (text.as_ref().as_ptr().cast(), text.as_ref().len())
}

pub fn list<T>(items: &[T]) -> (*const T, usize) {
    (items.as_ptr(), items.len())
}

/// Bytes that the client frees: their address and length, their owner and its deleter.
pub type Blob<Owner> = (*const c_char, usize, *mut Owner, Option<unsafe extern "C" fn(*mut Owner)>);

pub fn blob<Owner>(bytes: Vec<u8>) -> Blob<Owner> {
    unsafe extern "C" fn delete<Owner>(owner: *mut Owner) {
        // SAFETY: the client returns the owner that `blob` made, once.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
    }
    let (data, size) = text(&bytes);
    (data, size, Box::into_raw(Box::new(bytes)).cast(), Some(delete))
}

/// As [`list`], for the client's view of shared data.
pub fn shared_list<T>(items: &[Shared<T>]) -> (*const T, usize) {
    (items.as_ptr().cast(), items.len())
}
