//! What can be tested only where a device can be stopped, as a simulated one can.
//!
//! `hold` stops and resumes the first subject's device.

use std::slice::from_ref;
use std::sync::mpsc;
use std::thread;

use ferrule_hal::{Command, Timepoint};
use ferrule_program::Slot;

use crate::subject::{PATIENCE, Run, binding};
use crate::{Kernel, Subject};

const RUNS: u64 = 50;

/// Submits a chain of runs, each with a loop and a branch on data, and gives what checks its end.
fn submit_chain(subject: &Subject) -> (Timepoint, impl FnOnce() + Send + use<>) {
    let test = subject.dispatch(Kernel::CountDown, [1; 3], &[1, 2], &[]);
    let commands = vec![
        Command::Repeat { count: 20, body: vec![subject.affine(0, 0, 1, 1)] },
        subject.affine(1, 1, 0, 2),
        Command::While {
            condition: vec![Command::Dispatch(test)],
            predicate: Slot(2),
            body: vec![subject.affine(0, 0, 1, 1)],
        },
    ];
    let commands = subject.record(Vec::from_iter((0..3).map(|i| binding(i, 4))), commands).unwrap();
    let (buffers, timeline) = ([(); 3].map(|()| subject.buffer(&[0_u32])), subject.semaphore());
    let at = |run| Timepoint::new(&timeline, run);
    for run in 0..RUNS {
        subject.submit(
            from_ref(&at(run)),
            Run::new(&commands, buffers.iter().collect()),
            &at(run + 1),
        );
    }
    let (subject, end) = (subject.clone(), at(RUNS));
    (at(1), move || {
        subject.wait(&end).unwrap();
        assert_eq!(subject.read::<u32>(&buffers[0]), [22 * RUNS as u32]);
    })
}

/// Fails if `body` needs the device to go on.
fn while_held<T: Send>(hold: &dyn Fn(bool), body: impl FnOnce() -> T + Send) -> T {
    let (sender, receiver) = mpsc::channel();
    hold(true);
    thread::scope(|scope| {
        scope.spawn(move || _ = sender.send(body()));
        let outcome = receiver.recv_timeout(PATIENCE.unwrap());
        hold(false);
        outcome.expect("it waited for a device that is held")
    })
}

pub fn submitting_never_waits_for_the_device(subject: &Subject, hold: &dyn Fn(bool)) {
    let check = while_held(hold, || {
        let (first, check) = submit_chain(subject);
        assert_eq!(first.poll(), None);
        check
    });
    check();
}

pub fn devices_run_side_by_side([held, free]: &[Subject; 2], hold: &dyn Fn(bool)) {
    let check = while_held(hold, || {
        let (first, check) = submit_chain(held);
        submit_chain(free).1();
        assert_eq!(first.poll(), None);
        check
    });
    check();
}
