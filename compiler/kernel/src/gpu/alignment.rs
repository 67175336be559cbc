//! Finds how many low bits of each integer and address are always zero.

use ferrule_program::GPU_BINDING_ALIGNMENT;

use crate::{Binary, Block, Cast, Instruction, Kernel, Op, Value};

pub(super) struct Alignments {
    zeros: Vec<u32>,
    constants: Vec<Option<u64>>,
    changed: bool,
}

impl Alignments {
    /// Starts from the best hope for every value, and lowers it until loops agree with themselves.
    pub fn of(kernel: &Kernel) -> Self {
        let count = kernel.types.len();
        let mut this = Self { zeros: vec![64; count], constants: vec![None; count], changed: true };
        while std::mem::take(&mut this.changed) {
            this.block(kernel, &kernel.body);
        }
        this
    }

    /// The alignment of an address, up to that of a binding.
    pub fn bytes(&self, address: Value) -> usize {
        1 << self.zeros[address.index()].min(GPU_BINDING_ALIGNMENT.ilog2())
    }

    /// How many elements of `bytes` an index is a multiple of, up to a binding's alignment.
    pub fn elements(&self, index: Value, bytes: usize) -> usize {
        self.bytes(index).min(GPU_BINDING_ALIGNMENT / bytes)
    }

    fn lower(&mut self, value: Value, zeros: u32) {
        let known = &mut self.zeros[value.index()];
        self.changed |= zeros < *known;
        *known = zeros.min(*known);
    }

    fn flow(&mut self, from: &[Value], to: &[Value]) {
        from.iter().zip(to).for_each(|(from, &to)| self.lower(to, self.zeros[from.index()]));
    }

    fn block(&mut self, kernel: &Kernel, block: &Block) {
        for Instruction { op, operands, results } in &block.instructions {
            match op {
                Op::Loop(body) => {
                    self.flow(operands, &body.arguments);
                    self.block(kernel, body);
                    self.flow(&body.results[1..], &body.arguments);
                    self.flow(&body.results[1..], results);
                }
                Op::If(branches) => branches.iter().for_each(|branch| {
                    self.block(kernel, branch);
                    self.flow(&branch.results, results);
                }),
                &Op::Constant(bits) => {
                    self.constants[results[0].index()] = Some(bits);
                    self.lower(results[0], bits.trailing_zeros());
                }
                _ => results.iter().for_each(|&result| {
                    let is_float = kernel.ty(result).scalar.is_float();
                    self.lower(
                        result,
                        if is_float { 0 } else { self.zeros_of(kernel, op, operands) },
                    );
                }),
            }
        }
    }

    fn zeros_of(&self, kernel: &Kernel, op: &Op, operands: &[Value]) -> u32 {
        use Binary::*;
        let zeros = |i: usize| self.zeros[operands[i].index()];
        let constant = || self.constants[operands[1].index()];
        match op {
            Op::Binding(_) => GPU_BINDING_ALIGNMENT.ilog2(),
            Op::Offset
            | Op::Shuffle(_)
            | Op::Binary(Add | Sub | Or | Xor | Rem | UnsignedRem)
            | Op::Binary(Max | Min | UnsignedMax | UnsignedMin) => zeros(0).min(zeros(1)),
            Op::Binary(Mul) => zeros(0) + zeros(1),
            Op::Binary(And) => zeros(0).max(zeros(1)),
            Op::Binary(ShiftLeft) => zeros(0) + constant().map_or(0, |by| by.min(64) as u32),
            Op::Binary(ShiftRightLogical | ShiftRightArithmetic) => {
                constant().map_or(0, |by| zeros(0).saturating_sub(by.min(64) as u32))
            }
            Op::Select => zeros(1).min(zeros(2)),
            Op::Pin | Op::Splat => zeros(0),
            Op::Cast(Cast::Signed | Cast::Unsigned)
                if !kernel.ty(operands[0]).scalar.is_float() =>
            {
                zeros(0)
            }
            _ => 0,
        }
    }
}
