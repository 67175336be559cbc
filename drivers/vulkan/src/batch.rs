//! Straight-line work as command buffers that are replayed.
//!
//! A dispatch reads its addresses from the batch's table, but a copy names its buffers. A part of
//! a batch that holds copies is therefore recorded again whenever they are new to it.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use ferrule_gpu::{Launch, Work};
use ferrule_hal::{Error, Result};
use parking_lot::Mutex;

use crate::buffer::Buffer;
use crate::commands::{CommandPool, Commands, Encoder};
use crate::context::Context;
use crate::memory::{Heaps, Place};
use crate::pipeline::{Pipeline, VulkanExecutable};
use crate::transfer::Queues;

/// This much work without a copy is worth a command buffer of its own.
const LONG_STRETCH: usize = 32;
/// A program that feeds on its own outputs goes round a few sets of buffers.
const RECORDINGS_KEPT: usize = 4;
/// The limits that every device allows, along each axis of a grid and in an update of a buffer.
const GRID_SIDE: u64 = 65_535;
const UPDATE_BYTES: usize = 65_536;

pub struct Batch {
    work: Vec<Work>,
    events: Vec<vk::Event>,
    /// The addresses, and then each launch's constants.
    table: Buffer,
    state: Mutex<State>,
    context: Arc<Context>,
}

struct State {
    /// What the table holds once the queue has caught up, if `is_written`.
    words: Vec<u64>,
    is_written: bool,
    parts: Vec<Part>,
}

struct Part {
    work: Range<usize>,
    /// Where in the table the constants of its first launch are.
    first_constant: usize,
    /// The newest is last.
    recordings: Vec<(Places, Arc<Commands>)>,
}

/// The buffer's serial, and the offset, of each place that a part copies from or to.
type Places = Vec<(u64, u64)>;

fn constants(work: &[Work]) -> impl Iterator<Item = u64> {
    let each = work.iter().flat_map(|work| match work {
        Work::Launch(launch) => &*launch.constants,
        _ => &[],
    });
    each.copied()
}

fn pipeline(launch: &Launch) -> Option<&Pipeline> {
    let executable = (&*launch.executable as &dyn Any).downcast_ref::<VulkanExecutable>()?;
    Some(&executable.pipelines[launch.kernel])
}

fn workgroups(launch: &Launch) -> u64 {
    launch.workgroups.map(u64::from).iter().product()
}

/// Sets the long stretches without a copy apart from the rest.
fn split(work: &[Work]) -> Vec<Range<usize>> {
    let (mut cuts, mut start) = (vec![0], 0);
    for stretch in work.split(|work| matches!(work, Work::Copy { .. })) {
        if stretch.len() >= LONG_STRETCH {
            cuts.extend([start, start + stretch.len()]);
        }
        start += stretch.len() + 1;
    }
    cuts.push(work.len());
    cuts.dedup();
    cuts.windows(2).map(|ends| ends[0]..ends[1]).collect()
}

impl Batch {
    pub fn new(
        context: &Arc<Context>,
        heaps: &Heaps,
        work: Vec<Work>,
        addresses: usize,
    ) -> Result<Self> {
        let words: Vec<u64> = std::iter::repeat_n(0, addresses).chain(constants(&work)).collect();
        let mut next_constant = addresses;
        let parts = split(&work).into_iter().map(|range| {
            let first_constant = next_constant;
            next_constant += constants(&work[range.clone()]).count();
            Part { work: range, first_constant, recordings: Vec::new() }
        });
        let table = heaps.device_buffer(size_of_val(&words[..]).max(1))?;
        let state = Mutex::new(State { words, is_written: false, parts: parts.collect() });
        let mut batch = Self { work, events: Vec::new(), table, state, context: context.clone() };
        for work in &batch.work {
            match work {
                Work::Launch(launch) if workgroups(launch) > GRID_SIDE.pow(3) => {
                    return Err(Error::invalid("a grid has too many workgroups for Vulkan"));
                }
                Work::Launch(launch)
                    if !pipeline(launch)
                        .is_some_and(|it| Arc::ptr_eq(&it.layout.context, context)) =>
                {
                    return Err(Error::invalid("the executable belongs to another device"));
                }
                Work::Signal(_) => {
                    // SAFETY: the call has no preconditions.
                    let event = unsafe { context.device.create_event(&Default::default(), None) };
                    batch.events.push(context.check(event)?);
                }
                _ => {}
            }
        }
        Ok(batch)
    }

    /// # Safety
    /// As for [`ferrule_gpu::Backend::enqueue`].
    pub unsafe fn enqueue(
        &self,
        queues: &Queues,
        heaps: &Heaps,
        pool: &Arc<CommandPool>,
        addresses: &[u64],
    ) -> Result<u64> {
        // Held until the submission, so that the table changes in the order of the queue.
        let State { words, is_written, parts } = &mut *self.state.lock();
        let mut commands = Vec::with_capacity(parts.len() + 1);
        let was_written = std::mem::take(is_written);
        if !was_written || !words.starts_with(addresses) {
            words[..addresses.len()].copy_from_slice(addresses);
            let changed = if was_written { addresses } else { words };
            commands
                .push(queues.compute.pool.record_once(|encoder| self.update(encoder, changed))?);
        }
        for part in parts {
            commands.push(self.recording(part, heaps, pool, addresses)?);
        }
        // SAFETY: the caller keeps the batch and the memory alive.
        let end = unsafe { queues.submit(&queues.compute, commands, ()) }?;
        *is_written = true;
        Ok(end)
    }

    fn update(&self, encoder: &Encoder, words: &[u64]) {
        let chunks = bytemuck::cast_slice(words).chunks(UPDATE_BYTES);
        for (chunk, offset) in chunks.zip((0..).step_by(UPDATE_BYTES)) {
            // SAFETY: the table has room for all its words.
            unsafe { encoder.device.cmd_update_buffer(encoder.raw, self.table.raw, offset, chunk) };
        }
        encoder.barrier();
    }

    fn recording(
        &self,
        part: &mut Part,
        heaps: &Heaps,
        pool: &Arc<CommandPool>,
        addresses: &[u64],
    ) -> Result<Arc<Commands>> {
        let mut places = Vec::new();
        for work in &self.work[part.work.clone()] {
            if let &Work::Copy { from, to, bytes } = work {
                places.extend([
                    heaps.find(addresses[from], bytes)?,
                    heaps.find(addresses[to], bytes)?,
                ]);
            }
        }
        let key: Vec<_> = places.iter().map(|place| (place.buffer.serial, place.offset)).collect();
        if let Some((_, commands)) = part.recordings.iter().find(|(known, _)| *known == key) {
            return Ok(commands.clone());
        }
        // SAFETY: the places are those of the part's copies.
        let commands =
            pool.record_for_replay(|encoder| unsafe { self.encode(encoder, part, &places) })?;
        if part.recordings.len() == RECORDINGS_KEPT {
            part.recordings.remove(0);
        }
        part.recordings.push((key, commands.clone()));
        Ok(commands)
    }

    /// # Safety
    /// `places` holds the source and the target of each copy in turn.
    unsafe fn encode(&self, encoder: &Encoder, part: &Part, places: &[Place]) {
        let &Encoder { device, raw, stages, .. } = encoder;
        let mut places = places.iter().map(|place| (place.buffer.raw, place.offset));
        let mut place = || places.next().expect("each copy has two places");
        let mut constant = part.first_constant;
        for work in &self.work[part.work.clone()] {
            // SAFETY: the recording was validated, and the batch holds its events and pipelines.
            unsafe {
                match work {
                    Work::Launch(launch) => {
                        self.dispatch(encoder, launch, constant);
                        constant += launch.constants.len();
                    }
                    Work::Copy { bytes, .. } => encoder.copy(place(), place(), *bytes),
                    Work::Barrier => encoder.barrier(),
                    Work::Signal(event) => device.cmd_set_event(raw, self.events[*event], stages),
                    Work::Wait(event) => {
                        let (events, memory) = ([self.events[*event]], [encoder.dependency()]);
                        device.cmd_wait_events(raw, &events, stages, stages, &memory, &[], &[]);
                    }
                }
            }
        }
        if part.work.end < self.work.len() {
            return;
        }
        if !self.events.is_empty() {
            encoder.barrier();
            // SAFETY: the barrier puts this after every wait.
            self.events
                .iter()
                .for_each(|&event| unsafe { device.cmd_reset_event(raw, event, stages) });
        }
        encoder.last_barrier();
    }

    fn dispatch(&self, encoder: &Encoder, launch: &Launch, first_constant: usize) {
        let &Encoder { device, raw, .. } = encoder;
        let pipeline = pipeline(launch).expect("the batch checked its executables");
        let (count, word) =
            (workgroups(launch), |index: usize| self.table.address + 8 * index as u64);
        // In the order of `SpirvArguments`.
        let arguments = [word(launch.bindings.start), word(first_constant), count];
        let z = count.div_ceil(GRID_SIDE * GRID_SIDE);
        let y = count.div_ceil(GRID_SIDE * z);
        let x = count.div_ceil(y * z);
        // SAFETY: the grid is within every device's limits, and the constants fit the layout.
        unsafe {
            let (layout, stage) = (pipeline.layout.raw, vk::ShaderStageFlags::COMPUTE);
            device.cmd_bind_pipeline(raw, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            device.cmd_push_constants(raw, layout, stage, 0, bytemuck::cast_slice(&arguments));
            device.cmd_dispatch(raw, x as u32, y as u32, z as u32);
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for &event in &self.events {
            // SAFETY: a batch outlives its runs.
            self.context.release(|device| unsafe { device.destroy_event(event, None) });
        }
    }
}
