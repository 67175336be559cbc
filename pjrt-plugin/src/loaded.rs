//! Executables that are loaded onto devices, and their runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_hal::{Error, Result};
use ferrule_program::HostCall;
use ferrule_runtime::{
    ExecuteOptions, Execution, HostHandler, HostOperand, HostResult, Seat, Tensor,
};
use pjrt_sys::*;
use smallvec::SmallVec;

use crate::assignment::{Assignment, Member};
use crate::buffer::Buffer;
use crate::callback::{self, Channels};
use crate::client::Client;
use crate::device::{Device, Place};
use crate::entry::{Handle, array, blob, borrow, bytes, destroy, give, on, serve};
use crate::entry::{shared_list, text, widened};
use crate::executable::{Executable, Source, parse_options};
use crate::ffi::{CallSites, Run};

pub struct Loaded {
    executable: Arc<Executable>,
    assignment: Assignment,
    call_sites: Arc<CallSites>,
    deleted: AtomicBool,
}

impl Handle for PJRT_LoadedExecutable {
    type Object = Loaded;
}

impl Loaded {
    /// Without options, those that it was compiled with say where it goes.
    fn new(client: &Client, executable: Arc<Executable>, options: &[u8]) -> Result<Self> {
        let options =
            parse_options(if options.is_empty() { &executable.source.options } else { options })?;
        Ok(Self {
            assignment: Assignment::new(client, &executable, &options)?,
            call_sites: Arc::new(CallSites::new(&executable.program.plan.steps)?),
            deleted: AtomicBool::new(false),
            executable,
        })
    }

    /// # Safety
    /// The arguments are valid.
    unsafe fn execute(&self, args: &PJRT_LoadedExecutable_Execute_Args) -> Result<()> {
        if self.deleted.load(Ordering::Relaxed) {
            return Err(Error::invalid("the executable has been deleted"));
        }
        let members = self.assignment.taking_part(args.execute_device)?;
        if args.num_devices != members.len() {
            let (expected, given) = (members.len(), args.num_devices);
            return Err(Error::invalid(format!("expected {expected} devices, got {given}")));
        }
        // The client gets no outputs unless every device has started.
        let mut seats = self.assignment.seats().into_iter();
        let mut executions = SmallVec::<[Execution; 1]>::new();
        for (index, member) in members.iter().enumerate() {
            // SAFETY: the arguments are valid, and are for that many devices.
            executions.push(unsafe { self.start(args, index, member, seats.next()) }?);
        }
        for (index, (member, execution)) in members.iter().zip(executions).enumerate() {
            // SAFETY: as above.
            unsafe { self.hand_over(args, index, &member.device, execution) }?;
        }
        Ok(())
    }

    /// # Safety
    /// The arguments are valid, and are for more than `place` devices.
    unsafe fn start(
        &self,
        args: &PJRT_LoadedExecutable_Execute_Args,
        place: usize,
        member @ Member { device, number_argument, .. }: &Member,
        seat: Option<Arc<Seat>>,
    ) -> Result<Execution> {
        // SAFETY: the client passes a list of arguments for each device.
        let handles = unsafe {
            let list = array(args.argument_lists, args.num_devices).get(place);
            list.map_or(&[][..], |&list| array(list, args.num_args))
        };
        let mut arguments = SmallVec::<[&Tensor; 16]>::with_capacity(handles.len());
        for (index, &handle) in handles.iter().enumerate() {
            // SAFETY: the arguments are live buffers.
            let Buffer { tensor, shape, .. } = unsafe { borrow(handle) }?;
            if let Some(expected) = self.executable.parameters.shapes.get(index)
                && shape.dims.len() > 1
                && shape.layout != expected.layout
            {
                let (given, expected) = (&shape.layout, &expected.layout);
                return Err(Error::invalid(format!(
                    "argument {index}: {given:?} is not {expected:?}"
                )));
            }
            arguments.push(tensor);
        }
        arguments.extend(number_argument);
        let program = member.current(&self.executable.program)?;

        // SAFETY: the options are valid, and their callbacks stay so until the run has ended.
        let (kept, channels) = unsafe {
            widened(args.options, |options| {
                let count = options.num_non_donatable_input_indices;
                let kept = array(options.non_donatable_input_indices, count);
                Ok((kept, program.calls_host().then(|| Channels::new(options, place))))
            })
        }?;
        let kept: SmallVec<[usize; 16]> = kept.iter().map(|&index| index as usize).collect();
        let host = channels.map(|channels| -> Arc<dyn HostHandler> {
            let run = Run::new(device.description.id);
            Arc::new(Host { channels, call_sites: self.call_sites.clone(), run })
        });
        program.execute(&arguments, ExecuteOptions { non_donatable: &kept, host, seat })
    }

    /// # Safety
    /// The arguments are valid, and are for more than `list` devices.
    unsafe fn hand_over(
        &self,
        args: &PJRT_LoadedExecutable_Execute_Args,
        list: usize,
        device: &Arc<Device>,
        execution: Execution,
    ) -> Result<()> {
        let results = &self.executable.results;
        let (mut outputs, axes) =
            (execution.outputs, &self.executable.program.signature.dynamic_axes);
        let shapes = crate::trim::outputs(&mut outputs, &results.shapes, axes, &device.runtime)?;
        for (index, tensor) in outputs.into_iter().enumerate() {
            let place = Place { device: device.clone(), kind: results.kinds[index] };
            let buffer = Buffer::give(tensor, shapes[index].clone(), place);
            // SAFETY: the client has room for every output of each device.
            unsafe { args.output_lists.add(list).read().add(index).write(buffer) };
        }
        if !args.device_complete_events.is_null() {
            // SAFETY: the client has room for an event of each device.
            unsafe { args.device_complete_events.add(list).write(give(execution.done)) };
        }
        Ok(())
    }
}

/// Serves the host calls of one run.
struct Host {
    channels: Channels,
    call_sites: Arc<CallSites>,
    run: Run,
}

impl HostHandler for Host {
    fn call(
        &self,
        call: &HostCall,
        operands: &[HostOperand<'_>],
        results: &mut [HostResult<'_>],
    ) -> Result<()> {
        match call {
            HostCall::Send { channel } => self.channels.exchange(*channel, operands, &mut []),
            HostCall::Receive { channel } => self.channels.exchange(*channel, &[], results),
            HostCall::Custom { target, attributes, .. } if target == callback::TARGET => {
                self.channels.exchange(callback::first_channel(attributes)?, operands, results)
            }
            HostCall::Custom { .. } => self.call_sites.call(call, self.run, operands, results),
            HostCall::Collective(_) | HostCall::Await => unreachable!("the runtime serves these"),
        }
    }
}

pub fn fill(api: &mut PJRT_Api) {
    on!(api.PJRT_Client_Compile, client, |client, args| {
        // SAFETY: the client's arguments are valid.
        let source =
            unsafe { Source::read(args.program, args.compile_options, args.compile_options_size) }?;
        let executable = Executable::compile(source, &client.topology)?;
        Loaded::new(client, executable, &[]).map(|loaded| args.executable = give(loaded))
    });
    on!(api.PJRT_Client_Load, client, |client, args| {
        // SAFETY: as above.
        let (executable, options) = unsafe {
            (borrow(args.executable)?, bytes(args.compile_options, args.compile_options_size))
        };
        let loaded = Loaded::new(client, executable.clone(), options);
        loaded.map(|loaded| args.loaded_executable = give(loaded))
    });
    on!(api.PJRT_Executable_DeserializeAndLoad, client, |client, args| {
        let options_size = args.overridden_serialized_compile_options_size;
        // SAFETY: as above.
        let (serialized, options) = unsafe {
            let serialized = bytes(args.serialized_executable, args.serialized_executable_size);
            (serialized, bytes(args.overridden_serialized_compile_options, options_size))
        };
        let loaded = Loaded::new(client, Executable::deserialize(serialized)?, options);
        loaded.map(|loaded| args.loaded_executable = give(loaded))
    });
    serve(&mut api.PJRT_LoadedExecutable_Execute, |args| {
        // SAFETY: as above.
        unsafe { borrow(args.executable)?.execute(args) }
    });

    destroy!(api.PJRT_LoadedExecutable_Destroy, executable);
    on!(api.PJRT_LoadedExecutable_Delete, executable, |loaded, _| loaded
        .deleted
        .store(true, Ordering::Relaxed));
    on!(api.PJRT_LoadedExecutable_IsDeleted, executable, |loaded, args| args.is_deleted =
        loaded.deleted.load(Ordering::Relaxed));
    on!(api.PJRT_LoadedExecutable_GetExecutable, loaded_executable, |loaded, args| args
        .executable =
        give(loaded.executable.clone()));
    on!(api.PJRT_LoadedExecutable_Fingerprint, executable, |loaded, args| {
        (args.executable_fingerprint, args.executable_fingerprint_size) =
            text(&loaded.executable.fingerprint);
    });
    on!(api.PJRT_LoadedExecutable_AddressableDevices, executable, |loaded, args| {
        (args.addressable_devices, args.num_addressable_devices) =
            shared_list(&loaded.assignment.handles);
    });
    on!(api.PJRT_LoadedExecutable_AddressableDeviceLogicalIds, executable, |loaded, args| {
        let ids = &loaded.assignment.logical_ids;
        args.addressable_device_logical_ids = ids.as_ptr().cast_mut();
        args.num_addressable_device_logical_ids = ids.len();
    });
    on!(api.PJRT_LoadedExecutable_GetDeviceAssignment, executable, |loaded, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_device_assignment,
            args.serialized_device_assignment_deleter,
        ) = blob(loaded.assignment.encoded.clone());
    });
}
