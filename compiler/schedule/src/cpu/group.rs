//! Which tasks a processor runs as one kernel.

use itertools::Itertools;

use super::Machine;
use super::prepare::vectorized;
use super::tiling::{Profile, best_tiling};
use crate::group::{Family, Group, code, flatten};
use crate::nest::Nest;
use crate::task::{Block, Buffers, Task};
use crate::tiling::Tiling;

/// A loop that becomes one kernel earns more code than other kernels.
pub const MOST_LOOP_CODE: u32 = 1200;

impl Family for Machine {
    type Profile = Profile;
    const MOST_CODE: u32 = 500;

    fn copying(self, nest: Nest) -> Task {
        // A masked store would stall the load after it.
        if [3.0, 5.0, 6.0].contains(&nest.points()) {
            Task::Nest(nest.unrolled())
        } else {
            vectorized(nest, self)
        }
    }

    fn profile(self, task: &mut Task, buffers: &Buffers) -> Option<Profile> {
        match task {
            Task::Nest(nest) => Some(Profile::new(nest, buffers, self)),
            _ => flatten_if_small(task, buffers, self).map(Profile::serial),
        }
    }

    fn best_tiling(self, profiles: &[&Profile]) -> (Tiling, f64) {
        best_tiling(profiles, self)
    }

    fn kernel(self, body: Block, profiles: &[Profile], (tiling, time): (Tiling, f64)) -> Group {
        let serial: f64 = profiles.iter().map(|profile| profile.nanoseconds).sum();
        Group { body, tiling, nanoseconds: serial.max(time) as u64, launch: None }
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
    flatten(task, buffers, machine);
    Some(once * task.trips())
}
