//! Gathers the attributes that say how an operation relates its operands' axes.

use ferrule_graph::{Dims, Padding, Value};
use itertools::{Itertools, izip};

use super::Site;
use crate::error::{Result, ensure, invalid};
use crate::lower::constant_integers;
use crate::lower::contraction::{Convolution, ConvolutionAxes, DotDimensions};
use crate::lower::indexing::IndexDimensions;
use crate::lower::window::WindowAxis;

/// Lists of integers by their attributes' names. An operation's dynamic form has them as operands
/// instead, from `first_operand` on, and they must be constants.
pub(super) fn lists<const N: usize>(
    site: &Site,
    names: [&str; N],
    first_operand: usize,
) -> Result<[Vec<i64>; N]> {
    let mut lists = [const { Vec::new() }; N];
    for (list, name, position) in izip!(&mut lists, names, first_operand..) {
        *list = match site.operands.get(position) {
            Some(&operand) => constant_integers(site.b, operand)?,
            None => site.attribute(name)?.integers()?,
        };
    }
    Ok(lists)
}

pub(super) fn sizes(list: Vec<i64>) -> Result<Dims> {
    list.iter()
        .map(|&n| n.try_into().map_err(|_| invalid!("{list:?} has a negative size")))
        .collect()
}

pub(super) fn padding(site: &Site) -> Result<Vec<Padding>> {
    let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
    let [low, high, interior] = lists(site, names, 2)?;
    ensure!(low.len() == high.len() && low.len() == interior.len(), "the lists' lengths differ");
    let axes = izip!(low, high, sizes(interior)?);
    Ok(axes.map(|(low, high, interior)| Padding { low, high, interior }).collect())
}

/// A list that older versions of the operation do not have.
fn optional(site: &Site, name: &str) -> Result<Dims> {
    site.attributes.find(name).map_or(Ok(Dims::new()), |list| list.dims())
}

pub(super) fn gather(site: &Site) -> Result<IndexDimensions> {
    Ok(IndexDimensions {
        window_axes: site.dims("offset_dims")?,
        collapsed_axes: site.dims("collapsed_slice_dims")?,
        operand_batch_axes: optional(site, "operand_batching_dims")?,
        index_batch_axes: optional(site, "start_indices_batching_dims")?,
        indexed_axes: site.dims("start_index_map")?,
        component_axis: site.size("index_vector_dim")?,
    })
}

pub(super) fn scatter(site: &Site) -> Result<IndexDimensions> {
    Ok(IndexDimensions {
        window_axes: site.dims("update_window_dims")?,
        collapsed_axes: site.dims("inserted_window_dims")?,
        operand_batch_axes: optional(site, "input_batching_dims")?,
        index_batch_axes: optional(site, "scatter_indices_batching_dims")?,
        indexed_axes: site.dims("scatter_dims_to_operand_dims")?,
        component_axis: site.size("index_vector_dim")?,
    })
}

/// As in XLA, only the highest precision rules TF32 out. An algorithm is met by full precision.
fn allows_tf32(site: &Site) -> bool {
    let count = site.attributes.find("num_primitive_operations");
    let precisions =
        site.attributes.find("precision_config").map_or(Ok(vec![]), |list| list.array());
    let allows = [true, true, false];
    count.is_none_or(|count| count.integer().is_err())
        && precisions.is_ok_and(|all| all.iter().all(|each| each.case(&allows).unwrap_or(false)))
}

pub(super) fn dot(site: &Site) -> Result<DotDimensions> {
    let allows_tf32 = allows_tf32(site);
    if site.name.base == "dot" {
        let last = site.b.ty(site.first_operand()?).rank().saturating_sub(1);
        let contracting = [last, 0].map(|axis| [axis][..].into());
        return Ok(DotDimensions { contracting, allows_tf32, ..DotDimensions::default() });
    }
    let pair = |lhs, rhs| Ok([site.dims(lhs)?, site.dims(rhs)?]);
    Ok(DotDimensions {
        batch: pair("lhs_batching_dimensions", "rhs_batching_dimensions")?,
        contracting: pair("lhs_contracting_dimensions", "rhs_contracting_dimensions")?,
        allows_tf32,
    })
}

pub(super) fn window(site: &Site) -> Result<Vec<WindowAxis>> {
    let padding = site.attribute("padding")?.integers()?;
    let sizes = site.dims("window_dimensions")?;
    window_axes(site, &sizes, &padding, "base_dilations", "window_dilations")
}

/// A list that is absent or empty stands for the defaults.
fn window_axes(
    site: &Site,
    sizes: &[usize],
    padding: &[i64],
    base_dilations: &str,
    window_dilations: &str,
) -> Result<Vec<WindowAxis>> {
    let rank = sizes.len();
    let steps = |name| {
        let steps = optional(site, name)?;
        let steps = if steps.is_empty() { Dims::from_elem(1, rank) } else { steps };
        ensure!(steps.len() == rank && !steps.contains(&0), "{name} is not {rank} steps");
        Ok(steps)
    };
    ensure!(padding.is_empty() || padding.len() == 2 * rank, "the padding is not {rank} pairs");
    let edges = padding.iter().copied().tuples().chain(std::iter::repeat((0, 0)));
    let axes = izip!(
        sizes,
        steps("window_strides")?,
        steps(window_dilations)?,
        steps(base_dilations)?,
        edges
    );
    let axis = |(&size, stride, dilation, base_dilation, (low, high))| {
        let padding = Padding { low, high, interior: base_dilation - 1 };
        WindowAxis { size, stride, dilation, padding }
    };
    Ok(axes.map(axis).collect())
}

pub(super) fn convolution(site: &Site, kernel_operand: Value) -> Result<Convolution> {
    let axes = |batch, feature, spatial| {
        let (batch, feature) = (site.size(batch)?, site.size(feature)?);
        Ok(ConvolutionAxes { batch, feature, spatial: site.dims(spatial)? })
    };
    let kernel = axes(
        "kernel_output_feature_dimension",
        "kernel_input_feature_dimension",
        "kernel_spatial_dimensions",
    )?;
    let sizes = kernel.spatial.iter().map(|&axis| site.b.shape(kernel_operand).get(axis).copied());
    let sizes =
        sizes.collect::<Option<Dims>>().ok_or_else(|| invalid!("the kernel lacks an axis"))?;
    let [padding] = lists(site, ["padding"], 2)?;
    Ok(Convolution {
        input: axes(
            "input_batch_dimension",
            "input_feature_dimension",
            "input_spatial_dimensions",
        )?,
        kernel,
        output: axes(
            "output_batch_dimension",
            "output_feature_dimension",
            "output_spatial_dimensions",
        )?,
        window: window_axes(site, &sizes, &padding, "lhs_dilation", "rhs_dilation")?,
        reversed: site.dims("window_reversal")?.into_iter().positions(|flag| flag != 0).collect(),
        feature_groups: site.size("feature_group_count")?,
        batch_groups: site.size("batch_group_count")?,
        allows_tf32: allows_tf32(site),
    })
}
