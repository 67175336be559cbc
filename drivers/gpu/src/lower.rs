//! Cuts a recording into batches, and the steps that the host takes between them.

use std::sync::Arc;

use ferrule_hal::{Command, HostFunction, HostKind, MemoryPool, Result, Slice, Source};
use ferrule_program::Slot;

use crate::batch::{Item, Straight};
use crate::{Backend, Launch};

/// Loops are unrolled into batches of about this many launches, over which the cost of enqueueing
/// one is spread.
const BATCH_LAUNCHES: u64 = 256;

/// A fill copies from a buffer of its pattern, of at most this size.
const PATTERN_BYTES: usize = 1 << 20;

pub enum Step<B: Backend> {
    Straight(Straight<B>),
    Host { function: Box<dyn HostFunction>, kind: HostKind, arguments: Vec<Slot> },
    Repeat { count: u64, body: Vec<Self> },
    While { condition: Vec<Self>, predicate: Slot, body: Vec<Self> },
    Case { index: Slot, branches: Vec<Vec<Self>> },
}

pub struct Lowering<'a, B> {
    pub backend: &'a B,
    pub memory: &'a Arc<MemoryPool>,
    /// Those of the recording, and then one for each fill.
    pub slots: Vec<Slice>,
}

/// Steps, and the items after them that a later command may still join.
struct List<B: Backend> {
    steps: Vec<Step<B>>,
    open: Vec<Item>,
}

impl<B: Backend> Lowering<'_, B> {
    pub fn steps(&mut self, commands: Vec<Command>) -> Result<Vec<Step<B>>> {
        let list = self.list(commands)?;
        self.finish(list)
    }

    fn list(&mut self, commands: Vec<Command>) -> Result<List<B>> {
        let mut list = List { steps: Vec::new(), open: Vec::new() };
        for command in commands {
            if let Some(step) = self.command(command, &mut list.open)? {
                self.close(&mut list)?;
                list.steps.push(step);
            }
        }
        Ok(list)
    }

    fn close(&self, list: &mut List<B>) -> Result<()> {
        let items = std::mem::take(&mut list.open);
        if !items.is_empty() {
            list.steps.push(Step::Straight(Straight::record(self.backend, items)?));
        }
        Ok(())
    }

    fn finish(&self, mut list: List<B>) -> Result<Vec<Step<B>>> {
        self.close(&mut list).map(|()| list.steps)
    }

    /// Adds to `open`, and gives the step that follows it, if any.
    fn command(&mut self, command: Command, open: &mut Vec<Item>) -> Result<Option<Step<B>>> {
        match command {
            Command::Dispatch(dispatch) if dispatch.workgroups.contains(&0) => {}
            Command::Dispatch(dispatch) => {
                let launch = Launch {
                    executable: dispatch.executable,
                    kernel: dispatch.kernel,
                    workgroups: dispatch.workgroups,
                    bindings: 0..0,
                    constants: dispatch.constants.into(),
                };
                open.push(Item::Launch(launch, dispatch.bindings.iter().map(|b| b.slot).collect()));
            }
            Command::Copy { from, to } => {
                let bytes = self.slots[to.0 as usize].bytes;
                open.extend((bytes > 0).then_some(Item::Copy {
                    from: (from, 0),
                    to: (to, 0),
                    bytes,
                }));
            }
            Command::Fill { target, pattern } => self.fill(target, &pattern, open)?,
            Command::Barrier => open.push(Item::Barrier),
            Command::SignalEvent(event) => open.push(Item::Signal(event)),
            Command::WaitEvent(event) => open.push(Item::Wait(event)),
            Command::Swap(a, b) => open.push(Item::Swap(a, b)),
            Command::Repeat { count, body } => return self.repeat(count, body, open),
            Command::Host { function, kind, arguments } => {
                return Ok(Some(Step::Host { function, kind, arguments }));
            }
            Command::While { condition, predicate, body } => {
                let (condition, body) = (self.steps(condition)?, self.steps(body)?);
                return Ok(Some(Step::While { condition, predicate, body }));
            }
            Command::Case { index, branches } => {
                let branches = branches.into_iter().map(|branch| self.steps(branch));
                return Ok(Some(Step::Case { index, branches: branches.collect::<Result<_>>()? }));
            }
        }
        Ok(None)
    }

    fn repeat(
        &mut self,
        count: u64,
        body: Vec<Command>,
        open: &mut Vec<Item>,
    ) -> Result<Option<Step<B>>> {
        let mut body = self.list(body)?;
        if !body.steps.is_empty() {
            return Ok(Some(Step::Repeat { count, body: self.finish(body)? }));
        }
        body.open.push(Item::Barrier);
        let unrolled = |trips: u64| (0..trips).flat_map(|_| body.open.iter().cloned());
        let is_launch_or_swap = |item: &&Item| item.is_work() || matches!(item, Item::Swap(..));
        let size = body.open.iter().filter(is_launch_or_swap).count().max(1) as u64;
        // After an even number of trips, carries that swap are back at the same addresses.
        let trips = (BATCH_LAUNCHES / size).max(1).next_multiple_of(2);
        open.push(Item::Barrier);
        if count <= trips {
            open.extend(unrolled(count));
            return Ok(None);
        }
        open.extend(unrolled(count % trips));
        let body = Straight::record(self.backend, unrolled(trips).collect())?;
        Ok(Some(Step::Repeat { count: count / trips, body: vec![Step::Straight(body)] }))
    }

    fn fill(&mut self, target: Slot, pattern: &[u8], open: &mut Vec<Item>) -> Result<()> {
        let bytes = self.slots[target.0 as usize].bytes;
        if bytes == 0 {
            return Ok(());
        }
        let tile = pattern.repeat(bytes.min(PATTERN_BYTES) / pattern.len());
        let buffer = self.memory.allocate(tile.len())?;
        // SAFETY: the buffer is new, and of this size.
        unsafe { self.backend.write(buffer.span().address, &tile) }?;
        let from = (Slot(self.slots.len() as u32), 0);
        let source = Source::Direct(Arc::new(buffer));
        self.slots.push(Slice { source, offset: 0, bytes: tile.len() });
        open.extend((0..bytes).step_by(tile.len()).map(|offset| Item::Copy {
            from,
            to: (target, offset),
            bytes: tile.len().min(bytes - offset),
        }));
        Ok(())
    }
}
