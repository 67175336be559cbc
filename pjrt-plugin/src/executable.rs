//! Compiled programs that belong to no device: making, describing and serialising them.

use std::borrow::Cow;
use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use ferrule_compiler_bridge::CompileOptions;
use ferrule_hal::{Error, Result};
use ferrule_program::{Port, Program};
use ferrule_runtime::trace::{self, Span};
use pjrt_sys::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::device::MemoryKind;
use crate::entry::{Handle, Shared, blob, bytes, destroy, give, on, shared_list, string, text};
use crate::layout::{self, Shape};
use crate::named_value::{self, NamedValue};
use crate::shardings::Shardings;
use crate::topology::Topology;
use crate::{element, error};

pub struct Executable {
    pub program: Program,
    pub parameters: Ports,
    pub results: Ports,
    /// Of the parameters, and of the results.
    pub shardings: [Shardings; 2],
    pub source: Source,
    pub fingerprint: String,
    cost: [NamedValue; 3],
}

/// What the client asked to compile, which it may ask to see again.
#[derive(Serialize, Deserialize)]
pub struct Source {
    format: String,
    #[serde(with = "serde_bytes")]
    code: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub options: Vec<u8>,
}

/// Parameters or results, with the arrays through which the client reads about them.
pub struct Ports {
    pub shapes: Vec<Shape>,
    pub kinds: Vec<&'static MemoryKind>,
    pub layouts: Vec<Shared<*mut PJRT_Layouts_MemoryLayout>>,
    elements: Vec<PJRT_Buffer_Type>,
    ranks: Vec<usize>,
    dims: Vec<i64>,
    kind_names: Vec<Shared<*const c_char>>,
    kind_name_sizes: Vec<usize>,
}

impl Handle for PJRT_Executable {
    type Object = Arc<Executable>;
}

impl Ports {
    fn new(ports: &[Port]) -> Result<Self> {
        let shapes: Vec<_> = ports.iter().map(Shape::of).collect();
        let kinds = ports.iter().map(|port| MemoryKind::named(port.memory_kind.as_deref()));
        let kinds = kinds.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            layouts: layout::handles(&shapes),
            elements: shapes.iter().map(|shape| element::to_pjrt(shape.element)).collect(),
            ranks: shapes.iter().map(|shape| shape.dims.len()).collect(),
            dims: shapes.iter().flat_map(|shape| &shape.dims).copied().collect(),
            kind_names: kinds.iter().map(|kind| Shared(text(kind.name).0)).collect(),
            kind_name_sizes: kinds.iter().map(|kind| kind.name.len()).collect(),
            shapes,
            kinds,
        })
    }
}

impl Source {
    /// The format and the code, as a client takes them back.
    fn shown(&self) -> Result<(&str, Cow<'_, [u8]>)> {
        if self.format != "hlo" {
            return Ok((&self.format, Cow::Borrowed(&self.code)));
        }
        let code = ferrule_compiler_bridge::hlo_with_config(&self.code);
        Ok(("hlo_with_config", code.map_err(error::from_compiler)?.into()))
    }

    /// # Safety
    /// The program is null or valid, and `options_size` bytes lie at `options`.
    pub unsafe fn read(
        program: *const PJRT_Program,
        options: *const c_char,
        options_size: usize,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let program = program.as_ref().ok_or_else(|| Error::invalid("the program is null"))?;
            Ok(Self {
                format: string(program.format, program.format_size),
                code: bytes(program.code, program.code_size).to_vec(),
                options: bytes(options, options_size).to_vec(),
            })
        }
    }
}

pub fn parse_options(bytes: &[u8]) -> Result<CompileOptions> {
    CompileOptions::parse(bytes).map_err(error::from_compiler)
}

impl Executable {
    pub fn compile(source: Source, topology: &Topology) -> Result<Arc<Self>> {
        let (start, span) = (Instant::now(), trace::is_on().then(|| Span::begin("compiles", "")));
        let program = ferrule_compiler_bridge::compile(
            &source.format,
            &source.code,
            &parse_options(&source.options)?,
            &topology.outline.target,
            &topology.settings,
        );
        let program = program.map_err(error::from_compiler)?;
        if let Some(span) = span {
            Span { name: program.name.as_str().into(), ..span }.end();
        }
        tracing::debug!(name = program.name, time = ?start.elapsed(), "compiled");
        Self::new(program, source)
    }

    fn new(program: Program, source: Source) -> Result<Arc<Self>> {
        let fingerprint = xxh3_128_with_seed(&source.code, xxh3_64(&source.options));
        let partitioned = program.signature.spread.as_ref().filter(|spread| !spread.are_replicas);
        Ok(Arc::new(Self {
            parameters: Ports::new(program.signature.visible_parameters())?,
            shardings: partitioned.map_or_else(Default::default, |spread| {
                [&spread.parameters, &spread.results].map(|placements| Shardings::new(placements))
            }),
            results: Ports::new(program.signature.visible_results())?,
            fingerprint: format!("{fingerprint:032x}"),
            cost: [
                named_value::float("flops", program.cost.flops as f32),
                named_value::float("transcendentals", program.cost.transcendentals as f32),
                named_value::float("bytes accessed", program.cost.bytes_accessed as f32),
            ],
            program,
            source,
        }))
    }

    /// A checksum of the source, the source, and then the program, which guards itself.
    fn serialize(&self) -> Vec<u8> {
        let source = postcard::to_stdvec(&self.source).expect("plain data serialises");
        let checksum = xxh3_64(&source).to_le_bytes();
        [&checksum[..], &source, &self.program.to_bytes()].concat()
    }

    pub fn deserialize(bytes: &[u8]) -> Result<Arc<Self>> {
        let split = || {
            let (checksum, rest) = bytes.split_first_chunk()?;
            let (source, program) = postcard::take_from_bytes::<Source>(rest).ok()?;
            let actual = xxh3_64(&rest[..rest.len() - program.len()]);
            (actual.to_le_bytes() == *checksum).then_some((source, program))
        };
        let (source, program) =
            split().ok_or_else(|| Error::invalid("the executable is corrupt"))?;
        let program = Program::from_bytes(program).map_err(|e| Error::invalid(e.to_string()))?;
        Self::new(program, source)
    }

    /// How many replicas it has, and how many partitions.
    pub fn counts(&self) -> (usize, usize) {
        match &self.program.signature.spread {
            Some(spread) if spread.are_replicas => (spread.devices, 1),
            spread => (1, spread.as_ref().map_or(1, |spread| spread.devices)),
        }
    }

    fn code_bytes(&self) -> i64 {
        let kernels = self.program.executable.variants.iter().flat_map(|variant| &variant.kernels);
        kernels.map(|kernel| kernel.object.len() as i64).sum()
    }

    fn memory_stats(&self, args: &mut PJRT_Executable_GetCompiledMemoryStats_Args) {
        let Program { signature, plan, constants, .. } = &self.program;
        let donated = signature.results.iter().zip(&signature.donors).filter(|(_, d)| d.is_some());
        let [argument, host_argument] = bytes_by_memory(signature.visible_parameters());
        let [output, host_output] = bytes_by_memory(&signature.results);
        let [alias, host_alias] = bytes_by_memory(donated.map(|(port, _)| port));
        let temp = plan.arena_bytes as i64;
        let constant: i64 = constants.iter().map(|constant| constant.len() as i64).sum();
        let total = argument + output - alias + temp + constant;
        *args = PJRT_Executable_GetCompiledMemoryStats_Args {
            struct_size: args.struct_size,
            extension_start: args.extension_start,
            executable: args.executable,
            generated_code_size_in_bytes: self.code_bytes(),
            argument_size_in_bytes: argument,
            output_size_in_bytes: output,
            alias_size_in_bytes: alias,
            temp_size_in_bytes: temp,
            host_generated_code_size_in_bytes: 0,
            host_argument_size_in_bytes: host_argument,
            host_output_size_in_bytes: host_output,
            host_alias_size_in_bytes: host_alias,
            host_temp_size_in_bytes: 0,
            peak_memory_in_bytes: total,
            total_size_in_bytes: total,
            total_allocation_bytes: total,
            indefinite_allocations: total - temp,
            peak_unpadded_heap_bytes: temp,
        };
    }
}

/// In the device's own memory, and in the host's.
fn bytes_by_memory<'a>(ports: impl IntoIterator<Item = &'a Port>) -> [i64; 2] {
    let mut totals = [0; 2];
    for port in ports {
        totals[usize::from(port.memory_kind.is_some())] += port.ty.bytes() as i64;
    }
    totals
}

pub fn fill(api: &mut PJRT_Api) {
    on!(api.PJRT_Compile, topology, |topology, args| {
        // SAFETY: the client's arguments are valid.
        let source =
            unsafe { Source::read(args.program, args.compile_options, args.compile_options_size) }?;
        Executable::compile(source, topology).map(|executable| args.executable = give(executable))
    });
    destroy!(api.PJRT_Executable_Destroy, executable);
    on!(api.PJRT_Executable_Name, executable, |executable, args| {
        (args.executable_name, args.executable_name_size) = text(&executable.program.name);
    });
    on!(api.PJRT_Executable_NumReplicas, executable, |executable, args| args.num_replicas =
        executable.counts().0);
    on!(api.PJRT_Executable_NumPartitions, executable, |executable, args| args.num_partitions =
        executable.counts().1);
    on!(api.PJRT_Executable_Fingerprint, executable, |executable, args| {
        (args.executable_fingerprint, args.executable_fingerprint_size) =
            text(&executable.fingerprint);
    });

    on!(api.PJRT_Executable_NumOutputs, executable, |executable, args| args.num_outputs =
        executable.results.shapes.len());
    on!(api.PJRT_Executable_OutputElementTypes, executable, |executable, args| {
        let elements = &executable.results.elements;
        (args.output_types, args.num_output_types) = (elements.as_ptr().cast_mut(), elements.len());
    });
    on!(api.PJRT_Executable_OutputDimensions, executable, |executable, args| {
        let Ports { dims, ranks, .. } = &executable.results;
        (args.dims, args.dim_sizes, args.num_outputs) =
            (dims.as_ptr(), ranks.as_ptr(), ranks.len());
    });
    on!(api.PJRT_Executable_OutputMemoryKinds, executable, |executable, args| {
        (args.memory_kinds, args.num_outputs) = shared_list(&executable.results.kind_names);
        args.memory_kind_sizes = executable.results.kind_name_sizes.as_ptr();
    });
    on!(api.PJRT_Executable_ParameterMemoryKinds, executable, |executable, args| {
        (args.memory_kinds, args.num_parameters) = shared_list(&executable.parameters.kind_names);
        args.memory_kind_sizes = executable.parameters.kind_name_sizes.as_ptr();
    });

    on!(api.PJRT_Executable_SizeOfGeneratedCodeInBytes, executable, |executable, args| args
        .size_in_bytes =
        executable.code_bytes());
    on!(api.PJRT_Executable_GetCompiledMemoryStats, executable, |executable, args| executable
        .memory_stats(args));
    on!(api.PJRT_Executable_GetCostAnalysis, executable, |executable, args| {
        (args.properties, args.num_properties) = shared_list(&executable.cost);
    });
    // Clients read only their own formats, so they get the program as it came.
    on!(api.PJRT_Executable_OptimizedProgram, executable, |executable, args| {
        let (format, code) = executable.source.shown()?;
        // SAFETY: the client passes a program of its own to fill.
        let program = unsafe { args.program.as_mut() };
        let program = program.ok_or_else(|| Error::invalid("the program is null"))?;
        (program.format, program.format_size) = text(format);
        if !program.code.is_null() {
            if program.code_size < code.len() {
                return Err(Error::invalid(format!("the program needs {} bytes", code.len())));
            }
            // SAFETY: the client's array has that much room.
            unsafe { ptr::copy_nonoverlapping(code.as_ptr(), program.code.cast(), code.len()) };
        }
        program.code_size = code.len();
        Ok(())
    });
    on!(api.PJRT_Executable_GetCompileOptions, executable, |executable, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_compile_options,
            args.serialized_compile_options_deleter,
        ) = blob(executable.source.options.clone());
    });
    on!(api.PJRT_Executable_Serialize, executable, |executable, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_executable,
            args.serialized_executable_deleter,
        ) = blob(executable.serialize());
    });
}
