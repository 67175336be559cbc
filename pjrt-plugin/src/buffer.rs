//! Buffers: what a client can ask of one, and its life.

use ferrule_hal::{Error, Result};
use ferrule_runtime::{ExternalReference, Tensor};
use parking_lot::Mutex;
use pjrt_sys::*;

use crate::device::Place;
use crate::element;
use crate::entry::{Handle, destroy, give, lend, list, on, serve};
use crate::layout::Shape;

pub struct Buffer {
    pub tensor: Tensor,
    pub shape: Shape,
    pub place: Place,
    references: Mutex<Vec<ExternalReference>>,
}

impl Handle for PJRT_Buffer {
    type Object = Buffer;
}

impl Buffer {
    pub fn give(tensor: Tensor, shape: Shape, place: Place) -> *mut PJRT_Buffer {
        give(Self { tensor, shape, place, references: Mutex::default() })
    }

    fn pointer(&self) -> Result<*mut u8> {
        self.tensor.external_reference().map(|reference| reference.pointer())
    }
}

pub fn fill(api: &mut PJRT_Api) {
    destroy!(api.PJRT_Buffer_Destroy, buffer);
    on!(api.PJRT_Buffer_Delete, buffer, |buffer, _| buffer.tensor.delete());
    on!(api.PJRT_Buffer_IsDeleted, buffer, |buffer, args| args.is_deleted =
        buffer.tensor.is_deleted());
    on!(api.PJRT_Buffer_ReadyEvent, buffer, |buffer, args| args.event =
        give(buffer.tensor.ready().clone()));

    on!(api.PJRT_Buffer_ElementType, buffer, |buffer, args| args.type_ =
        element::to_pjrt(buffer.shape.element));
    on!(api.PJRT_Buffer_Dimensions, buffer, |buffer, args| (args.dims, args.num_dims) =
        list(&buffer.shape.dims));
    on!(api.PJRT_Buffer_UnpaddedDimensions, buffer, |buffer, args| (
        args.unpadded_dims,
        args.num_dims
    ) = list(&buffer.shape.dims));
    serve(&mut api.PJRT_Buffer_DynamicDimensionIndices, |args| {
        (args.dynamic_dim_indices, args.num_dynamic_dims) = list(&[])
    });
    on!(api.PJRT_Buffer_GetMemoryLayout, buffer, |buffer, args| args.layout =
        buffer.shape.layout.export());
    on!(api.PJRT_Buffer_OnDeviceSizeInBytes, buffer, |buffer, args| args.on_device_size_in_bytes =
        buffer.tensor.ty().bytes());
    on!(api.PJRT_Buffer_Device, buffer, |buffer, args| args.device = lend(&*buffer.place.device));
    on!(api.PJRT_Buffer_Memory, buffer, |buffer, args| args.memory = lend(buffer.place.memory()));

    // NumPy then reads through the pointer, without a copy.
    on!(api.PJRT_Buffer_IsOnCpu, buffer, |buffer, args| {
        args.is_on_cpu = buffer.place.device.runtime.shares_host_memory();
    });
    on!(api.PJRT_Buffer_UnsafePointer, buffer, |buffer, args| {
        buffer.pointer().map(|pointer| args.buffer_pointer = pointer.expose_provenance())
    });
    on!(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer, buffer, |buffer, args| {
        buffer.pointer().map(|pointer| args.device_memory_ptr = pointer.cast())
    });
    on!(api.PJRT_Buffer_IncreaseExternalReferenceCount, buffer, |buffer, _| {
        buffer.tensor.external_reference().map(|reference| buffer.references.lock().push(reference))
    });
    on!(api.PJRT_Buffer_DecreaseExternalReferenceCount, buffer, |buffer, _| {
        // The last reference may release the client's memory, which must find the lock free.
        let reference = buffer.references.lock().pop();
        reference.map(drop).ok_or_else(|| Error::invalid("the buffer has no external reference"))
    });
}
