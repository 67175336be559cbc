//! Checks what code generators rely on:
//!
//! - Each value is defined once, and used only later in its own block or in one inside it.
//! - A vector has a power of two of lanes, at most [`MOST_LANES`], and no pointers.
//! - Operands, results and blocks have the types that their instruction demands.
//! - Only a kernel with invocations has GPU instructions, and they fit its shared arrays.

use crate::{
    Binary, Block, Cast, GpuOp, Instruction, Kernel, Op, Predicate, Scalar, Type, Unary, Value,
};

const MOST_LANES: usize = 1024;
const BOOL: Type = Type { scalar: Scalar::Bool, lanes: 1 };
const WORD: Type = Type { scalar: Scalar::I32, lanes: 1 };
const INDEX: Type = Type { scalar: Scalar::I64, lanes: 1 };
const POINTER: Type = Type { scalar: Scalar::Pointer, lanes: 1 };

#[derive(Debug, thiserror::Error)]
#[error("instruction {position} ({name}): {message}")]
pub struct VerifyError {
    /// Counts from zero, in the order of the text form.
    pub position: usize,
    pub name: &'static str,
    pub message: String,
}

pub fn verify(kernel: &Kernel) -> Result<(), VerifyError> {
    let states = vec![State::Undefined; kernel.types.len()];
    Verifier { kernel, states, position: 0 }.instructions(&kernel.body)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    OutOfScope,
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    states: Vec<State>,
    position: usize,
}

impl Verifier<'_> {
    fn define(&mut self, values: &[Value]) -> Result<Vec<Type>, String> {
        let define = |&value: &Value| {
            let state = self.states.get_mut(value.index()).ok_or(format!("{value} has no type"))?;
            if std::mem::replace(state, State::Visible) != State::Undefined {
                return Err(format!("{value} is defined twice"));
            }
            let ty = self.kernel.ty(value);
            let most =
                if ty.scalar == Scalar::Pointer || ty.scalar.is_tile() { 1 } else { MOST_LANES };
            let is_valid = ty.lanes.is_power_of_two() && ty.lanes <= most;
            is_valid.then_some(ty).ok_or(format!("there is no type {ty}"))
        };
        values.iter().map(define).collect()
    }

    fn uses(&self, values: &[Value]) -> Result<Vec<Type>, String> {
        let ty = |&value: &Value| match self.states.get(value.index()) {
            Some(State::Visible) => Ok(self.kernel.ty(value)),
            _ => Err(format!("{value} is not in scope")),
        };
        values.iter().map(ty).collect()
    }

    fn instructions(&mut self, block: &Block) -> Result<(), VerifyError> {
        block.instructions.iter().try_for_each(|instruction| self.instruction(instruction))
    }

    fn instruction(
        &mut self,
        Instruction { op, operands, results }: &Instruction,
    ) -> Result<(), VerifyError> {
        let position = self.position;
        self.position += 1;
        let locate = |message| VerifyError { position, name: op.into(), message };
        let (operands, mut blocks) = (self.uses(operands).map_err(locate)?, Vec::new());
        for block in op.blocks() {
            let arguments = self.define(&block.arguments).map_err(locate)?;
            self.instructions(block)?;
            blocks.push((arguments, self.uses(&block.results).map_err(locate)?));
            let defined = block.instructions.iter().flat_map(|inner| &inner.results);
            defined
                .chain(&block.arguments)
                .for_each(|x| self.states[x.index()] = State::OutOfScope);
        }
        let results = self.define(results).map_err(locate)?;
        let fits = match (op, &blocks[..], &results[..]) {
            (Op::Loop(_), [(arguments, next)], _) => {
                *arguments == operands
                    && results == operands
                    && *next == [&[BOOL], &operands[..]].concat()
            }
            (Op::If(_), ..) => {
                operands == [BOOL]
                    && blocks.iter().all(|(taken, given)| taken.is_empty() && *given == results)
            }
            (&Op::Gpu(op), ..) => is_gpu_instruction(self.kernel, op, &operands, &results),
            (Op::Constant(0), _, [Type { scalar: Scalar::SumTile, .. }]) => operands.is_empty(),
            _ if operands.iter().chain(&results).any(|ty| ty.scalar.is_tile()) => false,
            (Op::Store | Op::Scatter, _, []) => is_write(op, &operands),
            (_, _, &[result]) => is_computation(op, &operands, result),
            _ => false,
        };
        let list = |types: &[Type]| itertools::join(types, ", ");
        let message =
            || format!("its types do not fit: ({}) to ({})", list(&operands), list(&results));
        if fits { Ok(()) } else { Err(locate(message())) }
    }
}

fn is_float(ty: Type) -> bool {
    matches!(ty.scalar, Scalar::F32 | Scalar::F64)
}

fn is_integer(ty: Type) -> bool {
    matches!(ty.scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
}

fn is_offsets(offsets: Type, of: Type) -> bool {
    matches!(offsets.scalar, Scalar::I32 | Scalar::I64) && offsets.lanes == of.lanes
}

/// Whether memory can hold `ty`, and `rest` is nothing or its mask.
fn is_access(ty: Type, rest: &[Type]) -> bool {
    ty.scalar != Scalar::Bool && (rest.is_empty() || rest == [Scalar::Bool.lanes(ty.lanes)])
}

fn is_write(op: &Op, operands: &[Type]) -> bool {
    match (op, operands) {
        (Op::Store, &[POINTER, ty, ref rest @ ..]) => is_access(ty, rest),
        (Op::Scatter, &[POINTER, offsets, ty, ref rest @ ..]) => {
            is_offsets(offsets, ty) && is_access(ty, rest)
        }
        _ => false,
    }
}

fn is_gpu_instruction(kernel: &Kernel, op: GpuOp, operands: &[Type], results: &[Type]) -> bool {
    use Scalar::{F16, F32, I16, LeftTile, RightTile, SumTile};
    let is_number = |ty: Type| is_integer(ty) || ty.scalar.is_float();
    let holds = |array: usize, scalar| {
        kernel.workgroup.shared.get(array).is_some_and(|array| array.scalar == scalar)
    };
    let fits = match (op, operands, results) {
        (GpuOp::Invocation, [], [WORD]) | (GpuOp::Barrier, [], []) => true,
        (GpuOp::TableLoad, [POINTER, WORD], [INDEX])
        | (GpuOp::NarrowLoad(8 | 16), [POINTER], [WORD])
        | (GpuOp::NarrowStore(8 | 16), [POINTER, WORD], []) => true,
        (GpuOp::Pack, [_, _, ..], &[ty]) => operands == vec![ty.scalar.lanes(1); ty.lanes],
        (GpuOp::Exp2, &[x], &[result]) => x == result && x.scalar == F32,
        (GpuOp::MultiplyAdd, _, &[result]) => is_computation(&Op::Fma, operands, result),
        (GpuOp::SharedLoad(array), [WORD], &[ty])
        | (GpuOp::SharedStore(array), &[WORD, ty], []) => is_number(ty) && holds(array, ty.scalar),
        (GpuOp::SubgroupShuffle | GpuOp::SubgroupShuffleXor, &[x, WORD], &[result]) => {
            x == result && (is_number(x) || x.scalar == Scalar::Bool)
        }
        (GpuOp::Atomic(op), &[POINTER, x], []) => x.lanes == 1 && is_number(x) && takes(op, x),
        (GpuOp::CompareExchange, &[POINTER, x, y], &[result]) => {
            x == result && y == result && x.lanes == 1 && is_integer(x)
        }
        (GpuOp::TileLoad(array), [WORD, WORD], [tile]) => {
            let is_factor = tile.scalar != SumTile && (holds(array, F16) || holds(array, I16));
            tile.scalar.is_tile() && (is_factor || holds(array, F32))
        }
        (GpuOp::TileStore(array), [WORD, WORD, sum], []) => {
            sum.scalar == SumTile && holds(array, F32)
        }
        (GpuOp::TileMultiply, [left, right, sum], [result]) => {
            [left, right, sum, result].map(|ty| ty.scalar)
                == [LeftTile, RightTile, SumTile, SumTile]
        }
        _ => false,
    };
    fits && kernel.workgroup.invocations > 0
}

fn is_cast(cast: Cast, from: Type, to: Type) -> bool {
    let either = |scalar| from.scalar == scalar || to.scalar == scalar;
    let bits = |ty: Type| ty.scalar.bits() * ty.lanes;
    match cast {
        _ if from == to => false,
        _ if either(Scalar::Pointer) => cast == Cast::Bits && (from == INDEX || to == INDEX),
        Cast::Bits => bits(from) == bits(to),
        _ => from.lanes == to.lanes && (!either(Scalar::F16) || either(Scalar::F32)),
    }
}

fn takes(op: Binary, ty: Type) -> bool {
    use Binary::*;
    match op {
        Add | Sub | Mul | Div | Max | Min => is_float(ty) || is_integer(ty),
        Maximum | Minimum | Scale => is_float(ty),
        And | Or | Xor => is_integer(ty) || ty.scalar == Scalar::Bool,
        _ => is_integer(ty),
    }
}

fn is_computation(op: &Op, operands: &[Type], result: Type) -> bool {
    let mask = Scalar::Bool.lanes(result.lanes);
    match (op, operands) {
        (&Op::Constant(bits), []) => bits <= result.scalar.ones(),
        (Op::LaneIndex, []) => is_integer(result),
        (Op::Binding(_) | Op::Scratch | Op::Table(_), []) => result == POINTER,
        (Op::PushConstant(_) | Op::Workgroup, []) => result == INDEX,
        (Op::Unary(Unary::PopCount | Unary::LeadingZeros), &[x]) => x == result && is_integer(x),
        (Op::Unary(_), &[x]) => x == result && is_float(x),
        (&Op::Binary(op), &[x, y]) => x == result && y == result && takes(op, x),
        (Op::Compare(predicate), &[x, y]) => {
            let is_unsigned = matches!(predicate, Predicate::UnsignedLt | Predicate::UnsignedLe);
            let is_ordered = !x.scalar.is_float() || is_float(x) && !is_unsigned;
            x == y && x.lanes == result.lanes && result == mask && is_ordered
        }
        (Op::Select, _) => operands == [mask, result, result],
        (Op::Fma, _) => operands == [result; 3] && is_float(result),
        (Op::PairFma | Op::QuadFma, _) => {
            let words = Scalar::I32.lanes(result.lanes);
            operands == [words, words, result] && matches!(result.scalar, Scalar::I32 | Scalar::F32)
        }
        (&Op::Cast(cast), &[x]) => is_cast(cast, x, result),
        (Op::Splat, &[x]) => x == result.scalar.lanes(1) && result.lanes > 1,
        (Op::Shuffle(picks), &[x, y]) => {
            let exist = picks.iter().all(|&pick| usize::from(pick) < 2 * x.lanes);
            x == y && result == x.scalar.lanes(picks.len()) && exist
        }
        (Op::Extract, &[x, lane]) => {
            x.lanes > 1 && result == x.scalar.lanes(1) && lane == Scalar::I32.lanes(1)
        }
        (Op::Any, &[x]) => x.scalar == Scalar::Bool && result == BOOL,
        (Op::Offset, [POINTER, INDEX]) => result == POINTER,
        (Op::Pin, &[x]) => x == result,
        (Op::Load { .. }, [POINTER, rest @ ..]) => is_access(result, rest),
        (Op::Gather { .. }, &[POINTER, offsets, ref rest @ ..]) => {
            is_offsets(offsets, result) && is_access(result, rest)
        }
        _ => false,
    }
}
