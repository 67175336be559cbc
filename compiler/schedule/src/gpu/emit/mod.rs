//! Writes a group's kernel. All its code is scalar; only accesses to memory are vectors.

mod atomic;
mod attention;
mod exchange;
mod fold;
mod memory;
mod nest;
mod points;
mod product;
mod staging;
mod tiles;
mod transpose;

use ferrule_kernel::{Builder, Cast, Index, Kernel, Scalar, Symbol, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use self::points::Points;
use super::group::Kind;
use super::storage::shared_length;
use super::{Launch, Machine};
use crate::elementwise::storage_scalar;
use crate::emit::TaskEmitter;
use crate::kernel::{Home, KernelSpec};
use crate::nest::Nest;
use crate::registers::{Register, nests, registers};
use crate::task::{Buffer, Use};

pub fn emit(spec: &KernelSpec, launch: Launch, machine: Machine) -> Kernel {
    let mut b = Builder::for_workgroup(launch.invocations);
    b.has_exp2 = machine.has_exp2;
    let invocation = Index::symbol(Symbol::Value(b.invocation()), launch.invocations);
    let workgroup = Index::symbol(Symbol::Value(b.workgroup()), spec.group.tiling.tiles());
    let mut written = FxHashSet::default();
    let body = &spec.group.body;
    body.for_each_use(&mut |buffer, kind| written.extend((kind == Use::Write).then_some(buffer)));
    let mut emitter = Emitter {
        b,
        spec,
        machine,
        invocations: launch.invocations,
        invocation,
        workgroup,
        runs: 1.0,
        written,
        registers: FxHashMap::default(),
        arrays: FxHashMap::default(),
        staging: FxHashMap::default(),
        unsettled: FxHashMap::default(),
    };
    let all: Vec<&Nest> = nests(body).collect();
    match launch.kind {
        Kind::Rows => emitter.rows(),
        Kind::Attention => emitter.attention(all[0], all[1]),
        Kind::Product(tile) => Points::new(&mut emitter, all[0]).product(tile),
        Kind::Transpose => Points::new(&mut emitter, all[0]).transpose(),
    }
    emitter.b.finish()
}

struct Emitter<'a> {
    b: Builder,
    spec: &'a KernelSpec,
    machine: Machine,
    invocations: usize,
    invocation: Index,
    workgroup: Index,
    runs: f64,
    written: FxHashSet<Buffer>,
    /// The present value of each buffer that is held in a register.
    registers: FxHashMap<Buffer, Value>,
    /// The shared array of each buffer that has one, and its scalar.
    arrays: FxHashMap<Buffer, (usize, Scalar)>,
    /// The arrays through which teams merge, by their scalar and their number among those.
    staging: FxHashMap<(Scalar, usize), usize>,
    /// The strongest use of each buffer since the last barrier.
    unsettled: FxHashMap<Buffer, Use>,
}

impl Emitter<'_> {
    fn is_bound(&self, buffer: Buffer) -> bool {
        matches!(self.spec.buffers[buffer.0].home, Home::Binding(_))
    }

    fn rows(&mut self) {
        let (spec, body) = (self.spec, &self.spec.group.body);
        let held = registers(body, |buffer| spec.buffers[buffer.0].bytes);
        let mut has_read = false;
        for &Register { buffer, element, is_carried_in } in &held {
            let scalar = storage_scalar(element);
            let value = match is_carried_in && self.is_bound(buffer) {
                true => self.read(buffer, &0.into(), scalar.lanes(1), None),
                false => self.b.constant(scalar.lanes(1), 0),
            };
            has_read |= self.b.constant_bits(value).is_none();
            self.registers.insert(buffer, value);
        }
        for access in nests(body).flat_map(Nest::accesses) {
            let (buffer, scalar) = (access.place.buffer, storage_scalar(access.element));
            if !(self.is_bound(buffer)
                || self.is_register(buffer)
                || self.arrays.contains_key(&buffer))
            {
                let length =
                    shared_length(&spec.group, spec.buffers[buffer.0].bytes, access.element);
                self.arrays.insert(buffer, (self.b.shared_array(scalar, length), scalar));
            }
        }
        self.block(body);

        if has_read {
            self.b.barrier();
        }
        let is_first = self.within(&(self.invocation.clone() + self.workgroup.clone()), 1);
        let bound: Vec<_> = held.iter().filter(|register| self.is_bound(register.buffer)).collect();
        self.when(is_first, &[], |this| {
            for Register { buffer, .. } in bound {
                this.write(*buffer, &0.into(), this.registers[buffer], None);
            }
            Vec::new()
        });
    }

    /// Waits for the workgroup if these uses could meet earlier ones by other invocations.
    fn settle_before(&mut self, uses: &[(Buffer, Use)]) {
        let meets = |(buffer, kind): &(Buffer, Use)| {
            self.unsettled.get(buffer).is_some_and(|last| [*last, *kind].contains(&Use::Write))
        };
        if uses.iter().any(meets) {
            self.synchronize();
        }
        for &(buffer, kind) in uses {
            if self.written.contains(&buffer) && !self.is_register(buffer) {
                let last = self.unsettled.entry(buffer).or_insert(kind);
                *last = if kind == Use::Write { kind } else { *last };
            }
        }
    }

    /// What `body` gives if the condition holds, and else `otherwise`.
    fn when(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        body: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        points::when(self, |this| &mut this.b, condition, otherwise, body)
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
        let kind = |is_load| if is_load { Use::Read } else { Use::Write };
        let uses = nest.accesses().map(|access| (access.place.buffer, kind(access.load.is_some())));
        self.settle_before(&uses.collect::<Vec<_>>());
        self.nest(nest);
    }

    fn read_scalar(&mut self, buffer: Buffer, scalar: Scalar) -> Value {
        self.settle_before(&[(buffer, Use::Read)]);
        match self.registers.get(&buffer) {
            Some(&value) => self.b.cast(Cast::Bits, value, scalar),
            None => self.read(buffer, &0.into(), scalar.lanes(1), None),
        }
    }

    fn synchronize(&mut self) {
        if !std::mem::take(&mut self.unsettled).is_empty() {
            self.b.barrier();
        }
    }

    fn is_register(&self, buffer: Buffer) -> bool {
        self.registers.contains_key(&buffer)
    }

    fn values(&mut self, buffers: &[Buffer]) -> Vec<Value> {
        buffers.iter().map(|buffer| self.registers[buffer]).collect()
    }

    fn assign(&mut self, buffers: &[Buffer], values: &[Value]) {
        self.registers.extend(buffers.iter().copied().zip(values.iter().copied()));
    }
}
