//! A line of submissions to an engine, with a timeline semaphore that counts them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk;
use ferrule_hal::Result;
use parking_lot::Mutex;

use crate::commands::{CommandPool, Commands};
use crate::context::{Context, Engine};

pub struct Queue {
    /// For commands that run once.
    pub pool: Arc<CommandPool>,
    timeline: vk::Semaphore,
    /// The host has seen the timeline get this far.
    reached: AtomicU64,
    state: Mutex<State>,
    engine: Arc<Engine>,
    context: Arc<Context>,
}

#[derive(Default)]
struct State {
    submitted: u64,
    /// Each submission's value, and what must live until then.
    pending: VecDeque<(u64, Box<dyn Send>)>,
}

impl Queue {
    pub fn new(context: &Arc<Context>, engine: &Arc<Engine>) -> Result<Self> {
        let pool = CommandPool::new(context, engine.family)?;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device has timeline semaphores.
        let timeline = context.check(unsafe { context.device.create_semaphore(&info, None) })?;
        let (engine, context) = (engine.clone(), context.clone());
        Ok(Self { pool, timeline, reached: 0.into(), state: Mutex::default(), engine, context })
    }

    pub fn reached(&self) -> u64 {
        self.reached.load(Ordering::Acquire)
    }

    /// Runs commands once another queue's timeline has a value. Gives the value that this one's
    /// takes when they have ended, and holds them and `used` until then.
    ///
    /// # Safety
    /// All else that the commands use lives until then.
    pub unsafe fn submit(
        &self,
        (other, other_value): (&Self, u64),
        commands: Vec<Arc<Commands>>,
        used: impl Send + 'static,
    ) -> Result<u64> {
        let buffers: Vec<_> = commands.iter().map(|commands| commands.raw).collect();
        let (waits, wait_values) = ([other.timeline], [other_value]);
        let stages = [vk::PipelineStageFlags::ALL_COMMANDS];
        let mut state = self.state.lock();
        let (signals, value) = ([self.timeline], [state.submitted + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&value);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(&buffers)
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: the queue is locked; the caller vouches for the rest.
        let submitted = unsafe {
            self.context.device.queue_submit(*self.engine.raw.lock(), &[info], vk::Fence::null())
        };
        self.context.check(submitted)?;
        state.submitted = value[0];
        state.pending.push_back((value[0], Box::new((commands, used))));
        Ok(value[0])
    }

    pub fn wait(&self, value: u64) -> Result<()> {
        if value > self.reached() {
            let (timelines, values) = ([self.timeline], [value]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&timelines).values(&values);
            // SAFETY: the semaphore is alive.
            self.context.check(unsafe { self.context.device.wait_semaphores(&info, u64::MAX) })?;
            self.retire(value);
        }
        // A wait may succeed on a lost device, whose memory then holds anything.
        self.context.health()
    }

    /// Lets go of what the submissions that have ended used.
    pub fn poll(&self) -> Result<()> {
        // SAFETY: the semaphore is alive.
        let value = unsafe { self.context.device.get_semaphore_counter_value(self.timeline) };
        self.context.check(value).map(|value| self.retire(value))
    }

    fn retire(&self, value: u64) {
        self.reached.fetch_max(value, Ordering::Release);
        let mut state = self.state.lock();
        let count = state.pending.partition_point(|(at, _)| *at <= value);
        let ended: Vec<_> = state.pending.drain(..count).collect();
        drop(state);
        drop(ended);
    }

    /// Waits for all that was submitted, as must be done before any semaphore is destroyed.
    pub fn finish(&self) {
        self.context.release(|device| {
            // SAFETY: the queue is locked.
            unsafe { device.queue_wait_idle(*self.engine.raw.lock()) }.ok();
        });
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.finish();
        // SAFETY: nothing is left to signal it or to wait for it.
        self.context.release(|device| unsafe { device.destroy_semaphore(self.timeline, None) });
    }
}
