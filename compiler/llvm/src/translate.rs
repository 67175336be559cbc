//! Walks a kernel, turning its structured control flow into basic blocks.

use std::ffi::CString;

use ferrule_kernel::{Binary, Block, Instruction, Kernel, Op, Scalar, Type, Value};
use ferrule_program::CPU_KERNEL_SYMBOL;

use crate::function::{Function, Operand};
use crate::gpu::Gpu;
use crate::memory::Access;
use crate::pool::Pool;

pub(crate) fn for_cpu(kernel: &Kernel, function: &mut Function, has_avx512: bool) {
    let name = CString::new(CPU_KERNEL_SYMBOL).expect("a plain name");
    function.declare(&name, &[Scalar::Pointer, Scalar::Pointer, Scalar::Pointer, Scalar::I64]);
    translate(kernel, function, has_avx512, None);
}

pub(crate) fn for_gpu(gpu: &Gpu) {
    translate(gpu.kernel, gpu.f, false, Some(gpu));
}

fn translate(kernel: &Kernel, f: &Function, has_avx512: bool, gpu: Option<&Gpu>) {
    let count = kernel.types.len();
    let (operands, definitions) = (vec![None; count], vec![None; count]);
    let pool = Pool::new(kernel, f, has_avx512);
    Translator { kernel, f, pool, has_avx512, gpu, operands, definitions }.block(&kernel.body);
    f.finish();
}

struct Translator<'a> {
    kernel: &'a Kernel,
    f: &'a Function,
    has_avx512: bool,
    gpu: Option<&'a Gpu<'a>>,
    pool: Pool,
    operands: Vec<Option<Operand>>,
    definitions: Vec<Option<&'a Instruction>>,
}

impl<'a> Translator<'a> {
    fn get(&self, value: Value) -> Operand {
        let operand = self.operands[value.index()];
        operand
            .or_else(|| self.pool.load(self.f, value))
            .expect("a value is defined before its uses")
    }

    fn get_all(&self, values: &[Value]) -> Vec<Operand> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn set(&mut self, value: Value, operand: Operand) {
        self.operands[value.index()] = Some(operand);
    }

    fn block(&mut self, block: &'a Block) {
        for instruction in &block.instructions {
            let Instruction { op, operands, results } = instruction;
            if let Some(gpu) = self.gpu.filter(|gpu| gpu.spells(instruction)) {
                let operands: Vec<Operand> = operands.iter().map(|&x| self.address(x)).collect();
                if let Some(result) = gpu.spell(instruction, &operands) {
                    self.set(results[0], result);
                }
                continue;
            }
            match op {
                Op::Constant(_) if self.pool.contains(results[0]) => {}
                Op::Loop(body) => self.repeat(instruction, body),
                Op::If(branches) => self.choose(instruction, branches),
                Op::Store | Op::Scatter => {
                    let stored = 1 + usize::from(*op == Op::Scatter);
                    let (ty, mask) = (self.kernel.ty(operands[stored]), operands.get(stored + 1));
                    let access = self.access(ty, &operands[..stored], mask);
                    self.f.write(&access, self.get(operands[stored]));
                }
                _ => {
                    let result = self.compute(op, operands, results[0]);
                    self.set(results[0], result);
                    self.definitions[results[0].index()] = Some(instruction);
                }
            }
        }
    }

    fn repeat(&mut self, instruction: &Instruction, body: &'a Block) {
        let f = self.f;
        let initial = self.get_all(&instruction.operands);
        let (before, head, after) = (f.here(), f.label(), f.label());
        f.jump(head);
        f.enter(head);
        for (&argument, initial) in body.arguments.iter().zip(initial) {
            self.set(argument, f.phi(initial, before));
        }
        self.block(body);
        for (i, &next) in body.results[1..].iter().enumerate() {
            f.add_incoming(self.get(body.arguments[i]), self.get(next), f.here());
            self.set(instruction.results[i], self.get(next));
        }
        f.branch(self.get(body.results[0]), head, after);
        f.enter(after);
    }

    fn choose(&mut self, instruction: &Instruction, [first, second]: &'a [Block; 2]) {
        let f = self.f;
        let (before, first_label, after) = (f.here(), f.label(), f.label());
        let second_label = if second.instructions.is_empty() { after } else { f.label() };
        let skipping = (second_label == after).then(|| (self.get_all(&second.results), before));
        f.branch(self.get(instruction.operands[0]), first_label, second_label);
        let mut spell = |branch: &'a Block, label| {
            f.enter(label);
            self.block(branch);
            let results = self.get_all(&branch.results);
            f.jump(after);
            (results, f.here())
        };
        let (first_results, first_end) = spell(first, first_label);
        let (second_results, second_end) = skipping.unwrap_or_else(|| spell(second, second_label));
        f.enter(after);
        for (i, &result) in instruction.results.iter().enumerate() {
            self.set(result, f.phi(first_results[i], first_end));
            f.add_incoming(self.get(result), second_results[i], second_end);
        }
    }

    /// The pointer and the constant of which an address is the sum.
    fn displacement(&self, address: Value) -> Option<(Value, u64)> {
        let Instruction { op: Op::Offset, operands, .. } = self.definitions[address.index()]?
        else {
            return None;
        };
        let Op::Constant(bytes) = self.definitions[operands[1].index()]?.op else { return None };
        let (base, earlier) = self.displacement(operands[0]).unwrap_or((operands[0], 0));
        Some((base, earlier.wrapping_add(bytes)))
    }

    /// LLVM selects instructions block by block, so a constant offset that was hoisted is added
    /// again beside its access, where it costs neither an instruction nor a register.
    fn address(&self, address: Value) -> Operand {
        let Some((base, bytes)) = self.displacement(address) else { return self.get(address) };
        self.f.element_address(Scalar::I8, self.get(base), self.f.integer(64, bytes))
    }

    /// `place` is an address, and perhaps element offsets.
    fn access(&self, ty: Type, place: &[Value], mask: Option<&Value>) -> Access {
        let [offsets, mask] = [place.get(1), mask].map(|x| x.map(|&x| self.get(x)));
        Access { ty, address: self.address(place[0]), offsets, mask }
    }

    fn compute(&self, op: &Op, operands: &[Value], result: Value) -> Operand {
        let (f, ty) = (self.f, self.kernel.ty(result));
        let x = |i: usize| self.get(operands[i]);
        let from = || self.kernel.ty(operands[0]);
        let argument = |parameter, index: usize| {
            let index = f.integer(64, index as u64);
            f.load(ty, f.element_address(Scalar::I64, f.parameter(parameter), index))
        };
        match op {
            &Op::Constant(bits) => f.constant(ty, bits),
            Op::LaneIndex => f.lane_index(ty),
            &Op::Binding(index) => argument(0, index),
            &Op::PushConstant(index) => argument(1, index),
            Op::Scratch => f.parameter(2),
            Op::Workgroup => f.parameter(3),
            Op::Table(words) => {
                f.data(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), 8)
            }
            &Op::Unary(op) => f.spell_unary(op, ty, x(0)),
            &Op::Binary(op @ (Binary::Maximum | Binary::Minimum)) if self.has_avx512 => {
                f.extremum(op, ty, x(0), x(1))
            }
            &Op::Binary(op) => f.spell_binary(op, ty, x(0), x(1)),
            &Op::Compare(op) => f.spell_compare(op, from().scalar, x(0), x(1)),
            Op::Select => f.select(x(0), x(1), x(2)),
            Op::Fma => f.generic("llvm.fma", &[x(0), x(1), x(2)]),
            Op::PairFma => f.pair_fma(ty, x(0), x(1), x(2)),
            Op::QuadFma => f.quad_fma(x(0), x(1), x(2)),
            &Op::Cast(cast) => f.spell_cast(cast, from().scalar, ty, x(0)),
            Op::Splat => f.splat(x(0), ty.lanes),
            Op::Shuffle(picks) => match self.pool.load(f, result) {
                Some(picks) => f.permute(ty, x(0), x(1), picks),
                None => self.shuffle([x(0), x(1)], from().lanes, picks),
            },
            Op::Extract => f.extract(x(0), x(1)),
            Op::Any => f.any(from().lanes, x(0)),
            Op::Offset => f.element_address(Scalar::I8, x(0), x(1)),
            Op::Pin => x(0),
            Op::Load { .. } => f.read(&self.access(ty, &operands[..1], operands.get(1))),
            Op::Gather { .. } => f.read(&self.access(ty, &operands[..2], operands.get(2))),
            Op::Gpu(_) => unreachable!("a CPU kernel has no invocations"),
            Op::Store | Op::Scatter | Op::Loop(_) | Op::If(_) => {
                unreachable!("`block` spells what has no single result")
            }
        }
    }

    fn shuffle(&self, sources: [Operand; 2], lanes: usize, picks: &[u16]) -> Operand {
        let f = self.f;
        let mut picks = picks.iter().map(|&pick| usize::from(pick));
        match (lanes, picks.len()) {
            (1, 1) => sources[picks.next().expect("one pick")],
            (_, 1) => {
                let pick = picks.next().expect("one pick");
                f.extract(sources[pick / lanes], f.integer(32, (pick % lanes) as u64))
            }
            (1, _) => {
                let pair = f.insert(f.splat(sources[0], 2), sources[1], 1);
                f.shuffle(pair, pair, picks)
            }
            _ => f.shuffle(sources[0], sources[1], picks),
        }
    }
}
