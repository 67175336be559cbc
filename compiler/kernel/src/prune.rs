//! Removes what no store needs, and numbers the remaining values in order.

use crate::{Block, Instruction, Kernel, Op, Type, Value};

pub(crate) fn prune(mut kernel: Kernel) -> Kernel {
    let count = kernel.types.len();
    let mut liveness = Liveness { live: vec![false; count] };
    liveness.visit(&kernel.body);
    let mut sweep = Sweep {
        live: liveness.live,
        old_types: kernel.types,
        types: Vec::with_capacity(count),
        numbers: vec![Value(0); count],
    };
    sweep.block(&mut kernel.body);
    Kernel { types: sweep.types, ..kernel }
}

fn writes(instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Store | Op::Scatter)
        || matches!(instruction.op, Op::Gpu(op) if op.has_effect())
        || instruction.op.blocks().iter().flat_map(|block| &block.instructions).any(writes)
}

fn is_needed(instruction: &Instruction, live: &[bool]) -> bool {
    instruction.results.iter().any(|result| live[result.index()]) || writes(instruction)
}

struct Liveness {
    live: Vec<bool>,
}

impl Liveness {
    /// Whether the value was not marked before.
    fn mark(&mut self, value: Value) -> bool {
        !std::mem::replace(&mut self.live[value.index()], true)
    }

    fn visit(&mut self, block: &Block) {
        for instruction in block.instructions.iter().rev() {
            if !is_needed(instruction, &self.live) {
                continue;
            }
            match &instruction.op {
                Op::Loop(body) => self.visit_loop(instruction, body),
                op => {
                    for branch in op.blocks() {
                        for (result, given) in instruction.results.iter().zip(&branch.results) {
                            self.live[given.index()] |= self.live[result.index()];
                        }
                        self.visit(branch);
                    }
                    instruction.operands.iter().for_each(|x| self.live[x.index()] = true);
                }
            }
        }
    }

    /// A carried value lives or dies as a whole: initial value, argument, next value and result.
    fn visit_loop(&mut self, instruction: &Instruction, body: &Block) {
        let mut changed = self.mark(body.results[0]);
        for round in 0.. {
            for (i, &result) in instruction.results.iter().enumerate() {
                if self.live[result.index()] || self.live[body.arguments[i].index()] {
                    changed |= self.mark(body.results[i + 1]);
                    self.mark(result);
                    self.mark(instruction.operands[i]);
                    self.mark(body.arguments[i]);
                }
            }
            if !std::mem::take(&mut changed) && round > 0 {
                break;
            }
            self.visit(body);
        }
    }
}

struct Sweep {
    live: Vec<bool>,
    old_types: Vec<Type>,
    types: Vec<Type>,
    numbers: Vec<Value>,
}

impl Sweep {
    fn define(&mut self, value: &mut Value) {
        self.numbers[value.index()] = Value(self.types.len() as u32);
        self.types.push(self.old_types[value.index()]);
        *value = self.numbers[value.index()];
    }

    fn block(&mut self, block: &mut Block) {
        block.arguments.iter_mut().for_each(|argument| self.define(argument));
        block.instructions.retain_mut(|instruction| {
            let needed = is_needed(instruction, &self.live);
            if needed {
                self.instruction(instruction);
            }
            needed
        });
        block.results.iter_mut().for_each(|result| *result = self.numbers[result.index()]);
    }

    fn instruction(&mut self, Instruction { op, operands, results }: &mut Instruction) {
        for dead in (0..results.len()).rev() {
            if self.live[results[dead].index()] {
                continue;
            }
            results.remove(dead);
            if let Op::Loop(body) = op {
                operands.remove(dead);
                body.arguments.remove(dead);
                body.results.remove(dead + 1);
            } else {
                for branch in op.blocks_mut() {
                    branch.results.remove(dead);
                }
            }
        }
        operands.iter_mut().for_each(|operand| *operand = self.numbers[operand.index()]);
        op.blocks_mut().iter_mut().for_each(|block| self.block(block));
        results.iter_mut().for_each(|result| self.define(result));
    }
}
