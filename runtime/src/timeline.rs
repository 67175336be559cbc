//! Places work on a device's timelines, and submits it.
//!
//! A timeline's points are reached in order, so on a single one a pending input would hold up
//! unrelated work, and a host call could not wait for work that it submits. Work therefore extends
//! the timeline of something that it waits for anyway, or else takes an idle one.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_hal::{
    Invocation, Operation, Result, SemaphoreFlags, Submission, Timepoint, Timepoints, Workers,
};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::event::Completion;
use crate::{Device, Event, Promise};

/// How many timelines are remembered, so that choosing stays quick with much work pending.
const KEPT_TIMELINES: usize = 8;

/// The last point given out on each timeline, the most recently used at the back.
#[derive(Default)]
pub(crate) struct Timelines(Mutex<VecDeque<Timepoint>>);

impl Timelines {
    fn next_point(&self, device: &Device, waits: &[Timepoint]) -> Result<Timepoint> {
        let mut tips = self.0.lock();
        let is_awaited = |tip: &Timepoint| {
            let same = |wait: &Timepoint| Arc::ptr_eq(&wait.semaphore, &tip.semaphore);
            waits.iter().any(|wait| same(wait) && wait.value == tip.value)
        };
        let is_idle = |tip: &Timepoint| tip.poll() == Some(Ok(()));
        // A timeline that is forgotten while busy lives on in its events.
        if tips.len() > KEPT_TIMELINES {
            tips.pop_front();
        }
        let found = tips.iter().rposition(is_awaited).or_else(|| tips.iter().rposition(is_idle));
        let mut tip = match found.and_then(|index| tips.remove(index)) {
            Some(tip) => tip,
            None => {
                let semaphore =
                    device.hal().create_semaphore(0, SemaphoreFlags::SINGLE_PRODUCER)?;
                Timepoint { semaphore, value: 0 }
            }
        };
        tip.value += 1;
        tips.push_back(tip.clone());
        Ok(tip)
    }
}

/// Collects what a piece of work waits for. Only one exists at a time in the process, so that all
/// tensors agree on the order of their users, and no two can wait for each other.
pub(crate) struct Dependencies {
    waits: Timepoints,
    inputs: SmallVec<[Event; 2]>,
    turn: MutexGuard<'static, ()>,
}

impl Dependencies {
    pub fn begin() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { waits: Timepoints::new(), inputs: SmallVec::new(), turn: TURN.lock() }
    }

    /// The work follows `event`, and takes on its error.
    pub fn require(&mut self, event: &Event) {
        if event.poll() == Some(Ok(())) {
            return;
        }
        // The outputs of one run tend to be passed on side by side.
        let previous = self.inputs.last().and_then(Event::completion);
        if !previous.zip(event.completion()).is_some_and(|(a, b)| Arc::ptr_eq(a, b)) {
            self.inputs.push(event.clone());
            self.follow(event);
        }
    }

    /// The work follows `event`, whether that fails or not.
    pub fn follow(&mut self, event: &Event) {
        let Some(Completion { point, .. }) = event.completion().map(Arc::as_ref) else { return };
        match self.waits.last_mut() {
            Some(last) if Arc::ptr_eq(&last.semaphore, &point.semaphore) => {
                last.value = last.value.max(point.value);
            }
            _ if event.is_ready() => {}
            _ => self.waits.push(point.clone()),
        }
    }

    pub fn schedule(self, device: &Device) -> Result<Scheduled> {
        let point = device.timelines().next_point(device, &self.waits)?;
        Ok(Scheduled { completion: Completion::new(device, point), dependencies: self })
    }
}

/// Work that has its point, and so must be submitted.
#[must_use]
pub(crate) struct Scheduled {
    completion: Arc<Completion>,
    dependencies: Dependencies,
}

impl Scheduled {
    pub fn event(&self) -> Event {
        Event::submitted(self.completion.clone())
    }

    /// For work that takes several submissions, and so ends itself.
    pub fn open(self) -> Opened {
        let Self { completion, dependencies: Dependencies { waits, inputs, .. } } = self;
        Opened { waits, inputs: inputs.into_vec(), done: Promise(completion) }
    }

    /// The work may run before this returns, so the caller must hold no lock.
    pub fn submit(self, work: impl Operation + 'static) {
        let Self { completion, dependencies: Dependencies { waits, inputs, turn } } = self;
        drop(turn);
        let device = completion.device.clone();
        let signals = Timepoints::from_iter([completion.point.clone()]);
        let operation = Box::new(Tracked { work, inputs, completion });
        device.submit(Submission { waits, operation, signals });
    }
}

pub(crate) struct Opened {
    pub waits: Timepoints,
    /// The events whose errors the work takes on.
    pub inputs: Vec<Event>,
    /// To be fulfilled no earlier than the waits are reached.
    pub done: Promise,
}

/// Carries errors from event to event, past the timelines.
struct Tracked<Work> {
    work: Work,
    inputs: SmallVec<[Event; 2]>,
    completion: Arc<Completion>,
}

impl<Work: Operation> Operation for Tracked<Work> {
    fn start(&mut self, workers: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        self.inputs.iter().filter_map(Event::poll).collect::<Result<()>>()?;
        self.work.start(workers)
    }

    fn may_start_early(&self) -> bool {
        self.work.may_start_early()
    }

    fn finish(self: Box<Self>, result: Result<()>) -> Result<()> {
        self.completion.result.get_or_init(|| result);
        Ok(())
    }
}
