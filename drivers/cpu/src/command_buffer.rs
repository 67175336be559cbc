//! Turns a recording into steps that need no further decisions when they run.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ferrule_hal::{
    Command, CommandBuffer, Dispatch, Error, HostFunction, HostKind, Result, Slice, Span,
    ValidRecording, catch_panic,
};
use ferrule_program::Slot;

use crate::code::{CpuExecutable, Kernel};
use crate::pool::{Pool, Team};
use crate::walk;

/// Below this, a fork and a join cost more than they save.
pub const PARALLEL_NANOSECONDS: u64 = 2_500;

/// Below this, a run is over before handing it to a worker, and waking its waiter, would pay.
const BRIEF_NANOSECONDS: u64 = 200_000;

/// A run whose length depends on data may be far longer than the last. It counts as brief only if
/// a single pass through it is this light.
const LIGHT_PASS_NANOSECONDS: u64 = 30_000;

/// A rough rate of filling and copying on one core.
const BYTES_PER_NANOSECOND: usize = 32;

pub enum Step {
    Launch(Launch),
    Fill { target: Slot, bytes: usize, pattern: [u8; 8] },
    Copy { from: Slot, to: Slot, bytes: usize },
    Host { function: Box<dyn HostFunction>, kind: HostKind, arguments: Box<[Slot]> },
    Swap(Slot, Slot),
    Repeat { count: u64, body: Vec<Step> },
    While { condition: Vec<Step>, predicate: Slot, body: Vec<Step> },
    Case { index: Slot, branches: Vec<Vec<Step>> },
}

pub struct Launch {
    pub kernel: Kernel,
    pub workgroups: u64,
    pub bindings: Box<[Slot]>,
    pub constants: Box<[u64]>,
    pub scratch_bytes: usize,
    pub nanoseconds: u64,
    pub is_parallel: bool,
}

/// The most that any one step needs.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub arguments: usize,
    pub scratch_bytes: usize,
}

pub struct CpuCommandBuffer {
    recording: ValidRecording,
    steps: Vec<Step>,
    needs: Needs,
    pool: Option<&'static Pool>,
    may_be_brief: bool,
    /// An estimate at first, and then the length of the last run.
    expected_nanoseconds: AtomicU64,
}

impl CpuCommandBuffer {
    pub fn new(mut recording: ValidRecording, pool: Option<&'static Pool>) -> Result<Self> {
        let commands = recording.take_commands();
        let threads = pool.map_or(1, Pool::threads) as u64;
        let slots = &recording.recording().slots;
        let mut lowering = Lowering { slots, threads, ..Lowering::default() };
        let steps = lowering.list(commands)?;
        let Lowering { needs, blocks, branches, loops, .. } = lowering;
        let is_steady = !(branches || loops) || estimate(&steps, 1) < LIGHT_PASS_NANOSECONDS;
        let expected = if loops { u64::MAX } else { estimate(&steps, threads) };
        Ok(Self {
            recording,
            steps,
            needs,
            pool,
            may_be_brief: is_steady && !blocks,
            expected_nanoseconds: expected.into(),
        })
    }

    /// # Safety
    /// As for [`ferrule_hal::Invocation::new`].
    pub unsafe fn run(&self, bindings: &[Span], context: &dyn Any, team: &Team) -> Result<()> {
        self.recording.check_bindings(bindings)?;
        let (slots, start) = (&self.recording.recording().slots, Instant::now());
        // SAFETY: the recording is valid and the bindings fit it; the caller vouches for the rest.
        unsafe { walk::run(&self.steps, self.needs, slots, bindings, context, team) }?;
        self.expected_nanoseconds.store(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        Ok(())
    }
}

impl CommandBuffer for CpuCommandBuffer {
    fn is_brief(&self) -> bool {
        self.may_be_brief && self.expected_nanoseconds.load(Ordering::Relaxed) < BRIEF_NANOSECONDS
    }

    unsafe fn run_now(&self, bindings: &[Span]) -> Result<()> {
        crate::fork::check()?;
        // SAFETY: the caller's promise.
        catch_panic(|| unsafe { self.run(bindings, &(), &Team::new(self.pool)) })
    }
}

#[derive(Default)]
struct Lowering<'a> {
    slots: &'a [Slice],
    threads: u64,
    needs: Needs,
    blocks: bool,
    branches: bool,
    loops: bool,
}

impl Lowering<'_> {
    fn list(&mut self, commands: Vec<Command>) -> Result<Vec<Step>> {
        commands.into_iter().filter_map(|command| self.step(command).transpose()).collect()
    }

    fn step(&mut self, command: Command) -> Result<Option<Step>> {
        let bytes = |slot: Slot| self.slots[slot.0 as usize].bytes;
        Ok(Some(match command {
            // Each step ends before the next begins, which satisfies any ordering.
            Command::Barrier | Command::SignalEvent(_) | Command::WaitEvent(_) => return Ok(None),
            Command::Dispatch(dispatch) => Step::Launch(self.launch(dispatch)?),
            Command::Fill { target, pattern } => {
                let pattern = std::array::from_fn(|index| pattern[index % pattern.len()]);
                Step::Fill { target, bytes: bytes(target), pattern }
            }
            Command::Copy { from, to } => Step::Copy { from, to, bytes: bytes(to) },
            Command::Host { function, kind, arguments } => {
                self.blocks |= kind == HostKind::Blocking;
                self.needs.arguments = self.needs.arguments.max(arguments.len());
                Step::Host { function, kind, arguments: arguments.into() }
            }
            Command::Swap(a, b) => Step::Swap(a, b),
            Command::Repeat { count, body } => Step::Repeat { count, body: self.list(body)? },
            Command::While { condition, predicate, body } => {
                self.loops = true;
                Step::While { condition: self.list(condition)?, predicate, body: self.list(body)? }
            }
            Command::Case { index, branches } => {
                self.branches = true;
                let branches = branches.into_iter().map(|branch| self.list(branch));
                Step::Case { index, branches: branches.collect::<Result<_>>()? }
            }
        }))
    }

    fn launch(&mut self, dispatch: Dispatch) -> Result<Launch> {
        let executable = (&*dispatch.executable as &dyn Any).downcast_ref::<CpuExecutable>();
        let workgroups = dispatch.workgroups.map(u64::from).iter().product();
        let Dispatch { scratch_bytes, nanoseconds, .. } = dispatch;
        self.needs.arguments = self.needs.arguments.max(dispatch.bindings.len());
        self.needs.scratch_bytes = self.needs.scratch_bytes.max(scratch_bytes);
        Ok(Launch {
            kernel: executable.ok_or_else(|| foreign("executable"))?.kernel(dispatch.kernel),
            workgroups,
            bindings: dispatch.bindings.iter().map(|binding| binding.slot).collect(),
            constants: dispatch.constants.into(),
            scratch_bytes,
            nanoseconds,
            is_parallel: self.threads > 1 && workgroups > 1 && nanoseconds >= PARALLEL_NANOSECONDS,
        })
    }
}

/// The time for one pass, with the longest branch of each case.
fn estimate(steps: &[Step], threads: u64) -> u64 {
    let of_step = |step: &Step| match step {
        Step::Launch(launch) if launch.is_parallel => {
            launch.nanoseconds / threads.min(launch.workgroups)
        }
        Step::Launch(launch) => launch.nanoseconds,
        Step::Fill { bytes, .. } | Step::Copy { bytes, .. } => transfer_nanoseconds(*bytes),
        Step::Host { kind: HostKind::Compute { nanoseconds }, .. } => *nanoseconds,
        Step::Host { .. } | Step::Swap(..) => 0,
        Step::Repeat { count, body } => estimate(body, threads).max(1).saturating_mul(*count),
        Step::While { condition, body, .. } => {
            estimate(condition, threads).saturating_add(estimate(body, threads))
        }
        Step::Case { branches, .. } => {
            branches.iter().map(|branch| estimate(branch, threads)).max().unwrap_or(0)
        }
    };
    steps.iter().map(of_step).fold(0, u64::saturating_add)
}

pub fn transfer_nanoseconds(bytes: usize) -> u64 {
    (bytes / BYTES_PER_NANOSECOND) as u64
}

pub fn foreign(what: &str) -> Error {
    Error::invalid(format!("the {what} belongs to another driver"))
}
