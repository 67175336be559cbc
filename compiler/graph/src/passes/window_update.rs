//! Turns a stencil's update of most of its own tensor into a choice at each element.
//!
//! In place, the update would have to be stored first and then moved.

use crate::{Addressing, Builder, ElementType, Graph, Op, Padding, Value};

/// How many operations back from an update its target is looked for.
const SEARCHED: usize = 64;

pub(super) fn as_selection(
    builder: &mut Builder,
    addressing: &Addressing,
    combiner: Option<&Graph>,
    operands: &[Value],
) -> Option<Value> {
    let (&[target, update], starts) = operands.split_at(operands.len() - addressing.axes.len())
    else {
        return None;
    };
    let (shape, window) = (builder.dims(target), builder.dims(update));
    let is_most = 2 * builder.ty(update).element_count() >= builder.ty(target).element_count();
    if !is_most || shape.len() != window.len() {
        return None;
    }
    let margins =
        addressing.map.normalized(&window).0.into_iter().enumerate().map(|(axis, index)| {
            let start = addressing
                .axes
                .iter()
                .position(|&each| each == axis)
                .map_or(Some(0), |at| builder.splat_integer(starts[at]))?;
            let low = i64::try_from(start + i128::from(index.offset)).ok()?;
            let high = ((shape[axis] - window[axis].min(shape[axis])) as i64).checked_sub(low)?;
            let is_straight =
                window[axis] == 1 && index.terms.is_empty() || index.terms[..] == [(axis, 1)];
            (is_straight && window[axis] <= shape[axis] && low >= 0 && high >= 0)
                .then_some(Padding { low, high, interior: 0 })
        });
    let margins: Vec<Padding> =
        margins.collect::<Option<_>>().filter(|_| reads(builder, update, target))?;
    let zero = builder.splat(builder.element(update), 0, &[]);
    let mut new = builder.pad(update, zero, &margins);
    if let Some(combiner) = combiner {
        new = builder.apply_combiner(combiner, &[target, new])[0];
    }
    let (all, none) =
        (builder.splat(ElementType::Bool, 1, &window), builder.splat(ElementType::Bool, 0, &[]));
    let is_inside = builder.pad(all, none, &margins);
    Some(builder.select(is_inside, new, target))
}

/// Whether a value is made, element by element, from views of `source`.
fn reads(graph: &Graph, value: Value, source: Value) -> bool {
    let mut found = vec![value];
    for at in 0..SEARCHED {
        let Some(&next) = found.get(at) else { break };
        let node = graph
            .definition(next)
            .filter(|node| matches!(node.op, Op::Elementwise(_) | Op::View(_)));
        for &operand in node.into_iter().flat_map(|node| &node.operands) {
            found.extend((!found.contains(&operand)).then_some(operand));
        }
    }
    found.contains(&source)
}
