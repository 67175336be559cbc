//! What tiling needs to know of a task.

use itertools::Itertools;

use super::layout::Shape;
use super::storage::{is_uniform, needs_memory, staging_bytes};
use crate::nest::{Dependence, Nest};
use crate::task::{Buffer, Buffers, Task};
use crate::tiling::{Touch, finest_rows, leading_loops, touches};

#[derive(Default)]
pub struct Profile {
    pub steps: Vec<Step>,
    /// Whether it holds a loop whose trips are not known.
    pub is_unbounded: bool,
}

/// One nest of a task.
pub struct Step {
    pub shape: Shape,
    /// How often it runs in one run of the task.
    pub runs: f64,
    pub touches: Vec<Touch>,
    /// Shared memory for each invocation, through which a team merges its results.
    pub staging_bytes: usize,
    rows: usize,
    is_uniform: bool,
    is_repeated: bool,
    /// The buffers that it keeps out of registers.
    in_memory: Vec<Buffer>,
}

impl Profile {
    /// For a task that holds only nests, loops and branches.
    pub fn new(task: &Task, buffers: &Buffers) -> Self {
        let mut profile = Self::default();
        profile.add(task, None, buffers);
        profile
    }

    pub fn of_nest(nest: &Nest, buffers: &Buffers) -> Self {
        Self { steps: vec![Step::new(nest, None, buffers)], is_unbounded: false }
    }

    fn add(&mut self, task: &Task, runs: Option<f64>, buffers: &Buffers) {
        if let Task::Nest(nest) = task {
            return self.steps.push(Step::new(nest, runs, buffers));
        }
        self.is_unbounded |= matches!(task, Task::While { .. });
        let runs = Some(runs.unwrap_or(1.0) * task.trips());
        for inner in task.blocks().into_iter().flat_map(|block| &block.tasks) {
            self.add(inner, runs, buffers);
        }
    }
}

impl Step {
    fn new(nest: &Nest, runs: Option<f64>, buffers: &Buffers) -> Self {
        let dependence = Dependence::new(nest);
        Self {
            shape: Shape::new(nest, &dependence),
            runs: runs.unwrap_or(1.0),
            touches: touches(nest, &dependence, buffers),
            staging_bytes: staging_bytes(nest),
            rows: leading_loops(nest).map(|each| each.1).product(),
            is_uniform: is_uniform(nest),
            is_repeated: runs.is_some(),
            in_memory: needs_memory(nest, |buffer| buffers.bytes(buffer)).collect(),
        }
    }
}

/// The most rows that some nests can be cut into together. Every workgroup computes all that is in
/// registers, so that sets no limit.
pub fn most_rows(steps: &[&Step]) -> usize {
    let in_memory: rustc_hash::FxHashSet<Buffer> =
        steps.iter().flat_map(|step| step.in_memory.iter().copied()).collect();
    let is_in_memory = |touch: &&Touch| in_memory.contains(&touch.buffer);
    let dividing = steps.iter().filter(|step| {
        !step.is_uniform || step.touches.iter().filter(is_in_memory).any(|touch| touch.is_write)
    });
    // A nest in a loop shares its buffers with its own earlier trips.
    let again = steps.iter().filter(|step| step.is_repeated);
    let touches = steps.iter().chain(again).flat_map(|step| &step.touches).filter(is_in_memory);
    finest_rows(dividing.map(|step| step.rows), touches.collect_vec().into_iter()).max(1)
}
