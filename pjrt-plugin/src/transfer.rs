//! Buffers that come from the host or from other buffers, and their way back to the host.

use ferrule_hal::{Error, Result};
use ferrule_runtime::{Event, Lease, Release};
use pjrt_sys::*;

use crate::buffer::Buffer;
use crate::device::Place;
use crate::entry::{Shared, array, borrow, give, on, serve, string};
use crate::error;
use crate::layout::{Layout, PerAxis, Shape};
use crate::profiler::Transfer;

/// Up to this size, a copy costs less than tracking a loan of the host's memory.
const ALWAYS_COPIED_BYTES: usize = 16 << 10;

pub fn fill(api: &mut PJRT_Api) {
    // SAFETY: the client's arguments are valid.
    serve(&mut api.PJRT_Client_BufferFromHostBuffer, |args| unsafe { upload(args) });
    // SAFETY: as above.
    serve(&mut api.PJRT_Client_CreateViewOfDeviceBuffer, |args| unsafe { view(args) });
    serve(&mut api.PJRT_Buffer_ToHostBuffer, |args| {
        // SAFETY: as above.
        unsafe { download(borrow(args.src)?, args) }
    });

    serve(&mut api.PJRT_Client_CreateUninitializedBuffer, |args| {
        let (dims, rank) = (args.shape_dims, args.shape_num_dims);
        // SAFETY: as above.
        let (shape, place) = unsafe {
            let shape = Shape::read(args.shape_element_type, dims, rank, args.shape_layout)?;
            (shape, place(args.memory, args.device)?)
        };
        allocate(shape, place, Ok(())).map(|buffer| args.buffer = buffer)
    });
    on!(api.PJRT_Client_CreateErrorBuffer, memory, |memory, args| {
        let (dims, rank) = (args.shape_dims, args.shape_num_dims);
        // SAFETY: as above.
        let (shape, message) = unsafe {
            let shape = Shape::read(args.shape_element_type, dims, rank, args.shape_layout)?;
            (shape, string(args.error_message, args.error_message_size))
        };
        let contents = Err(error::with_code(args.error_code, message));
        allocate(shape, memory.place(), contents).map(|buffer| args.buffer = buffer)
    });

    on!(api.PJRT_Buffer_CopyToMemory, buffer, |buffer, args| {
        // SAFETY: the client passes a live memory.
        let place = unsafe { borrow(args.dst_memory) }?.place();
        copy(buffer, place).map(|copy| args.dst_buffer = copy)
    });
    on!(api.PJRT_Buffer_CopyToDevice, buffer, |buffer, args| {
        // SAFETY: the client passes a live device.
        let place = unsafe { borrow(args.dst_device) }?.default_memory()?.place();
        copy(buffer, place).map(|copy| args.dst_buffer = copy)
    });
}

/// # Safety
/// Each handle is null or live.
unsafe fn place(memory: *const PJRT_Memory, device: *const PJRT_Device) -> Result<Place> {
    // SAFETY: the caller's promise.
    let memory = unsafe {
        if memory.is_null() { borrow(device)?.default_memory()? } else { borrow(memory)? }
    };
    Ok(memory.place())
}

fn allocate(shape: Shape, place: Place, contents: Result<()>) -> Result<*mut PJRT_Buffer> {
    let tensor = place.device.runtime.allocate(shape.stored(), Event::settled(contents))?;
    Ok(Buffer::give(tensor, shape, place))
}

pub fn copy(buffer: &Buffer, place: Place) -> Result<*mut PJRT_Buffer> {
    let (transfer, tensor) = (Transfer::begin(), buffer.tensor.copy_to(&place.device.runtime)?);
    transfer.ends_with(tensor.ready(), "copy", &place, tensor.ty());
    Ok(Buffer::give(tensor, buffer.shape.clone(), place))
}

/// The host's strides in the order of the stored tensor's axes. None at all means row-major.
fn stored_strides(shape: &Shape, strides: &[i64]) -> Result<PerAxis> {
    match strides.len() {
        0 => Ok(shape.layout.stored(&shape.row_major_strides())),
        count if count == shape.dims.len() => Ok(shape.layout.stored(strides)),
        count => Err(Error::invalid(format!("{count} strides for the shape {:?}", shape.dims))),
    }
}

/// # Safety
/// The arguments are valid.
unsafe fn upload(args: &mut PJRT_Client_BufferFromHostBuffer_Args) -> Result<()> {
    // SAFETY: the caller's promise.
    let (shape, place, strides) = unsafe {
        let shape = Shape::read(args.type_, args.dims, args.num_dims, args.device_layout)?;
        (shape, place(args.memory, args.device)?, array(args.byte_strides, args.num_byte_strides))
    };
    let strides = stored_strides(&shape, strides)?;
    let (ty, device) = (shape.stored(), &place.device.runtime);

    let lend: Option<fn(Release) -> Lease> = match args.host_buffer_semantics {
        _ if ty.checked_bytes().is_some_and(|bytes| bytes <= ALWAYS_COPIED_BYTES) => None,
        PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes => Some(Lease::UntilCopied),
        PJRT_HostBufferSemantics_kImmutableZeroCopy | PJRT_HostBufferSemantics_kMutableZeroCopy => {
            Some(Lease::WhileUsed)
        }
        _ => None,
    };
    let (lease, released) = match lend {
        Some(lend) => {
            let (promise, released) = device.promise()?;
            (lend(Box::new(|| promise.fulfil(Ok(())))), released)
        }
        None => (Lease::DuringCall, Event::settled(Ok(()))),
    };
    let transfer = Transfer::begin();
    // SAFETY: the client keeps the data for as long as its semantics say, and so the lease.
    let tensor = unsafe { device.upload(ty, args.data.cast(), Some(&strides), lease) }?;
    transfer.ends_with(tensor.ready(), "upload", &place, tensor.ty());
    args.done_with_host_buffer = give(released);
    args.buffer = Buffer::give(tensor, shape, place);
    Ok(())
}

/// # Safety
/// The arguments are valid.
unsafe fn view(args: &mut PJRT_Client_CreateViewOfDeviceBuffer_Args) -> Result<()> {
    // SAFETY: the caller's promise.
    let (shape, place) = unsafe {
        let shape = Shape::read(args.element_type, args.dims, args.num_dims, args.layout)?;
        (shape, place(args.memory, args.device)?)
    };
    let (data, deleter) = (args.device_buffer_ptr, args.on_delete_callback);
    let context = Shared((data, args.on_delete_callback_arg));
    let release = Box::new(move || {
        if let (Some(deleter), (data, context)) = (deleter, context.get()) {
            // SAFETY: the client's callback takes these, once, on any thread.
            unsafe { deleter(data, context) };
        }
    });
    // SAFETY: the client keeps the memory until its callback is called.
    let tensor = unsafe { place.device.runtime.import(shape.stored(), data.cast(), release) }?;
    args.buffer = Buffer::give(tensor, shape, place);
    Ok(())
}

/// # Safety
/// The arguments are valid.
unsafe fn download(buffer: &Buffer, args: &mut PJRT_Buffer_ToHostBuffer_Args) -> Result<()> {
    let (shape, bytes) = (&buffer.shape, buffer.tensor.ty().bytes());
    if args.dst.is_null() {
        args.dst_size = bytes;
        return Ok(());
    }
    if args.dst_size < bytes {
        return Err(Error::invalid(format!("{bytes} bytes do not fit into {}", args.dst_size)));
    }
    let layout = match args.host_layout.is_null() {
        true => shape.layout.clone(),
        // SAFETY: the caller's promise.
        false => unsafe { Layout::read(args.host_layout, shape.dims.len()) }?,
    };
    let strides = stored_strides(shape, &shape.dense_strides(&layout))?;
    let transfer = Transfer::begin();
    // SAFETY: the strides are dense, and the client leaves that many bytes to us until the event.
    let done = unsafe { buffer.tensor.download(args.dst.cast(), Some(&strides)) }?;
    transfer.ends_with(&done, "download", &buffer.place, buffer.tensor.ty());
    args.event = give(done);
    Ok(())
}
