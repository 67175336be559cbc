//! Cuts a plan into the command buffers between its collectives.
//!
//! The host steers the loops and branches around a collective. It steers those around a swap too,
//! since a command buffer forgets its swaps when it ends. A slot that is swapped has an entry of
//! its own at the end of the binding table.

use std::sync::Arc;

use ferrule_hal::{Command, CommandBuffer, Result, Slice, Source};
use ferrule_program::{Collective, HostCall, Program, Slot, Step};
use rustc_hash::FxHashMap;

use crate::record::Recorder;

pub(super) enum Stage {
    Run(Arc<dyn CommandBuffer>),
    Start {
        collective: Collective,
        operand: Slot,
        result: Slot,
        part_bytes: usize,
    },
    /// Waits for the collective that has this result.
    Await(Slot),
    /// Exchanges two entries of the binding table.
    Swap(usize, usize),
    /// Opens a loop of that many trips.
    Count(u64),
    /// Uses up a trip of the innermost loop, or closes it and goes to `exit`.
    Trip {
        exit: usize,
    },
    Jump(usize),
    /// Goes to the target that the slot's first bytes name, or to the last.
    Branch {
        index: Slot,
        bytes: usize,
        targets: Vec<usize>,
    },
}

pub(crate) struct Stages {
    pub(super) list: Vec<Stage>,
    pub(super) slots: Vec<Slice>,
    /// Where in the arena each of the binding table's extra entries starts, and its size.
    pub(super) swapped: Vec<(usize, usize)>,
}

impl Stages {
    pub fn are_needed(program: &Program) -> bool {
        program.signature.spread.is_some() && program.plan.steps.iter().any(|s| holds(s, is_shared))
    }

    /// # Safety
    /// The program is valid, and its kernels keep within their bindings.
    pub unsafe fn record(recorder: &mut Recorder, program: &Program) -> Result<Self> {
        let first_extra = program.signature.parameters.len() + program.signature.results.len() + 1;
        let mut stages =
            Self { list: Vec::new(), slots: recorder.slots.clone(), swapped: Vec::new() };
        stages.bind_swapped(&program.plan.steps, first_extra);
        let mut cutter = Cutter { stages, recorder, first_extra };
        cutter.cut(&program.plan.steps)?;
        Ok(cutter.stages)
    }

    fn bind_swapped(&mut self, steps: &[Step], first_extra: usize) {
        for step in steps {
            inner_lists(step).into_iter().for_each(|list| self.bind_swapped(list, first_extra));
            let Step::Swap(a, b) = step else { continue };
            for slot in [a, b] {
                let slice = &mut self.slots[slot.0 as usize];
                if matches!(slice.source, Source::Indirect(entry) if entry < first_extra) {
                    slice.source = Source::Indirect(first_extra + self.swapped.len());
                    self.swapped.push((std::mem::take(&mut slice.offset), slice.bytes));
                }
            }
        }
    }
}

/// Exists only under the promises made to [`Stages::record`].
struct Cutter<'a, 'r> {
    stages: Stages,
    recorder: &'a mut Recorder<'r>,
    first_extra: usize,
}

impl Cutter<'_, '_> {
    fn cut(&mut self, mut steps: &[Step]) -> Result<()> {
        let is_steered = |step: &Step| holds(step, |s| is_shared(s) || matches!(s, Step::Swap(..)));
        while let Some(first) = steps.first() {
            let straight = steps.iter().take_while(|step| !is_steered(step)).count();
            if straight == 0 { self.steer(first) } else { self.run(&steps[..straight]) }?;
            steps = &steps[straight.max(1)..];
        }
        Ok(())
    }

    fn push(&mut self, stage: Stage) -> usize {
        self.stages.list.push(stage);
        self.stages.list.len() - 1
    }

    /// Each command buffer has only its own slots, since a run resolves them all.
    fn run(&mut self, steps: &[Step]) -> Result<()> {
        let (mut commands, mut slots) = (self.recorder.list(steps)?, Vec::new());
        let mut renamed = FxHashMap::default();
        rename(&mut commands, &mut |slot| {
            *slot = *renamed.entry(*slot).or_insert_with(|| {
                slots.push(self.stages.slots[slot.0 as usize].clone());
                Slot(slots.len() as u32 - 1)
            });
        });
        // SAFETY: the slots name the same memory as the valid program's.
        let commands = unsafe { self.recorder.finish(slots, commands) }?;
        self.push(Stage::Run(commands));
        Ok(())
    }

    fn steer(&mut self, step: &Step) -> Result<()> {
        // Stands where a stage will go once its target is known.
        const LATER: Stage = Stage::Jump(0);
        match step {
            Step::Host { call: HostCall::Collective(collective), operands, results } => {
                let part_bytes = operands[0].1.bytes() / collective.parts()[0];
                let (collective, operand, result) =
                    (collective.clone(), operands[0].0, results[0].0);
                self.push(Stage::Start { collective, operand, result, part_bytes });
            }
            Step::Host { results, .. } => _ = self.push(Stage::Await(results[0].0)),
            Step::Swap(a, b) => {
                let [a, b] = [a, b].map(|slot| match self.stages.slots[slot.0 as usize].source {
                    Source::Indirect(entry) if entry >= self.first_extra => entry,
                    _ => unreachable!("a slot that is swapped has its own entry"),
                });
                self.push(Stage::Swap(a, b));
            }
            Step::Repeat { count, body } => {
                self.push(Stage::Count(*count));
                let top = self.push(LATER);
                self.cut(body)?;
                let exit = self.push(Stage::Jump(top)) + 1;
                self.stages.list[top] = Stage::Trip { exit };
            }
            Step::While { condition, predicate, body } => {
                let top = self.stages.list.len();
                self.cut(condition)?;
                let test = self.push(LATER);
                self.cut(body)?;
                let targets = vec![self.push(Stage::Jump(top)) + 1, test + 1];
                self.stages.list[test] = Stage::Branch { index: *predicate, bytes: 1, targets };
            }
            Step::Case { index, branches } => {
                let (test, mut ends) = (self.push(LATER), Vec::new());
                for branch in branches {
                    self.cut(branch)?;
                    ends.push(self.push(LATER));
                }
                let before = std::iter::once(&test).chain(&ends).take(branches.len());
                let (targets, exit) = (before.map(|at| at + 1).collect(), self.stages.list.len());
                self.stages.list[test] = Stage::Branch { index: *index, bytes: 4, targets };
                ends.into_iter().for_each(|end| self.stages.list[end] = Stage::Jump(exit));
            }
            _ => unreachable!("a command buffer holds every other step"),
        }
        Ok(())
    }
}

fn is_shared(step: &Step) -> bool {
    matches!(step, Step::Host { call: HostCall::Collective(_) | HostCall::Await, .. })
}

fn inner_lists(step: &Step) -> Vec<&[Step]> {
    match step {
        Step::Repeat { body, .. } => vec![body],
        Step::While { condition, body, .. } => vec![condition, body],
        Step::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
        _ => Vec::new(),
    }
}

/// Whether a step, or any inside it, passes a test.
fn holds(step: &Step, test: fn(&Step) -> bool) -> bool {
    test(step) || inner_lists(step).into_iter().flatten().any(|inner| holds(inner, test))
}

fn rename(commands: &mut [Command], change: &mut dyn FnMut(&mut Slot)) {
    for command in commands {
        match command {
            Command::Fill { target, .. } => change(target),
            Command::Copy { from: a, to: b } | Command::Swap(a, b) => {
                [a, b].into_iter().for_each(&mut *change)
            }
            Command::Dispatch(dispatch) => {
                dispatch.bindings.iter_mut().for_each(|b| change(&mut b.slot))
            }
            Command::Host { arguments, .. } => arguments.iter_mut().for_each(&mut *change),
            Command::Barrier | Command::SignalEvent(_) | Command::WaitEvent(_) => {}
            Command::Repeat { body, .. } => rename(body, change),
            Command::While { condition, predicate, body } => {
                change(predicate);
                rename(condition, change);
                rename(body, change);
            }
            Command::Case { index, branches } => {
                change(index);
                branches.iter_mut().for_each(|branch| rename(branch, change));
            }
        }
    }
}
