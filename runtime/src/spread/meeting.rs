//! Where the devices of one run find each other.
//!
//! The `n`th part that one device sends to another is the `n`th that the other receives from it.
//! Whichever of the two comes second makes the copy.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_hal::{Error, ErrorKind, Serial, Submission, Timepoints};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::part::{Copies, Part};
use super::remote::Roster;
use crate::timeline::Dependencies;
use crate::{Device, Event};

/// One run of a program on all of its devices.
pub struct Meeting {
    state: Mutex<State>,
    roster: Option<Arc<Roster>>,
}

struct State {
    /// For a sender and a receiver, what one of them has posted and the other has not.
    waiting: FxHashMap<(usize, usize), VecDeque<(Direction, Part)>>,
    /// For each device that will post no more, what those who still wait for it are told.
    departures: Vec<Option<Error>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Send,
    Receive,
}

/// A device's place at a meeting. The others wait for it until it is dropped.
pub struct Seat {
    meeting: Arc<Meeting>,
    pub(super) number: usize,
}

impl Meeting {
    /// It needs a roster if some of the devices are in other processes.
    pub fn new(devices: usize, roster: Option<Arc<Roster>>) -> Arc<Self> {
        let state = State { waiting: FxHashMap::default(), departures: vec![None; devices] };
        Arc::new(Self { state: state.into(), roster })
    }

    /// Each device is to be given its seat once.
    pub fn seat(self: &Arc<Self>, number: usize) -> Arc<Seat> {
        Arc::new(Seat { meeting: self.clone(), number })
    }
}

impl Seat {
    /// Messages between processes pair up by their order alone, so runs that send any take turns.
    pub(crate) fn follow_last_run(&self, device: &Device, dependencies: &mut Dependencies) {
        if self.meeting.roster.is_some() {
            device.last_networked_run().iter().for_each(|last| dependencies.follow(last));
        }
    }

    pub(crate) fn set_last_run(&self, device: &Device, done: &Event) {
        if self.meeting.roster.is_some() {
            *device.last_networked_run() = Some(done.clone());
        }
    }

    /// Tells the peers that this device's run has failed.
    pub(super) fn fail(&self, error: &Error) {
        self.meeting.roster.iter().for_each(|roster| roster.network.close(error));
        self.leave(|| error.clone());
    }

    /// Starts parts on their way to or from peers.
    pub(super) fn post(&self, device: &Device, mut parts: Vec<(Direction, usize, Part)>) {
        if let Some(roster) = &self.meeting.roster {
            roster.post(self.number, parts.extract_if(.., |each| roster.is_remote(each.1)));
        }
        let (mut copies, mut refused) = (Copies(Vec::new()), Vec::new());
        let mut state = self.meeting.state.lock();
        for (direction, peer, part) in parts {
            if let Some(error) = &state.departures[peer] {
                part.fail(error);
                refused.push(part);
                continue;
            }
            let is_send = direction == Direction::Send;
            let pair = if is_send { (self.number, peer) } else { (peer, self.number) };
            let queue = state.waiting.entry(pair).or_default();
            match queue.pop_front_if(|(other, _)| *other != direction) {
                Some((_, other)) => {
                    copies.0.push(if is_send { (part, other) } else { (other, part) })
                }
                None => queue.push_back((direction, part)),
            }
        }
        drop(state);
        if copies.is_brief() {
            copies.run(&Serial);
        } else {
            let (waits, signals) = (Timepoints::new(), Timepoints::new());
            device.hal().submit(Submission { waits, operation: Box::new(copies), signals });
        }
    }

    /// Fails all that waits, now or later, to go to this device or to come from it.
    fn leave(&self, error: impl FnOnce() -> Error) {
        let mut state = self.meeting.state.lock();
        let error = state.departures[self.number].get_or_insert_with(error).clone();
        let is_own =
            |&(from, to): &(usize, usize), _: &mut _| from == self.number || to == self.number;
        let abandoned: Vec<_> =
            state.waiting.extract_if(is_own).flat_map(|(_, queue)| queue).collect();
        drop(state);
        abandoned.into_iter().for_each(|(_, part)| part.fail(&error));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave(|| {
            let message =
                format!("device {} of the program did not join a collective", self.number);
            Error::new(ErrorKind::FailedPrecondition, message)
        });
    }
}
