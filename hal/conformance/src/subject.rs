//! The device under test, and shorthand for using it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use ferrule_hal::{
    Buffer, Command, CommandBuffer, Device, Dispatch, HostFunction, HostKind, Invocation,
    Operation, QueueAffinity, Recording, Result, Semaphore, SemaphoreFlags, Slice, Source, Span,
    Submission, Timepoint, WaitMode, Workers,
};
use ferrule_program::{Binding, Executable, Slot};

use crate::Kernel;

/// Turns a hang into a failure.
pub(crate) const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

/// What every run's host functions get as their context.
pub(crate) const CONTEXT: &str = "context";

#[derive(Clone)]
pub struct Subject {
    pub device: Arc<dyn Device>,
    /// One variant, with each [`Kernel`].
    pub kernels: Executable,
}

impl Subject {
    pub(crate) fn semaphore(&self) -> Arc<dyn Semaphore> {
        self.device.create_semaphore(0, SemaphoreFlags::empty()).unwrap()
    }

    /// A CPU driver shares out workgroups itself, and needs many to show a race. A GPU's does not,
    /// and may be simulated.
    pub(crate) fn size_for_cpu_or_gpu(&self, [cpu, gpu]: [u32; 2]) -> u32 {
        if self.device.target().gpu.is_some() { gpu } else { cpu }
    }

    /// The first value of a new semaphore.
    pub(crate) fn point(&self) -> Timepoint {
        Timepoint::new(&self.semaphore(), 1)
    }

    pub(crate) fn wait(&self, point: &Timepoint) -> Result<()> {
        self.device.wait(std::slice::from_ref(point), WaitMode::All, PATIENCE)
    }

    pub(crate) fn buffer<T: bytemuck::Pod>(&self, contents: &[T]) -> Arc<Buffer> {
        let bytes: &[u8] = bytemuck::cast_slice(contents);
        let buffer = self.device.memory().allocate(bytes.len()).unwrap();
        // SAFETY: the buffer is new, and of this size.
        unsafe { self.device.write(buffer.span().address, bytes) }.unwrap();
        Arc::new(buffer)
    }

    pub(crate) fn read<T: bytemuck::Pod>(&self, buffer: &Buffer) -> Vec<T> {
        let Span { address, bytes } = buffer.span();
        let mut contents = vec![T::zeroed(); bytes / size_of::<T>()];
        // SAFETY: tests read a buffer only when its work has ended.
        unsafe { self.device.read(address, bytemuck::cast_slice_mut(&mut contents)) }.unwrap();
        contents
    }

    /// Its estimate is long enough for a driver to spread it over all its units.
    pub(crate) fn dispatch(
        &self,
        kernel: Kernel,
        workgroups: [u32; 3],
        slots: &[u32],
        constants: &[u64],
    ) -> Dispatch {
        Dispatch {
            executable: self.device.load_executable(&self.kernels).unwrap(),
            kernel: kernel as usize,
            workgroups,
            bindings: slots
                .iter()
                .map(|&slot| Binding { slot: Slot(slot), written: true })
                .collect(),
            constants: constants.to_vec(),
            scratch_bytes: 0,
            nanoseconds: 1_000_000,
        }
    }

    /// `to = from * a + b` on one element.
    pub(crate) fn affine(&self, from: u32, to: u32, a: u64, b: u64) -> Command {
        Command::Dispatch(self.dispatch(Kernel::Affine, [1; 3], &[from, to], &[1, a, b]))
    }

    pub(crate) fn record(
        &self,
        slots: Vec<Slice>,
        commands: Vec<Command>,
    ) -> Result<Arc<dyn CommandBuffer>> {
        let recording = Recording { affinity: QueueAffinity::ANY, slots, commands };
        // SAFETY: the suite gives its kernels and functions slices that are large enough.
        self.device.create_command_buffer(unsafe { recording.validate(self.device.queues()) }?)
    }

    pub(crate) fn submit(
        &self,
        waits: &[Timepoint],
        operation: impl Operation + 'static,
        signal: &Timepoint,
    ) {
        let (waits, signals) = (waits.into(), std::slice::from_ref(signal).into());
        self.device.submit(Submission { waits, operation: Box::new(operation), signals });
    }

    pub(crate) fn run(&self, operation: impl Operation + 'static) -> Result<()> {
        let done = self.point();
        self.submit(&[], operation, &done);
        self.wait(&done)
    }

    /// Gives what `commands` leave in a buffer with `contents`, after checking that direct and
    /// indirect bindings agree. Each of `slices` is an offset and a length, in elements.
    pub(crate) fn apply<T: bytemuck::Pod + PartialEq>(
        &self,
        contents: &[T],
        slices: &[(usize, usize)],
        commands: impl Fn() -> Vec<Command>,
    ) -> Vec<T> {
        let [direct, indirect] = [true, false].map(|is_direct| {
            let buffer = self.buffer(contents);
            let source =
                if is_direct { Source::Direct(buffer.clone()) } else { Source::Indirect(0) };
            let slots = slices.iter().map(|&(offset, length)| Slice {
                source: source.clone(),
                offset: offset * size_of::<T>(),
                bytes: length * size_of::<T>(),
            });
            let commands = self.record(slots.collect(), commands()).unwrap();
            self.run(Run::new(&commands, if is_direct { vec![] } else { vec![&buffer] })).unwrap();
            self.read(&buffer)
        });
        assert!(direct == indirect, "direct and indirect bindings disagree");
        direct
    }
}

/// The first `bytes` of an entry of the binding table.
pub(crate) fn binding(index: usize, bytes: usize) -> Slice {
    Slice { source: Source::Indirect(index), offset: 0, bytes }
}

/// Runs a command buffer.
pub(crate) struct Run {
    commands: Arc<dyn CommandBuffer>,
    bindings: Vec<Span>,
    _buffers: Vec<Arc<Buffer>>,
}

impl Run {
    pub fn new(commands: &Arc<dyn CommandBuffer>, buffers: Vec<&Arc<Buffer>>) -> Self {
        let bindings = buffers.iter().map(|buffer| buffer.span()).collect();
        Self {
            commands: commands.clone(),
            bindings,
            _buffers: buffers.into_iter().cloned().collect(),
        }
    }
}

impl Operation for Run {
    fn start(&mut self, _: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        // SAFETY: it holds its buffers, and the tests order the runs that share one.
        Ok(Some(unsafe { Invocation::new(&*self.commands, &self.bindings, &CONTEXT) }))
    }

    fn may_start_early(&self) -> bool {
        true
    }
}

/// An operation that only runs a closure.
pub(crate) struct Start<F>(pub F);

impl<F: FnMut() -> Result<()> + Send> Operation for Start<F> {
    fn start(&mut self, _: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        self.0().map(|()| None)
    }
}

pub(crate) fn host_command<F>(kind: HostKind, slots: &[u32], function: F) -> Command
where
    F: Fn(&[*mut u8], &dyn Workers, &dyn Any) -> Result<()> + Send + Sync + 'static,
{
    struct Closure<F>(F);
    impl<F> HostFunction for Closure<F>
    where
        F: Fn(&[*mut u8], &dyn Workers, &dyn Any) -> Result<()> + Send + Sync,
    {
        unsafe fn call(
            &self,
            slots: &[*mut u8],
            workers: &dyn Workers,
            context: &dyn Any,
        ) -> Result<()> {
            self.0(slots, workers, context)
        }
    }
    let arguments = slots.iter().copied().map(Slot).collect();
    Command::Host { function: Box::new(Closure(function)), kind, arguments }
}
