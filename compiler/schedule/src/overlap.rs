//! Puts the wait for each collective behind the work that does not need it.

use std::collections::VecDeque;

use ferrule_program::HostCall;
use rustc_hash::FxHashSet;

use crate::task::{Block, Buffer, Task, Use};

/// How many tasks may be passed over. It bounds how much is fetched ahead, and so the memory held.
const WINDOW: usize = 12;

/// Gives each collective its [`HostCall::Await`].
pub fn overlap_collectives(block: &mut Block) {
    let outside_kernels = block.tasks.iter_mut().filter(|task| !matches!(task, Task::Group(_)));
    outside_kernels.flat_map(Task::blocks_mut).for_each(overlap_collectives);
    if block.tasks.iter().all(|task| wait_for(task).is_none()) {
        return;
    }
    let mut pending: VecDeque<Pending> = block.tasks.drain(..).map(Pending::new).collect();
    while !pending.is_empty() {
        let is_ready = |&index: &usize| {
            !matches!(pending[index].task, Task::Host { call: HostCall::Await, .. })
                && pending.range(..index).all(|earlier| !earlier.conflicts(&pending[index]))
        };
        let index = (0..pending.len().min(WINDOW)).find(is_ready).unwrap_or(0);
        let chosen = match wait_for(&pending[index].task) {
            Some(wait) => std::mem::replace(&mut pending[index].task, wait),
            None => pending.remove(index).expect("it is among them").task,
        };
        block.tasks.push(chosen);
    }
}

fn wait_for(task: &Task) -> Option<Task> {
    let Task::Host { call: HostCall::Collective(_), operands, results } = task else { return None };
    Some(Task::Host { call: HostCall::Await, operands: operands.clone(), results: results.clone() })
}

struct Pending {
    task: Task,
    reads: FxHashSet<Buffer>,
    writes: FxHashSet<Buffer>,
    calls_client: bool,
}

impl Pending {
    fn new(task: Task) -> Self {
        let (mut reads, mut writes) = (FxHashSet::default(), FxHashSet::default());
        task.for_each_use(&mut |buffer, kind| {
            if kind == Use::Read { &mut reads } else { &mut writes }.insert(buffer);
        });
        let calls_client = (task.blocks().into_iter().flat_map(Block::all_tasks).chain([&task]))
            .any(|each| matches!(each, Task::Host { call, .. } if !call.is_among_devices()));
        Self { task, reads, writes, calls_client }
    }

    fn conflicts(&self, later: &Self) -> bool {
        !(self.writes.is_disjoint(&later.reads)
            && self.reads.is_disjoint(&later.writes)
            && self.writes.is_disjoint(&later.writes))
            || (self.calls_client && later.calls_client)
    }
}
