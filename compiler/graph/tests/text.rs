//! The text form parses back, and says where it is malformed.

use ferrule_graph::{ElementType, Graph, Op, verify};
use ferrule_program::{MatrixOp, Routine};

const EVERY_OPERATION: &str = include_str!("every_operation.graph");

#[test]
fn every_operation_prints_as_it_was_written() {
    let graph: Graph = EVERY_OPERATION.parse().unwrap();
    verify(&graph).unwrap();
    assert_eq!(graph.to_string(), EVERY_OPERATION.trim_end());
}

#[test]
fn a_routine_parses_back() {
    let (op, element) = (MatrixOp::Cholesky, ElementType::C64);
    let routine = Routine::Matrix { op, element, batch: 2, rows: 3, columns: 3 };
    let mut graph = Graph::new(routine.operand_types());
    let (operands, types) = (graph.parameters().collect::<Vec<_>>(), routine.result_types());
    graph.results = graph.push(Op::Routine(routine), &operands, &types).to_vec();
    verify(&graph).unwrap();
    assert_eq!(graph.to_string().parse(), Ok(graph));
}

#[test]
fn values_take_any_names_and_comments_are_skipped() {
    let named =
        "// Doubles.\n(%x: f32[]) { %twice: f32[] = add(%x, %x) // Exact.\n return %twice }";
    let numbered = "(%0: f32[]) { %1: f32[] = add(%0, %0) return %1 }";
    assert_eq!(named.parse::<Graph>().unwrap(), numbered.parse().unwrap());
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (line, fault) in [
        ("%y: f32[] = add(%x, %y)", "%y is not defined"),
        ("%x: f32[] = neg(%x)", "%x is defined twice"),
        ("%y: f33[] = neg(%x)", "expected an element type"),
        ("%y: f32[] = negate(%x)", "no operation negate"),
        ("%y: f32[] = view[2*j0](%x)", "expected `i`"),
        ("%y: i8[] = constant[1.5]()", "expected an element"),
    ] {
        let error = format!("(%x: f32[]) {{\n{line}\nreturn\n}}").parse::<Graph>().unwrap_err();
        assert!(error.line == 2 && error.fault.contains(fault), "{line}: {error}");
    }
}

#[test]
fn every_truncation_is_an_error() {
    for length in 0..EVERY_OPERATION.trim_end().len() {
        assert!(EVERY_OPERATION[..length].parse::<Graph>().is_err(), "{length}");
    }
}

#[test]
fn a_directive_parses_back() {
    let text = "(%0: f32[4]) {
  %1: f32[4] = spmd[Manual(axes:[0],operands:[([[0]])],results:[([[0]])])](%0) (%0: f32[2]) {
    return %0
  }
  return %1
}";
    let graph: Graph = text.parse().unwrap();
    verify(&graph).unwrap();
    assert_eq!(graph.to_string(), text);
}
