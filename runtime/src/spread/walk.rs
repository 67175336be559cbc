//! One device's way through the stages of a run.

use std::sync::Arc;

use ferrule_hal::{
    Error, Invocation, Operation, Result, SemaphoreFlags, Source, Span, Submission, Timepoint,
    Timepoints, Workers,
};
use ferrule_program::{Collective, Route, Slot};

use super::meeting::{Direction, Seat};
use super::part::{Exchange, Part};
use super::stages::{Stage, Stages};
use crate::execute::Memory;
use crate::host::HostContext;
use crate::timeline::Opened;
use crate::{Event, Promise};

/// An operation that goes as far as the next command buffer or the next wait, and then submits
/// itself again.
pub(crate) struct Walk {
    stages: Arc<Stages>,
    memory: Memory,
    host: HostContext,
    seat: Arc<Seat>,
    /// The events whose errors the run takes on, until it starts.
    inputs: Option<Vec<Event>>,
    next: usize,
    /// The trips that are left of each open loop.
    trips: Vec<u64>,
    /// The collectives that have started, each with its result.
    exchanges: Vec<(Slot, Event)>,
    /// The end of the current submission.
    pace: Timepoint,
    done: Promise,
}

impl Walk {
    pub fn begin(
        stages: Arc<Stages>,
        memory: Memory,
        host: HostContext,
        seat: Arc<Seat>,
        opened: Opened,
    ) {
        let Opened { waits, inputs, done } = opened;
        let semaphore =
            match memory.device.hal().create_semaphore(0, SemaphoreFlags::SINGLE_PRODUCER) {
                Ok(semaphore) => semaphore,
                Err(error) => return ferrule_hal::when_settled(waits, |_| done.fulfil(Err(error))),
            };
        let (pace, inputs) = (Timepoint { semaphore, value: 0 }, Some(inputs));
        let (next, trips, exchanges) = Default::default();
        Box::new(Self { stages, memory, host, seat, inputs, next, trips, exchanges, pace, done })
            .submit(waits);
    }

    fn submit(mut self: Box<Self>, waits: Timepoints) {
        self.pace.value += 1;
        let (device, signals) =
            (self.memory.device.clone(), [self.pace.clone()].into_iter().collect());
        device.hal().submit(Submission { waits, operation: self, signals });
    }

    fn bind(&mut self, inputs: &[Event]) -> Result<()> {
        inputs.iter().filter_map(Event::poll).collect::<Result<()>>()?;
        self.memory.bind()?;
        let bindings = &mut self.memory.bindings;
        let arena = bindings[bindings.len() - 1].address;
        let span = |&(offset, bytes)| Span { address: arena + offset as u64, bytes };
        bindings.extend(self.stages.swapped.iter().map(span));
        Ok(())
    }

    fn address(&self, slot: Slot) -> u64 {
        let slice = &self.stages.slots[slot.0 as usize];
        let span = match &slice.source {
            Source::Direct(buffer) => buffer.span(),
            Source::Indirect(entry) => self.memory.bindings[*entry],
        };
        span.address + slice.offset as u64
    }

    fn post(
        &self,
        collective: &Collective,
        [operand, result]: [Slot; 2],
        bytes: usize,
    ) -> Result<Event> {
        let device = &self.memory.device;
        let (promise, event) = device.promise()?;
        let exchange = Exchange::new(device.clone(), promise);
        let part = |direction, slot, Route { peer, part }| {
            let span = Span { address: self.address(slot) + (part * bytes) as u64, bytes };
            (direction, peer, Part { span, exchange: exchange.clone() })
        };
        let sends = collective.sends(self.seat.number).into_iter();
        let receives = collective.receives(self.seat.number).into_iter();
        let sends = sends.map(|route| part(Direction::Send, operand, route));
        let receives = receives.map(|route| part(Direction::Receive, result, route));
        self.seat.post(device, sends.chain(receives).collect());
        Ok(event)
    }

    /// The collective that the next stage waits for, if it does, as an index into `exchanges`.
    fn awaited(&self) -> Option<usize> {
        let &Stage::Await(result) = self.stages.list.get(self.next)? else { return None };
        self.exchanges.iter().position(|&(slot, _)| slot == result)
    }

    /// The run's memory stays until no peer can touch it.
    fn end(self: Box<Self>, result: Result<()>) {
        if let Err(error) = &result {
            self.seat.fail(error);
        }
        let Self { memory, stages, host, seat, exchanges, done, .. } = *self;
        drop(seat);
        let pending =
            exchanges.iter().filter_map(|(_, event)| Some(event.completion()?.point.clone()));
        ferrule_hal::when_settled(pending.collect(), move |_| {
            drop((memory, stages, host));
            done.fulfil(result);
        });
    }
}

impl Operation for Walk {
    fn start(&mut self, _: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        if let Some(inputs) = self.inputs.take() {
            self.bind(&inputs)?;
        }
        while let Some(stage) = self.stages.list.get(self.next) {
            self.next = match *stage {
                Stage::Run(ref commands) => {
                    self.next += 1;
                    // SAFETY: as for any run, and no step touches what a collective is using.
                    return Ok(Some(unsafe {
                        Invocation::new(&**commands, &self.memory.bindings, &self.host)
                    }));
                }
                Stage::Start { ref collective, operand, result, part_bytes } => {
                    let event = self.post(collective, [operand, result], part_bytes)?;
                    self.exchanges.push((result, event));
                    self.next + 1
                }
                Stage::Await(_) => {
                    let index =
                        self.awaited().ok_or_else(|| Error::invalid("a wait has no collective"))?;
                    let Some(outcome) = self.exchanges[index].1.poll() else { return Ok(None) };
                    outcome?;
                    self.exchanges.swap_remove(index);
                    self.next + 1
                }
                Stage::Swap(a, b) => {
                    self.memory.bindings.swap(a, b);
                    self.next + 1
                }
                Stage::Count(count) => {
                    self.trips.push(count);
                    self.next + 1
                }
                Stage::Trip { exit } => match self.trips.pop().and_then(|left| left.checked_sub(1))
                {
                    Some(left) => {
                        self.trips.push(left);
                        self.next + 1
                    }
                    None => exit,
                },
                Stage::Jump(target) => target,
                Stage::Branch { index, bytes, ref targets } => {
                    let mut number = [0; 4];
                    // SAFETY: the slot has that many bytes, and the commands that wrote them have ended.
                    unsafe {
                        self.memory.device.hal().read(self.address(index), &mut number[..bytes])
                    }?;
                    targets[(u32::from_le_bytes(number) as usize).min(targets.len() - 1)]
                }
            };
        }
        Ok(None)
    }

    fn finish(self: Box<Self>, result: Result<()>) -> Result<()> {
        if result.is_err() || self.next == self.stages.list.len() {
            self.end(result);
        } else {
            // Waiting for this submission's own signal keeps a long chain from nesting.
            let awaited = self.awaited().and_then(|index| self.exchanges[index].1.completion());
            let waits = awaited.map(|completion| &completion.point).into_iter().chain([&self.pace]);
            let waits = waits.cloned().collect();
            self.submit(waits);
        }
        Ok(())
    }
}
