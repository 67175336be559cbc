//! Semaphores, as the host sees them.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ferrule_hal::{Error, ErrorKind, SemaphoreFlags, Timepoint, WaitMode};

use crate::Subject;
use crate::subject::{PATIENCE, Start};

const MOMENT: Option<Duration> = Some(Duration::from_millis(2));

pub fn values_only_rise(subject: &Subject) {
    let semaphore = subject.device.create_semaphore(5, SemaphoreFlags::empty()).unwrap();
    assert_eq!((semaphore.poll(5), semaphore.poll(6)), (Some(Ok(())), None));
    assert!(semaphore.signal(5).is_err() && semaphore.signal(4).is_err());
    semaphore.signal(u64::MAX).unwrap();
    assert_eq!(semaphore.value(), Ok(u64::MAX));
}

pub fn flags_are_kept(subject: &Subject) {
    let create = |flags| {
        let semaphore = subject.device.create_semaphore(0, flags).unwrap();
        assert_eq!(semaphore.flags(), flags);
        Timepoint::new(&semaphore, 1)
    };
    let flags = [
        SemaphoreFlags::HOST_SIGNALLED,
        SemaphoreFlags::DEVICE_LOCAL,
        SemaphoreFlags::SINGLE_PRODUCER,
    ];
    let points = flags.map(create);
    subject.submit(&points[..1], Start(|| Ok(())), &points[1]);
    subject.submit(&points[1..2], Start(|| Ok(())), &points[2]);
    points[0].semaphore.signal(1).unwrap();
    subject.wait(&points[2]).unwrap();
}

pub fn a_wait_times_out(subject: &Subject) {
    let points = [subject.point()];
    for timeout in [Some(Duration::ZERO), MOMENT] {
        let error = subject.device.wait(&points, WaitMode::All, timeout).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
    }
    points[0].semaphore.signal(1).unwrap();
    for timeout in [Some(Duration::ZERO), Some(Duration::MAX), None] {
        subject.device.wait(&points, WaitMode::All, timeout).unwrap();
    }
}

pub fn wait_any_and_wait_all(subject: &Subject) {
    let points = [subject.point(), subject.point(), subject.point()];
    let wait = |mode, timeout| subject.device.wait(&points, mode, timeout);
    assert!(wait(WaitMode::Any, MOMENT).is_err());
    thread::scope(|scope| {
        scope.spawn(|| points[1].semaphore.signal(1).unwrap());
        wait(WaitMode::Any, PATIENCE).unwrap();
        assert!(wait(WaitMode::All, MOMENT).is_err());
        scope.spawn(|| [2, 0].map(|index| points[index].semaphore.signal(7).unwrap()));
        wait(WaitMode::All, PATIENCE).unwrap();
    });
    for mode in [WaitMode::Any, WaitMode::All] {
        subject.device.wait(&[], mode, None).unwrap();
    }
}

pub fn threads_play_ping_pong(subject: &Subject) {
    let semaphore = subject.semaphore();
    let play = |first: u64| {
        for turn in (first..100).step_by(2) {
            subject.wait(&Timepoint::new(&semaphore, turn)).unwrap();
            semaphore.signal(turn + 1).unwrap();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| play(1));
        play(0);
    });
    assert_eq!(semaphore.value(), Ok(100));
}

pub fn failure_is_permanent_and_keeps_the_first_error(subject: &Subject) {
    let (semaphore, first) = (subject.semaphore(), Error::invalid("first"));
    semaphore.signal(3).unwrap();
    semaphore.fail(first.clone());
    semaphore.fail(Error::invalid("second"));
    assert_eq!(semaphore.value(), Err(first.clone()));
    assert_eq!(semaphore.signal(4), Err(first.clone()));
    assert_eq!(subject.wait(&Timepoint::new(&semaphore, 4)), Err(first));
    assert_eq!(subject.wait(&Timepoint::new(&semaphore, 3)), Ok(()));
}

pub fn failure_wakes_every_waiter(subject: &Subject) {
    let (points, error) = ([subject.point(), subject.point()], Error::invalid("lost"));
    thread::scope(|scope| {
        for mode in [WaitMode::Any, WaitMode::All] {
            let (points, error) = (&points, error.clone());
            scope
                .spawn(move || assert_eq!(subject.device.wait(points, mode, PATIENCE), Err(error)));
        }
        assert!(subject.device.wait(&points, WaitMode::Any, MOMENT).is_err());
        points[1].semaphore.fail(error.clone());
    });
}

pub fn listeners_run_in_order_unless_cancelled(subject: &Subject) {
    let (semaphore, (sender, heard)) = (subject.semaphore(), mpsc::channel());
    let tickets = [3, 1, 2, 9, 0].map(|value| {
        let sender = sender.clone();
        semaphore
            .listen(value, Box::new(move |result| sender.send((value, result.is_ok())).unwrap()))
    });
    drop(sender);
    assert_eq!(tickets[4], None);
    semaphore.cancel(tickets[2].unwrap());
    semaphore.signal(5).unwrap();
    semaphore.fail(Error::invalid("lost"));
    assert_eq!(Vec::from_iter(heard), [(0, true), (1, true), (3, true), (9, false)]);
}
