//! Loads programs and runs them.

use std::sync::Arc;

use ferrule_hal::{Buffer, CommandBuffer, Error, Invocation, Operation, Result, Span, Workers};
use ferrule_program::{Program, TensorType};
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use crate::host::{self, HostContext, HostHandler};
use crate::record::{Body, Recorded, record};
use crate::spread::{Seat, Walk};
use crate::tensor::{Storage, deleted};
use crate::timeline::Dependencies;
use crate::{Device, Event, Tensor};

/// A program that is ready to run on one device, from any number of threads.
pub struct LoadedProgram {
    device: Device,
    body: Body,
    calls_host: bool,
    parameters: Vec<Parameter>,
    results: Vec<Output>,
    arena_bytes: usize,
}

struct Parameter {
    bytes: usize,
    donated: bool,
}

struct Output {
    ty: TensorType,
    bytes: usize,
    donor: Option<usize>,
}

#[derive(Default)]
pub struct ExecuteOptions<'a> {
    /// The arguments to leave intact even if the program would take them over.
    pub non_donatable: &'a [usize],
    /// Needed if the program [calls the host](LoadedProgram::calls_host).
    pub host: Option<Arc<dyn HostHandler>>,
    /// Needed if the program [meets other devices](LoadedProgram::meets_peers).
    pub seat: Option<Arc<Seat>>,
}

pub struct Execution {
    pub outputs: Vec<Tensor>,
    pub done: Event,
}

impl Device {
    /// # Safety
    /// The program's kernels are sound machine code that keeps within its bindings, as they are
    /// if the compiler made them.
    pub unsafe fn load(&self, program: &Program) -> Result<LoadedProgram> {
        // SAFETY: the caller's promise.
        unsafe { self.load_with(program, None) }
    }

    /// With a line of the [trace](crate::trace), its runs record each step there.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn load_with(
        &self,
        program: &Program,
        trace_line: Option<Arc<str>>,
    ) -> Result<LoadedProgram> {
        self.hal().health()?;
        let signature = &program.signature;
        for port in signature.parameters.iter().chain(&signature.results) {
            crate::tensor::checked_bytes(&port.ty)?;
        }
        program.validate().map_err(|error| Error::invalid(error.to_string()))?;
        // SAFETY: the program is valid, and the caller vouches for its kernels.
        let Recorded { body, calls_host } = unsafe { record(&**self.hal(), program, trace_line) }?;

        let parameters = signature.parameters.iter();
        let mut parameters: Vec<_> =
            parameters.map(|port| Parameter { bytes: port.ty.bytes(), donated: false }).collect();
        for &donor in signature.donors.iter().flatten() {
            parameters[donor].donated = true;
        }
        let results = signature.results.iter().zip(&signature.donors);
        let results = results
            .map(|(port, &donor)| Output { ty: port.ty.clone(), bytes: port.ty.bytes(), donor })
            .collect();
        let (device, arena_bytes) = (self.clone(), program.plan.arena_bytes);
        Ok(LoadedProgram { device, body, calls_host, parameters, results, arena_bytes })
    }
}

impl LoadedProgram {
    pub fn calls_host(&self) -> bool {
        self.calls_host
    }

    pub fn meets_peers(&self) -> bool {
        matches!(self.body, Body::Staged(_))
    }

    /// Starts a run. If this fails, no argument was donated; errors of the run itself, and of its
    /// inputs, arrive through the events.
    ///
    /// A donated argument is deleted. One that is non-donatable or externally referenced is copied
    /// instead, and stays.
    pub fn execute(&self, arguments: &[&Tensor], options: ExecuteOptions) -> Result<Execution> {
        self.device.hal().health()?;
        if arguments.len() != self.parameters.len() {
            let (expected, given) = (self.parameters.len(), arguments.len());
            return Err(Error::invalid(format!("expected {expected} arguments, got {given}")));
        }
        if self.meets_peers() && options.seat.is_none() {
            return Err(Error::invalid("the program has collectives, but was given no seat"));
        }
        if options.non_donatable.iter().all(|&index| !self.donates(index))
            && let Some(execution) = self.try_execute(arguments, &options)?
        {
            return Ok(execution);
        }
        // Another thread may take an external reference at any moment, hence the loop.
        loop {
            if let Some(execution) = self.try_execute_on_copies(arguments, &options)? {
                return Ok(execution);
            }
        }
    }

    fn donates(&self, index: usize) -> bool {
        self.parameters.get(index).is_some_and(|parameter| parameter.donated)
    }

    /// Donates copies in place of the arguments whose memory cannot be taken.
    fn try_execute_on_copies(
        &self,
        arguments: &[&Tensor],
        options: &ExecuteOptions,
    ) -> Result<Option<Execution>> {
        let (mut copies, mut consumed) = (Vec::new(), Vec::<&Tensor>::new());
        for (index, tensor) in arguments.iter().enumerate().filter(|(i, _)| self.donates(*i)) {
            let storage = tensor.storage.read_recursive().clone();
            let storage = self.check_argument(index, &storage)?;
            let stays =
                options.non_donatable.contains(&index) || storage.is_externally_referenced();
            if stays || storage.is_imported() {
                copies.push((index, tensor.copy_to(&self.device)?));
                consumed.extend((!stays).then_some(*tensor));
            }
        }
        let mut substituted = arguments.to_vec();
        for (index, copy) in &copies {
            substituted[*index] = copy;
        }
        let execution = self.try_execute(&substituted, options)?;
        if execution.is_some() {
            consumed.into_iter().for_each(Tensor::delete);
        }
        Ok(execution)
    }

    /// Gives nothing if the memory of a donated argument cannot be taken.
    fn try_execute(
        &self,
        arguments: &[&Tensor],
        options: &ExecuteOptions,
    ) -> Result<Option<Execution>> {
        if let Body::Whole(commands) = &self.body
            && commands.is_brief()
            && let Some(execution) = self.try_run_now(&**commands, arguments)?
        {
            return Ok(Some(execution));
        }
        self.try_submit(arguments, options)
    }

    /// Runs on the calling thread, if nothing has to be waited for.
    fn try_run_now(
        &self,
        commands: &dyn CommandBuffer,
        arguments: &[&Tensor],
    ) -> Result<Option<Execution>> {
        let mut claims = SmallVec::<[Claim; 8]>::with_capacity(arguments.len());
        let mut bindings = Bindings::with_capacity(arguments.len() + self.results.len() + 1);
        for (index, (tensor, parameter)) in arguments.iter().zip(&self.parameters).enumerate() {
            let Some(claim) = Claim::try_new(tensor, parameter) else { return Ok(None) };
            let storage = self.check_argument(index, claim.storage())?;
            let is_free = || can_be_taken(storage) && storage.pending_readers(<[_]>::is_empty);
            if !matches!(tensor.ready().poll(), Some(Ok(()))) || (parameter.donated && !is_free()) {
                return Ok(None);
            }
            bindings.push(storage.buffer()?.span());
            claims.push(claim);
        }
        let mut outputs = Vec::with_capacity(self.results.len());
        for result in &self.results {
            let storage = match result.donor {
                Some(donor) => claims[donor].storage().clone().ok_or_else(deleted)?,
                None => Storage::allocated(&self.device, result.bytes)?,
            };
            bindings.push(storage.buffer()?.span());
            outputs.push(Tensor::new(result.ty.clone(), storage, Event::settled(Ok(()))));
        }
        let _arena = bind_arena(&self.device, self.arena_bytes, &mut bindings)?;
        // SAFETY: the claims keep the arguments alive and unwritten, and the donated ones unread.
        // Nothing else knows the other results or the arena.
        let result = unsafe { commands.run_now(&bindings) };
        claims.iter_mut().for_each(Claim::surrender);
        if result.is_err() {
            outputs.iter_mut().for_each(|output| output.writer = Event::settled(result.clone()));
        }
        Ok(Some(Execution { outputs, done: Event::settled(result) }))
    }

    fn try_submit(
        &self,
        arguments: &[&Tensor],
        options: &ExecuteOptions,
    ) -> Result<Option<Execution>> {
        self.check_donors_are_distinct(arguments)?;
        let mut dependencies = Dependencies::begin();
        let claims = arguments.iter().zip(&self.parameters);
        let mut claims: Vec<_> = claims.map(|(tensor, to)| Claim::new(tensor, to)).collect();
        let mut storages = Vec::with_capacity(arguments.len() + self.results.len());
        for (index, claim) in claims.iter().enumerate() {
            let storage = self.check_argument(index, claim.storage())?;
            dependencies.require(arguments[index].ready());
            if self.donates(index) {
                if !can_be_taken(storage) {
                    return Ok(None);
                }
                storage.pending_readers(|all| all.iter().for_each(|r| dependencies.follow(r)));
            }
            storages.push(storage.clone());
        }
        if self.calls_host {
            host::follow_last_caller(&self.device, &mut dependencies);
        }

        options.seat.iter().for_each(|seat| seat.follow_last_run(&self.device, &mut dependencies));

        let scheduled = dependencies.schedule(&self.device)?;
        let done = scheduled.event();
        options.seat.iter().for_each(|seat| seat.set_last_run(&self.device, &done));
        for (storage, parameter) in storages.iter().zip(&self.parameters) {
            match parameter.donated {
                true => storage.forget_readers(),
                false => storage.add_reader(done.clone()),
            }
        }
        claims.iter_mut().for_each(Claim::surrender);
        drop(claims);
        let outputs = self.results.iter().map(|result| {
            let storage = match result.donor {
                Some(donor) => storages[donor].clone(),
                None => Storage::deferred(&self.device, result.bytes),
            };
            storages.push(storage.clone());
            Tensor::new(result.ty.clone(), storage, done.clone())
        });
        let outputs = outputs.collect();
        if self.calls_host {
            host::set_last_caller(done.clone());
        }
        let (device, arena_bytes, host) =
            (self.device.clone(), self.arena_bytes, options.host.clone());
        let memory =
            Memory { device, storages, arena_bytes, arena: None, bindings: Bindings::new() };
        match &self.body {
            Body::Whole(commands) => {
                scheduled.submit(Run { commands: commands.clone(), memory, host })
            }
            Body::Staged(stages) => {
                let seat = options.seat.clone().expect("it was asked for");
                Walk::begin(stages.clone(), memory, host, seat, scheduled.open());
            }
        }
        Ok(Some(Execution { outputs, done }))
    }

    fn check_argument<'a>(
        &self,
        index: usize,
        storage: &'a Option<Arc<Storage>>,
    ) -> Result<&'a Arc<Storage>> {
        let expected = self.parameters[index].bytes;
        let fault = match storage {
            None => deleted().to_string(),
            Some(storage) if storage.device != self.device => "it is on another device".into(),
            Some(storage) if storage.bytes != expected => {
                format!("it has {} bytes, and the program expects {expected}", storage.bytes)
            }
            Some(storage) => return Ok(storage),
        };
        Err(Error::invalid(format!("argument {index}: {fault}")))
    }

    fn check_donors_are_distinct(&self, arguments: &[&Tensor]) -> Result<()> {
        if self.results.iter().all(|result| result.donor.is_none()) {
            return Ok(());
        }
        let mut uses: Vec<(*const Tensor, usize)> =
            arguments.iter().map(|&tensor| std::ptr::from_ref(tensor)).zip(0..).collect();
        uses.sort_unstable();
        for (&(a, first), &(b, second)) in uses.iter().zip(&uses[1..]) {
            if a == b && (self.donates(first) || self.donates(second)) {
                return Err(Error::invalid(format!(
                    "arguments {first} and {second} are the same buffer, and one is donated"
                )));
            }
        }
        Ok(())
    }
}

fn can_be_taken(storage: &Storage) -> bool {
    !storage.is_imported() && !storage.is_externally_referenced()
}

type Bindings = SmallVec<[Span; 16]>;

fn bind_arena(device: &Device, bytes: usize, bindings: &mut Bindings) -> Result<Option<Buffer>> {
    // Empty slots still need an address that is aligned and not null.
    let nowhere = Span { address: ferrule_program::ALIGNMENT as u64, bytes: 0 };
    let arena = (bytes > 0).then(|| device.hal().memory().allocate(bytes)).transpose()?;
    bindings.push(arena.as_ref().map_or(nowhere, Buffer::span));
    Ok(arena)
}

/// Keeps other threads from deleting or donating an argument.
enum Claim<'a> {
    Read(RwLockReadGuard<'a, Option<Arc<Storage>>>),
    Donate(RwLockWriteGuard<'a, Option<Arc<Storage>>>),
}

impl<'a> Claim<'a> {
    fn new(tensor: &'a Tensor, parameter: &Parameter) -> Self {
        match parameter.donated {
            true => Self::Donate(tensor.storage.write()),
            false => Self::Read(tensor.storage.read_recursive()),
        }
    }

    fn try_new(tensor: &'a Tensor, parameter: &Parameter) -> Option<Self> {
        match parameter.donated {
            true => tensor.storage.try_write().map(Self::Donate),
            false => tensor.storage.try_read_recursive().map(Self::Read),
        }
    }

    fn storage(&self) -> &Option<Arc<Storage>> {
        match self {
            Self::Read(guard) => guard,
            Self::Donate(guard) => guard,
        }
    }

    /// Deletes the argument, if it is donated.
    fn surrender(&mut self) {
        if let Self::Donate(guard) = self {
            **guard = None;
        }
    }
}

/// The memory of a submitted run.
pub(crate) struct Memory {
    pub device: Device,
    /// Of the parameters, then of the results.
    storages: Vec<Arc<Storage>>,
    arena_bytes: usize,
    arena: Option<Buffer>,
    pub bindings: Bindings,
}

impl Memory {
    /// Allocates what has no memory yet, and fills the binding table.
    pub fn bind(&mut self) -> Result<()> {
        self.bindings.clear();
        self.bindings.reserve(self.storages.len() + 1);
        for storage in &self.storages {
            self.bindings.push(storage.buffer()?.span());
        }
        self.arena = bind_arena(&self.device, self.arena_bytes, &mut self.bindings)?;
        Ok(())
    }
}

struct Run {
    commands: Arc<dyn CommandBuffer>,
    memory: Memory,
    host: HostContext,
}

impl Operation for Run {
    fn start(&mut self, _: &dyn Workers) -> Result<Option<Invocation<'_>>> {
        self.memory.bind()?;
        // SAFETY: the run owns its memory. It follows the writers of its arguments and the readers
        // of those donated, and is on record as the reader or writer of each.
        Ok(Some(unsafe { Invocation::new(&*self.commands, &self.memory.bindings, &self.host) }))
    }

    fn may_start_early(&self) -> bool {
        true
    }
}
