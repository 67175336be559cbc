//! Each command, with direct and indirect bindings.

use std::sync::atomic::{AtomicU32, Ordering};

use ferrule_hal::{
    Command, Dispatch, Event, EventFlags, HostKind, QueueAffinity, Recording, Slice, Source,
    Timepoint,
};
use ferrule_program::Slot;

use crate::subject::{CONTEXT, Run, binding, host_command};
use crate::{Kernel, Subject};

const LENGTHS: [usize; 8] = [0, 1, 3, 7, 63, 65, 1021, 200_003];

pub(crate) fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub fn fills_at_odd_sizes_and_offsets(subject: &Subject) {
    for (width, offset) in [(1, 0), (1, 5), (2, 3), (4, 1), (8, 61)] {
        for patterns in LENGTHS {
            let (pattern, bytes) = (noise(width), patterns * width);
            let mut expected = noise(offset + bytes + 9);
            let fill = || vec![Command::Fill { target: Slot(0), pattern: pattern.clone() }];
            let filled = subject.apply(&expected, &[(offset, bytes)], fill);
            expected[offset..][..bytes].copy_from_slice(&pattern.repeat(patterns));
            assert!(filled == expected, "{bytes} bytes at {offset}");
        }
    }
}

pub fn copies_at_odd_sizes_and_offsets(subject: &Subject) {
    for (from, gap) in [(0, 0), (1, 2), (7, 64), (64, 13)] {
        for bytes in LENGTHS {
            let to = from + bytes + gap;
            let mut expected = noise(to + bytes + 9);
            let copy = || vec![Command::Copy { from: Slot(0), to: Slot(1) }];
            let copied = subject.apply(&expected, &[(from, bytes), (to, bytes)], copy);
            expected.copy_within(from..from + bytes, to);
            assert!(copied == expected, "{bytes} bytes from {from} to {to}");
        }
    }
}

pub fn each_workgroup_runs_once(subject: &Subject) {
    let rounds = subject.size_for_cpu_or_gpu([200, 2]);
    for grid in [[0, 1, 1], [5, 0, 1], [1, 1, 1], [2, 1, 1], [3, 5, 7], [10_007, 1, 1]] {
        for nanoseconds in [0, 3_000, 1_000_000] {
            let length = 3 * grid.iter().product::<u32>() as usize;
            let count = || {
                let add = subject.dispatch(Kernel::Affine, grid, &[0, 0], &[3, 1, 1]);
                let body = vec![Command::Dispatch(Dispatch { nanoseconds, ..add })];
                vec![Command::Repeat { count: rounds.into(), body }]
            };
            let counts = subject.apply(&vec![0_u32; length + 1], &[(0, length)], count);
            assert!(counts == [vec![rounds; length], vec![0]].concat(), "{grid:?}");
        }
    }
}

pub fn scratch_is_private_to_a_workgroup(subject: &Subject) {
    let count = subject.size_for_cpu_or_gpu([500, 40]);
    for length in [5, 4_001, 77] {
        let mut rows: Vec<u32> = (0..count * length as u32).collect();
        let reversed = subject.apply(&rows, &[(0, rows.len())], || {
            let reverse = subject.dispatch(Kernel::Reverse, [count, 1, 1], &[0], &[length as u64]);
            vec![Command::Dispatch(Dispatch { scratch_bytes: 4 * length, ..reverse })]
        });
        rows.chunks_mut(length).for_each(<[u32]>::reverse);
        assert!(reversed == rows, "rows of {length}");
    }
}

pub fn a_recording_is_reused_with_new_bindings(subject: &Subject) {
    let slots = vec![binding(1, 4), binding(0, 4)];
    let commands = subject.record(slots, vec![subject.affine(0, 1, 3, 1)]).unwrap();
    for value in 0..4_u32 {
        let (input, output) = (subject.buffer(&[value]), subject.buffer(&[0_u32]));
        match value % 2 {
            0 => subject.run(Run::new(&commands, vec![&output, &input])).unwrap(),
            // SAFETY: nothing else uses the buffers.
            _ => unsafe { commands.run_now(&[output.span(), input.span()]) }.unwrap(),
        }
        assert_eq!(subject.read::<u32>(&output), [3 * value + 1]);
    }
    let (whole, short) = (subject.buffer(&[0_u32]), subject.buffer(&[0_u16]));
    for bindings in [vec![&whole], vec![&whole, &short]] {
        let error = subject.run(Run::new(&commands, bindings)).unwrap_err();
        assert!(error.message().contains("missing or too small"));
    }
}

/// A driver that keeps addresses in a recording must change them under no run that is queued.
pub fn queued_runs_keep_their_own_bindings(subject: &Subject) {
    const RUNS: u64 = 120;
    let copy = Command::Copy { from: Slot(0), to: Slot(2) };
    let steps =
        [subject.affine(0, 0, 3, 1), copy, subject.affine(2, 1, 5, 0), subject.affine(1, 1, 1, 7)];
    let steps = steps.into_iter().flat_map(|step| [step, Command::Barrier]).collect();
    let commands = subject.record((0..3).map(|index| binding(index, 4)).collect(), steps).unwrap();
    let mut expected = [1_u32, 2, 3, 4, 5];
    let (buffers, timeline) = (expected.map(|value| subject.buffer(&[value])), subject.semaphore());
    let (mut order, mut random) = ([0, 1, 2, 3, 4], fastrand::Rng::with_seed(0));
    for run in 0..RUNS {
        // Some sets of bindings recur, and some never do.
        if random.bool() {
            random.shuffle(&mut order);
        }
        let [a, b, c, ..] = order;
        expected[a] = expected[a].wrapping_mul(3).wrapping_add(1);
        (expected[b], expected[c]) = (expected[a].wrapping_mul(5).wrapping_add(7), expected[a]);
        let operation = Run::new(&commands, vec![&buffers[a], &buffers[b], &buffers[c]]);
        subject.submit(
            &[Timepoint::new(&timeline, run)],
            operation,
            &Timepoint::new(&timeline, run + 1),
        );
    }
    subject.wait(&Timepoint::new(&timeline, RUNS)).unwrap();
    assert_eq!(buffers.map(|buffer| subject.read::<u32>(&buffer)[0]), expected);
}

pub fn swaps_last_for_one_run(subject: &Subject) {
    let body = vec![subject.affine(0, 1, 2, 0), Command::Swap(Slot(0), Slot(1))];
    let repeat = vec![Command::Repeat { count: 3, body }];
    let commands = subject.record(vec![binding(0, 4), binding(1, 4)], repeat).unwrap();
    let (a, b) = (subject.buffer(&[1_u32]), subject.buffer(&[0_u32]));
    for expected in [[4, 8], [16, 32]] {
        subject.run(Run::new(&commands, vec![&a, &b])).unwrap();
        assert_eq!([subject.read::<u32>(&a), subject.read(&b)].concat(), expected);
    }
}

pub fn loops_of_any_length_carry_their_swaps(subject: &Subject) {
    for (outer, inner) in [(0, 5), (5, 0), (1, 1), (7, 3), (1, 1001), (3, 170), (200, 2)] {
        let rotate = || {
            let swaps = [Command::Swap(Slot(0), Slot(1)), Command::Swap(Slot(1), Slot(2))];
            let body = [subject.affine(0, 1, 3, 1)].into_iter().chain(swaps).collect();
            let body = vec![Command::Repeat { count: inner, body }, subject.affine(2, 2, 1, 7)];
            vec![Command::Repeat { count: outer, body }]
        };
        let (mut expected, mut slots) = ([1_u32, 2, 3], [0, 1, 2]);
        for _ in 0..outer {
            for _ in 0..inner {
                expected[slots[1]] = expected[slots[0]].wrapping_mul(3).wrapping_add(1);
                slots.rotate_left(1);
            }
            expected[slots[2]] = expected[slots[2]].wrapping_add(7);
        }
        assert_eq!(subject.apply(&[1_u32, 2, 3], &[(0, 1), (1, 1), (2, 1)], rotate), expected);
    }
}

pub fn while_loops(subject: &Subject) {
    let doubling = || {
        let test = subject.dispatch(Kernel::CountDown, [1; 3], &[0, 1], &[]);
        let (condition, body) = (vec![Command::Dispatch(test)], vec![subject.affine(2, 2, 2, 0)]);
        vec![Command::While { condition, predicate: Slot(1), body }]
    };
    for trips in [0, 1, 20] {
        let state = subject.apply(&[trips, 0_u32, 1], &[(0, 1), (1, 1), (2, 1)], doubling);
        assert_eq!(state[2], 1 << trips);
    }
}

pub fn cases_default_to_the_last_branch(subject: &Subject) {
    let choose = || {
        let branches = (10..13).map(|value| vec![subject.affine(1, 1, 0, value)]).collect();
        vec![Command::Case { index: Slot(0), branches }]
    };
    for (index, expected) in [(0, 10), (1, 11), (2, 12), (3, 12), (-1, 12), (i32::MIN, 12)] {
        assert_eq!(subject.apply(&[index, 0], &[(0, 1), (1, 1)], choose)[1], expected);
    }
}

pub fn events_order_commands(subject: &Subject) {
    let written = Event::new(EventFlags::empty(), QueueAffinity::ANY);
    let read = Event::new(EventFlags::EXECUTION_ONLY, subject.device.queues());
    let commands = || {
        vec![
            subject.affine(0, 0, 1, 1),
            Command::SignalEvent(written),
            subject.affine(2, 2, 5, 0),
            Command::WaitEvent(written),
            subject.affine(0, 1, 10, 0),
            Command::SignalEvent(read),
            Command::WaitEvent(read),
            subject.affine(3, 0, 1, 0),
        ]
    };
    let slices = [(0, 1), (1, 1), (2, 1), (3, 1)];
    assert_eq!(subject.apply(&[1_u32, 0, 3, 9], &slices, commands), [9, 20, 15, 9]);
}

pub fn host_functions_see_memory_workers_and_context(subject: &Subject) {
    const LENGTH: usize = 1000;
    for kind in [HostKind::Compute { nanoseconds: 1 }, HostKind::Blocking] {
        let commands = || {
            let add_indices = host_command(kind, &[0], |arguments, workers, context| {
                assert_eq!(context.downcast_ref(), Some(&CONTEXT));
                // SAFETY: the slot holds this many aligned words.
                let words = unsafe { &*arguments[0].cast::<[AtomicU32; LENGTH]>() };
                workers.for_each(LENGTH / 10, &|tens| {
                    workers.for_each(10, &|units| {
                        let index = 10 * tens + units;
                        words[index].fetch_add(index as u32, Ordering::Relaxed);
                    });
                });
                Ok(())
            });
            let double = || {
                let grid = [LENGTH as u32, 1, 1];
                Command::Dispatch(subject.dispatch(Kernel::Affine, grid, &[0, 0], &[1, 2, 0]))
            };
            vec![double(), add_indices, double()]
        };
        let expected: Vec<u32> = (0..LENGTH as u32).map(|index| 2 * (2 + index)).collect();
        assert_eq!(subject.apply(&[1_u32; LENGTH], &[(0, LENGTH)], commands), expected);
    }
}

pub fn invalid_recordings_are_refused(subject: &Subject) {
    let check = |expected: &str, commands| {
        let slots = vec![binding(0, 6), binding(1, 0)];
        let error = subject.record(slots, vec![Command::Repeat { count: 1, body: commands }]);
        assert!(error.err().unwrap().message().contains(expected), "{expected}");
    };
    let primes = |grid| subject.dispatch(Kernel::Primes, grid, &[0], &[]);
    let event = Event::new(EventFlags::empty(), QueueAffinity::ANY);
    let elsewhere = Event::new(EventFlags::empty(), QueueAffinity(!subject.device.queues().0));
    let maybe_signal = Command::Repeat { count: 0, body: vec![Command::SignalEvent(event)] };
    check("no such slot", vec![subject.affine(0, 2, 1, 1)]);
    check("no such kernel", vec![Command::Dispatch(Dispatch { kernel: 99, ..primes([1; 3]) })]);
    check("too many workgroups", vec![Command::Dispatch(primes([u32::MAX; 3]))]);
    check("two sizes", vec![Command::Copy { from: Slot(0), to: Slot(1) }]);
    check("1, 2, 4 or 8", vec![Command::Fill { target: Slot(0), pattern: vec![0; 3] }]);
    check("whole number", vec![Command::Fill { target: Slot(0), pattern: vec![0; 4] }]);
    check("no branch", vec![Command::Case { index: Slot(0), branches: vec![] }]);
    check("is empty", vec![Command::While { condition: vec![], predicate: Slot(1), body: vec![] }]);
    check("before it is signalled", vec![maybe_signal, Command::WaitEvent(event)]);
    check("lacks a queue", vec![Command::SignalEvent(elsewhere)]);

    let past = Slice { source: Source::Direct(subject.buffer(&[0_u32])), offset: 1, bytes: 4 };
    assert!(subject.record(vec![past], vec![]).is_err());
    let nowhere = Recording { affinity: elsewhere.affinity, slots: vec![], commands: vec![] };
    // SAFETY: it has no commands.
    assert!(unsafe { nowhere.validate(subject.device.queues()) }.is_err());
}
