//! The types and instructions of the kernel IR.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{GpuOp, Workgroup};

/// Integers have no sign; operations do. `F16` is only moved and cast, and `Bool` is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
    Pointer,
    /// Matrices that a GPU's subgroup holds together, in the shape that the target names: factors
    /// of M × K and K × N, and a sum of M × N `f32`s. Only tile instructions compute on them.
    LeftTile,
    RightTile,
    SumTile,
}

impl Scalar {
    pub fn bits(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::I8 => 8,
            Self::I16 | Self::F16 | Self::LeftTile | Self::RightTile => 16,
            Self::I32 | Self::F32 | Self::SumTile => 32,
            Self::I64 | Self::F64 | Self::Pointer => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_tile(self) -> bool {
        matches!(self, Self::LeftTile | Self::RightTile | Self::SumTile)
    }

    /// The integer of as many bits.
    pub fn as_integer(self) -> Self {
        match self {
            Self::F16 => Self::I16,
            Self::F32 => Self::I32,
            Self::F64 | Self::Pointer => Self::I64,
            integer => integer,
        }
    }

    /// All of its bits set.
    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The signed integer that its bits spell.
    pub fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.bits())) as i64 >> (64 - self.bits())
    }

    /// The stored bits of an `f32`'s or `f64`'s significand.
    pub fn mantissa_bits(self) -> i64 {
        if self == Self::F32 { 23 } else { 52 }
    }

    /// The stored exponent of an `f32` or `f64` one.
    pub fn exponent_bias(self) -> i64 {
        if self == Self::F32 { 127 } else { 1023 }
    }

    pub fn lanes(self, lanes: usize) -> Type {
        Type { scalar: self, lanes }
    }
}

/// One lane is a scalar. Vectors have a power of two of lanes, and may span several registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Unary {
    /// These are for floats.
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Truncate,
    RoundEven,
    /// `1 / √x` to 14 bits or more, with its special values.
    RsqrtEstimate,
    /// The `m` in `[0.75, 1.5)` and the whole `e` for which `x = m × 2^e`. Where `log x` is not
    /// finite, the exponent equals it, and the mantissa is finite unless the exponent is NaN.
    Mantissa,
    Exponent,
    /// These are for integers.
    PopCount,
    LeadingZeros,
}

/// Integers wrap. The caller keeps integer divisors from zero (and from overflow) and shift
/// amounts below the width, in every lane, masked or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats, or of signed integers.
    Div,
    UnsignedDiv,
    /// Of signed integers only.
    Rem,
    UnsignedRem,
    /// Of signed integers; of floats, `a > b ? a : b`, so `b` if either is NaN.
    Max,
    /// Of signed integers; of floats, `a < b ? a : b`.
    Min,
    /// Of floats, as IEEE 754 has them: NaN if either operand is, and `-0` below `+0`.
    Maximum,
    Minimum,
    UnsignedMax,
    UnsignedMin,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
    RotateLeft,
    /// The upper half of the whole product.
    UnsignedMulHigh,
    /// `a × 2^b` on floats. Arbitrary unless `a` is NaN, or `b` is whole and no further from zero
    /// than twice the least normal exponent.
    Scale,
}

/// The first four compare floats or signed integers. Only `Ne` holds of a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Predicate {
    Eq,
    Ne,
    Lt,
    Le,
    UnsignedLt,
    UnsignedLe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Cast {
    /// Keeps the value, reading and writing integers as signed. Narrowing an integer keeps its low
    /// bits; a float that an integer cannot hold gives an arbitrary one.
    Signed,
    /// The same, with integers as unsigned.
    Unsigned,
    /// Keeps the bits, of which both types have as many in all.
    Bits,
}

/// Memory operations take a boolean mask as an optional last operand. Lanes that are masked off
/// touch no memory, and load as zero. Addresses are aligned only to their element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    /// The same bits in every lane.
    Constant(u64),
    /// Each lane's own number.
    LaneIndex,
    /// The address of one of the dispatch's bindings.
    Binding(usize),
    /// One of the dispatch's constants, an `i64`.
    PushConstant(usize),
    /// The address of the workgroup's scratch memory.
    Scratch,
    /// The workgroup's number, an `i64`.
    Workgroup,
    /// The address of constant `i64` words.
    Table(Arc<[u64]>),

    Unary(Unary),
    Binary(Binary),
    Compare(Predicate),
    Select,
    Fma,
    /// Adds to the third operand the two products of the halves of two `i32`s: `i16`s if it is an
    /// `i32`, and `bf16`s if it is an `f32`. Only on whole registers of an x86 that has it.
    PairFma,
    /// The same with four bytes, which are unsigned in the first operand and signed in the second.
    QuadFma,
    Cast(Cast),

    /// A scalar in every lane.
    Splat,
    /// Lanes picked from two vectors of one type, laid end to end. One pick gives a scalar.
    Shuffle(Arc<[u16]>),
    /// The lane of a vector that an `i32` names, which must exist.
    Extract,
    /// Whether any lane of a boolean vector is set.
    Any,

    /// A pointer plus an `i64` count of bytes.
    Offset,
    /// Its operand, as a value that is neither shared nor hoisted, and so keeps what is computed
    /// from it from moving above this point.
    Pin,
    /// Operands: an address. An `invariant` load may be shared and hoisted up to where its operands
    /// are defined.
    Load {
        invariant: bool,
    },
    /// Operands: an address, and a vector of `i32` or `i64` element offsets.
    Gather {
        invariant: bool,
    },
    /// Operands: an address, and the value.
    Store,
    /// Operands: an address, element offsets, and the value. Lanes are written in rising order.
    Scatter,

    Gpu(GpuOp),

    /// Runs its block at least once. The operands are the block's first arguments. The block gives
    /// whether to run again, then its next arguments, which after the last run are the results.
    Loop(Box<Block>),
    /// Runs the first block if the boolean scalar operand is set, else the second.
    If(Box<[Block; 2]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub operands: SmallVec<[Value; 4]>,
    pub results: SmallVec<[Value; 2]>,
}

/// Sees the values of the blocks around it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub arguments: Vec<Value>,
    pub instructions: Vec<Instruction>,
    pub results: Vec<Value>,
}

/// What one workgroup does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The type of each value.
    pub types: Vec<Type>,
    pub body: Block,
    pub workgroup: Workgroup,
}

impl Op {
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::Loop(body) => std::slice::from_ref(body),
            Self::If(branches) => &branches[..],
            _ => &[],
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Self::Loop(body) => std::slice::from_mut(body),
            Self::If(branches) => &mut branches[..],
            _ => &mut [],
        }
    }
}

impl Block {
    /// Visits each instruction, and then those of its blocks.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Instruction)) {
        for instruction in &self.instructions {
            visit(instruction);
            instruction.op.blocks().iter().for_each(|block| block.walk(visit));
        }
    }
}

impl Kernel {
    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    /// The instructions in all blocks, less the constants.
    pub fn instruction_count(&self) -> usize {
        let mut count = 0;
        self.body.walk(&mut |i| count += usize::from(!matches!(i.op, Op::Constant(_))));
        count
    }
}
