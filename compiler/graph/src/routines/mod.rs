//! Writes routines as graph operations, for devices that have no library of them.

mod factorise;
mod fft;
mod sort;
mod tensor;

use std::cell::RefCell;

use ferrule_program::Routine;

use crate::expand::formula::Expr;
use crate::{Builder, Graph, Op, Values};

/// An equal graph in which the only routines are factorisations that are large or iterative, those
/// on empty tensors, and `Nonce`. It comes before types are expanded.
pub fn expand_routines(graph: &Graph) -> Graph {
    if !has_routine(graph) {
        return graph.clone();
    }
    let mut builder = Builder::new(graph.parameter_types().to_vec());
    let parameters: Vec<_> = graph.parameters().collect();
    let results = builder.inline_with(graph, &parameters, |builder, node, operands| {
        let types = graph.types(&node.results);
        if let Op::Routine(routine) = &node.op
            && let Some(results) = expand(builder, routine, operands)
        {
            return results
                .iter()
                .zip(&types)
                .map(|(&x, ty)| builder.reshape(x, &ty.shape))
                .collect();
        }
        builder.add(node.op.map_regions(expand_routines), operands, &types)
    });
    builder.finish(&results)
}

fn has_routine(graph: &Graph) -> bool {
    let holds = |op: &Op| {
        matches!(op, Op::Routine(_)) || op.regions().into_iter().any(|region| has_routine(region))
    };
    graph.nodes().iter().any(|node| holds(&node.op))
}

/// The results' elements in row-major order.
fn expand(outer: &mut Builder, routine: &Routine, operands: &[crate::Value]) -> Option<Values> {
    let types = routine.operand_types();
    if types.iter().chain(&routine.result_types()).any(|ty| ty.element_count() == 0) {
        return None;
    }
    let builder = RefCell::new(std::mem::replace(outer, Builder::new(Vec::new())));
    let shaped =
        operands.iter().zip(&types).map(|(&x, ty)| Expr::new(&builder, x).reshape(&ty.shape));
    let x: Vec<Expr> = shaped.collect();
    let results = match *routine {
        Routine::Fft { kind, ref lengths, .. } => Some(vec![fft::transform(kind, lengths, x[0])]),
        Routine::Sort { .. } => Some(vec![sort::sort(x[0])]),
        Routine::Argsort { keep, .. } => Some(vec![sort::argsort(x[0], keep)]),
        Routine::Permutation { rows, .. } => Some(vec![factorise::permutation(x[0], rows)]),
        Routine::Matrix { op, .. } => factorise::apply(op, &x),
        Routine::Nonce => None,
    };
    let results = results.map(|results| results.iter().map(|x| x.value).collect());
    *outer = builder.into_inner();
    results
}
