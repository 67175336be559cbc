//! Loads a code object as ROCm does, by its segments, dynamic symbols, metadata and descriptor.
//!
//! LLVM's disassembler turns the machine code into text, which is then decoded here. Timing is not
//! modelled: every instruction is complete before the next, so waits do nothing.

mod access;
mod compute;
mod decode;
mod disassemble;
mod matrix;
mod operand;
mod scalar;
mod vector;
mod wave;

use ferrule_program::GpuArchitecture;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSegment, ObjectSymbol, elf};
use rmpv::Value;

use crate::{Code, Fault, Result, Signature, fault, require};
use wave::{Machine, Program};

const NT_AMDGPU_METADATA: u32 = 32;
const ELFOSABI_AMDGPU_HSA: u8 = 64;
const CODE_OBJECT_V5: u8 = 3;
const MOST_IMAGE_BYTES: u64 = 1 << 30;

fn damaged(error: impl std::fmt::Display) -> Fault {
    fault!("the code object is damaged: {error}")
}

fn metadata(file: &ElfFile64<LE>) -> Result<Value> {
    for header in file.elf_program_headers() {
        for note in header.notes(LE, file.data()).map_err(damaged)?.into_iter().flatten() {
            let note = note.map_err(damaged)?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                return rmpv::decode::read_value(&mut note.desc()).map_err(damaged);
            }
        }
    }
    Err(damaged("it has no metadata"))
}

/// What the loadable segments put in memory.
fn image(file: &ElfFile64<LE>) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    for segment in file.segments() {
        let fits = (image.len() as u64..MOST_IMAGE_BYTES).contains(&segment.address());
        require!(fits, "{}", damaged("a segment is out of place"));
        image.resize(segment.address() as usize, 0xff);
        image.extend(segment.data().map_err(damaged)?);
    }
    Ok(image)
}

fn number(value: &Value) -> Result<usize> {
    value.as_u64().map(|x| x as usize).ok_or_else(|| damaged("its metadata lacks a number"))
}

fn signature(kernel: &Value, data: Vec<u8>) -> Result<Signature> {
    let arguments = kernel[".args"].as_array().ok_or_else(|| damaged("it has no arguments"))?;
    for (index, argument) in arguments.iter().enumerate() {
        let is_plain =
            matches!(argument[".value_kind"].as_str(), Some("by_value" | "global_buffer"));
        let place = [number(&argument[".offset"])?, number(&argument[".size"])?];
        require!(is_plain && place == [8 * index, 8], "argument {index} is not a plain word");
    }
    let block = number(&kernel[".reqd_workgroup_size"][0])?;
    require!(block <= number(&kernel[".max_flat_workgroup_size"])?, "its blocks are too large");
    Ok(Signature {
        name: kernel[".name"].as_str().ok_or_else(|| damaged("it has no name"))?.into(),
        parameter_count: arguments.len(),
        block: block as u32,
        shared_bytes: number(&kernel[".group_segment_fixed_size"])?,
        data,
    })
}

/// What the 16 words of a kernel's descriptor ask of the hardware.
fn machine(gpu: GpuArchitecture, words: &[usize], signature: &Signature) -> Result<Machine> {
    let field = |word: usize, first: usize, width: usize| words[word] >> first & ((1 << width) - 1);
    let (resources, inputs, properties) = (12, 13, 14);
    let agrees = words[0] == signature.shared_bytes && words[2] == 8 * signature.parameter_count;
    require!(agrees, "the descriptor and the metadata disagree");
    let lanes = 64 >> field(properties, 10, 1);
    require!(lanes == gpu.subgroup_size(), "its waves are {lanes} wide");
    require!(field(properties, 1, 3) == 0b100, "it needs more pointers than that to its arguments");
    require!(
        field(resources, 12, 4) == 0 && field(resources, 18, 2) == 3,
        "its float mode is unknown"
    );
    let has_fixed_ids = gpu >= GpuArchitecture::Gfx1200;
    let block_register =
        if has_fixed_ids { operand::TRAP_TEMPORARIES + 9 } else { field(inputs, 1, 5) };
    let vector_registers = 8 * (field(resources, 0, 6) + 1);
    Ok(Machine {
        gpu,
        lanes,
        vector_registers,
        first_accumulator: if gpu.is_cdna() { 4 * (field(11, 0, 6) + 1) } else { vector_registers },
        private_words: words[1].div_ceil(4).min(1 << 16),
        flushes: field(resources, 16, 2) == 0,
        arguments_register: 4 * field(properties, 0, 1),
        block_register: (has_fixed_ids || field(inputs, 7, 1) == 1).then_some(block_register),
    })
}

pub(crate) fn load(object: &[u8], gpu: GpuArchitecture) -> Result<(Signature, Box<dyn Code>)> {
    let file = ElfFile64::<LE>::parse(object).map_err(damaged)?;
    let header = file.elf_header();
    let kind = (
        header.e_type(LE),
        header.e_machine(LE),
        header.e_ident.os_abi,
        header.e_ident.abi_version,
    );
    let loadable = (elf::ET_DYN, elf::EM_AMDGPU, ELFOSABI_AMDGPU_HSA, CODE_OBJECT_V5);
    require!(kind == loadable, "it is not a linked code object of version 5");
    let metadata = metadata(&file)?;
    let (target, kernel) = (&metadata["amdhsa.target"], &metadata["amdhsa.kernels"][0]);
    let runs = target.as_str() == Some(&format!("amdgcn-amd-amdhsa--{gpu}"));
    require!(runs, "{gpu} does not run code for {target}");
    let signature = signature(kernel, image(&file)?)?;
    let symbol = |key: &str| {
        let found =
            file.dynamic_symbols().find(|symbol| symbol.name().ok() == kernel[key].as_str());
        let (start, size) = found.map(|s| (s.address() as usize, s.size() as usize)).unzip();
        let bytes =
            start.zip(size).and_then(|(start, size)| signature.data.get(start..)?.get(..size));
        start.zip(bytes).ok_or_else(|| damaged(format!("it lacks {}", kernel[key])))
    };
    let ((at_descriptor, descriptor), (entry, code)) = (symbol(".symbol")?, symbol(".name")?);
    let words: Vec<usize> =
        descriptor.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize).collect();
    let is_placed =
        words.len() == 16 && at_descriptor.is_multiple_of(64) && entry.is_multiple_of(256);
    let leads_to_entry = || at_descriptor.wrapping_add(words[4] | words[5] << 32) == entry;
    require!(
        is_placed && leads_to_entry(),
        "{}",
        damaged("its descriptor does not lead to its code")
    );
    let machine = machine(gpu, &words, &signature)?;
    let lines = disassemble::disassemble(gpu, code, entry)?;
    let steps =
        lines.iter().map(|line| machine.decode(line, &lines).map_err(|fault| fault.at(&line.text)));
    let steps = steps.collect::<Result<_>>()?;
    Ok((signature, Box::new(Program { machine, steps, lines })))
}
