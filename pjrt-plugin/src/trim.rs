//! Cuts results with dynamic axes down to their sizes, so that every buffer has a static shape.

use std::borrow::Cow;

use ferrule_hal::Result;
use ferrule_runtime::{Device, Lease, Tensor};
use itertools::Itertools;

use crate::layout::Shape;

/// Takes the sizes off the end of `outputs`, and gives the shapes of the rest. If there are sizes,
/// it waits for the run.
pub fn outputs<'s>(
    outputs: &mut Vec<Tensor>,
    bounds: &'s [Shape],
    dynamic_axes: &[(usize, usize)],
    device: &Device,
) -> Result<Cow<'s, [Shape]>> {
    let mut shapes = Cow::Borrowed(bounds);
    for (&(result, axis), size) in dynamic_axes.iter().zip(outputs.drain(bounds.len()..)) {
        let size = read(&size)?.first_chunk().map_or(0, |&bytes| i32::from_le_bytes(bytes));
        shapes.to_mut()[result].dims[axis] = i64::from(size).clamp(0, bounds[result].dims[axis]);
    }
    for result in dynamic_axes.iter().map(|&(result, _)| result).dedup() {
        let (whole, shape) = (&bounds[result], &shapes[result]);
        if shape.dims != whole.dims {
            let strides = whole.layout.stored(&whole.dense_strides(&whole.layout));
            let data = read(&outputs[result])?;
            // SAFETY: the strides are those of `data`, and no axis is longer than it is there.
            outputs[result] = unsafe {
                device.upload(shape.stored(), data.as_ptr(), Some(&strides), Lease::DuringCall)
            }?;
        }
    }
    Ok(shapes)
}

fn read(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut bytes = vec![0; tensor.ty().bytes()];
    // SAFETY: there is room for the tensor, and nothing else touches it until the copy has ended.
    unsafe { tensor.download(bytes.as_mut_ptr(), None) }?.wait()?;
    Ok(bytes)
}
