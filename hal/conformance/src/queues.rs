//! The order of submissions, and the flow of errors.

use std::slice::from_ref;
use std::sync::{Arc, mpsc};
use std::thread;

use ferrule_hal::{
    Command, CommandBuffer, Error, HostKind, Invocation, Operation, Result, Timepoint, Workers,
};

use crate::subject::{PATIENCE, Run, Start, binding, host_command};
use crate::{Kernel, Subject};

/// `x = x * a + b` on the first element of the only binding.
fn update(subject: &Subject, a: u64, b: u64) -> Arc<dyn CommandBuffer> {
    subject.record(vec![binding(0, 4)], vec![subject.affine(0, 0, a, b)]).unwrap()
}

pub fn a_wait_may_precede_its_signal(subject: &Subject) {
    let (value, timeline) = (subject.buffer(&[0_u32]), subject.semaphore());
    let at = |step| Timepoint::new(&timeline, step);
    for digit in [3, 1, 2] {
        let append = Run::new(&update(subject, 10, digit), vec![&value]);
        subject.submit(&[at(digit)], append, &at(digit + 1));
    }
    assert_eq!(timeline.value(), Ok(0));
    timeline.signal(1).unwrap();
    subject.wait(&at(4)).unwrap();
    assert_eq!(subject.read::<u32>(&value), [123]);
}

pub fn a_held_submission_holds_up_no_other(subject: &Subject) {
    let (gate, held) = (subject.point(), subject.point());
    subject.submit(from_ref(&gate), Start(|| Ok(())), &held);
    subject.run(Start(|| Ok(()))).unwrap();
    assert_eq!(held.poll(), None);
    gate.semaphore.signal(1).unwrap();
    subject.wait(&held).unwrap();
}

pub fn work_fans_out_and_in(subject: &Subject) {
    let (gate, joined, add) = (subject.point(), subject.point(), update(subject, 1, 100));
    let values: Vec<_> = (0..20_u32).map(|value| subject.buffer(&[value])).collect();
    let branches: Vec<_> = values.iter().map(|_| subject.point()).collect();
    let (reader, read) = (subject.clone(), values.clone());
    let check = Start(move || {
        assert!(read.iter().flat_map(|value| reader.read::<u32>(value)).eq(100..120));
        Ok(())
    });
    subject.submit(&branches, check, &joined);
    for (value, branch) in values.iter().zip(&branches) {
        subject.submit(from_ref(&gate), Run::new(&add, vec![value]), branch);
    }
    gate.semaphore.signal(1).unwrap();
    subject.wait(&joined).unwrap();
}

pub fn failure_flows_downstream(subject: &Subject) {
    let (value, error) = (subject.buffer(&[1_u32]), Error::invalid("refused"));
    let raised = error.clone();
    let fail = host_command(HostKind::Blocking, &[], move |_, _, _| Err(raised.clone()));
    let failing = subject.record(vec![binding(0, 4)], vec![fail, subject.affine(0, 0, 0, 0)]);
    let (points, double) = ([(); 3].map(|()| subject.point()), update(subject, 2, 0));
    subject.submit(&points[1..2], Run::new(&double, vec![&value]), &points[2]);
    subject.submit(&[], Run::new(&failing.unwrap(), vec![&value]), &points[0]);
    subject.submit(&points[..1], Run::new(&double, vec![&value]), &points[1]);
    assert_eq!(subject.wait(&points[2]), Err(error));
    assert_eq!(Arc::strong_count(&value), 1);

    subject.run(Run::new(&double, vec![&value])).unwrap();
    assert_eq!(subject.read::<u32>(&value), [2]);
}

pub fn finish_may_contain_a_failure(subject: &Subject) {
    struct Contain(mpsc::Sender<Result<()>>);
    impl Operation for Contain {
        fn start(&mut self, _: &dyn Workers) -> Result<Option<Invocation<'_>>> {
            Err(Error::invalid("contained"))
        }

        fn finish(self: Box<Self>, result: Result<()>) -> Result<()> {
            self.0.send(result).unwrap();
            Ok(())
        }
    }
    let (sender, results) = mpsc::channel();
    assert_eq!(subject.run(Contain(sender)), Ok(()));
    assert_eq!(results.try_recv(), Ok(Err(Error::invalid("contained"))));
}

pub fn a_panic_fails_only_its_submission(subject: &Subject) {
    let panicking = host_command(HostKind::Compute { nanoseconds: 0 }, &[], |_, workers, _| {
        workers.for_each(64, &|index| assert!(index != 63, "the last task"));
        Ok(())
    });
    let commands = subject.record(vec![], vec![panicking]).unwrap();
    let error = subject.run(Run::new(&commands, vec![])).unwrap_err();
    assert!(error.message().contains("the last task"), "{error}");
    subject.run(Start(|| Ok(()))).unwrap();
}

pub fn a_long_chain_does_not_nest(subject: &Subject) {
    const LINKS: u64 = 30_000;
    for outcome in [Ok(()), Err(Error::invalid("broken"))] {
        let points: Vec<_> = (0..=LINKS).map(|_| subject.point()).collect();
        for link in points.windows(2) {
            subject.submit(&link[..1], Start(|| Ok(())), &link[1]);
        }
        let first = outcome.clone();
        subject.submit(&[], Start(move || first.clone()), &points[0]);
        assert_eq!(subject.wait(&points[LINKS as usize]), outcome);
    }
}

pub fn a_blocking_function_may_wait_for_more_work(subject: &Subject) {
    /// Waits in a way that the driver cannot see, as a client does.
    fn nest(subject: &Subject, depth: usize) -> Result<()> {
        let inner = subject.clone();
        let call = host_command(HostKind::Blocking, &[], move |_, _, _| match depth {
            0 => Err(Error::invalid("innermost")),
            _ => nest(&inner, depth - 1),
        });
        let (done, (sender, receiver)) = (subject.point(), mpsc::channel());
        subject.submit(&[], Run::new(&subject.record(vec![], vec![call])?, vec![]), &done);
        done.semaphore.listen(1, Box::new(move |result| sender.send(result).unwrap()));
        receiver.recv_timeout(PATIENCE.unwrap()).unwrap()
    }
    let depth = subject.device.target().concurrency + 2;
    assert_eq!(nest(subject, depth), Err(Error::invalid("innermost")));
}

pub fn a_listener_may_wait_for_more_work(subject: &Subject) {
    let (points, (sender, receiver)) = ([(); 3].map(|()| subject.point()), mpsc::channel());
    subject.submit(&points[..1], Start(|| Ok(())), &points[1]);
    subject.submit(&points[1..2], Start(|| Ok(())), &points[2]);
    let (inner, dependent) = (subject.clone(), points[2].clone());
    let listener = move |_| {
        sender.send(inner.run(Start(|| Ok(()))).and(inner.wait(&dependent))).unwrap();
    };
    points[1].semaphore.listen(1, Box::new(listener));
    points[0].semaphore.signal(1).unwrap();
    assert_eq!(receiver.recv_timeout(PATIENCE.unwrap()), Ok(Ok(())));
}

pub fn many_threads_submit_at_once(subject: &Subject) {
    const ROUNDS: u64 = 100;
    let length = subject.size_for_cpu_or_gpu([999, 3]);
    let add = subject.dispatch(Kernel::Affine, [length, 1, 1], &[0, 0], &[1, 1, 1]);
    let body = vec![Command::Repeat { count: 3, body: vec![Command::Dispatch(add)] }];
    let commands = subject.record(vec![binding(0, 4 * length as usize)], body).unwrap();
    let count = || {
        let (counts, timeline) =
            (subject.buffer(&vec![0_u32; length as usize]), subject.semaphore());
        let at = |round| Timepoint::new(&timeline, round);
        for _ in 0..ROUNDS {
            // SAFETY: nothing else uses the buffer yet.
            unsafe { commands.run_now(&[counts.span()]) }.unwrap();
        }
        for round in 0..ROUNDS {
            subject.submit(&[at(round)], Run::new(&commands, vec![&counts]), &at(round + 1));
        }
        subject.wait(&at(ROUNDS)).unwrap();
        assert_eq!(subject.read::<u32>(&counts), vec![6 * ROUNDS as u32; length as usize]);
    };
    thread::scope(|scope| (0..12).for_each(|_| _ = scope.spawn(count)));
}
