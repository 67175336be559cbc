//! The shape of graphs whose types are expanded. Their values are tested from Python.

use ferrule_graph::{ElementType, Elementwise, Graph, Op, expand_types, verify};

fn expand(text: &str) -> Graph {
    let graph: Graph = text.parse().unwrap();
    verify(&graph).unwrap();
    let expanded = expand_types(&graph);
    verify(&expanded).unwrap();
    assert_has_only_plain_types(&expanded);
    let bytes = |graph: &Graph| {
        let types = [graph.parameter_types(), &graph.types(&graph.results)].concat();
        types.iter().map(|ty| ty.bytes()).collect::<Vec<_>>()
    };
    assert_eq!(bytes(&expanded), bytes(&graph));
    expanded
}

fn assert_has_only_plain_types(graph: &Graph) {
    use ElementType::*;
    for node in graph.nodes() {
        let computes = match node.op {
            Op::Elementwise(
                Elementwise::Select | Elementwise::Bitcast(_) | Elementwise::Convert(_),
            ) => false,
            Op::Elementwise(_) | Op::Dot(_) | Op::Scan { .. } => true,
            _ => false,
        };
        for &value in node.operands.iter().chain(&node.results) {
            let element = graph.ty(value).element;
            let is_plain = matches!(element, Token | Bool | F32 | F64)
                || element.is_integer() && element.bits() >= 8;
            assert!(is_plain || !computes && matches!(element, F16 | Bf16), "{graph}");
        }
        node.op.regions().into_iter().for_each(|region| assert_has_only_plain_types(region));
    }
}

#[test]
fn every_operation_expands() {
    expand(include_str!("every_operation.graph"));
}

#[test]
fn a_plain_graph_is_left_alone() {
    let text = "(%x: f32[3]) { %y: f32[3] = exp(%x) %unused: f32[3] = neg(%x) return %y }";
    assert_eq!(expand(text), text.parse().unwrap());
}

#[test]
fn complex_memory_is_not_taken_apart_to_be_reshaped() {
    let graph = expand("(%z: c64[2,3]) { %flat: c64[6] = reshape(%z) return %flat, %z }");
    assert!(matches!(graph.nodes(), [only] if only.op == Op::Reshape), "{graph}");
}

#[test]
fn a_complex_carry_becomes_two() {
    let graph = expand(
        "(%z: c128[4]) {
           %last: c128[4] = repeat[5](%z) (%w: c128[4]) { %next: c128[4] = tanh(%w) return %next }
           return %last
         }",
    );
    let repeat = graph.nodes().iter().find(|node| matches!(node.op, Op::Repeat { .. })).unwrap();
    assert_eq!(repeat.results.len(), 2);
}

#[test]
fn every_conversion_expands() {
    let elements = || <ElementType as strum::IntoEnumIterator>::iter().skip(1);
    for (from, to) in elements().flat_map(|from| elements().map(move |to| (from, to))) {
        if from != to {
            expand(&format!("(%x: {from}[3]) {{ %y: {to}[3] = convert(%x) return %y }}"));
        }
    }
}
