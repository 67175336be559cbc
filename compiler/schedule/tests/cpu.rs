//! The shape of the plans that small graphs get on a CPU. Their values are tested from Python.

use ferrule_graph::{Graph, optimize, verify};
use ferrule_program::{
    Backend, DeviceTarget, Dispatch, ExecutableTarget, Format, Plan, Signature, Step,
};

const SUM: &str = "(%a: f32[], %b: f32[]) { %c: f32[] = add(%a, %b) return %c }";

/// Also checks that every kernel is well-formed, with and without AVX-512.
fn plan_with(text: &str, concurrency: usize, donor: Option<usize>) -> Plan {
    let graph: Graph = text.replace("SUM", SUM).parse().unwrap();
    verify(&graph).unwrap();
    let ports = |types: &[_]| types.iter().cloned().map(From::from).collect();
    let (parameters, results) =
        (ports(graph.parameter_types()), ports(&graph.types(&graph.results)));
    let signature = Signature {
        parameters,
        results,
        donors: vec![donor; graph.results.len()],
        ..Signature::default()
    };
    let target = |features: &str| ExecutableTarget {
        backend: Backend::Llvm,
        format: Format::ElfX86_64,
        features: features.split(' ').map(String::from).collect(),
    };
    let device = DeviceTarget {
        device: "cpu".into(),
        concurrency,
        cache_bytes: 1 << 20,
        gpu: None,
        executable_targets: vec![target("avx2 avx512bw avx512vnni"), target("avx2")],
    };
    let scheduled = ferrule_schedule::schedule(&optimize(&graph), &signature, &device, &|_, _| {});
    for spec in &scheduled.kernels {
        for target in &device.executable_targets {
            ferrule_kernel::verify(&spec.emit(&device, target)).unwrap();
        }
    }
    scheduled.plan
}

fn plan(text: &str) -> Plan {
    plan_with(text, 2, None)
}

fn only_kernel(plan: &Plan) -> &Dispatch {
    let [Step::Dispatch(dispatch)] = &plan.steps[..] else { panic!("{plan:#?}") };
    dispatch
}

const NORMALISED_ROWS: &str = "(%x: f32[4096,512]) {
    %zero: f32[] = constant[0.0]()
    %e: f32[4096,512] = exp(%x)
    %sums: f32[4096] = reduce[1](%e, %zero) SUM
    %spread: f32[4096,512] = view[i0](%sums)
    %y: f32[4096,512] = div(%e, %spread)
    return %y
}";

#[test]
fn a_softmax_is_one_kernel_with_no_arena() {
    let plan = plan(NORMALISED_ROWS);
    assert!(only_kernel(&plan).workgroups[0] >= 2);
    assert_eq!(plan.arena_bytes, 0);
}

#[test]
fn a_donated_input_is_updated_in_place() {
    let plan = plan_with("(%x: f32[100000]) { %y: f32[100000] = exp(%x) return %y }", 2, Some(0));
    assert_eq!((only_kernel(&plan).bindings.len(), plan.arena_bytes), (1, 0));
}

#[test]
fn a_loop_with_a_small_body_is_one_kernel() {
    only_kernel(&plan(
        "(%x: f32[8]) {
           %y: f32[8] = repeat[1000](%x) (%x: f32[8]) { %y: f32[8] = sin(%x) return %y }
           return %y
         }",
    ));
}

#[test]
fn a_stencil_swaps_its_carry() {
    let plan = plan(
        "(%u: f32[1000000]) {
           %v: f32[1000000] = repeat[9](%u) (%u: f32[1000000]) {
             %reversed: f32[1000000] = view[-i0+999999](%u)
             %v: f32[1000000] = add(%u, %reversed)
             return %v
           }
           return %v
         }",
    );
    let is_swapping = |step: &Step| matches!(step, Step::Repeat { body, .. } if matches!(body[..], [Step::Dispatch(_), Step::Swap(..)]));
    assert!(plan.steps.iter().any(is_swapping), "{plan:#?}");
}

#[test]
fn large_work_has_a_tile_for_each_of_many_cores() {
    let product = |m: usize, k: usize, n: usize| {
        format!(
            "(%a: f32[{m},{k}], %b: f32[{k},{n}]) {{ %c: f32[{m},{n}] = dot[0, 2; 2, 1; full](%a, %b) return %c }}"
        )
    };
    let total = "(%x: f32[10000019]) {
        %zero: f32[] = constant[0.0]()
        %sum: f32[] = reduce[0](%x, %zero) SUM
        return %sum
    }";
    let products =
        [(1024, 1024, 1024), (1, 4096, 4096), (100, 2000, 3001), (64, 100000, 64), (333, 777, 555)];
    let products = products.map(|(m, k, n)| product(m, k, n));
    for text in products.iter().map(String::as_str).chain([NORMALISED_ROWS, total]) {
        let steps = plan_with(text, 64, None).steps;
        let dispatches = steps.iter().filter_map(|step| {
            if let Step::Dispatch(dispatch) = step { Some(dispatch) } else { None }
        });
        let longest = dispatches.max_by_key(|dispatch| dispatch.nanoseconds).unwrap();
        assert!(longest.workgroups[0] >= 48, "{} tiles for {text}", longest.workgroups[0]);
    }
}

#[test]
fn the_rows_of_a_batch_are_shared_out_before_their_loop() {
    let plan = plan(
        "(%x: f32[512,16]) {
           %y: f32[512,16] = repeat[1000](%x) (%x: f32[512,16]) {
             %zero: f32[] = constant[0.0]()
             %sums: f32[512] = reduce[1](%x, %zero) SUM
             %spread: f32[512,16] = view[i0](%sums)
             %angles: f32[512,16] = add(%x, %spread)
             %y: f32[512,16] = sin(%angles)
             return %y
           }
           return %y
         }",
    );
    let Some(Step::Dispatch(whole_loop)) = plan.steps.last() else { panic!("{plan:#?}") };
    assert!(whole_loop.workgroups[0] >= 2 && whole_loop.nanoseconds > 1_000_000);
}
