//! A submission whose waits are over, and how `local-sync` runs it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use ferrule_hal::{Result, Submission, catch_panic};

use crate::command_buffer::{CpuCommandBuffer, foreign};
use crate::pool::{Pool, Team};

pub struct Job {
    pub submission: Submission,
    pub waited: Result<()>,
    /// Whether a signal released it, rather than its own submission.
    pub was_held: bool,
}

thread_local! {
    /// Whether this thread is signalling the end of a job. What that releases is put in the
    /// backlog, so that a long chain does not nest.
    static SIGNALLING: Cell<bool> = const { Cell::new(false) };
    static BACKLOG: RefCell<VecDeque<Job>> = const { RefCell::new(VecDeque::new()) };
}

impl Job {
    /// Does the work, leaving the submission to be completed with the result.
    pub fn execute(&mut self, pool: Option<&'static Pool>) -> Result<()> {
        self.waited.clone()?;
        catch_panic(|| {
            let team = Team::new(pool);
            let Some(invocation) = self.submission.operation.start(&team)? else { return Ok(()) };
            let (commands, bindings, context) = invocation.into_parts();
            let commands = (commands as &dyn Any).downcast_ref::<CpuCommandBuffer>();
            let commands = commands.ok_or_else(|| foreign("command buffer"))?;
            // SAFETY: whoever made the invocation vouched for its bindings.
            unsafe { commands.run(bindings, context, &team) }
        })
    }

    pub fn run_here(self) {
        match (SIGNALLING.get(), self.was_held) {
            (true, true) => BACKLOG.with_borrow_mut(|backlog| backlog.push_back(self)),
            (true, false) => self.run_alone(),
            (false, _) => {
                self.run_alone();
                run_backlog();
            }
        }
    }

    fn run_alone(mut self) {
        let outer = SIGNALLING.replace(false);
        let result = self.execute(None);
        SIGNALLING.set(true);
        self.submission.complete(result);
        SIGNALLING.set(outer);
    }
}

pub fn run_backlog() {
    while let Some(job) = BACKLOG.with_borrow_mut(VecDeque::pop_front) {
        job.run_alone();
    }
}
