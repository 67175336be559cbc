//! Merges operations into their only user.

use smallvec::smallvec;

use super::{fused_multiply_add, window_update};
use crate::{AffineMap, Builder, Contraction, Dims, Elementwise, Graph, Op, Value};

pub(super) fn combine(graph: &Graph) -> Graph {
    let uses = graph.use_counts();
    let mut builder = Builder::new(graph.parameter_types().to_vec());
    let parameters: Vec<Value> = graph.parameters().collect();
    let results = builder.inline_with(graph, &parameters, |builder, node, operands| {
        let is_own = |operand: &usize| uses[node.operands[*operand].index()] == 1;
        let types = graph.types(&node.results);
        let combined = match &node.op {
            Op::While { .. } | Op::Repeat { .. } | Op::Case(_) => {
                return builder.add(node.op.map_regions(combine), operands, &types);
            }
            &Op::Elementwise(op @ (Elementwise::Add | Elementwise::Sub)) => {
                let mut sides = (0..2).filter(is_own);
                let sparse = sides
                    .clone()
                    .filter(|_| op == Elementwise::Add)
                    .find_map(|side| scatter_onto(builder, operands[side], operands[1 - side]));
                sparse.or_else(|| {
                    sides.find_map(|side| fused_multiply_add::fuse(builder, op, operands, side))
                })
            }
            Op::View(map) if is_own(&0) => {
                transposed_dot(builder, map, operands[0], &types[0].shape)
            }
            Op::Scatter { addressing, combiner } => {
                window_update::as_selection(builder, addressing, combiner.as_deref(), operands)
            }
            _ => None,
        };
        combined.map_or_else(
            || builder.add(node.op.clone(), operands, &types),
            |value| smallvec![value],
        )
    });
    builder.finish(&results)
}

/// A contraction that gives its results in the order in which a transposition puts them.
fn transposed_dot(
    builder: &mut Builder,
    map: &AffineMap,
    x: Value,
    shape: &[usize],
) -> Option<Value> {
    let node = builder.definition(x)?;
    let &Op::Dot(Contraction { ref lhs, ref rhs, factors }) = &node.op else { return None };
    let mut units = (0..shape.len()).filter(|&axis| shape[axis] == 1);
    let new_axis = |(index, &extent): (&crate::AffineIndex, &usize)| match index.terms[..] {
        [(axis, 1)] if shape[axis] == extent => Some(axis),
        [] if extent == 1 => units.next(),
        _ => None,
    };
    let axes: Dims = map.0.iter().zip(builder.shape(x)).map(new_axis).collect::<Option<_>>()?;
    if axes.len() != shape.len() || !(0..shape.len()).all(|axis| axes.contains(&axis)) {
        return None;
    }
    let [lhs, rhs] =
        [lhs, rhs].map(|loops| loops.iter().map(|&id| *axes.get(id).unwrap_or(&id)).collect());
    Some(builder.dot(
        node.operands[0],
        node.operands[1],
        Contraction { lhs, rhs, factors },
        shape.len(),
    ))
}

/// `dense + sparse` as one scatter, if the latter only adds a few updates to zeros.
fn scatter_onto(builder: &mut Builder, sparse: Value, dense: Value) -> Option<Value> {
    let node = builder.definition(sparse).filter(|node| node.results.len() == 1)?;
    let Op::Scatter { combiner: Some(combiner), .. } = &node.op else { return None };
    let [count, updates] =
        [sparse, node.operands[1]].map(|value| builder.ty(value).element_count());
    let adds_to_zeros = combiner.as_monoid() == Some(Elementwise::Add)
        && builder.splat_bits(node.operands[0]) == Some(0);
    // Many small updates would each be rounded to the size of what is there already.
    if !adds_to_zeros || updates > count {
        return None;
    }
    let (op, operands) = (node.op.clone(), [&[dense], &node.operands[1..]].concat());
    Some(builder.add_one(op, &operands, builder.ty(sparse).clone()))
}
