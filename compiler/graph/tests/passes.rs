//! Each file in `passes/` is a graph. Its comments name what the optimised graph has and lacks.

use ferrule_graph::{Graph, optimize, verify};

#[test]
fn optimised_graphs_are_as_their_files_say() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes")).unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let graph: Graph = text.parse().unwrap_or_else(|error| panic!("{path:?}: {error}"));
        verify(&graph).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let optimized = optimize(&graph);
        verify(&optimized).unwrap_or_else(|error| panic!("{path:?}: {error}"));

        let printed = optimized.to_string();
        let mut rest = printed.as_str();
        let expected = |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix));
        assert!(expected("// then: ").count() > 0, "{path:?} expects nothing");
        for wanted in expected("// then: ") {
            let found = rest.split_once(wanted);
            rest = found.unwrap_or_else(|| panic!("{path:?} lacks {wanted}:\n{printed}")).1;
        }
        for unwanted in expected("// never: ") {
            assert!(!printed.contains(unwanted), "{path:?} has {unwanted}:\n{printed}");
        }
    }
}
