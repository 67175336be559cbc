//! Writes a group's kernel.

mod fold;
mod load;
mod location;
mod nest;
mod shuffle;
mod store;

use std::collections::BTreeMap;

use ferrule_kernel::{Binary, Builder, Cast, Index, Kernel, Predicate, Scalar, Symbol, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Machine;
use crate::elementwise::storage_scalar;
use crate::emit::{TaskEmitter, index};
use crate::kernel::{Home, KernelSpec};
use crate::nest::{Nest, Role};
use crate::registers::registers;
use crate::task::{Buffer, Task};
use crate::tiling::Tiling;

pub fn emit(spec: &KernelSpec, machine: Machine) -> Kernel {
    let tiling = spec.group.tiling;
    let mut emitter = Emitter {
        b: Builder::default(),
        spec,
        machine,
        first_row: 0.into(),
        row_count: tiling.per_tile,
        runs: spec.runs as f64,
        scalars: scalars(spec),
        registers: BTreeMap::new(),
        just_stored: FxHashMap::default(),
    };
    emitter.with_registers(|emitter| {
        if tiling == Tiling::WHOLE { emitter.block(&spec.group.body) } else { emitter.tiled() }
    });
    emitter.b.finish()
}

struct Emitter<'a> {
    b: Builder,
    spec: &'a KernelSpec,
    machine: Machine,
    /// The rows of the tile being written.
    first_row: Index,
    row_count: usize,
    /// How often the code being written runs.
    runs: f64,
    /// The buffers of one element that are held in a register, with its type.
    scalars: FxHashMap<Buffer, Scalar>,
    registers: BTreeMap<Buffer, Value>,
    /// The scalars that straight-line code has stored at constant offsets, which need no load.
    just_stored: FxHashMap<Buffer, Vec<(i64, Value)>>,
}

/// The buffers that are better held in a register than in memory.
fn scalars(spec: &KernelSpec) -> FxHashMap<Buffer, Scalar> {
    if spec.group.tiling != Tiling::WHOLE {
        let replicated =
            registers(&spec.group.body, |buffer| spec.buffers[buffer.0].bytes).into_iter();
        return replicated
            .map(|register| (register.buffer, storage_scalar(register.element)))
            .collect();
    }
    let mut found = FxHashMap::default();
    let mut ruled_out = Vec::new();
    let has_blocks = spec.group.has_blocks();
    for task in spec.group.body.all_tasks() {
        let Task::Nest(nest) = task else { continue };
        let fold_outputs =
            nest.fold.iter().flat_map(|fold| &fold.outputs).map(|place| place.buffer).collect_vec();
        for access in nest.accesses() {
            let buffer = access.place.buffer;
            // Only a short fold is sure to write its result once, outside all its loops.
            let is_total = fold_outputs.contains(&buffer)
                && nest.points() <= 1024.0
                && nest.loops_with(Role::Parallel).count() == 0;
            match access.load {
                _ if spec.buffers[buffer.0].bytes != access.element.bytes() => {
                    ruled_out.push(buffer)
                }
                Some(_) => {}
                None if nest.loops.is_empty() || is_total => {
                    found.insert(buffer, storage_scalar(access.element));
                }
                None => ruled_out.push(buffer),
            }
        }
    }
    let is_private = |buffer: &Buffer| matches!(spec.buffers[buffer.0].home, Home::Scratch(_));
    found.retain(|buffer, _| !ruled_out.contains(buffer) && (has_blocks || is_private(buffer)));
    found
}

impl Emitter<'_> {
    fn base(&mut self, buffer: Buffer) -> Value {
        match self.spec.buffers[buffer.0].home {
            Home::Binding(index) => self.b.binding(index),
            Home::Scratch(offset) => {
                let (scratch, offset) = (self.b.scratch(), self.b.index(offset as i64));
                self.b.offset(scratch, offset)
            }
        }
    }

    fn with_registers(&mut self, body: impl FnOnce(&mut Self)) {
        let is_bound =
            |buffer: &&Buffer| matches!(self.spec.buffers[buffer.0].home, Home::Binding(_));
        let bound = self.scalars.keys().filter(is_bound).copied().sorted().collect_vec();
        for &buffer in &bound {
            let address = self.base(buffer);
            let value = self.b.load(self.scalars[&buffer].lanes(1), address, None, false);
            self.registers.insert(buffer, value);
        }
        body(self);
        for buffer in bound {
            let address = self.base(buffer);
            self.b.store(address, self.registers[&buffer], None);
        }
    }

    fn tiled(&mut self) {
        let Tiling { outer, rows, per_tile } = self.spec.group.tiling;
        let (whole_tiles, in_a_run) = (rows / per_tile, rows.div_ceil(per_tile) as i64);
        let workgroup = self.b.workgroup();
        let run = self.b.binary_integer(Binary::UnsignedDiv, workgroup, in_a_run);
        let tile = self.b.binary_integer(Binary::UnsignedRem, workgroup, in_a_run);
        let run_start = Index::symbol(Symbol::Value(run), outer) * rows as i64;
        self.first_row =
            run_start.clone() + Index::symbol(Symbol::Value(tile), whole_tiles) * per_tile as i64;
        if rows.is_multiple_of(per_tile) {
            return self.block(&self.spec.group.body);
        }
        let limit = self.b.index(whole_tiles as i64);
        let is_whole = self.b.compare(Predicate::UnsignedLt, tile, limit);
        self.b.begin_if(is_whole);
        self.block(&self.spec.group.body);
        self.b.begin_else(&[]);
        (self.first_row, self.row_count) =
            (run_start + (whole_tiles * per_tile) as i64, rows % per_tile);
        self.runs /= self.spec.group.tiling.tiles() as f64;
        self.block(&self.spec.group.body);
        self.b.end_if(&[]);
    }
}

impl TaskEmitter for Emitter<'_> {
    fn b(&mut self) -> &mut Builder {
        &mut self.b
    }

    fn runs(&mut self) -> &mut f64 {
        &mut self.runs
    }

    fn write_nest(&mut self, nest: &Nest) {
        self.nest(nest);
    }

    fn synchronize(&mut self) {
        self.just_stored.clear();
    }

    fn is_register(&self, buffer: Buffer) -> bool {
        self.scalars.contains_key(&buffer)
    }

    fn read_scalar(&mut self, buffer: Buffer, scalar: Scalar) -> Value {
        match self.registers.get(&buffer) {
            Some(&value) => self.b.cast(Cast::Bits, value, scalar),
            None => {
                let address = self.base(buffer);
                self.b.load(scalar.lanes(1), address, None, false)
            }
        }
    }

    fn values(&mut self, buffers: &[Buffer]) -> Vec<Value> {
        let value = |buffer| {
            self.registers
                .get(buffer)
                .copied()
                .unwrap_or_else(|| self.b.constant(self.scalars[buffer].lanes(1), 0))
        };
        buffers.iter().map(value).collect()
    }

    fn assign(&mut self, buffers: &[Buffer], values: &[Value]) {
        self.registers.extend(buffers.iter().copied().zip(values.iter().copied()));
    }
}
