//! Fuses a product into the sum that uses it.
//!
//! Only a product with no other use is fused. If one user saw it rounded and another did not,
//! `x * c - max(x * c)` could come out above zero.

use smallvec::smallvec;

use crate::{Builder, Elementwise, Graph, Op, Value};

pub(super) fn contract(graph: &Graph) -> Graph {
    let uses = graph.use_counts();
    let mut builder = Builder::new(graph.parameter_types().to_vec());
    let parameters: Vec<Value> = graph.parameters().collect();
    let results = builder.inline_with(graph, &parameters, |builder, node, operands| {
        let op = match node.op {
            Op::While { .. } | Op::Repeat { .. } | Op::Case(_) => node.op.map_regions(contract),
            Op::Elementwise(op @ (Elementwise::Add | Elementwise::Sub)) => {
                let fused = (0..2).filter(|&side| uses[node.operands[side].index()] == 1);
                match fused.into_iter().find_map(|side| fuse(builder, op, operands, side)) {
                    Some(fused) => return smallvec![fused],
                    None => node.op.clone(),
                }
            }
            _ => node.op.clone(),
        };
        builder.add(op, operands, &graph.types(&node.results))
    });
    builder.finish(&results)
}

fn fuse(builder: &mut Builder, op: Elementwise, operands: &[Value], side: usize) -> Option<Value> {
    let product = builder.definition(operands[side])?;
    if product.op != Op::Elementwise(Elementwise::Mul) || !builder.element(operands[0]).is_float() {
        return None;
    }
    let mut fused = [product.operands[0], product.operands[1], operands[1 - side]];
    if op == Elementwise::Sub {
        let negated = &mut fused[if side == 0 { 2 } else { 1 }];
        *negated = builder.unary(Elementwise::Neg, *negated);
    }
    Some(builder.elementwise(Elementwise::Fma, &fused))
}
