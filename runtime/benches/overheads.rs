//! What the runtime and the CPU driver add to a program's own work: `cargo bench -p ferrule-runtime`.

#[allow(dead_code)]
#[path = "../tests/runtime/support.rs"]
mod support;

use std::sync::mpsc;
use std::time::Instant;

use ferrule_hal_conformance::Kernel;
use ferrule_program::{Dispatch, Slot, Step};
use support::*;

/// Prints the median time of one of the `steps` that a call to `body` takes.
fn report(name: &str, steps: u64, mut body: impl FnMut()) {
    let mut times = [(); 101].map(|()| {
        let start = Instant::now();
        body();
        start.elapsed()
    });
    times.sort();
    println!("{name:<40}{:>10.1} ns", times[50].as_secs_f64() * 1e9 / steps as f64);
}

fn main() {
    const STEPS: u64 = 1_000;
    let threads = std::thread::available_parallelism().unwrap().get();
    let device = open("local-task", threads);

    let (tiny, x) = (triple(&device, 1, 1, None), upload(&device, &[1]));
    report("a run on the calling thread", STEPS, || {
        (0..STEPS).for_each(|_| _ = call(&tiny, &[&x]))
    });

    // A cache line for each workgroup.
    let length = 16 * threads;
    let x = upload(&device, &vec![0; length]);
    let Step::Dispatch(lines) = dispatch(Kernel::Affine, threads, [0, 1], &[16, 1, 1]) else {
        unreachable!()
    };
    let run = |name, steps, step| {
        let loaded = load(&device, &program(&device, length, 1, None, vec![step]));
        let (sender, receiver) = mpsc::channel();
        report(name, steps, || {
            let sender = sender.clone();
            call(&loaded, &[&x]).ready().on_ready(move |result| sender.send(result).unwrap());
            receiver.recv().unwrap().unwrap();
        });
    };
    let repeat = |dispatch| Step::Repeat { count: STEPS, body: vec![Step::Dispatch(dispatch)] };
    let long = Dispatch { nanoseconds: 1_000_000, ..lines.clone() };
    run("a serial dispatch in a loop", STEPS, repeat(Dispatch { workgroups: [1; 3], ..lines }));
    run("a fork and a join in a loop", STEPS, repeat(long.clone()));
    // A branch that may be long is never run on the calling thread.
    let branches = vec![vec![], vec![Step::Dispatch(long)]];
    run("a hand-off to a worker and back", 1, Step::Case { index: Slot(0), branches });
}
