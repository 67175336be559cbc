//! What tiling needs to know of a task.

use super::Machine;
use super::layout::Shape;
use super::product::Product;
use super::storage::staging_bytes;
use super::tiling::Choice;
use super::transpose::Transpose;
use crate::nest::{Dependence, Nest};
use crate::rows::Rows;
use crate::task::{Buffers, Task};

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
    pub rows: Rows,
    /// Shared memory for each invocation, through which a team merges its results.
    pub staging_bytes: usize,
    /// What crossing loads fetch and do not use.
    pub wasted_bytes: f64,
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
        let bytes = step.rows.touches.iter().map(|touch| touch.bytes).sum();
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
        Self {
            shape: Shape::new(nest, &dependence),
            runs: runs.unwrap_or(1.0),
            wasted_bytes: Transpose::of(nest, &dependence)
                .map_or(0.0, |map| map.wasted_bytes(nest)),
            staging_bytes: staging_bytes(nest),
            rows: Rows::new(nest, &dependence, runs.is_some(), buffers),
        }
    }
}
