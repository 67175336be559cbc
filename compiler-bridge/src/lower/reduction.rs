//! Reductions along whole axes.

use ferrule_graph::{Builder, Dims, TensorType, Value};
use itertools::Itertools;

use super::closure::load;
use super::{Closure, check_axes, common_shape, elementwise, other_axes};
use crate::error::{Result, ensure};

/// Checks a reduction's operands, and converts them to the combiner's types, which may be wider.
pub(crate) fn promote(
    b: &mut Builder,
    inputs: &[Value],
    initial: &[Value],
    combiner: &Closure,
) -> Result<(Vec<Value>, Vec<Value>)> {
    common_shape(b, inputs)?;
    ensure!(common_shape(b, initial)?.is_empty(), "the initial values are not scalars");
    let elements = combiner.combined_elements(inputs.len())?;
    let inputs = elementwise::convert_each(b, inputs, &elements)?;
    Ok((inputs, elementwise::convert_each(b, initial, &elements)?))
}

pub(crate) fn reduce(
    b: &mut Builder,
    inputs: &[Value],
    initial: &[Value],
    axes: &[usize],
    combiner: &Closure,
) -> Result<Vec<Value>> {
    let (inputs, initial) = promote(b, inputs, initial, combiner)?;
    let shape = b.dims(inputs[0]);
    check_axes(axes, shape.len())?;
    if let Some(combiner) = combiner.as_combiner() {
        return Ok(b.reduce(&inputs, &initial, axes, combiner).to_vec());
    }

    let kept_axes = other_axes(axes, shape.len());
    let kept: Dims = kept_axes.iter().map(|&axis| shape[axis]).collect();
    let count = axes.iter().map(|&axis| shape[axis]).product();
    let order: Dims = axes.iter().copied().sorted().chain(kept_axes).collect();
    let rows = inputs.iter().map(|&input| {
        let transposed = b.transpose(input, &order);
        b.reshape(transposed, &[&[count], &kept[..]].concat())
    });
    let rows = rows.collect_vec();
    let totals = initial.iter().map(|&x| b.broadcast(x, &[], &kept)).collect_vec();
    combiner.repeat(b, count, &totals, &rows, |b, combiner, i, totals, rows| {
        let next = rows.iter().map(|&rows| load(b, rows, i)).collect_vec();
        combiner.map(b, &[totals, &next].concat())
    })
}

/// A combiner of scalars of the given types that is built around another region. `combine` is
/// handed that region as seen from inside, the accumulated values and the new ones.
pub(crate) fn combiner_around(
    outer: &Builder,
    region: &Closure,
    types: &[TensorType],
    combine: impl FnOnce(&mut Builder, &Closure, &[Value], &[Value]) -> Result<Vec<Value>>,
) -> Result<Closure> {
    let mut b = Builder::new([types, types, &outer.types(&region.captures)].concat());
    let parameters = b.parameters().collect_vec();
    let (arguments, captures) = parameters.split_at(2 * types.len());
    let inside = Closure { graph: region.graph.clone(), captures: captures.to_vec() };
    let (accumulated, new) = arguments.split_at(types.len());
    let results = combine(&mut b, &inside, accumulated, new)?;
    Ok(Closure::new(b.finish(&results), region.captures.clone()))
}
