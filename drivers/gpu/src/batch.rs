//! Straight-line commands, with their swaps worked out ahead of time.

use std::collections::HashMap;

use ferrule_hal::{Event, Result};
use ferrule_program::Slot;

use crate::{Backend, Launch, Work};

/// A slot, and a count of bytes into it.
pub type Operand = (Slot, usize);

/// A command that needs nothing from the host.
#[derive(Clone)]
pub enum Item {
    /// The launch's own range of bindings is set once it has a place in a batch.
    Launch(Launch, Vec<Slot>),
    Copy {
        from: Operand,
        to: Operand,
        bytes: usize,
    },
    Barrier,
    Signal(Event),
    Wait(Event),
    Swap(Slot, Slot),
}

impl Item {
    pub fn is_work(&self) -> bool {
        matches!(self, Self::Launch(..) | Self::Copy { .. })
    }
}

pub struct Straight<B: Backend> {
    /// Absent if there are only swaps.
    pub batch: Option<B::Batch>,
    /// The batch's addresses, by what the slots name when it starts.
    pub operands: Vec<Operand>,
    pub launches: u64,
    /// Afterwards, the first slot of each pair names what the second did before.
    pub renames: Vec<(Slot, Slot)>,
}

impl<B: Backend> Straight<B> {
    pub fn record(backend: &B, items: Vec<Item>) -> Result<Self> {
        let launches = items.iter().filter(|item| item.is_work()).count() as u64;
        let mut draft = Draft::default();
        items.into_iter().for_each(|item| draft.add(item));
        let Draft { mut work, operands, renames, .. } = draft;
        work.pop_if(|last| matches!(last, Work::Barrier));
        let batch = (launches > 0).then(|| backend.record(work, operands.len())).transpose()?;
        let renames = renames.into_iter().filter(|(slot, source)| slot != source).collect();
        Ok(Self { batch, operands, launches, renames })
    }
}

#[derive(Default)]
struct Draft {
    work: Vec<Work>,
    operands: Vec<Operand>,
    renames: HashMap<Slot, Slot>,
    /// The number of each event's last signal.
    events: HashMap<Event, usize>,
    signals: usize,
}

impl Draft {
    fn add(&mut self, item: Item) {
        match item {
            Item::Launch(launch, slots) => {
                let first = self.operands.len();
                slots.into_iter().for_each(|slot| _ = self.address((slot, 0)));
                let bindings = first..self.operands.len();
                self.work.push(Work::Launch(Launch { bindings, ..launch }));
            }
            Item::Copy { from, to, bytes } => {
                let (from, to) = (self.address(from), self.address(to));
                self.work.push(Work::Copy { from, to, bytes });
            }
            Item::Barrier => self.barrier(),
            Item::Signal(event) => {
                self.events.insert(event, self.signals);
                self.work.push(Work::Signal(self.signals));
                self.signals += 1;
            }
            // An earlier batch has ended, with all that it signalled.
            Item::Wait(event) => self.work.extend(self.events.get(&event).copied().map(Work::Wait)),
            Item::Swap(a, b) => {
                let exchanged = [(a, self.source(b)), (b, self.source(a))];
                self.renames.extend(exchanged);
                self.barrier();
            }
        }
    }

    fn barrier(&mut self) {
        if !matches!(self.work.last(), None | Some(Work::Barrier)) {
            self.work.push(Work::Barrier);
        }
    }

    fn source(&self, slot: Slot) -> Slot {
        self.renames.get(&slot).copied().unwrap_or(slot)
    }

    fn address(&mut self, (slot, offset): Operand) -> usize {
        self.operands.push((self.source(slot), offset));
        self.operands.len() - 1
    }
}
