//! Command buffers, and one run through their steps.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_hal::{
    Access, CommandBuffer, HostBytes, HostFunction, HostKind, MemoryPool, Result, Slice, Source,
    Span, ValidRecording, catch_panic,
};
use ferrule_program::{FloatMode, Slot};

use crate::batch::Straight;
use crate::lower::{Lowering, Step};
use crate::workers::HostWorkers;
use crate::{Backend, activity, process, threads};

/// A long loop runs at most this many batches ahead of the device.
const BATCHES_AHEAD: usize = 8;

pub struct GpuCommandBuffer<B: Backend> {
    steps: Vec<Step<B>>,
    slots: Vec<Slice>,
    recording: ValidRecording,
    pub backend: Arc<B>,
}

impl<B: Backend> GpuCommandBuffer<B> {
    pub fn new(
        backend: &Arc<B>,
        memory: &Arc<MemoryPool>,
        mut recording: ValidRecording,
    ) -> Result<Self> {
        let slots = recording.recording().slots.clone();
        let mut lowering = Lowering { backend: &**backend, memory, slots };
        let steps = lowering.steps(recording.take_commands())?;
        Ok(Self { steps, slots: lowering.slots, recording, backend: backend.clone() })
    }

    /// Returns once the run has ended. `await_earlier` waits for the earlier work in the queue that
    /// the run depends on. `all_enqueued` is called when only the device can still fail it.
    ///
    /// # Safety
    /// As for [`ferrule_hal::Invocation::new`].
    pub unsafe fn run(
        &self,
        bindings: &[Span],
        context: &dyn Any,
        await_earlier: &dyn Fn() -> Result<()>,
        all_enqueued: impl FnOnce(),
    ) -> Result<()> {
        self.recording.check_bindings(bindings)?;
        let resolve = |slice: &Slice| {
            let span = match &slice.source {
                Source::Direct(buffer) => buffer.span(),
                Source::Indirect(index) => bindings[*index],
            };
            Span { address: span.address + slice.offset as u64, bytes: slice.bytes }
        };
        let mut walker = Walker {
            backend: &*self.backend,
            slots: self.slots.iter().map(resolve).collect(),
            addresses: Vec::new(),
            marks: VecDeque::new(),
            context,
            await_earlier,
            permit: Some(process::permit()?),
        };
        let walked = catch_panic(|| walker.walk(&self.steps)).map(|()| all_enqueued());
        // Even after an error, the memory is in use until the queue has passed this run.
        walked.and(walker.drain())
    }
}

impl<B: Backend> CommandBuffer for GpuCommandBuffer<B> {
    fn is_brief(&self) -> bool {
        false
    }

    unsafe fn run_now(&self, bindings: &[Span]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(bindings, &(), &|| Ok(()), || ()) }
    }
}

/// Exists only under the promises made to [`GpuCommandBuffer::run`].
struct Walker<'a, B: Backend> {
    backend: &'a B,
    slots: Vec<Span>,
    addresses: Vec<u64>,
    /// Of the batches that may still be running.
    marks: VecDeque<B::Mark>,
    context: &'a dyn Any,
    await_earlier: &'a dyn Fn() -> Result<()>,
    /// Given up while a host function runs, which may never return.
    permit: Option<process::Permit>,
}

impl<B: Backend> Walker<'_, B> {
    fn walk(&mut self, steps: &[Step<B>]) -> Result<()> {
        for step in steps {
            match step {
                Step::Straight(straight) => self.enqueue(straight)?,
                Step::Host { function, kind, arguments } => {
                    self.call(&**function, *kind, arguments)?;
                }
                Step::Repeat { count, body } => (0..*count).try_for_each(|_| self.walk(body))?,
                Step::While { condition, predicate, body } => loop {
                    self.walk(condition)?;
                    if self.fetch(*predicate)? == [0] {
                        break;
                    }
                    self.walk(body)?;
                },
                Step::Case { index, branches } => {
                    let index = u32::from_le_bytes(self.fetch(*index)?) as usize;
                    self.walk(&branches[index.min(branches.len() - 1)])?;
                }
            }
        }
        Ok(())
    }

    fn slot(&self, slot: Slot) -> Span {
        self.slots[slot.0 as usize]
    }

    fn enqueue(&mut self, straight: &Straight<B>) -> Result<()> {
        if let Some(batch) = &straight.batch {
            process::check()?;
            if self.marks.len() > BATCHES_AHEAD {
                self.marks.pop_front().iter().try_for_each(|mark| self.backend.wait(mark))?;
            }
            let address = |&(slot, offset): &(Slot, usize)| {
                self.slots[slot.0 as usize].address + offset as u64
            };
            self.addresses.clear();
            self.addresses.extend(straight.operands.iter().map(address));
            // SAFETY: the run outlasts its marks, and holds the batch and the memory.
            self.marks.push_back(unsafe { self.backend.enqueue(batch, &self.addresses) }?);
            activity::count_launches(straight.launches);
        }
        let sources = straight.renames.iter().map(|&(slot, source)| (slot, self.slot(source)));
        for (slot, span) in sources.collect::<Vec<_>>() {
            self.slots[slot.0 as usize] = span;
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        let waited = self.marks.back().map_or(Ok(()), |last| self.backend.wait(last));
        self.marks.clear();
        waited
    }

    /// Reads the start of a slot, as the steps so far leave it.
    fn read(&mut self, slot: Slot, data: &mut [u8]) -> Result<()> {
        // SAFETY: the data is no longer than the slot, which only this run writes.
        unsafe { self.backend.read(self.slot(slot).address, data, self.marks.back()) }?;
        self.marks.clear();
        Ok(())
    }

    fn fetch<const BYTES: usize>(&mut self, slot: Slot) -> Result<[u8; BYTES]> {
        activity::count_round_trip();
        (self.await_earlier)()?;
        let mut data = [0; BYTES];
        self.read(slot, &mut data).map(|()| data)
    }

    fn call(&mut self, function: &dyn HostFunction, kind: HostKind, slots: &[Slot]) -> Result<()> {
        activity::count_round_trip();
        (self.await_earlier)()?;
        let mut copies = Vec::with_capacity(slots.len());
        for (index, &slot) in slots.iter().enumerate() {
            let mut copy = HostBytes::zeroed(self.slot(slot).bytes)?;
            if function.access(index) != Access::Write && !copy.is_empty() {
                self.read(slot, &mut copy)?;
            }
            copies.push(copy);
        }
        self.drain()?;
        self.permit = None;

        let arguments: Vec<_> = copies.iter_mut().map(|copy| copy.as_mut_ptr()).collect();
        let mode = match kind {
            HostKind::Compute { .. } => Some(FloatMode::for_kernels()),
            HostKind::Blocking => {
                threads::leave_seat();
                None
            }
        };
        // SAFETY: the arguments stand for the memory of the command's slots.
        unsafe { function.call(&arguments, &HostWorkers::FOR_KERNELS, self.context) }?;
        drop(mode);
        self.permit = Some(process::permit()?);

        for (index, (&slot, copy)) in slots.iter().zip(&copies).enumerate() {
            if function.access(index) != Access::Read && !copy.is_empty() {
                // SAFETY: the copy has the slot's size, and this run's batches have ended.
                unsafe { self.backend.write(self.slot(slot).address, copy) }?;
            }
        }
        Ok(())
    }
}
