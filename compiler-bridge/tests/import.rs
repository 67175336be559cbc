//! Imports real bytecode, which `fixtures/generate.py` wrote, whole and damaged.

use ferrule_compiler_bridge::{Error, Imported, import};
use ferrule_graph::{ElementType, Op};
use ferrule_program::{HostAttribute, HostCall};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}.mlirbc", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn imported(name: &str) -> Imported {
    import("mlir", &fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn assert_has(name: &str, parts: &[&str]) {
    let text = imported(name).graph.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
fn operations_become_the_smaller_set() {
    let parts =
        ["gather[0, i1; 0]", "scatter[0, i1; 0]", "dot[", "scan[add, 1, forward]", "while("];
    assert_has("everyday-1.24.0", &parts);
}

#[test]
fn every_version_gives_the_same_program() {
    for version in ["0.9.0", "0.14.0", "1.0.0", "1.10.8", "1.16.2"] {
        let old = imported(&format!("everyday-{version}"));
        assert_eq!((&*old.name, old.graph), ("everyday", imported("everyday-1.24.0").graph));
    }
    assert_eq!(imported("handler-1.10.8").graph, imported("handler").graph);
}

#[test]
fn constants_are_unpacked_and_splats_stay_small() {
    let parts = [
        "bool[3] = constant[1, 0, 0]",
        "bool[10] = constant[0, 1, 1, 0, 0, 0, 0, 0, 0, 1]",
        "bool[] = constant[1]",
        "i4[2] = constant[-8, 7]",
        "f8e4m3fn[2] = constant[0x38, 0xfe]",
        "c64[] = constant[1.5, -2.0]",
        "i16[] = constant[-3]",
    ];
    assert_has("constants", &parts);
}

#[test]
fn donors_take_free_results_in_their_own_memory() {
    let signature = imported("donation").signature;
    assert_eq!(signature.donors, [None, Some(1), Some(0)]);
    assert_eq!(signature.parameters[2].memory_kind.as_deref(), Some("pinned_host"));
    assert_eq!(signature.results[1].memory_kind, None);
}

#[test]
fn host_calls_keep_their_attributes_layouts_and_order() {
    let graph = imported("handler").graph;
    let calls = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Host { call, has_effects: true, .. } => Some(call.clone()),
        _ => None,
    });
    let more = vec![("name".into(), HostAttribute::Text(b"n".into()))];
    let attributes = vec![
        ("by".into(), HostAttribute::Scalar(ElementType::I16, vec![0xfe, 0xff])),
        ("more".into(), HostAttribute::Dictionary(more)),
        ("taps".into(), HostAttribute::Array(ElementType::U8, vec![1, 1])),
    ];
    let scale = HostCall::Custom { target: "scale".into(), attributes, aliases: vec![(0, 0)] };
    assert_eq!(calls.collect::<Vec<_>>(), [scale, HostCall::Send { channel: 7 }]);
    assert_has("handler", &["f32[3,2] = view[i1, i0](%0)", "f32[2,3] = view[i1, i0]"]);
}

#[test]
fn a_mesh_of_one_device_leaves_no_trace() {
    let expected = "(%x: f32[4]) { %y: f32[4] = exp2(%x) return %y }";
    assert_eq!(imported("mesh").graph, expected.parse().unwrap());
}

#[test]
fn nesting_up_to_the_limit_fits_a_default_stack() {
    assert_has("deep_calls", &["sin(%0)"]);
    assert_eq!(imported("deep_regions").signature.results.len(), 1);
}

#[test]
fn unsupported_programs_say_why() {
    for (name, parts) in [
        ("outfeed", &["vhlo.outfeed_v1", "(f32[2], token[]) -> (token[])", "model.py:12"][..]),
        ("dynamic", &["f32[?,2]"]),
        ("two_partitions", &["not of all 2 devices"]),
        ("recursion", &["main calls itself"]),
        ("doubling_calls", &["more than 4194304 operations"]),
        ("too_deep_calls", &["more than 256 deep"]),
        ("too_deep_regions", &["more than 256 deep"]),
    ] {
        match import("mlir", &fixture(name)) {
            Err(Error::Unsupported(message)) if parts.iter().all(|p| message.contains(p)) => {}
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
fn foreign_input_is_named() {
    let message = |format, code: &[u8]| import(format, code).unwrap_err().to_string();
    assert!(message("mlir", b"module {}").contains("not MLIR bytecode"));
    assert!(message("mlir", b"ML\xefR\x0f").contains("version 7"));
    assert!(message("onnx", b"").contains("\"onnx\""));
}

#[test]
fn every_truncation_is_reported() {
    let code = fixture("everyday-1.24.0");
    for length in 0..code.len() {
        match import("mlir", &code[..length]) {
            Err(Error::Invalid(message)) if message.contains("truncated") => {}
            other => panic!("{length} bytes: {other:?}"),
        }
    }
}

#[test]
fn damaged_bytes_give_a_program_or_a_fault_of_the_input() {
    let mut rng = fastrand::Rng::with_seed(0);
    for name in ["everyday-1.24.0", "everyday-0.9.0", "constants", "donation", "handler", "mesh"] {
        let original = fixture(name);
        for _ in 0..1500 {
            let mut code = original.clone();
            for _ in 0..rng.usize(1..=2) {
                // Small odd bytes are small numbers, which tend to stay plausible.
                let byte = if rng.bool() { rng.u8(..) } else { rng.u8(..24) | 1 };
                code[rng.usize(..original.len())] = byte;
            }
            assert!(!matches!(import("mlir", &code), Err(Error::Internal(_))), "{name}: {code:?}");
        }
    }
}

#[test]
fn jax_comparators_become_routines() {
    let graph = imported("sorts").graph;
    let calls = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Routine(routine) => Some(format!("{} {}", routine.name(), graph.ty(node.operands[0]))),
        _ => None,
    });
    let expected = ["argsort u64", "sort f32", "argsort u32", "argsort u32", "argsort u64"];
    assert_eq!(calls.collect::<Vec<_>>(), expected.map(|call| format!("{call}[9]")), "{graph}");
    // The indices of an argsort are not gathered from a count.
    let indices = graph.definition(graph.results[1]).unwrap();
    assert!(matches!(indices.op, Op::Routine(_)), "{graph}");
}
