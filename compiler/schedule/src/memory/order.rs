//! Reorders a block so that more of its results can overwrite the values that they replace.

use rustc_hash::FxHashSet;

use crate::task::{Block, Buffer, Move, Task, Use};

/// How far a task is put off.
const REACH: usize = 48;

#[derive(Default)]
struct Uses {
    reads: FxHashSet<Buffer>,
    writes: FxHashSet<Buffer>,
}

impl Uses {
    fn of(task: &Task) -> Self {
        let mut uses = Self::default();
        task.for_each_use(&mut |buffer, kind| {
            if kind == Use::Read { &mut uses.reads } else { &mut uses.writes }.insert(buffer);
        });
        uses
    }

    fn conflicts(&self, other: &Self) -> bool {
        !(self.writes.is_disjoint(&other.reads)
            && self.reads.is_disjoint(&other.writes)
            && self.writes.is_disjoint(&other.writes))
    }
}

/// Computes each carry of a loop after the last use of its old value, where nothing needs it sooner.
pub(super) fn write_carries_late(block: &mut Block) {
    let mut tasks: Vec<(Uses, Task)> =
        block.tasks.drain(..).map(|task| (Uses::of(&task), task)).collect();
    for Move { from, to } in &block.exits {
        let Some(writer) = tasks.iter().position(|task| task.0.writes.contains(from)) else {
            continue;
        };
        let last_reader = tasks[writer..].iter().rposition(|task| task.0.reads.contains(to));
        let Some(span) = last_reader.filter(|span| (1..REACH).contains(span)) else { continue };
        let stretch = &tasks[writer..=writer + span];
        let mut followers = vec![0];
        for later in 1..=span {
            let follows =
                followers.iter().any(|&earlier| stretch[earlier].0.conflicts(&stretch[later].0));
            followers.extend(follows.then_some(later));
        }
        let may_wait = |&at: &usize| {
            matches!(stretch[at].1, Task::Nest(_) | Task::Copy(_))
                && (at == 0 || !stretch[at].0.reads.contains(to))
        };
        if followers.iter().all(may_wait) {
            for (moved, at) in followers.into_iter().enumerate() {
                tasks[writer + at - moved..=writer + span].rotate_left(1);
            }
        }
    }
    block.tasks = tasks.into_iter().map(|task| task.1).collect();
}
