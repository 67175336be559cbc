//! Imports real HLO, which `fixtures/generate_hlo.py` wrote, whole and damaged.

use ferrule_compiler_bridge::{CompileOptions, Error, Imported, import, import_with};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn imported(name: &str) -> Imported {
    import("hlo", &fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// A field that holds a short message.
fn field(tag: u8, message: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, message.len() as u8], message].concat()
}

/// Options under which the first parameter and the first result are column-major.
fn column_major() -> Vec<u8> {
    let shape = [&[2 << 3, 11][..], &field(3, &[2, 3]), &field(5, &field(1, &[0, 1]))].concat();
    [field(1, &shape), field(3, &field(2, &shape))].concat()
}

#[test]
fn hlo_and_stablehlo_give_the_same_operations() {
    let kinds = |imported: Imported| {
        let kinds = imported.graph.nodes().iter().map(|node| std::mem::discriminant(&node.op));
        (kinds.collect::<std::collections::HashSet<_>>(), imported.signature)
    };
    let stable = import("mlir", &fixture("everyday-1.24.0.mlirbc")).unwrap();
    assert_eq!(kinds(imported("everyday.hlo")), kinds(stable));
}

#[test]
fn tuples_are_flattened_and_aliases_follow_their_paths() {
    let Imported { name, graph, signature } = imported("tupled.hlo");
    assert_eq!((&*name, signature.parameters.len()), ("tupled", 3));
    assert_eq!(signature.donors, [Some(0), Some(1)]);
    let text = graph.to_string();
    assert!(text.contains("i32[3,2] = constant[1, 4, -2, 5, 3, 6]"), "{text}");
}

#[test]
fn layouts_come_from_the_options() {
    let options = CompileOptions::parse(&column_major()).unwrap();
    let signature = import_with("hlo", &fixture("tupled.hlo"), &options).unwrap().signature;
    for ports in [signature.parameters, signature.results] {
        let shapes = [0, 1].map(|index| ports[index].ty.to_string());
        assert_eq!(shapes, ["f32[3,2]", "i32[2,3]"]);
        assert_eq!(ports[0].major_to_minor.as_deref(), Some(&[1, 0][..]));
    }
}

#[test]
fn the_sizes_of_dynamic_axes_are_further_results() {
    let signature = imported("bounded.hlo").signature;
    assert_eq!(signature.dynamic_axes, [(1, 0)]);
    assert_eq!((signature.visible_results().len(), signature.results.len()), (3, 4));
}

#[test]
fn nesting_and_size_are_limited() {
    assert!(imported("deep_calls.hlo").graph.to_string().contains("sin(%0)"));
    for (name, part) in [("too_deep_calls.hlo", "256 deep"), ("doubling_calls.hlo", "4194304")] {
        match import("hlo", &fixture(name)) {
            Err(Error::Unsupported(message)) if message.contains(part) => {}
            other => panic!("{name}: {other:?}"),
        }
    }
}

fn damage(intact: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = intact.to_vec();
    for _ in 0..rng.usize(1..=2) {
        bytes[rng.usize(..intact.len())] = if rng.bool() { rng.u8(..) } else { rng.u8(..12) };
    }
    bytes
}

#[test]
fn damaged_bytes_give_a_program_or_a_fault_of_the_input() {
    let mut rng = fastrand::Rng::with_seed(0);
    for name in ["everyday.hlo", "tupled.hlo", "bounded.hlo"] {
        let intact = fixture(name);
        for _ in 0..2000 {
            let code = damage(&intact, &mut rng);
            assert!(!matches!(import("hlo", &code), Err(Error::Internal(_))), "{name}: {code:?}");
        }
    }
}

#[test]
fn damaged_options_give_a_program_or_a_fault_of_the_input() {
    let (mut rng, code) = (fastrand::Rng::with_seed(0), fixture("tupled.hlo"));
    let assignment = ferrule_compiler_bridge::DeviceAssignment(vec![vec![3]]).encode();
    let intact = [column_major(), field(3, &field(9, &assignment))].concat();
    for _ in 0..3000 {
        let bytes = damage(&intact, &mut rng);
        let outcome = CompileOptions::parse(&bytes).and_then(|o| import_with("hlo", &code, &o));
        assert!(!matches!(outcome, Err(Error::Internal(_))), "{bytes:?}");
    }
}
