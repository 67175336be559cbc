//! How an array's axes are ordered in memory.
//!
//! The runtime knows only row-major tensors. An array in another layout is a row-major tensor of
//! its axes in that layout's order.

use std::ptr;

use ferrule_hal::{Error, Result};
use ferrule_program::{Dims, ElementType, Port, TensorType};
use itertools::Itertools;
use pjrt_sys::*;
use smallvec::SmallVec;

use crate::api::new_extension;
use crate::element;
use crate::entry::{Handle, Shared, array, blob, destroy, give, lend, on, serve};
use crate::error::unimplemented;

/// One number for each of an array's axes, in the client's order.
pub type PerAxis = SmallVec<[i64; 4]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub minor_to_major: PerAxis,
}

/// An array as the client sees it.
#[derive(Clone)]
pub struct Shape {
    pub element: ElementType,
    pub dims: PerAxis,
    pub layout: Layout,
}

impl Handle for PJRT_Layouts_MemoryLayout {
    type Object = Layout;
}

impl Layout {
    fn row_major(rank: usize) -> Self {
        Self { minor_to_major: (0..rank as i64).rev().collect() }
    }

    /// # Safety
    /// `layout` is null, which stands for row-major, or valid.
    pub unsafe fn read(layout: *const PJRT_Buffer_MemoryLayout, rank: usize) -> Result<Self> {
        // SAFETY: the caller's promise; the type says which member of the union is set.
        let order = unsafe {
            let Some(layout) = layout.as_ref() else { return Ok(Self::row_major(rank)) };
            let tiled = &layout.__bindgen_anon_1.tiled;
            if layout.type_ != PJRT_Buffer_MemoryLayout_Type_Tiled || tiled.num_tiles > 0 {
                return Err(unimplemented("a layout may order axes, but not tile or stride them"));
            }
            array(tiled.minor_to_major, tiled.minor_to_major_size)
        };
        if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
            return Err(Error::invalid(format!("the layout {order:?} is not one of {rank} axes")));
        }
        Ok(Self { minor_to_major: order.into() })
    }

    /// Puts one value for each axis into the order of the stored tensor's axes.
    pub fn stored<T: Copy>(&self, values: &[T]) -> SmallVec<[T; 4]> {
        self.minor_to_major.iter().rev().map(|&axis| values[axis as usize]).collect()
    }

    /// It points into `self`.
    pub fn export(&self) -> PJRT_Buffer_MemoryLayout {
        let tiled = PJRT_Buffer_MemoryLayout_Tiled {
            struct_size: size_of::<PJRT_Buffer_MemoryLayout_Tiled>(),
            extension_start: ptr::null_mut(),
            minor_to_major: self.minor_to_major.as_ptr(),
            minor_to_major_size: self.minor_to_major.len(),
            tile_dims: ptr::null(),
            tile_dim_sizes: ptr::null(),
            num_tiles: 0,
        };
        PJRT_Buffer_MemoryLayout {
            struct_size: size_of::<PJRT_Buffer_MemoryLayout>(),
            extension_start: ptr::null_mut(),
            __bindgen_anon_1: PJRT_Buffer_MemoryLayout__bindgen_ty_1 { tiled },
            type_: PJRT_Buffer_MemoryLayout_Type_Tiled,
        }
    }
}

impl Shape {
    /// # Safety
    /// `rank` extents lie at `dims`, and `layout` is null or valid.
    pub unsafe fn read(
        element: PJRT_Buffer_Type,
        dims: *const i64,
        rank: usize,
        layout: *const PJRT_Buffer_MemoryLayout,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let dims = unsafe { array(dims, rank) };
        if dims.iter().any(|&extent| extent < 0) {
            return Err(Error::invalid(format!("the shape {dims:?} has a negative extent")));
        }
        // SAFETY: the caller's promise.
        let layout = unsafe { Layout::read(layout, dims.len()) }?;
        Ok(Self { element: element::from_pjrt(element)?, dims: dims.into(), layout })
    }

    pub fn of(port: &Port) -> Self {
        let stored = &port.ty.shape;
        let layout = match &port.major_to_minor {
            Some(axes) => Layout { minor_to_major: axes.iter().rev().map(|&a| a as i64).collect() },
            None => Layout::row_major(stored.len()),
        };
        let mut dims = PerAxis::from_elem(0, stored.len());
        for (&axis, &extent) in layout.minor_to_major.iter().zip(stored.iter().rev()) {
            dims[axis as usize] = extent as i64;
        }
        Self { element: port.ty.element, dims, layout }
    }

    pub fn stored(&self) -> TensorType {
        let extents = self.layout.stored(&self.dims);
        let shape: Dims = extents.iter().map(|&extent| extent as usize).collect();
        TensorType { element: self.element, shape }
    }

    /// The strides in bytes of a dense array of this shape in some layout.
    pub fn dense_strides(&self, layout: &Layout) -> PerAxis {
        let mut strides = self.dims.clone();
        let mut stride = self.element.bytes() as i64;
        for &axis in &layout.minor_to_major {
            strides[axis as usize] = stride;
            // A shape that overflows is empty, or is refused when it is allocated.
            stride = stride.saturating_mul(self.dims[axis as usize]);
        }
        strides
    }

    pub fn row_major_strides(&self) -> PerAxis {
        self.dense_strides(&Layout::row_major(self.dims.len()))
    }
}

pub fn handles(shapes: &[Shape]) -> Vec<Shared<*mut PJRT_Layouts_MemoryLayout>> {
    shapes.iter().map(|shape| Shared(lend(&shape.layout))).collect()
}

/// Without this extension, jaxlib converts each program to HLO only to read its layouts.
pub fn extension(next: *mut PJRT_Extension_Base) -> *mut PJRT_Extension_Base {
    // SAFETY: the type is that extension.
    let table: &mut PJRT_Layouts_Extension =
        unsafe { new_extension(PJRT_Extension_Type_Layouts, next) };
    destroy!(table.PJRT_Layouts_MemoryLayout_Destroy, layout);
    on!(table.PJRT_Layouts_MemoryLayout_Serialize, layout, |layout, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_layout,
            args.serialized_layout_deleter,
        ) = blob(format!("{{{}}}", layout.minor_to_major.iter().format(",")).into());
    });
    serve(&mut table.PJRT_Layouts_PJRT_Client_GetDefaultLayout, |args| {
        args.layout = give(Layout::row_major(args.num_dims));
    });
    serve(&mut table.PJRT_Layouts_PJRT_Topology_GetDefaultLayout, |args| {
        args.layout = give(Layout::row_major(args.num_dims));
    });
    on!(table.PJRT_Layouts_PJRT_Buffer_MemoryLayout, buffer, |buffer, args| {
        args.layout = give(buffer.shape.layout.clone());
    });
    on!(table.PJRT_Layouts_PJRT_Executable_GetOutputLayouts, executable, |executable, args| {
        let layouts = &executable.results.layouts;
        (args.layouts, args.num_outputs) = (layouts.as_ptr().cast_mut().cast(), layouts.len());
    });
    on!(table.PJRT_Layouts_PJRT_Executable_GetParameterLayouts, executable, |executable, args| {
        let layouts = &executable.parameters.layouts;
        args.layouts = layouts.as_ptr().cast_mut().cast();
        args.num_parameters = layouts.len();
    });
    ptr::from_mut(table).cast()
}
