//! Runs a command buffer's steps. A serial step takes no lock, atomic or allocation.

use std::any::Any;
use std::ops::Range;
use std::slice;

use ferrule_hal::{HostFunction, HostKind, Result, Slice, Source, Span};
use ferrule_program::{ALIGNMENT, FloatMode, Slot};
use smallvec::SmallVec;

use crate::allocator::pointer;
use crate::command_buffer::{Launch, Needs, PARALLEL_NANOSECONDS, Step, transfer_nanoseconds};
use crate::pool::Team;
use crate::scratch;

/// # Safety
/// The steps and their needs come from a valid recording with these slots. The bindings fit it,
/// and are this run's to use.
pub unsafe fn run(
    steps: &[Step],
    needs: Needs,
    slots: &[Slice],
    bindings: &[Span],
    context: &dyn Any,
    team: &Team,
) -> Result<()> {
    let resolve = |slice: &Slice| {
        let span = match &slice.source {
            Source::Direct(buffer) => buffer.span(),
            Source::Indirect(index) => bindings[*index],
        };
        pointer(span.address).wrapping_add(slice.offset)
    };
    let mut pointers = SmallVec::<[*mut u8; 128]>::new();
    pointers.resize(slots.len() + needs.arguments, std::ptr::null_mut());
    let (resolved, arguments) = pointers.split_at_mut(slots.len());
    resolved.iter_mut().zip(slots).for_each(|(pointer, slice)| *pointer = resolve(slice));
    let scratch = scratch::reserve(needs.scratch_bytes)?;
    let mode = FloatMode::for_kernels();
    Walker { slots: resolved, arguments, scratch, needs, context, team, mode }.walk(steps)
}

/// Exists only under the promises made to [`run`].
struct Walker<'a> {
    slots: &'a mut [*mut u8],
    /// Room for the pointers of any one step.
    arguments: &'a mut [*mut u8],
    scratch: *mut u8,
    needs: Needs,
    context: &'a dyn Any,
    team: &'a Team,
    mode: FloatMode,
}

/// A pointer for the threads of one step, which keep to their own parts of what it points at.
#[derive(Clone, Copy)]
struct Shared<T>(*mut T);

// SAFETY: as said above.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn get(self) -> *mut T {
        self.0
    }
}

impl Walker<'_> {
    fn walk(&mut self, steps: &[Step]) -> Result<()> {
        self.repeat(1, steps)
    }

    fn repeat(&mut self, count: u64, steps: &[Step]) -> Result<()> {
        for _ in 0..count {
            for step in steps {
                match step {
                    Step::Launch(launch) => self.launch(launch)?,
                    Step::Swap(a, b) => self.slots.swap(a.0 as usize, b.0 as usize),
                    &Step::Fill { target, bytes, pattern } => self.fill(target, bytes, pattern)?,
                    &Step::Copy { from, to, bytes } => self.copy(from, to, bytes)?,
                    Step::Host { function, kind, arguments } => {
                        self.call(&**function, *kind, arguments)?;
                    }
                    Step::Repeat { count, body } => self.repeat(*count, body)?,
                    Step::While { condition, predicate, body } => loop {
                        self.walk(condition)?;
                        // SAFETY: a predicate has at least a byte.
                        if unsafe { self.slot(*predicate).read() } == 0 {
                            break;
                        }
                        self.walk(body)?;
                    },
                    Step::Case { index, branches } => {
                        // SAFETY: an index has at least four bytes.
                        let index = unsafe { self.slot(*index).cast::<u32>().read_unaligned() };
                        self.walk(&branches[(index as usize).min(branches.len() - 1)])?;
                    }
                }
            }
        }
        Ok(())
    }

    fn slot(&self, slot: Slot) -> *mut u8 {
        self.slots[slot.0 as usize]
    }

    fn gather(&mut self, slots: &[Slot]) {
        for (argument, slot) in self.arguments.iter_mut().zip(slots) {
            *argument = self.slots[slot.0 as usize];
        }
    }

    #[inline(always)]
    fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.gather(&launch.bindings);
        if launch.is_parallel {
            return self.launch_in_parallel(launch);
        }
        let (arguments, constants) = (self.arguments.as_ptr(), launch.constants.as_ptr());
        for workgroup in 0..launch.workgroups {
            // SAFETY: the recording's author vouched for the kernel with these arguments.
            unsafe { (launch.kernel.entry)(arguments, constants, self.scratch, workgroup) };
        }
        Ok(())
    }

    #[inline(never)]
    fn launch_in_parallel(&mut self, launch: &Launch) -> Result<()> {
        let arguments = Shared(self.arguments.as_mut_ptr());
        self.team.share(launch.workgroups, launch.nanoseconds, &move |workgroups| {
            let (constants, scratch) =
                (launch.constants.as_ptr(), scratch::reserve(launch.scratch_bytes)?);
            for workgroup in workgroups {
                // SAFETY: as for a serial launch, and workgroups may run at once.
                unsafe { (launch.kernel.entry)(arguments.get(), constants, scratch, workgroup) };
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn fill(&self, target: Slot, bytes: usize, pattern: [u8; 8]) -> Result<()> {
        let target = Shared(self.slot(target));
        self.in_stretches(bytes, move |stretch| {
            // SAFETY: the stretch lies within the slot.
            let stretch = unsafe {
                slice::from_raw_parts_mut(target.get().add(stretch.start), stretch.len())
            };
            let (words, rest) = stretch.as_chunks_mut();
            words.fill(pattern);
            rest.copy_from_slice(&pattern[..rest.len()]);
        })
    }

    #[inline(never)]
    fn copy(&self, from: Slot, to: Slot, bytes: usize) -> Result<()> {
        let (from, to) = (Shared(self.slot(from)), Shared(self.slot(to)));
        // SAFETY: the stretch lies within both slots.
        self.in_stretches(bytes, move |stretch| unsafe {
            to.get().add(stretch.start).copy_from(from.get().add(stretch.start), stretch.len());
        })
    }

    /// Covers `bytes` with stretches that begin at multiples of a cache line.
    fn in_stretches(&self, bytes: usize, body: impl Fn(Range<usize>) + Sync) -> Result<()> {
        let nanoseconds = transfer_nanoseconds(bytes);
        if nanoseconds < PARALLEL_NANOSECONDS {
            body(0..bytes);
            return Ok(());
        }
        self.team.share(bytes.div_ceil(ALIGNMENT) as u64, nanoseconds, &|lines| {
            body(lines.start as usize * ALIGNMENT..bytes.min(lines.end as usize * ALIGNMENT));
            Ok(())
        })
    }

    #[inline(never)]
    fn call(&mut self, function: &dyn HostFunction, kind: HostKind, slots: &[Slot]) -> Result<()> {
        self.gather(slots);
        let arguments = &self.arguments[..slots.len()];
        // SAFETY: the arguments are the memory of the command's slots.
        let call = || unsafe { function.call(arguments, self.team, self.context) };
        match kind {
            HostKind::Compute { .. } => call()?,
            HostKind::Blocking => {
                self.team.disband();
                crate::pool::leave_seat();
                self.mode.suspend(call)?;
            }
        }
        // The function may have run other work on this thread, and so moved its scratch.
        self.scratch = scratch::reserve(self.needs.scratch_bytes)?;
        Ok(())
    }
}
