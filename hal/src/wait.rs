//! Waiting for several timepoints, which may belong to different devices.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, Timepoint, Timepoints};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    Any,
    All,
}

/// Sleeps until any or all of `points` are reached, one fails, or the timeout passes.
pub fn wait(points: &[Timepoint], mode: WaitMode, timeout: Option<Duration>) -> Result<()> {
    let needed = match mode {
        WaitMode::Any => points.len().min(1),
        WaitMode::All => points.len(),
    };
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (sender, receiver) = mpsc::sync_channel(points.len());
    let listen = |point: &Timepoint| {
        let sender = sender.clone();
        // The wait may be over by the time that this is sent.
        point.semaphore.listen(point.value, Box::new(move |result| _ = sender.send(result)))
    };
    let tickets: Vec<_> = points.iter().map(listen).collect();
    let result = (0..needed).try_for_each(|_| {
        let left = deadline.map_or(Duration::MAX, |at| at.duration_since(Instant::now()));
        receiver
            .recv_timeout(left)
            .map_err(|_| Error::new(ErrorKind::DeadlineExceeded, "the wait timed out"))?
    });
    for (point, ticket) in points.iter().zip(tickets) {
        if let Some(ticket) = ticket {
            point.semaphore.cancel(ticket);
        }
    }
    result
}

/// Calls `then` once each of `points` is reached or has failed, with one of the errors if any.
pub fn when_settled(points: Timepoints, then: impl FnOnce(Result<()>) + Send + 'static) {
    settle(points, Ok(()), then);
}

fn settle(
    mut points: Timepoints,
    mut so_far: Result<()>,
    then: impl FnOnce(Result<()>) + Send + 'static,
) {
    while let Some(point) = points.pop() {
        let Some(result) = point.poll() else {
            let resume = move |result| settle(points, so_far.and(result), then);
            point.semaphore.listen(point.value, Box::new(resume));
            return;
        };
        so_far = so_far.and(result);
    }
    then(so_far);
}
