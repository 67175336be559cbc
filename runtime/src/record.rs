//! Records a program's plan as a command buffer.
//!
//! The binding table holds the parameters, then the results, then the arena.

use std::sync::Arc;

use ferrule_hal::{
    self as hal, Buffer, Command, CommandBuffer, HostKind, QueueAffinity, Recording, Result, Slice,
    Source,
};
use ferrule_program::{Program, Slot, Step, Storage, TensorType};

use crate::hazards::Hazards;
use crate::host::ClientFunction;
use crate::routine::RoutineFunction;
use crate::spread::Stages;
use crate::trace::markers;

pub(crate) enum Body {
    Whole(Arc<dyn CommandBuffer>),
    /// For a program with collectives.
    Staged(Arc<Stages>),
}

pub(crate) struct Recorded {
    pub body: Body,
    pub calls_host: bool,
}

/// # Safety
/// The program is valid, and its kernels keep within their bindings.
pub(crate) unsafe fn record(
    device: &dyn hal::Device,
    program: &Program,
    trace_line: Option<Arc<str>>,
) -> Result<Recorded> {
    let constants = program.constants.iter().map(|data| upload_constant(device, data));
    let constants = constants.collect::<Result<Vec<_>>>()?;
    let parameters = program.signature.parameters.len();
    let slots = program.plan.slots.iter().map(|region| {
        let source = match region.storage {
            Storage::Parameter(index) => Source::Indirect(index),
            Storage::Result(index) => Source::Indirect(parameters + index),
            Storage::Arena => Source::Indirect(parameters + program.signature.results.len()),
            Storage::Constant(index) => Source::Direct(constants[index].clone()),
        };
        Slice { source, offset: region.offset, bytes: region.bytes }
    });
    let (slots, hazards) = (slots.collect(), Hazards::new(&program.plan));
    let mut recorder = Recorder {
        device,
        program,
        slots,
        hazards,
        executable: None,
        calls_host: false,
        trace_line,
    };
    // SAFETY: the caller's promise.
    let body = unsafe {
        if Stages::are_needed(program) {
            Body::Staged(Arc::new(Stages::record(&mut recorder, program)?))
        } else {
            let (commands, slots) =
                (recorder.list(&program.plan.steps)?, std::mem::take(&mut recorder.slots));
            Body::Whole(recorder.finish(slots, commands)?)
        }
    };
    Ok(Recorded { body, calls_host: recorder.calls_host })
}

fn upload_constant(device: &dyn hal::Device, data: &[u8]) -> Result<Arc<Buffer>> {
    let buffer = device.memory().allocate(data.len())?;
    // SAFETY: the buffer is new, and as long as the data.
    unsafe { device.write(buffer.span().address, data) }?;
    Ok(Arc::new(buffer))
}

pub(crate) struct Recorder<'a> {
    device: &'a dyn hal::Device,
    program: &'a Program,
    pub slots: Vec<Slice>,
    hazards: Hazards<'a>,
    /// Loaded by the first dispatch, since a program without any may have no variant.
    executable: Option<Arc<dyn hal::Executable>>,
    calls_host: bool,
    trace_line: Option<Arc<str>>,
}

impl Recorder<'_> {
    /// # Safety
    /// The commands come from a valid program whose kernels keep within their bindings, and the
    /// slots name the memory that it gave them.
    pub unsafe fn finish(
        &self,
        slots: Vec<Slice>,
        commands: Vec<Command>,
    ) -> Result<Arc<dyn CommandBuffer>> {
        let recording = Recording { affinity: QueueAffinity::ANY, slots, commands };
        // SAFETY: the caller vouches for the kernels. A valid program gives routines and host calls
        // slots that hold their types, and never writes to a constant.
        self.device.create_command_buffer(unsafe { recording.validate(self.device.queues()) }?)
    }

    pub fn list(&mut self, steps: &[Step]) -> Result<Vec<Command>> {
        let mut commands = Vec::with_capacity(2 * steps.len());
        for step in steps {
            commands.extend(self.hazards.needs_barrier(step).then_some(Command::Barrier));
            let command = self.command(step)?;
            match self.trace_line.as_ref().and_then(|line| markers(line, self.program, step)) {
                Some([begin, end]) => commands.extend([begin, command, end]),
                None => commands.push(command),
            }
        }
        self.hazards.clear();
        Ok(commands)
    }

    fn command(&mut self, step: &Step) -> Result<Command> {
        Ok(match step {
            Step::Dispatch(dispatch) => Command::Dispatch(hal::Dispatch {
                executable: self.executable()?,
                kernel: dispatch.kernel,
                workgroups: dispatch.workgroups,
                bindings: dispatch.bindings.clone(),
                constants: dispatch.constants.clone(),
                scratch_bytes: dispatch.scratch_bytes,
                nanoseconds: dispatch.nanoseconds,
            }),
            &Step::Copy { from, to } => Command::Copy { from, to },
            &Step::Swap(a, b) => Command::Swap(a, b),
            Step::Routine { routine, operands, results } => Command::Host {
                function: Box::new(RoutineFunction::new(routine, operands.len())?),
                kind: HostKind::Compute { nanoseconds: routine.nanoseconds() as u64 },
                arguments: [operands.as_slice(), results].concat(),
            },
            Step::Host { call, operands, results } => {
                self.calls_host = true;
                let types =
                    |ports: &[(Slot, TensorType)]| ports.iter().map(|(_, ty)| ty.clone()).collect();
                let function = ClientFunction {
                    call: call.clone(),
                    operands: types(operands),
                    results: types(results),
                };
                let arguments = operands.iter().chain(results).map(|(slot, _)| *slot).collect();
                Command::Host { function: Box::new(function), kind: HostKind::Blocking, arguments }
            }
            Step::Repeat { count, body } => {
                Command::Repeat { count: *count, body: self.list(body)? }
            }
            Step::While { condition, predicate, body } => Command::While {
                condition: self.list(condition)?,
                predicate: *predicate,
                body: self.list(body)?,
            },
            Step::Case { index, branches } => Command::Case {
                index: *index,
                branches: branches.iter().map(|steps| self.list(steps)).collect::<Result<_>>()?,
            },
        })
    }

    fn executable(&mut self) -> Result<Arc<dyn hal::Executable>> {
        if let Some(loaded) = &self.executable {
            return Ok(loaded.clone());
        }
        let loaded = self.device.load_executable(&self.program.executable)?;
        Ok(self.executable.insert(loaded).clone())
    }
}
