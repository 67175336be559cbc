//! Walks a legalised kernel, and spells its control flow.

use ferrule_kernel::{Block, GpuOp, Instruction, Kernel, Op, Predicate, Scalar, Type, Value};
use ferrule_program::{GpuFeatures, GpuFlag};
use rspirv::dr::Operand;
use rspirv::spirv::{
    BuiltIn, Capability, GlslStd450Op, LoopControl, Op as Spirv, Scope, SelectionControl,
    StorageClass, Word,
};

use crate::module::{LONG, Module, WORD, ids};

pub(crate) fn translate(kernel: &Kernel, features: &GpuFeatures) -> Vec<u32> {
    let mut m = Module::new(features);
    let [bindings, constants, workgroups] = m.push_constants();
    let workgroup = workgroup_number(&mut m);
    let shared = kernel.workgroup.shared.iter().map(|array| {
        let ty = m.array_type(array.scalar, array.length);
        m.variable(StorageClass::Workgroup, ty, None)
    });
    let (shared, values) = (shared.collect(), vec![0; kernel.types.len()]);
    let has_work = m.compare(Predicate::UnsignedLt, Scalar::I64, &[workgroup, workgroups]);
    let unknown_zero = features.has(GpuFlag::HiddenMasks).then(|| {
        let sign = m.word(63);
        m.compute(Spirv::ShiftRightLogical, LONG, &[workgroups, sign])
    });
    let mut translator =
        Translator { kernel, m, values, shared, bindings, constants, workgroup, unknown_zero };
    translator.choose(has_work, [&kernel.body, &Block::default()], &[]);
    translator.m.finish(kernel.workgroup.invocations)
}

fn workgroup_number(m: &mut Module) -> Word {
    let [place, grid] = [BuiltIn::WorkgroupId, BuiltIn::NumWorkgroups]
        .map(|built_in| m.built_in(built_in, Scalar::I32.lanes(3)));
    let along = |m: &mut Module, vector, axis| {
        let word = m.lane(Scalar::I32, vector, axis);
        m.compute(Spirv::UConvert, LONG, &[word])
    };
    let slowest = along(m, place, 2);
    [1, 0].into_iter().fold(slowest, |number, axis| {
        let (size, index) = (along(m, grid, axis), along(m, place, axis));
        let before = m.compute(Spirv::IMul, LONG, &[number, size]);
        m.compute(Spirv::IAdd, LONG, &[before, index])
    })
}

fn narrow_type(bits: usize) -> Type {
    if bits == 8 { Scalar::I8 } else { Scalar::I16 }.lanes(1)
}

struct Translator<'a> {
    kernel: &'a Kernel,
    m: Module<'a>,
    values: Vec<Word>,
    shared: Vec<Word>,
    bindings: Word,
    constants: Word,
    workgroup: Word,
    /// A zero that the driver cannot fold.
    unknown_zero: Option<Word>,
}

impl Translator<'_> {
    fn get_all(&self, values: &[Value]) -> Vec<Word> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }

    fn block(&mut self, block: &Block) -> Vec<Word> {
        for Instruction { op, operands, results } in &block.instructions {
            let x = self.get_all(operands);
            match (op, &results[..]) {
                (Op::Loop(body), _) => self.repeat(&x, body, results),
                (Op::If(branches), _) => self.choose(x[0], branches.each_ref(), results),
                (_, []) => self.effect(op, operands, &x),
                (_, &[result, ..]) => {
                    self.values[result.index()] =
                        self.compute(op, operands, &x, self.kernel.ty(result));
                }
            }
        }
        self.get_all(&block.results)
    }

    fn phi(&mut self, value: Value, sources: [Word; 4]) {
        self.values[value.index()] = self.m.compute(Spirv::Phi, self.kernel.ty(value), &sources);
    }

    fn repeat(&mut self, initial: &[Word], body: &Block, results: &[Value]) {
        let [head, inside, latch, after] = [(); 4].map(|()| self.m.fresh_id());
        let before = self.m.branch(Spirv::Branch, &[head], head);
        let carried: Vec<Word> = initial.iter().map(|_| self.m.fresh_id()).collect();
        for (i, &argument) in body.arguments.iter().enumerate() {
            self.phi(argument, [initial[i], before, carried[i], latch]);
        }
        let control = vec![Operand::LoopControl(LoopControl::NONE)];
        self.m.effect(Spirv::LoopMerge, [ids(&[after, latch]), control].concat());
        self.m.branch(Spirv::Branch, &[inside], inside);
        let next = self.block(body);
        for (i, &result) in results.iter().enumerate() {
            let ty = self.m.ty(self.kernel.ty(result));
            self.m.define(carried[i], Spirv::CopyObject, ty, ids(&[next[i + 1]]));
            self.values[result.index()] = carried[i];
        }
        self.m.branch(Spirv::BranchConditional, &[next[0], latch, after], latch);
        self.m.branch(Spirv::Branch, &[head], after);
    }

    fn choose(&mut self, condition: Word, branches: [&Block; 2], results: &[Value]) {
        let [first, second, after] = [(); 3].map(|()| self.m.fresh_id());
        let control = Operand::SelectionControl(SelectionControl::NONE);
        self.m.effect(Spirv::SelectionMerge, vec![Operand::IdRef(after), control]);
        self.m.branch(Spirv::BranchConditional, &[condition, first, second], first);
        let first_results = self.block(branches[0]);
        let first_end = self.m.branch(Spirv::Branch, &[after], second);
        let second_results = self.block(branches[1]);
        let second_end = self.m.branch(Spirv::Branch, &[after], after);
        for (i, &result) in results.iter().enumerate() {
            self.phi(result, [first_results[i], first_end, second_results[i], second_end]);
        }
    }

    fn shared_element(&mut self, array: usize, index: Word) -> Word {
        let scalar = self.kernel.workgroup.shared[array].scalar;
        self.m.element(StorageClass::Workgroup, scalar, self.shared[array], index)
    }

    fn effect(&mut self, op: &Op, operands: &[Value], x: &[Word]) {
        let stored = || self.kernel.ty(operands[1]);
        match *op {
            Op::Store => self.m.store(stored(), x[0], x[1]),
            Op::Gpu(GpuOp::NarrowStore(bits)) => {
                let narrow = self.m.compute(Spirv::UConvert, narrow_type(bits), &[x[1]]);
                self.m.store(narrow_type(bits), x[0], narrow);
            }
            Op::Gpu(GpuOp::Atomic(op)) => self.m.atomic(op, stored(), x[0], x[1]),
            Op::Gpu(GpuOp::Barrier) => self.m.barrier(),
            Op::Gpu(GpuOp::SharedStore(array)) => {
                let element = self.shared_element(array, x[0]);
                self.m.shared_store(element, x[1]);
            }
            Op::Gpu(GpuOp::TileStore(array)) => {
                let element = self.shared_element(array, x[0]);
                self.m.tile_store(element, x[1], x[2]);
            }
            _ => unreachable!("the legaliser expands {op:?}"),
        }
    }

    /// A word of one of the dispatch's tables.
    fn argument(&mut self, table: Word, index: usize) -> Word {
        let offset = self.m.constant(Scalar::I64, 8 * index as u64);
        let address = self.m.compute(Spirv::IAdd, LONG, &[table, offset]);
        self.m.load(LONG, address, true)
    }

    fn compute(&mut self, op: &Op, operands: &[Value], x: &[Word], ty: Type) -> Word {
        let (m, from) = (&mut self.m, || self.kernel.ty(operands[0]).scalar);
        match *op {
            Op::Constant(bits) => m.constant(ty.scalar, bits),
            Op::Binding(index) => self.argument(self.bindings, index),
            Op::PushConstant(index) => self.argument(self.constants, index),
            Op::Workgroup => self.workgroup,
            Op::Table(ref words) => m.table(words),
            Op::Unary(op) => m.unary(op, ty, x[0]),
            // Shifts, quotients and widenings become masks too. A constant is always second.
            Op::Binary(op)
                if ty == LONG
                    && let Some(zero) = self.unknown_zero =>
            {
                let hidden = m.compute(Spirv::IAdd, LONG, &[x[1], zero]);
                m.binary(op, ty, &[x[0], hidden])
            }
            Op::Cast(cast)
                if (from(), ty) == (Scalar::I32, LONG)
                    && let Some(zero) = self.unknown_zero =>
            {
                let zero = m.compute(Spirv::UConvert, WORD, &[zero]);
                let hidden = m.compute(Spirv::IAdd, WORD, &[x[0], zero]);
                m.cast(cast, Scalar::I32, ty, hidden)
            }
            Op::Binary(op) => m.binary(op, ty, x),
            Op::Compare(predicate) => m.compare(predicate, from(), x),
            Op::Select => m.compute(Spirv::Select, ty, x),
            Op::Fma => m.fma(ty, x),
            Op::Cast(cast) => m.cast(cast, from(), ty, x[0]),
            Op::Shuffle(ref picks) => m.lane(ty.scalar, x[0], picks[0].into()),
            Op::Offset => m.compute(Spirv::IAdd, LONG, x),
            Op::Pin => x[0],
            Op::Load { invariant } => m.load(ty, x[0], invariant),
            Op::Gpu(op) => self.compute_on_gpu(op, x, ty),
            _ => unreachable!("the legaliser expands {op:?}"),
        }
    }

    fn compute_on_gpu(&mut self, op: GpuOp, x: &[Word], ty: Type) -> Word {
        let m = &mut self.m;
        match op {
            GpuOp::Invocation => self.invocation(),
            GpuOp::MultiplyAdd => m.glsl(GlslStd450Op::Fma, ty, x),
            GpuOp::Pack => m.compute(Spirv::CompositeConstruct, ty, x),
            GpuOp::NarrowLoad(bits) => {
                let narrow = m.load(narrow_type(bits), x[0], false);
                m.compute(Spirv::UConvert, ty, &[narrow])
            }
            GpuOp::TableLoad => {
                let element = m.element(StorageClass::Private, ty.scalar, x[0], x[1]);
                m.compute(Spirv::Load, ty, &[element])
            }
            GpuOp::SharedLoad(array) => {
                let element = self.shared_element(array, x[0]);
                self.m.shared_load(ty, element)
            }
            GpuOp::SubgroupShuffle => self.shuffle(Spirv::GroupNonUniformShuffle, ty, x),
            GpuOp::SubgroupShuffleXor => self.shuffle(Spirv::GroupNonUniformShuffleXor, ty, x),
            GpuOp::CompareExchange => m.compare_exchange(ty, x[0], x[1], x[2]),
            GpuOp::TileLoad(array) => {
                let element = self.shared_element(array, x[0]);
                self.m.tile_load(ty, element, x[1])
            }
            GpuOp::TileMultiply => m.compute(Spirv::CooperativeMatrixMulAddKHR, ty, x),
            _ => unreachable!("{op:?} has no result"),
        }
    }

    fn shuffle(&mut self, opcode: Spirv, ty: Type, x: &[Word]) -> Word {
        self.m.require(Capability::GroupNonUniformShuffle);
        let scope = self.m.word(Scope::Subgroup as u32);
        self.m.compute(opcode, ty, &[scope, x[0], x[1]])
    }

    /// Vulkan does not say which invocations form a subgroup, so where that matters they are
    /// numbered by their subgroups.
    fn invocation(&mut self) -> Word {
        let (m, mut matters) = (&mut self.m, false);
        self.kernel
            .body
            .walk(&mut |i| matters |= matches!(i.op, Op::Gpu(op) if op.spans_subgroup()));
        let Some(size) = m.features.subgroup_size.filter(|_| matters) else {
            return m.built_in(BuiltIn::LocalInvocationIndex, WORD);
        };
        m.require(Capability::GroupNonUniform);
        let (subgroup, size) = (m.built_in(BuiltIn::SubgroupId, WORD), m.word(size as u32));
        let first = m.compute(Spirv::IMul, WORD, &[subgroup, size]);
        let place = m.built_in(BuiltIn::SubgroupLocalInvocationId, WORD);
        m.compute(Spirv::IAdd, WORD, &[first, place])
    }
}
