//! Which tasks a GPU runs as one kernel.

use ferrule_graph::ElementType;
use itertools::Itertools;

use super::product::Tile;
use super::profile::Profile;
use super::{Machine, tiling};
use crate::group::{Family, Group, code, flatten};
use crate::nest::{Nest, Store};
use crate::task::{Block, Buffer, Buffers, Task};
use crate::tiling::Tiling;

/// A loop that becomes one kernel saves launches on every trip, and so earns more code.
const MOST_LOOP_CODE: u32 = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The general schedule. The others have a workgroup for each of their own tiles.
    Rows,
    Product(Tile),
    Transpose,
    Attention,
}

/// How a group's kernel runs on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub kind: Kind,
    pub invocations: usize,
    /// The shared memory that is left for the buffers that only this kernel uses.
    pub spare_bytes: usize,
    /// Whether its loops are longer than the device allows.
    pub is_too_long: bool,
}

impl Family for Machine {
    type Profile = Profile;
    const MOST_CODE: u32 = 1200;

    fn is_small(_: Tiling, nanoseconds: f64) -> bool {
        nanoseconds < 2.5 * Self::LAUNCH
    }

    fn copying(self, nest: Nest) -> Task {
        Task::Nest(nest)
    }

    fn profile(self, task: &mut Task, buffers: &Buffers) -> Option<Profile> {
        if let Task::Nest(nest) = task {
            return Some(Profile::of_nest(nest, buffers, self));
        }
        let apart = time_as_launches(task)?;
        if code(task) > MOST_LOOP_CODE {
            return None;
        }
        let mut flat = task.clone();
        flatten(&mut flat, buffers, self);
        for inner in flat.blocks_mut().into_iter().flat_map(|block| &mut block.tasks) {
            if let Task::Swap(a, b) = *inner {
                *inner = Task::Nest(swapping(a, b, buffers.bytes(a)));
            }
        }
        let profile = Profile::new(&flat, buffers);
        (tiling::best(&[&profile], self).nanoseconds <= apart).then(|| {
            *task = flat;
            profile
        })
    }

    fn best_tiling(self, profiles: &[&Profile]) -> (Tiling, f64) {
        let choice = tiling::best(profiles, self);
        (choice.tiling, choice.nanoseconds)
    }

    fn kernel(self, body: Block, profiles: &[Profile], _: (Tiling, f64)) -> Group {
        let choice = tiling::best(&profiles.iter().collect_vec(), self);
        let launch = Launch {
            kind: choice.kind,
            invocations: choice.invocations,
            spare_bytes: match choice.kind {
                Kind::Rows => self.shared_bytes.saturating_sub(2 * choice.staging_bytes),
                _ => 0,
            },
            is_too_long: !self.allows_trips(choice.trips),
        };
        let nanoseconds = choice.nanoseconds as u64;
        Group { body, tiling: choice.tiling, nanoseconds, launch: Some(launch) }
    }
}

/// The time of a loop or a branch that the plan runs, if all in it could be part of a kernel.
fn time_as_launches(task: &Task) -> Option<f64> {
    let asking = match task {
        Task::Repeat { .. } => 0.0,
        Task::While { .. } | Task::Case { .. } => Machine::ROUND_TRIP,
        _ => return None,
    };
    let time = |inner: &Task| match inner {
        Task::Group(group)
            if group.launch?.is_too_long || group.launch?.kind == Kind::Attention =>
        {
            None
        }
        Task::Group(group) => Some(group.nanoseconds as f64),
        Task::Copy(_) => Some(Machine::LAUNCH),
        Task::Swap(..) => Some(0.0),
        _ => None,
    };
    let inner = task.blocks().into_iter().flat_map(|block| &block.tasks);
    Some((inner.map(time).sum::<Option<f64>>()? + asking) * task.trips())
}

/// Exchanges the contents of two buffers.
fn swapping(a: Buffer, b: Buffer, bytes: usize) -> Nest {
    let element = if bytes.is_multiple_of(4) { ElementType::U32 } else { ElementType::U8 };
    let [mut nest, back] =
        [(a, b), (b, a)].map(|(from, to)| Nest::copy(from, to, element, bytes / element.bytes()));
    nest.stores.push(Store { value: nest.terms.len(), ..back.stores[0].clone() });
    nest.terms.extend(back.terms);
    nest
}
