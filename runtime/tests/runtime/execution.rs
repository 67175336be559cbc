use std::sync::mpsc;

use ferrule_hal_conformance::Kernel;
use ferrule_program::*;
use ferrule_runtime::{Error, ErrorKind, ExecuteOptions};

use crate::support::*;

#[test]
fn programs_of_any_size_run() {
    for device in devices() {
        for length in [0, 1, 1000, 100_003] {
            let x = upload(&device, &Vec::from_iter(0..length));
            let y = call(&triple(&device, length as usize, 1, None), &[&x]);
            assert!(words(&y).into_iter().eq((0..length).map(|x| 3 * x + 1)));
            assert!(words(&x).into_iter().eq(0..length));
        }
    }
}

#[test]
fn a_tiny_ready_run_has_ended_on_return() {
    let device = open("local-task", 3);
    assert!(call(&triple(&device, 1, 1, None), &[&upload(&device, &[1])]).ready().is_ready());
}

#[test]
fn constants_arena_and_control_flow_survive_serialisation() {
    for device in devices() {
        let mut count_down = dispatch(Kernel::CountDown, 1, [3, 4], &[]);
        if let Step::Dispatch(dispatch) = &mut count_down {
            dispatch.bindings[0].written = true;
        }
        let copy = |from, to| Step::Copy { from: Slot(from), to: Slot(to) };
        let body =
            vec![dispatch(Kernel::Affine, 1, [5, 6], &[1, 2, 0]), Step::Swap(Slot(5), Slot(6))];
        let steps = vec![
            copy(0, 3),
            copy(2, 5),
            Step::While { condition: vec![count_down], predicate: Slot(4), body },
            Step::Case { index: Slot(0), branches: vec![vec![copy(0, 1)], vec![copy(5, 1)]] },
        ];
        let mut program = program(&device, 1, 1, None, steps);
        program.constants.push(7_u32.to_ne_bytes().into());
        program.plan.arena_bytes = 16;
        let places = [(Storage::Constant(0), 0)].into_iter();
        let places = places.chain([0, 4, 8, 12].map(|offset| (Storage::Arena, offset)));
        program.plan.slots.extend(places.map(|(storage, offset)| Region {
            storage,
            offset,
            bytes: 4,
        }));
        let loaded = load(&device, &Program::from_bytes(&program.to_bytes()).unwrap());
        for (trips, expected) in [(5, 7 << 5), (0, 0), (2, 7 << 2)] {
            assert_eq!(words(&call(&loaded, &[&upload(&device, &[trips])])), [expected]);
        }
    }
}

#[test]
fn routines_run_through_the_library() {
    for device in devices() {
        let batch = 20_000;
        let routine = Routine::Permutation { batch, pivots: 3, rows: 3 };
        let step = Step::Routine { routine, operands: vec![Slot(0)], results: vec![Slot(1)] };
        let loaded = load(&device, &program(&device, 3 * batch, 1, None, vec![step]));
        let order = call(&loaded, &[&upload(&device, &[2, 2, 2].repeat(batch))]);
        assert!(words(&order) == [2, 0, 1].repeat(batch));
    }
}

#[test]
fn a_pending_input_holds_up_only_its_dependents() {
    for device in devices() {
        let (step, (promise, x)) =
            (triple(&device, 30_000, 1, None), pending(&device, &[1; 30_000]));
        let held = call(&step, &[&x]);
        drop(x);
        assert_eq!(words(&call(&step, &[&upload(&device, &[2; 30_000])]))[0], 7);
        assert!(!held.ready().is_ready());
        let (sender, receiver) = mpsc::channel();
        held.ready().on_ready(move |result| sender.send((result, denormals_work())).unwrap());
        promise.fulfil(Ok(()));
        assert_eq!(receiver.recv().unwrap(), (Ok(()), true));
        assert_eq!(words(&held)[0], 4);
    }
}

#[test]
fn an_error_reaches_dependents_whether_it_comes_early_or_late() {
    for device in devices() {
        let (step, (promise, x)) = (triple(&device, 1, 2, None), pending(&device, &[1]));
        let good = upload(&device, &[1]);
        let before = call(&step, &[&good, &x]);
        promise.fulfil(Err(Error::invalid("no data")));
        let after = call(&step, &[&before, &good]).copy_to(&device).unwrap();
        assert_eq!(read::<u32>(&after), Err(Error::invalid("no data")));
        assert_eq!(words(&call(&step, &[&good, &good])), [4]);
    }
}

#[test]
fn a_dropped_promise_fails_its_event() {
    let (promise, event) = open("local-sync", 1).promise().unwrap();
    drop(promise);
    assert_eq!(event.wait().unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

#[test]
fn a_deep_queue_holds_no_memory_while_it_waits() {
    for device in devices() {
        let (step, (promise, mut x)) = (triple(&device, 16, 1, None), pending(&device, &[0; 16]));
        let mut expected = 0_u32;
        for _ in 0..20_000 {
            x = call(&step, &[&x]);
            expected = expected.wrapping_mul(3).wrapping_add(1);
        }
        promise.fulfil(Ok(()));
        assert_eq!(words(&x), [expected; 16]);
        let stats = device.memory_stats();
        assert_eq!((stats.bytes_in_use, stats.peak_bytes_in_use), (64, 128));
    }
}

#[test]
fn bad_arguments_are_named() {
    let device = open("local-task", 3);
    let step = triple(&device, 1, 1, None);
    let refusal =
        |arguments: &[_]| step.execute(arguments, ExecuteOptions::default()).err().unwrap();
    let (long, foreign) = (upload(&device, &[1, 2]), upload(&open("local-task", 3), &[1]));
    let deleted = upload(&device, &[1]);
    deleted.delete();
    assert!(refusal(&[]).message().contains("expected 1 arguments, got 0"));
    assert!(refusal(&[&long]).message().contains("argument 0: it has 8 bytes"));
    assert!(refusal(&[&foreign]).message().contains("another device"));
    assert!(refusal(&[&deleted]).message().contains("deleted"));
}

#[test]
fn an_impossible_allocation_is_an_error() {
    for device in devices() {
        let mut greedy = program(&device, 1, 1, Some(0), vec![]);
        greedy.plan.arena_bytes = 1 << 60;
        let (greedy, x) = (load(&device, &greedy), upload(&device, &[1]));
        let refusal = greedy.execute(&[&x], ExecuteOptions::default()).err().unwrap();
        assert_eq!((refusal.kind(), words(&x)), (ErrorKind::ResourceExhausted, vec![1]));

        let (promise, x) = pending(&device, &[1]);
        let y = call(&greedy, &[&x]);
        promise.fulfil(Ok(()));
        assert_eq!(y.ready().wait().unwrap_err().kind(), ErrorKind::ResourceExhausted);
    }
}

#[test]
fn only_kernels_flush_denormals() {
    for device in devices() {
        for length in [2, 100_000] {
            let step = dispatch(Kernel::Halve, length, [0, 1], &[]);
            let halve = load(&device, &program(&device, length, 1, None, vec![step]));
            let x = upload(&device, &[f32::MIN_POSITIVE.to_bits(), 6].repeat(length / 2));
            assert!(words(&call(&halve, &[&x])) == vec![0; length]);
            assert!(denormals_work());
        }
    }
}

#[test]
fn a_forked_child_gets_errors() {
    let device = open("local-task", 3);
    let (step, (_promise, x)) = (triple(&device, 1, 1, None), pending(&device, &[1]));
    // SAFETY: the child only polls, and leaves without running destructors.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused = step.execute(&[&x], ExecuteOptions::default()).is_err();
            libc::_exit(i32::from(!(refused && x.ready().wait().is_err())));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}
