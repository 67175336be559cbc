//! Dot products and convolutions, which are each one [`Op::Dot`](ferrule_graph::Op::Dot).

use ferrule_graph::{
    AffineIndex, AffineMap, Builder, Contraction, Dims, ElementKind, ElementType, Factors, Padding,
    TensorType, Value,
};
use itertools::Itertools;

use super::window::WindowAxis;
use super::{check_axes, check_permutation, check_size, elementwise, other_axes, phases, shape};
use crate::error::{Result, ensure, invalid};

/// Each pair is the left operand's axes, then the right one's.
#[derive(Clone, Debug, Default)]
pub(crate) struct DotDimensions {
    pub batch: [Dims; 2],
    pub contracting: [Dims; 2],
    pub allows_tf32: bool,
}

/// The type to multiply and add in: the result's, unless that would round an operand.
fn working_element(b: &Builder, operands: [Value; 2], result: ElementType) -> ElementType {
    let precision = |element: ElementType| match element.kind() {
        ElementKind::Float | ElementKind::Complex => (element.is_complex(), element.bits()),
        _ => (false, 0),
    };
    let [lhs, rhs] = operands.map(|operand| b.element(operand));
    match [lhs, rhs, result].into_iter().max_by_key(|&element| precision(element)) {
        // Two formats of one size each hold numbers that the other lacks.
        Some(widest)
            if [lhs, rhs]
                .iter()
                .any(|&e| e != widest && e.is_float() && e.bits() == widest.bits()) =>
        {
            if widest.is_complex() { ElementType::C128 } else { ElementType::F32 }
        }
        Some(ElementType::Bool) | None => ElementType::I32,
        Some(widest) => widest,
    }
}

/// How little of the operands, as they are given, a GPU's matrix units may keep.
fn factors(b: &Builder, operands: [Value; 2], result: ElementType, allows_tf32: bool) -> Factors {
    let (working, elements) =
        (working_element(b, operands, result), operands.map(|x| b.element(x)));
    let both_fit = |wide| elements.iter().all(|&e| e == wide || e.is_float() && e.bits() <= 8);
    match working {
        _ if !working.is_float() || working == ElementType::F64 => Factors::Full,
        // Its least number is a denormal even in `f32`, and its greatest is beyond `f16`.
        _ if elements.contains(&ElementType::F8E8M0Fnu) => Factors::Full,
        _ if both_fit(ElementType::F16) => Factors::F16,
        _ if both_fit(ElementType::Bf16) => Factors::Bf16,
        _ if allows_tf32 => Factors::Tf32,
        _ => Factors::Full,
    }
}

/// Converts both operands to their working type.
fn prepare(b: &mut Builder, operands: [Value; 2], result: ElementType) -> Result<[Value; 2]> {
    ensure!(result != ElementType::Token, "the result is a token");
    let working = working_element(b, operands, result);
    let [lhs, rhs] = operands.map(|operand| elementwise::convert(b, operand, working));
    Ok([lhs?, rhs?])
}

pub(crate) fn dot_general(
    b: &mut Builder,
    operands: [Value; 2],
    dimensions: &DotDimensions,
    element: ElementType,
) -> Result<Value> {
    let DotDimensions { batch, contracting, allows_tf32 } = dimensions;
    let shapes = operands.map(|operand| b.dims(operand));
    let paired = [0, 1].map(|side| [&batch[side][..], &contracting[side]].concat());
    (0..2).try_for_each(|side| check_axes(&paired[side], shapes[side].len()))?;
    let extents = |side: usize| paired[side].iter().map(|&axis| shapes[side][axis]).collect_vec();
    ensure!(
        batch[0].len() == batch[1].len() && extents(0) == extents(1),
        "the shapes do not fit {dimensions:?}"
    );

    let free = [0, 1].map(|side| other_axes(&paired[side], shapes[side].len()));
    let first_free = [batch[0].len(), batch[0].len() + free[0].len()];
    let rank = first_free[1] + free[1].len();
    let [lhs, rhs] = [0, 1].map(|side| {
        let mut loops = Dims::from_elem(0, shapes[side].len());
        let runs = [(&batch[side], 0), (&free[side], first_free[side]), (&contracting[side], rank)];
        for (axes, first) in runs {
            axes.iter().zip(first..).for_each(|(&axis, name)| loops[axis] = name);
        }
        loops
    });
    let contraction =
        Contraction { lhs, rhs, factors: factors(b, operands, element, *allows_tf32) };
    check_size(&contraction.extents(&shapes[0], &shapes[1])[..rank])?;
    let [lhs, rhs] = prepare(b, operands, element)?;
    let product = b.dot(lhs, rhs, contraction, rank);
    Ok(b.convert(product, element))
}

/// `specification` is like `ab,bc->ac`, or like `ab->a` for one operand.
pub(crate) fn einsum(
    b: &mut Builder,
    operands: &[Value],
    specification: &str,
    element: ElementType,
) -> Result<Value> {
    let unfit = || invalid!("{specification:?} does not fit the operands");
    let (inputs, output) = specification.split_once("->").ok_or_else(unfit)?;
    let (pair, inputs) = match (operands, inputs.split_once(',')) {
        (&[x], None) => ([x, b.full(b.element(x), 1.0, &[])], [inputs, ""]),
        (&[x, y], Some((lhs, rhs))) => ([x, y], [lhs, rhs]),
        _ => return Err(unfit()),
    };
    let letters = output.bytes().chain(inputs.concat().bytes()).unique().collect_vec();
    let mut extents = vec![None; letters.len()];
    let mut maps = [Dims::new(), Dims::new()];
    for ((operand, input), axes) in pair.into_iter().zip(inputs).zip(&mut maps) {
        axes.extend(input.bytes().filter_map(|letter| letters.iter().position(|&l| l == letter)));
        let fits = |(&axis, &n): (&usize, &usize)| *extents[axis].get_or_insert(n) == n;
        if axes.len() != b.ty(operand).rank() || !axes.iter().zip(b.shape(operand)).all(fits) {
            return Err(unfit());
        }
    }
    let extents: Option<Dims> = extents.into_iter().collect();
    let extents = extents.filter(|_| output.bytes().all_unique()).ok_or_else(unfit)?;
    check_size(&extents)?;
    let pair = prepare(b, pair, element)?;
    let [lhs, rhs] =
        [0, 1].map(|side| b.view(pair[side], AffineMap::from_axes(maps[side].clone()), &extents));
    let loops: Dims = (0..extents.len()).collect();
    let contraction = Contraction { lhs: loops.clone(), rhs: loops, factors: Factors::Full };
    let product = b.dot(lhs, rhs, contraction, output.len());
    Ok(b.convert(product, element))
}

/// Which axis of a convolution's operand or result is which.
#[derive(Clone, Debug)]
pub(crate) struct ConvolutionAxes {
    /// For the kernel, the output feature.
    pub batch: usize,
    /// For the kernel, the input feature.
    pub feature: usize,
    pub spatial: Dims,
}

#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub input: ConvolutionAxes,
    pub kernel: ConvolutionAxes,
    pub output: ConvolutionAxes,
    /// For each spatial axis. The sizes are the kernel's.
    pub window: Vec<WindowAxis>,
    /// The spatial axes, counted among themselves, along which the window runs backwards.
    pub reversed: Dims,
    pub feature_groups: usize,
    pub batch_groups: usize,
    pub allows_tf32: bool,
}

impl Convolution {
    fn result_shape(&self, input: &[usize], kernel: &[usize]) -> Result<Dims> {
        let rank = self.window.len() + 2;
        ensure!(input.len() == rank && kernel.len() == rank, "the operands' rank is not {rank}");
        for axes in [&self.input, &self.kernel, &self.output] {
            check_permutation(&[&[axes.batch, axes.feature], &axes.spatial[..]].concat(), rank)?;
        }
        check_axes(&self.reversed, self.window.len())?;
        let (batch, outputs) = (input[self.input.batch], kernel[self.kernel.batch]);
        let sizes = self.kernel.spatial.iter().map(|&axis| kernel[axis]);
        ensure!(
            self.feature_groups.min(self.batch_groups) == 1
                && batch.is_multiple_of(self.batch_groups)
                && outputs.is_multiple_of(self.feature_groups * self.batch_groups)
                && kernel[self.kernel.feature].checked_mul(self.feature_groups)
                    == Some(input[self.input.feature])
                && sizes.eq(self.window.iter().map(|w| w.size)),
            "the shapes do not fit the window and the groups"
        );
        let spatial: Dims = self.input.spatial.iter().map(|&axis| input[axis]).collect();
        let mut shape = Dims::from_elem(0, rank);
        (shape[self.output.batch], shape[self.output.feature]) =
            (batch / self.batch_groups, outputs);
        let places = WindowAxis::places(&self.window, &spatial)?;
        self.output.spatial.iter().zip(places).for_each(|(&axis, places)| shape[axis] = places);
        check_size(&shape)?;
        Ok(shape)
    }
}

pub(crate) fn convolution(
    b: &mut Builder,
    operands: [Value; 2],
    c: &Convolution,
    element: ElementType,
) -> Result<Value> {
    let [input, kernel] = prepare(b, operands, element)?;
    let (input_shape, kernel_shape) = (b.dims(input), b.dims(kernel));
    let shape = c.result_shape(&input_shape, &kernel_shape)?;
    if [&input_shape, &kernel_shape, &shape].iter().any(|shape| shape.contains(&0)) {
        return Ok(shape::zeros(b, &TensorType::new(element, &shape)));
    }
    if let Some(spatial) = phases::dilated_axis(c, &kernel_shape, &shape) {
        return phases::by_phases(b, operands, (c, spatial), element, &shape);
    }
    let mut padding = vec![Padding::default(); shape.len()];
    c.input.spatial.iter().zip(&c.window).for_each(|(&axis, w)| padding[axis] = w.padding);
    let zero = b.full(b.element(input), 0.0, &[]);
    let input = shape::pad(b, input, zero, &padding)?;

    // The loops are the result's axes, with a loop over any groups just before the features; then
    // the kernel's other axes, in its order.
    let groups = c.feature_groups * c.batch_groups;
    let group = c.output.feature;
    let mut extents = shape.clone();
    if groups > 1 {
        extents[group] /= groups;
        extents.insert(group, groups);
    }
    let rank = extents.len();
    let output_loop = |axis: usize| axis + usize::from(groups > 1 && axis >= group);
    let kernel_loop = |axis: usize| rank + axis - usize::from(axis > c.kernel.batch);
    extents.extend(other_axes(&[c.kernel.batch], shape.len()).iter().map(|&i| kernel_shape[i]));
    let grouped = |name: usize, groups: usize| {
        let mut index = AffineIndex::axis(name);
        if groups > 1 {
            index.terms.insert(0, (group, extents[name] as i64));
        }
        index
    };

    let mut input_map = AffineMap::identity(shape.len());
    let mut kernel_map = AffineMap::from_axes((0..shape.len()).map(kernel_loop));
    input_map.0[c.input.batch] = grouped(output_loop(c.output.batch), c.batch_groups);
    input_map.0[c.input.feature] = grouped(kernel_loop(c.kernel.feature), c.feature_groups);
    kernel_map.0[c.kernel.batch] = grouped(output_loop(c.output.feature), groups);
    for (i, w) in c.window.iter().enumerate() {
        let (axis, tap) = (c.input.spatial[i], kernel_loop(c.kernel.spatial[i]));
        input_map.0[axis] = w.index(output_loop(c.output.spatial[i]), tap, b.shape(input)[axis]);
        if c.reversed.contains(&i) {
            kernel_map.0[c.kernel.spatial[i]] = AffineIndex::strided(tap, w.size as i64 - 1, -1);
        }
    }
    let (input, lhs) = along_loops(b, input, input_map, &extents)?;
    let (kernel, rhs) = along_loops(b, kernel, kernel_map, &extents)?;
    let factors = factors(b, operands, element, c.allows_tf32);
    let product = b.dot(input, kernel, Contraction { lhs, rhs, factors }, rank);
    let product = b.reshape(product, &shape);
    Ok(b.convert(product, element))
}

/// A view with one axis for each term of a map from loops, and the loop along each of those axes.
fn along_loops(
    b: &mut Builder,
    x: Value,
    mut map: AffineMap,
    extents: &[usize],
) -> Result<(Value, Dims)> {
    let terms = map.0.iter_mut().flat_map(|index| &mut index.terms);
    let loops: Dims =
        terms.zip(0..).map(|(term, axis)| std::mem::replace(&mut term.0, axis)).collect();
    let shape: Dims = loops.iter().map(|&name| extents[name]).collect();
    check_size(&shape)?;
    Ok((b.view(x, map, &shape), loops))
}
