//! Gathers tasks into kernels: nests that can share tiles, and runs of small work, loops included.

use ferrule_graph::ElementType;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::gpu::Launch;
use crate::nest::Nest;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};
use crate::tiling::Tiling;

/// How many earlier kernels a task may join or pass.
const WINDOW: usize = 12;
const MOST_TASKS: usize = 24;

/// Tasks that run as one kernel. Each workgroup runs them all, in order, on one tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub body: Block,
    pub tiling: Tiling,
    /// A rough time for all tiles on one core.
    pub nanoseconds: u64,
    /// Present in a kernel for a GPU.
    pub launch: Option<Launch>,
}

impl Group {
    /// Whether it holds a loop or a branch.
    pub fn has_blocks(&self) -> bool {
        self.body.tasks.iter().any(|task| !task.blocks().is_empty())
    }
}

/// What the walk asks of a family of schedules.
pub trait Family: Copy {
    /// What tiling needs to know of one task.
    type Profile;
    /// A limit on a kernel's code, in [`Nest::cost`].
    const MOST_CODE: u32;

    /// Whether a kernel is so brief that it may join another with which it shares nothing.
    fn is_small(tiling: Tiling, _nanoseconds: f64) -> bool {
        tiling == Tiling::WHOLE
    }

    /// Makes a nest that only moves data fit to run.
    fn copying(self, nest: Nest) -> Task;

    /// The profile of a task that can be part of a kernel. A loop or a branch is made fit for that
    /// with [`flatten`].
    fn profile(self, task: &mut Task, buffers: &Buffers) -> Option<Self::Profile>;

    /// The fastest tiling of some tasks as one kernel, and its time.
    fn best_tiling(self, profiles: &[&Self::Profile]) -> (Tiling, f64);

    /// The kernel of some tasks, given what [`Self::best_tiling`] found for them.
    fn kernel(self, body: Block, profiles: &[Self::Profile], best: (Tiling, f64)) -> Group;
}

/// Leaves no nest outside a group.
pub fn group<F: Family>(block: &mut Block, buffers: &Buffers, machine: F) {
    let mut stages: Vec<Stage<F>> = Vec::new();
    for mut task in std::mem::take(&mut block.tasks) {
        // A schedule may have made some kernels already.
        if !matches!(task, Task::Group(_)) {
            task.blocks_mut().into_iter().for_each(|inner| group(inner, buffers, machine));
        }
        let stage = Stage::new(task, buffers, machine);
        place(&mut stages, stage, machine);
    }
    block.tasks = stages.into_iter().flat_map(|stage| stage.into_tasks(machine)).collect();
}

/// A kernel that may still grow, or a task that is no kernel.
struct Stage<F: Family> {
    tasks: Vec<Task>,
    /// One for each task of a kernel.
    profiles: Vec<F::Profile>,
    tiling: Tiling,
    time: f64,
    code: u32,
    /// Whether all its tasks are copies, which need no code.
    only_copies: Option<Vec<Move>>,
    reads: FxHashSet<Buffer>,
    writes: FxHashSet<Buffer>,
    has_effects: bool,
}

impl<F: Family> Stage<F> {
    fn new(mut task: Task, buffers: &Buffers, machine: F) -> Self {
        let mut only_copies = None;
        if let Task::Copy(copy) = task {
            only_copies = Some(vec![copy]);
            task = copying_nest(copy, buffers, machine);
        }
        let profile = machine.profile(&mut task, buffers);
        let (tiling, time) = profile
            .as_ref()
            .map_or((Tiling::WHOLE, 0.0), |profile| machine.best_tiling(&[profile]));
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
    fn joined(&self, next: &Self, machine: F) -> Option<(Tiling, f64)> {
        let is_related = self.conflicts(next) || !self.reads.is_disjoint(&next.reads);
        let are_small = [self, next].iter().all(|stage| F::is_small(stage.tiling, stage.time));
        let fits = self.code + next.code <= F::MOST_CODE && self.tasks.len() < MOST_TASKS;
        if self.profiles.is_empty() || !fits || !(is_related || are_small) {
            return None;
        }
        let best = machine.best_tiling(&self.profiles.iter().chain(&next.profiles).collect_vec());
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

    fn into_tasks(self, machine: F) -> Vec<Task> {
        match self.only_copies {
            _ if self.profiles.is_empty() => self.tasks,
            Some(copies) if self.tiling == Tiling::WHOLE => {
                copies.into_iter().map(Task::Copy).collect()
            }
            _ => {
                let body = Block { tasks: self.tasks, exits: Vec::new() };
                vec![Task::Group(machine.kernel(body, &self.profiles, (self.tiling, self.time)))]
            }
        }
    }
}

/// Adds a stage to a recent kernel that it can join, or else to the end.
fn place<F: Family>(stages: &mut Vec<Stage<F>>, new: Stage<F>, machine: F) {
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

pub fn copying_nest(Move { from, to }: Move, buffers: &Buffers, machine: impl Family) -> Task {
    let bytes = buffers.bytes(to);
    let widths = [ElementType::U32, ElementType::U16, ElementType::U8];
    let element = match bytes {
        8 => ElementType::U64,
        _ => widths
            .into_iter()
            .find(|width| bytes.is_multiple_of(width.bytes()))
            .unwrap_or(ElementType::U8),
    };
    machine.copying(Nest::copy(from, to, element, bytes / element.bytes()))
}

/// A rough measure of the code of a task.
pub fn code(task: &Task) -> u32 {
    const OVERHEAD: u32 = 6;
    match task {
        Task::Nest(nest) => OVERHEAD + nest.cost() * if nest.fold.is_some() { 3 } else { 1 },
        _ => OVERHEAD + task.blocks().iter().flat_map(|block| &block.tasks).map(code).sum::<u32>(),
    }
}

/// Undoes the grouping of the blocks of a loop or a branch.
pub fn flatten(task: &mut Task, buffers: &Buffers, machine: impl Family) {
    for block in task.blocks_mut() {
        let unwrap = |inner| match inner {
            Task::Group(group) => group.body.tasks,
            Task::Copy(copy) => vec![copying_nest(copy, buffers, machine)],
            other if other.is_idle() => Vec::new(),
            other => vec![other],
        };
        block.tasks = std::mem::take(&mut block.tasks).into_iter().flat_map(unwrap).collect();
    }
}
