//! Sliding windows: `reduce_window` and `select_and_scatter`.

use ferrule_graph::{
    Addressing, AffineIndex, AffineMap, Builder, Comparison, Dims, ElementKind, ElementType,
    Elementwise, Op, Padding, TensorType, Value,
};
use itertools::Itertools;

use super::reduction::{combiner_around, promote, reduce};
use super::{Closure, check_size, check_types, checked_shape, indexing, shape};
use crate::error::{Result, ensure};

/// A window along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    /// The distance between the window's own elements.
    pub dilation: usize,
    /// Applied to the operand first. Its `interior` is one less than the base dilation.
    pub padding: Padding,
}

impl WindowAxis {
    /// The window that changes nothing.
    pub const POINT: Self =
        Self { size: 1, stride: 1, dilation: 1, padding: Padding { low: 0, high: 0, interior: 0 } };

    /// How many places the window fits in along each axis.
    pub fn places(window: &[Self], shape: &[usize]) -> Result<Dims> {
        ensure!(window.len() == shape.len(), "the window has {} axes", window.len());
        ensure!(window.iter().all(|w| w.stride > 0 && w.dilation > 0), "a step is zero");
        checked_shape(window.iter().zip(shape).map(|(w, &extent)| {
            let padded = shape::padded_extent(w.padding, extent);
            let reach = ((w.size as i128 - 1) * w.dilation as i128 + 1).max(0);
            if padded <= 0 || padded < reach { 0 } else { (padded - reach) / w.stride as i128 + 1 }
        }))
    }

    /// The index into a padded axis, from the axes that run along the places and along the window.
    pub fn index(self, place_axis: usize, window_axis: usize, padded: usize) -> AffineIndex {
        // A longer step is never taken, and could overflow.
        let step = |step: usize| step.min(padded) as i64;
        let terms = [(place_axis, step(self.stride)), (window_axis, step(self.dilation))];
        AffineIndex { offset: 0, terms: terms.into() }
    }

    fn is_padded(self) -> bool {
        self.padding.low > 0 || self.padding.high > 0 || self.padding.interior > 0
    }
}

/// All the windows of a tensor as one view, in which each axis with a window is followed by the
/// axis along that window.
struct Windows {
    padding: Vec<Padding>,
    padded: Dims,
    map: AffineMap,
    shape: Dims,
    /// The axes of the tensor that have a window.
    windowed: Dims,
    /// The axes of the view that run along windows.
    inner: Dims,
}

impl Windows {
    /// No number of `places` is zero.
    fn new(window: &[WindowAxis], operand: &[usize], places: &[usize]) -> Result<Self> {
        let padding = window.iter().map(|w| w.padding).collect_vec();
        let padded = padding.iter().zip(operand).map(|(&p, &n)| shape::padded_extent(p, n));
        let padded = checked_shape(padded)?;
        let (mut map, mut shape) = (AffineMap::default(), Dims::new());
        let (mut windowed, mut inner) = (Dims::new(), Dims::new());
        for (axis, &w) in window.iter().enumerate() {
            let outer = shape.len();
            shape.push(places[axis]);
            if w == WindowAxis::POINT {
                map.0.push(AffineIndex::axis(outer));
            } else {
                map.0.push(w.index(outer, outer + 1, padded[axis]));
                shape.push(w.size);
                windowed.push(axis);
                inner.push(outer + 1);
            }
        }
        check_size(&shape)?;
        Ok(Self { padding, padded, map, shape, windowed, inner })
    }

    fn view(&self, b: &mut Builder, x: Value, fill: Value) -> Result<Value> {
        let padded = shape::pad(b, x, fill, &self.padding)?;
        Ok(b.view(padded, self.map.clone(), &self.shape))
    }

    /// Each element's index along an axis of the tensor, which is out of bounds in the padding.
    fn positions(&self, b: &mut Builder, axis: usize, ty: ElementType) -> Value {
        let line = b.iota(ty, 0, &[self.padded[axis]]);
        let low = b.integer_like(line, self.padding[axis].low.into());
        let line = b.binary(Elementwise::Sub, line, low);
        b.view(line, AffineMap(vec![self.map.0[axis].clone()]), &self.shape)
    }

    /// Repeats a tensor with one element for each window along that window.
    fn spread(&self, b: &mut Builder, x: Value) -> Value {
        b.broadcast(x, &super::other_axes(&self.inner, self.shape.len()), &self.shape)
    }
}

/// As on XLA's CPU backend, each result starts from the initial values, and padding and the holes
/// of a base dilation are skipped.
pub(crate) fn reduce_window(
    b: &mut Builder,
    inputs: &[Value],
    initial: &[Value],
    window: &[WindowAxis],
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let (inputs, initial) = promote(b, inputs, initial, combiner)?;
    let operand = b.dims(inputs[0]);
    let places = WindowAxis::places(window, &operand)?;
    if places.contains(&0) || operand.contains(&0) {
        return Ok(initial.iter().map(|&x| b.broadcast(x, &[], &places)).collect());
    }
    if let Some((axis, reverse)) = cumulative_axis(window, &operand) {
        return cumulative(b, &inputs, &initial, axis, reverse, combiner);
    }

    let windows = Windows::new(window, &operand, &places)?;
    let neutral = combiner.as_monoid().and_then(|combine| neutral(b, combine, initial[0]));
    let fills = neutral.map_or(initial.clone(), |neutral| vec![neutral]);
    let views = inputs.iter().zip(fills).map(|(&x, fill)| windows.view(b, x, fill));
    let mut views: Vec<Value> = views.try_collect()?;
    if neutral.is_some() || !window.iter().any(|w| w.is_padded()) {
        return reduce(b, &views, &initial, &windows.inner, combiner);
    }

    let [no, yes] = [0, 1].map(|bit| b.splat(ElementType::Bool, bit, &[]));
    let is_present = b.broadcast(yes, &[], &operand);
    views.push(windows.view(b, is_present, no)?);
    let initial = [&initial[..], &[yes]].concat();
    let skipping = combiner_around(b, combiner, &b.types(&initial), skip_absent)?;
    let mut results = reduce(b, &views, &initial, &windows.inner, &skipping)?;
    results.pop();
    Ok(results)
}

/// Combines values that are each followed by a flag, and passes over those whose flag is false.
fn skip_absent(
    b: &mut Builder,
    combiner: &Closure,
    old: &[Value],
    new: &[Value],
) -> Result<Vec<Value>> {
    let n = old.len() - 1;
    let combined = combiner.call(b, &[&old[..n], &new[..n]].concat())?;
    let results = (0..n).map(|i| {
        let with_new = b.select(old[n], combined[i], new[i]);
        b.select(new[n], with_new, old[i])
    });
    let mut results = results.collect_vec();
    results.push(b.binary(Elementwise::Or, old[n], new[n]));
    Ok(results)
}

/// The axis of a window that covers all before each element, or else all after it.
fn cumulative_axis(window: &[WindowAxis], shape: &[usize]) -> Option<(usize, bool)> {
    let windowed = window.iter().enumerate().filter(|(_, w)| **w != WindowAxis::POINT);
    let (axis, w) = windowed.exactly_one().ok()?;
    let Padding { low, high, interior } = w.padding;
    let covers = w.size >= shape[axis] && (w.stride, w.dilation, interior) == (1, 1, 0);
    let reach = w.size as i64 - 1;
    (covers && [(reach, 0), (0, reach)].contains(&(low, high))).then_some((axis, high > 0))
}

/// Combines each element with all before it along an axis, or with all after it.
fn cumulative(
    b: &mut Builder,
    inputs: &[Value],
    initial: &[Value],
    axis: usize,
    reverse: bool,
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let shape = b.dims(inputs[0]);
    let mut totals = inputs.to_vec();
    if let Some(combine) = combiner.as_monoid() {
        let ty = b.ty(inputs[0]).clone();
        totals[0] = b.add_one(Op::Scan { axis, reverse, combine }, inputs, ty);
        if is_identity(b, combine, initial[0]) {
            return Ok(totals);
        }
    } else {
        // Each round doubles how many elements a total covers, so the work is not quadratic.
        for covered in (0..).map(|round| 1 << round).take_while(|&covered| covered < shape[axis]) {
            let rest = shape[axis] - covered;
            let pairs = [0, covered].into_iter().cartesian_product(&totals);
            let pairs = pairs.map(|(start, &x)| b.slice(x, axis, start, rest)).collect_vec();
            for (total, longer) in totals.iter_mut().zip(combiner.map(b, &pairs)?) {
                let finished = b.slice(*total, axis, if reverse { rest } else { 0 }, covered);
                let parts = if reverse { [longer, finished] } else { [finished, longer] };
                *total = b.concatenate(&parts, axis);
            }
        }
    }
    let initial = initial.iter().map(|&x| b.broadcast(x, &[], &shape)).collect_vec();
    combiner.map(b, &[initial, totals].concat())
}

/// The scalar that a monoid leaves every other unchanged by, if the type has one.
fn identity(b: &mut Builder, combine: Elementwise, element: ElementType) -> Option<Value> {
    use Elementwise::{Add, And, Max, Min, Mul};
    let number = match (element.kind(), combine) {
        (ElementKind::Float, _) if element.bits() < 16 => return None,
        (ElementKind::Complex, Max | Min | Mul) => return None,
        (ElementKind::Float | ElementKind::Complex, Add) => -0.0,
        (ElementKind::Float, Max) => f64::NEG_INFINITY,
        (ElementKind::Float, Min) => f64::INFINITY,
        (_, Mul) => 1.0,
        (ElementKind::Signed, Max | Min) => {
            let least = 1 << (element.bits() - 1);
            return Some(b.splat(element, least - u128::from(combine == Min), &[]));
        }
        (_, And | Min) => return Some(b.splat(element, u128::MAX, &[])),
        _ => 0.0,
    };
    Some(b.full(element, number, &[]))
}

/// Counts +0 as the identity of a sum, as XLA does.
fn is_identity(b: &mut Builder, combine: Elementwise, x: Value) -> bool {
    let (element, Some(bits)) = (b.element(x), b.splat_bits(x)) else { return false };
    (combine == Elementwise::Add && bits == 0 && element != ElementType::F8E8M0Fnu)
        || identity(b, combine, element)
            .is_some_and(|identity| b.splat_bits(identity) == Some(bits))
}

/// A fill that has no effect on a combination that starts from `initial`.
fn neutral(b: &mut Builder, combine: Elementwise, initial: Value) -> Option<Value> {
    use Elementwise::{And, Max, Min, Or};
    if matches!(combine, Max | Min | And | Or) || is_identity(b, combine, initial) {
        return Some(initial);
    }
    identity(b, combine, b.element(initial))
}

/// In each window of `x`, `select` keeps the earlier of two elements while it holds. `scatter`
/// combines the window's element of `source` into the place that is left. Padding is never picked.
pub(crate) fn select_and_scatter(
    b: &mut Builder,
    [x, source, initial]: [Value; 3],
    window: &[WindowAxis],
    select: &Closure,
    scatter: &Closure,
) -> Result<Value> {
    let (source, initial) = promote(b, &[source], &[initial], scatter)?;
    let (source, initial, operand) = (source[0], initial[0], b.dims(x));
    let places = WindowAxis::places(window, &operand)?;
    ensure!(b.shape(source) == &places[..], "the source does not have the shape {places:?}");
    let background = b.broadcast(initial, &[], &operand);
    if places.contains(&0) || operand.contains(&0) {
        return Ok(background);
    }
    let windows = Windows::new(window, &operand, &places)?;
    let (positions, picked) = pick(b, x, &windows, select)?;

    if window.iter().any(|w| w.size != w.stride) {
        let mut map = AffineMap::identity(operand.len());
        windows.windowed.iter().for_each(|&axis| map.0[axis] = AffineIndex::constant(0));
        let addressing = Addressing { map, axes: windows.windowed };
        return Ok(indexing::scatter_at(
            b,
            &[background],
            &[source],
            &picked,
            addressing,
            scatter,
        )?[0]);
    }

    // Windows that tile the operand need no scatter: each element asks whether it was picked.
    let start = b.broadcast(initial, &[], &places);
    let combined = scatter.map(b, &[start, source])?[0];
    let (mut tiles, untouched) = (windows.spread(b, combined), windows.spread(b, start));
    for (position, picked) in positions.into_iter().zip(picked) {
        let picked = windows.spread(b, picked);
        let is_picked = b.compare(Comparison::Eq, position, picked);
        tiles = b.select(is_picked, tiles, untouched);
    }
    let covered: Dims = window.iter().zip(&places).map(|(w, places)| w.size * places).collect();
    let tiled = b.reshape(tiles, &covered);
    let margins = window.iter().zip(&covered).zip(&operand).map(|((w, &covered), &extent)| {
        let low = -w.padding.low;
        Padding { low, high: extent as i64 - covered as i64 - low, interior: 0 }
    });
    shape::pad(b, tiled, initial, &margins.collect_vec())
}

/// For each axis with a window: the index of every element of the windows, and that of the element
/// that each window picks. The first of those is negative for a window that holds only padding.
fn pick(
    b: &mut Builder,
    x: Value,
    windows: &Windows,
    select: &Closure,
) -> Result<(Vec<Value>, Vec<Value>)> {
    let boolean = [TensorType::scalar(ElementType::Bool)];
    check_types(&select.graph, &select.graph.results, &boolean, "the selection's results")?;
    if windows.windowed.is_empty() {
        return Ok((Vec::new(), Vec::new()));
    }
    let operand = b.dims(x);
    let zero = b.splat(b.element(x), 0, &[]);
    let mut inputs = vec![windows.view(b, x, zero)?];
    let is_short = windows.padded.iter().chain(&operand).all(|&extent| extent < 1 << 30);
    let ty = if is_short { ElementType::I32 } else { ElementType::I64 };
    let positions =
        windows.windowed.iter().map(|&axis| windows.positions(b, axis, ty)).collect_vec();
    inputs.extend(&positions);

    // Lower than any position, so that it matches none.
    let absent = b.splat(ty, 1 << (ty.bits() - 1), &[]);
    let all_absent = b.broadcast(absent, &[], &windows.shape);
    for (&axis, &position) in windows.windowed.iter().zip(&positions) {
        let Padding { low, high, .. } = windows.padding[axis];
        for (margin, comparison, bound) in
            [(low, Comparison::Lt, 0), (high, Comparison::Ge, operand[axis])]
        {
            if margin > 0 {
                let bound = b.integer_like(position, bound as i128);
                let is_padding = b.compare(comparison, position, bound);
                inputs[1] = b.select(is_padding, all_absent, inputs[1]);
            }
        }
    }

    let mut initial = vec![absent; inputs.len()];
    initial[0] = zero;
    let combiner = combiner_around(b, select, &b.types(&initial), |b, select, old, new| {
        let holds = select.call(b, &[old[0], new[0]])?[0];
        let zero = b.integer_like(old[1], 0);
        let has_old = b.compare(Comparison::Ge, old[1], zero);
        let lacks_new = b.compare(Comparison::Lt, new[1], zero);
        let old_wins = b.binary(Elementwise::And, has_old, holds);
        let keeps_old = b.binary(Elementwise::Or, lacks_new, old_wins);
        Ok(old.iter().zip(new).map(|(&old, &new)| b.select(keeps_old, old, new)).collect())
    })?;
    Ok((positions, reduce(b, &inputs, &initial, &windows.inner, &combiner)?.split_off(1)))
}
