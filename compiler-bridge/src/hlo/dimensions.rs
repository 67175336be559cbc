//! The fields that say how an instruction relates its operands' axes.

use ferrule_graph::{Dims, Padding};
use itertools::Itertools;

use super::proto::{self, IndexAxes, Instruction};
use crate::error::{Result, ensure, invalid};
use crate::lower::MAX_RANK;
use crate::lower::contraction::{Convolution, ConvolutionAxes, DotDimensions};
use crate::lower::indexing::IndexDimensions;
use crate::lower::window::WindowAxis;

pub(super) fn size(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| invalid!("a size or an axis is {number}"))
}

pub(super) fn sizes(list: &[i64]) -> Result<Dims> {
    ensure!(list.len() <= MAX_RANK, "a list is for {} axes", list.len());
    list.iter().copied().map(size).collect()
}

/// The entry of `cases` that an enumeration's number picks.
pub(super) fn case<T: Copy>(number: i64, cases: &[Option<T>]) -> Result<T> {
    let case = cases.get(number as usize).copied().flatten();
    case.ok_or_else(|| invalid!("{number} is not one of its known cases"))
}

impl Instruction {
    pub fn axes(&self) -> Result<Dims> {
        sizes(&self.dimensions)
    }

    pub fn axis(&self) -> Result<usize> {
        ensure!(self.dimensions.len() == 1, "it does not name one axis");
        size(self.dimensions[0])
    }

    /// The starts, the limits and the strides.
    pub fn slice(&self) -> Result<[Dims; 3]> {
        let list =
            |field: fn(&proto::Slice) -> i64| sizes(&self.slices.iter().map(field).collect_vec());
        Ok([list(|s| s.start)?, list(|s| s.limit)?, list(|s| s.stride)?])
    }

    pub fn pad(&self) -> Result<Vec<Padding>> {
        let axis = |&proto::PaddingAxis { low, high, interior }| {
            Ok(Padding { low, high, interior: size(interior)? })
        };
        self.padding.axes.iter().map(axis).collect()
    }

    /// A named algorithm may be met with more accuracy, so it gets the most.
    fn allows_tf32(&self) -> bool {
        const HIGHEST: i64 = 2;
        self.precision.algorithm == 0 && !self.precision.operands.contains(&HIGHEST)
    }

    pub fn dot_dimensions(&self) -> Result<DotDimensions> {
        let dot = &self.dot;
        Ok(DotDimensions {
            batch: [sizes(&dot.lhs_batch)?, sizes(&dot.rhs_batch)?],
            contracting: [sizes(&dot.lhs_contracting)?, sizes(&dot.rhs_contracting)?],
            allows_tf32: self.allows_tf32(),
        })
    }

    pub fn window_axes(&self) -> Result<Vec<WindowAxis>> {
        let axis = |axis: &proto::WindowAxis| {
            let steps = [axis.stride, axis.dilation, axis.base_dilation];
            ensure!(steps.iter().all(|&step| step > 0), "a window has the steps {steps:?}");
            let [stride, dilation, base_dilation] = steps.map(|step| step as usize);
            let padding = Padding { low: axis.low, high: axis.high, interior: base_dilation - 1 };
            Ok(WindowAxis { size: size(axis.size)?, stride, dilation, padding })
        };
        self.window.axes.iter().map(axis).collect()
    }

    pub fn convolution_dimensions(&self, kernel_shape: &[usize]) -> Result<Convolution> {
        let axes = |batch, feature, spatial: &[i64]| -> Result<_> {
            let (batch, feature) = (size(batch)?, size(feature)?);
            Ok(ConvolutionAxes { batch, feature, spatial: sizes(spatial)? })
        };
        let (c, window) = (&self.convolution, self.window_axes()?);
        let kernel = axes(c.kernel_output, c.kernel_input, &c.kernel_spatial)?;
        let extents = kernel.spatial.iter().map(|&axis| kernel_shape.get(axis));
        ensure!(extents.eq(window.iter().map(|w| Some(&w.size))), "the window is not the kernel's");
        Ok(Convolution {
            input: axes(c.input_batch, c.input_feature, &c.input_spatial)?,
            kernel,
            output: axes(c.output_batch, c.output_feature, &c.output_spatial)?,
            window,
            reversed: self.window.axes.iter().positions(|axis| axis.is_reversed).collect(),
            // An absent count reads as zero.
            feature_groups: size(self.feature_groups)?.max(1),
            batch_groups: size(self.batch_groups)?.max(1),
            allows_tf32: self.allows_tf32(),
        })
    }
}

impl IndexAxes {
    pub fn dimensions(&self) -> Result<IndexDimensions> {
        Ok(IndexDimensions {
            window_axes: sizes(&self.window)?,
            collapsed_axes: sizes(&self.collapsed)?,
            operand_batch_axes: sizes(&self.operand_batch)?,
            index_batch_axes: sizes(&self.index_batch)?,
            indexed_axes: sizes(&self.indexed)?,
            component_axis: size(self.component)?,
        })
    }
}
