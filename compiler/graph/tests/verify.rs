//! The verifier names each kind of fault, and its place.

use ferrule_graph::{ElementType, Elementwise, Graph, Op, TensorType, Value, VerifyError, verify};

/// The fault in a graph of one node, which is `%5`.
fn fault(node: &str) -> VerifyError {
    let parameters = "%m: f32[2,3], %s: f32[], %i: i32[2,3], %n: i32[], %b: bool[]";
    let graph: Graph = format!("({parameters}) {{ {node} return }}").parse().unwrap();
    verify(&graph).expect_err(node)
}

const SUM: &str = "(%x: f32[], %y: f32[]) { %z: f32[] = add(%x, %y) return %z }";

#[test]
fn ill_typed_nodes_are_rejected() {
    for (node, expected) in [
        ("f32[2] = constant[1]()", "4 bytes are not a f32[2]"),
        ("f32[2] = iota[0]()", "cannot count"),
        ("f32[] = add(%s)", "takes 2 operands"),
        ("f32[2,3] = add(%s, %m)", "f32[] does not go with f32[2,3]"),
        ("f32[] = select(%s, %s, %s)", "does not go with"),
        ("bool[] = add(%b, %b)", "Add is not defined on bool"),
        ("i64[] = bitcast(%s)", "not defined on f32"),
        ("f32[] = compare[lt](%s, %s)", "the results are (f32[]), not (bool[])"),
        ("f32[2] = view[0, 2*i0+1](%m)", "runs from 1 to 3 in an axis of 3"),
        ("f32[2] = view[-i0, 0](%m)", "runs from -1 to 0"),
        ("f32[2] = view[i0, i1](%m)", "unknown axis"),
        ("f32[5] = reshape(%m)", "differ in size"),
        ("f32[2,3] = pad[0:0:0, -1:0:1](%m, %s)", "the padded shape is [2, 4]"),
        ("f32[2,5] = concatenate[1](%m, %m)", "add up to 6"),
        ("f32[2,3] = gather[i0, 0; 1](%m, %n)", "i32[] is not a start"),
        ("f32[2,3] = gather[i1, 0; 0](%m, %i)", "runs from 0 to 2 in an axis of 2"),
        ("f32[2,3] = scatter[i0, 0; 1](%m, %i, %i)", "the updates are (i32[2,3])"),
        (&format!("f32[2] = reduce[0](%m, %s) {SUM}"), "not (f32[3])"),
        (&format!("f32[] = reduce[1, 0](%m, %s) {SUM}"), "not ascending"),
        (&format!("i32[2] = reduce[1](%i, %n) {SUM}"), "the region's parameters"),
        (
            "f32[2] = reduce[1](%m, %s) (%x: f32[], %y: f32[]) { %z: f32[] = view[](%x) return %z }",
            "the combiner's view",
        ),
        ("f32[2,3] = scan[sub, 0, forward](%m)", "Sub cannot scan"),
        ("f32[2,3] = dot[0, 2; 2, 1; full](%m, %m)", "disagree about loop 2"),
        ("f32[2] = dot[0, 1; 0, 2; full](%m, %m)", "disagree about loop 1"),
        ("f32[] = while(%s) (%x: f32[]) { return %x } (%x: f32[]) { return %x }", "not (bool[])"),
        ("f32[] = repeat[2](%n, %s) (%k: i32[], %x: f32[]) { return %x }", "the carried values"),
        ("f32[] = case(%b, %s) (%x: f32[]) { return %x }", "the selectors"),
        ("f32[] = reshape(%s, %s)", "cannot have 2 operands"),
    ] {
        let error = fault(&format!("%r: {node}"));
        assert!(
            error.place.starts_with("%5 = ") && error.fault.contains(expected),
            "{node}: {error}"
        );
    }
}

#[test]
fn a_fault_in_a_region_names_the_way_there() {
    let branches = "() { return } () { %x: f32[] = iota[0]() return }";
    assert_eq!(fault(&format!("case(%n) {branches}")).place, "case, region 1, %0 = iota");
}

#[test]
fn values_are_defined_before_they_are_used() {
    let mut graph = Graph::default();
    graph.results = vec![Value(0)];
    assert_eq!(verify(&graph).unwrap_err().to_string(), "return: %0 is not defined yet");
    graph.push(
        Op::Elementwise(Elementwise::Neg),
        &[Value(0)],
        &[TensorType::scalar(ElementType::F32)],
    );
    assert_eq!(verify(&graph).unwrap_err().to_string(), "%0 = neg: %0 is not defined yet");
}
