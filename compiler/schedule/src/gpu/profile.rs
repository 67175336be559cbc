//! What tiling needs to know of a task.

use itertools::Itertools;

use super::Machine;
use super::layout::Shape;
use super::product::Product;
use super::storage::{is_uniform, needs_memory, staging_bytes};
use super::tiling::Choice;
use super::transpose::Transpose;
use crate::nest::{Dependence, Nest};
use crate::task::{Buffer, Buffers, Task};
use crate::tiling::{Touch, finest_rows, leading_loops, periodic_rows, touches};

#[derive(Default)]
pub struct Profile {
    pub steps: Vec<Step>,
    /// Whether it holds a loop whose trips are not known.
    pub is_unbounded: bool,
    /// The best of the schedules that need a kernel to themselves.
    pub tuned: Option<Choice>,
}

/// One nest of a task.
pub struct Step {
    pub shape: Shape,
    /// How often it runs in one run of the task.
    pub runs: f64,
    pub touches: Vec<Touch>,
    /// Shared memory for each invocation, through which a team merges its results.
    pub staging_bytes: usize,
    /// What crossing loads fetch and do not use.
    pub wasted_bytes: f64,
    /// For each access, its buffer and the length of the parts of that which its rows divide.
    periods: Vec<(Buffer, usize)>,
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

    pub fn of_nest(nest: &Nest, buffers: &Buffers, machine: Machine) -> Self {
        let (step, dependence) = (Step::new(nest, None, buffers), Dependence::new(nest));
        let bytes = step.touches.iter().map(|touch| touch.bytes).sum();
        let tuned = match nest.fold {
            Some(_) => {
                Product::of(nest, &dependence).and_then(|product| product.best(nest, machine))
            }
            None => {
                Transpose::of(nest, &dependence).and_then(|map| map.choice(nest, bytes, machine))
            }
        };
        Self { steps: vec![step], is_unbounded: false, tuned }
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
        let mut touches = touches(nest, &dependence, buffers);
        touches.iter_mut().for_each(|touch| touch.local_rows = 0);
        let mut periods = Vec::new();
        for access in nest.accesses() {
            let buffer = access.place.buffer;
            let (period, rows) = periodic_rows(nest, access, buffers.bytes(buffer));
            let own = touches.iter_mut().filter(|touch| touch.buffer == buffer);
            own.for_each(|touch| touch.local_rows = num_integer::gcd(touch.local_rows, rows));
            periods.push((buffer, period));
        }
        Self {
            shape: Shape::new(nest, &dependence),
            runs: runs.unwrap_or(1.0),
            touches,
            periods,
            wasted_bytes: Transpose::of(nest, &dependence)
                .map_or(0.0, |map| map.wasted_bytes(nest)),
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
    let touches = touches.collect_vec();
    let periods = steps.iter().flat_map(|step| step.periods.iter().copied()).into_group_map();
    let counts = touches.iter().counts_by(|touch| touch.buffer);
    let agrees = |touch: &&Touch| {
        !touch.is_write || counts[&touch.buffer] == 1 || periods[&touch.buffer].iter().all_equal()
    };
    match touches.iter().all(agrees) {
        true => finest_rows(dividing.map(|step| step.rows), touches.into_iter()).max(1),
        false => 1,
    }
}
