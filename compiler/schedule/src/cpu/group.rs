//! Gathers tasks into kernels: nests that can share tiles, and runs of small work, loops included.

use ferrule_graph::ElementType;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Machine;
use super::prepare::vectorized;
use super::tiling::{Profile, Tiling, best_tiling};
use crate::nest::Nest;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};

/// How many earlier kernels a task may join or pass.
const WINDOW: usize = 12;
const MOST_TASKS: usize = 24;
/// Limits on a kernel's code, in [`Nest::cost`]: a loop that becomes one kernel earns more.
const MOST_CODE: u32 = 500;
const MOST_LOOP_CODE: u32 = 1200;

/// Tasks that run as one kernel. Each workgroup runs them all, in order, on one tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub body: Block,
    pub tiling: Tiling,
    /// A rough time for all tiles on one core.
    pub nanoseconds: u64,
}

/// Leaves no nest outside a group.
pub fn group(block: &mut Block, buffers: &Buffers, machine: Machine) {
    let mut stages: Vec<Stage> = Vec::new();
    for mut task in std::mem::take(&mut block.tasks) {
        task.blocks_mut().into_iter().for_each(|inner| group(inner, buffers, machine));
        let stage = Stage::new(task, buffers, machine);
        place(&mut stages, stage, machine);
    }
    block.tasks = stages.into_iter().flat_map(Stage::into_tasks).collect();
}

/// A kernel that may still grow, or a task that is no kernel.
struct Stage {
    tasks: Vec<Task>,
    /// One for each task of a kernel.
    profiles: Vec<Profile>,
    tiling: Tiling,
    time: f64,
    code: u32,
    /// Whether all its tasks are copies, which need no code.
    only_copies: Option<Vec<Move>>,
    reads: FxHashSet<Buffer>,
    writes: FxHashSet<Buffer>,
    has_effects: bool,
}

impl Stage {
    fn new(mut task: Task, buffers: &Buffers, machine: Machine) -> Self {
        let mut only_copies = None;
        if let Task::Copy(copy) = task {
            only_copies = Some(vec![copy]);
            task = copying_nest(copy, buffers, machine);
        }
        let profile = match &task {
            Task::Nest(nest) => Some(Profile::new(nest, buffers, machine)),
            _ => flatten_if_small(&mut task, buffers, machine).map(Profile::serial),
        };
        let (tiling, time) = profile
            .as_ref()
            .map_or((Tiling::WHOLE, 0.0), |profile| best_tiling(&[profile], machine));
        let (mut reads, mut writes) = (FxHashSet::default(), FxHashSet::default());
        task.for_each_use(&mut |buffer, kind| {
            if kind == Use::Read { &mut reads } else { &mut writes }.extend([buffer])
        });
        let inner = task.blocks().into_iter().flat_map(Block::all_tasks);
        let has_effects = inner.chain([&task]).any(|each| matches!(each, Task::Host { .. }));
        let (code, profiles) = (code(&task), profile.into_iter().collect());
        Self {
            tasks: vec![task],
            profiles,
            tiling,
            time,
            code,
            only_copies,
            reads,
            writes,
            has_effects,
        }
    }

    fn conflicts(&self, other: &Self) -> bool {
        let meets = |a: &FxHashSet<Buffer>, b| !a.is_disjoint(b);
        meets(&self.writes, &other.reads)
            || meets(&self.reads, &other.writes)
            || meets(&self.writes, &other.writes)
            || (self.has_effects && other.has_effects)
    }

    /// The tiling and the time of the two as one kernel, if that is no slower.
    fn joined(&self, next: &Self, machine: Machine) -> Option<(Tiling, f64)> {
        let is_related = self.conflicts(next) || !self.reads.is_disjoint(&next.reads);
        let are_small = self.tiling == Tiling::WHOLE && next.tiling == Tiling::WHOLE;
        let fits = self.code + next.code <= MOST_CODE && self.tasks.len() < MOST_TASKS;
        if self.profiles.is_empty() || !fits || !(is_related || are_small) {
            return None;
        }
        let best = best_tiling(&self.profiles.iter().chain(&next.profiles).collect_vec(), machine);
        (best.1 <= self.time + next.time).then_some(best)
    }

    fn absorb(&mut self, next: Self, (tiling, time): (Tiling, f64)) {
        self.tasks.extend(next.tasks);
        self.profiles.extend(next.profiles);
        (self.tiling, self.time, self.code) = (tiling, time, self.code + next.code);
        self.only_copies =
            self.only_copies.take().zip(next.only_copies).map(|(a, b)| [a, b].concat());
        self.reads.extend(next.reads);
        self.writes.extend(next.writes);
    }

    fn into_tasks(self) -> Vec<Task> {
        match self.only_copies {
            _ if self.profiles.is_empty() => self.tasks,
            Some(copies) if self.tiling == Tiling::WHOLE => {
                copies.into_iter().map(Task::Copy).collect()
            }
            _ => {
                let serial: f64 = self.profiles.iter().map(|profile| profile.nanoseconds).sum();
                let body = Block { tasks: self.tasks, exits: Vec::new() };
                let nanoseconds = serial.max(self.time) as u64;
                vec![Task::Group(Group { body, tiling: self.tiling, nanoseconds })]
            }
        }
    }
}

/// Adds a stage to a recent kernel that it can join, or else to the end.
fn place(stages: &mut Vec<Stage>, new: Stage, machine: Machine) {
    let recent = (stages.len().saturating_sub(WINDOW)..stages.len())
        .rev()
        .filter(|_| !new.profiles.is_empty());
    let (related, others): (Vec<_>, Vec<_>) = recent.partition(|&at| stages[at].conflicts(&new));
    for at in related.into_iter().chain(others) {
        // The stages that must stay after the kernel; the new task cannot pass them if it needs them.
        let mut followers = vec![at];
        for later in at + 1..stages.len() {
            if followers.iter().any(|&earlier| stages[earlier].conflicts(&stages[later])) {
                followers.push(later);
            }
        }
        if followers[1..].iter().any(|&later| stages[later].conflicts(&new)) {
            continue;
        }
        let Some(joined) = stages[at].joined(&new, machine) else { continue };
        let must_wait = stages[at + 1..].iter().any(|later| later.conflicts(&new));
        stages[at].absorb(new, joined);
        if must_wait {
            let reordered =
                stages.drain(at..).zip(at..).sorted_by_key(|(_, old)| followers.contains(old));
            stages.extend(reordered.map(|(stage, _)| stage));
        }
        return;
    }
    stages.push(new);
}

fn copying_nest(Move { from, to }: Move, buffers: &Buffers, machine: Machine) -> Task {
    let bytes = buffers.bytes(to);
    let widths = [ElementType::U32, ElementType::U16, ElementType::U8];
    let element = match bytes {
        8 => ElementType::U64,
        _ => widths
            .into_iter()
            .find(|width| bytes.is_multiple_of(width.bytes()))
            .unwrap_or(ElementType::U8),
    };
    vectorized(Nest::copy(from, to, element, bytes / element.bytes()), machine)
}

/// A rough measure of the code of a task.
pub fn code(task: &Task) -> u32 {
    const OVERHEAD: u32 = 6;
    match task {
        Task::Nest(nest) => OVERHEAD + nest.cost() * if nest.fold.is_some() { 3 } else { 1 },
        _ => OVERHEAD + task.blocks().iter().flat_map(|block| &block.tasks).map(code).sum::<u32>(),
    }
}

/// Makes a loop or a branch fit to be part of one kernel, if its blocks hold only a little serial
/// work, and gives its time.
fn flatten_if_small(task: &mut Task, buffers: &Buffers, machine: Machine) -> Option<f64> {
    let inner = task.blocks().into_iter().flat_map(|block| &block.tasks).collect_vec();
    let time = |inner: &&Task| match inner {
        Task::Group(group) if group.tiling == Tiling::WHOLE => Some(group.nanoseconds as f64),
        Task::Copy(_) => Some(5.0),
        _ => None,
    };
    let once: f64 = inner.iter().map(time).sum::<Option<f64>>()?;
    if task.blocks().is_empty() || code(task) > MOST_LOOP_CODE {
        return None;
    }
    for block in task.blocks_mut() {
        let unwrap = |inner| match inner {
            Task::Group(group) => group.body.tasks,
            Task::Copy(copy) => vec![copying_nest(copy, buffers, machine)],
            other => vec![other],
        };
        block.tasks = std::mem::take(&mut block.tasks).into_iter().flat_map(unwrap).collect();
    }
    Some(once * task.trips())
}
