//! Fits a kernel to a GPU, whose registers are scalars of 32 or 64 bits.

use ferrule_program::{GpuFeatures, GpuFlag};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::alignment::Alignments;
use super::float::Floats;
use super::integer;
use crate::{
    Binary, Block, Builder, Cast, Expr, GpuOp, Instruction, Kernel, Op, Scalar, Type, Value,
};

/// What a kernel needs, and a GPU lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("the program computes in float64, which this GPU does not have")]
    Float64,
    #[error("the program scatters 64-bit values, and this GPU has no 64-bit atomics")]
    Int64Atomics,
    #[error("a kernel works on subgroups that its target does not have")]
    Subgroups,
    #[error("a kernel multiplies tiles, which its target does not have")]
    Tiles,
    #[error("a kernel for a CPU cannot run on a GPU")]
    CpuKernel,
}

impl Kernel {
    /// An equal kernel in the few forms that a GPU's code generator spells:
    ///
    /// - No access has a mask or offsets, and each is aligned to its whole size.
    /// - Vectors are only loaded, stored, made by `Pack`, and taken apart by a `Shuffle` of one pick.
    /// - There is no `i8` or `i16`. With [`GpuFlag::Float16`], an `f16` is cast and shared;
    ///   with tiles, it is shared.
    /// - Booleans are neither compared nor cast. Bits are counted only in an `i32`.
    /// - Floats have no `Max`, `Min`, `Maximum`, `Minimum`, `Mantissa`, `Exponent` or `Scale`, and
    ///   integers no `Rem`, `RotateLeft` or `UnsignedMulHigh`.
    /// - [`GpuFlag::PackedShared`] and [`GpuFlag::WholeArithmetic`] keep what they name.
    /// - A float's `Div`, `Sqrt` and `Fma` may be as rough as the device's own.
    pub fn legalized_for_gpu(&self, features: &GpuFeatures) -> Result<Self, Unsupported> {
        self.check_needs(features)?;
        let mut legalizer = Legalizer {
            kernel: self,
            features,
            b: Builder::for_workgroup(self.workgroup.invocations),
            lanes: vec![Lanes::new(); self.types.len()],
            alignments: Alignments::of(self),
            table_places: FxHashMap::default(),
        };
        let shares_halves = features.has(GpuFlag::Float16) || features.tile.is_some();
        for array in &self.workgroup.shared {
            let stays =
                features.has(GpuFlag::PackedShared) || array.scalar == Scalar::F16 && shares_halves;
            legalizer.b.shared_array(
                if stays { array.scalar } else { carrier(array.scalar) },
                array.length,
            );
        }
        legalizer.block(&self.body);
        Ok(legalizer.b.finish())
    }

    fn check_needs(&self, features: &GpuFeatures) -> Result<(), Unsupported> {
        let invocations = self.workgroup.invocations;
        let has_subgroups =
            features.subgroup_size.is_some_and(|size| invocations.is_multiple_of(size));
        let mut lack = (invocations == 0).then_some(Unsupported::CpuKernel);
        self.body.walk(&mut |Instruction { op, operands, results }| {
            let has = |test: fn(Scalar) -> bool| {
                operands.iter().chain(results).any(|&x| test(self.ty(x).scalar))
            };
            lack = lack.or(match op {
                _ if !features.has(GpuFlag::Float64) && has(|s| s == Scalar::F64) => {
                    Some(Unsupported::Float64)
                }
                _ if features.tile.is_none() && has(Scalar::is_tile) => Some(Unsupported::Tiles),
                &Op::Gpu(GpuOp::TileLoad(array)) if !has(|s| s == Scalar::SumTile) => {
                    let has_type = match self.workgroup.shared[array].scalar {
                        Scalar::I16 => features.has(GpuFlag::TileBfloat16),
                        Scalar::F32 => features.has(GpuFlag::TileTf32),
                        _ => true,
                    };
                    (!has_type || !has_subgroups).then_some(Unsupported::Tiles)
                }
                Op::Scratch => Some(Unsupported::CpuKernel),
                Op::Gpu(op) if op.spans_subgroup() && !has_subgroups => {
                    Some(Unsupported::Subgroups)
                }
                Op::Gpu(GpuOp::Atomic(_) | GpuOp::CompareExchange)
                    if self.ty(operands[1]).scalar.bits() == 64
                        && !features.has(GpuFlag::Int64Atomics) =>
                {
                    Some(Unsupported::Int64Atomics)
                }
                _ => None,
            });
        });
        lack.map_or(Ok(()), Err)
    }
}

pub(super) fn is_narrow(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::I8 | Scalar::I16 | Scalar::F16)
}

/// What holds a scalar in a register. A narrow one's bits lie below zeros.
pub(super) fn carrier(scalar: Scalar) -> Scalar {
    if is_narrow(scalar) { Scalar::I32 } else { scalar }
}

/// The carrier of each lane of a value.
pub(super) type Lanes = SmallVec<[Value; 4]>;

pub(super) struct Legalizer<'a> {
    pub kernel: &'a Kernel,
    pub features: &'a GpuFeatures,
    pub b: Builder,
    lanes: Vec<Lanes>,
    pub alignments: Alignments,
    /// For each new address that lies in a table, that table and the offset in bytes.
    pub table_places: FxHashMap<Value, [Value; 2]>,
}

impl Legalizer<'_> {
    pub fn lanes(&self, value: Value) -> Lanes {
        self.lanes[value.index()].clone()
    }

    pub fn scalar(&self, value: Value) -> Value {
        self.lanes[value.index()][0]
    }

    fn flatten(&self, values: &[Value]) -> Vec<Value> {
        values.iter().flat_map(|&value| self.lanes(value)).collect()
    }

    fn record(&mut self, values: &[Value], lanes: Vec<Value>) {
        let mut lanes = lanes.into_iter();
        for &value in values {
            self.lanes[value.index()] = lanes.by_ref().take(self.kernel.ty(value).lanes).collect();
        }
    }

    fn block(&mut self, block: &Block) -> Vec<Value> {
        block.instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.flatten(&block.results)
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, results } = instruction;
        match op {
            Op::Loop(body) => {
                let arguments = self.b.begin_loop(&self.flatten(operands));
                self.record(&body.arguments, arguments);
                let next = self.block(body);
                let last = self.b.end_loop(next[0], &next[1..]);
                self.record(results, last);
            }
            Op::If(branches) => {
                self.b.begin_if(self.scalar(operands[0]));
                let first = self.block(&branches[0]);
                self.b.begin_else(&first);
                let second = self.block(&branches[1]);
                let chosen = self.b.end_if(&second);
                self.record(results, chosen);
            }
            Op::Store => self.store(operands),
            Op::Scatter => self.scatter(operands),
            &Op::Gpu(GpuOp::SharedStore(array)) => self.shared_store(array, operands),
            &Op::Gpu(GpuOp::Atomic(op)) => self.atomic(op, operands),
            _ if results.is_empty() => _ = self.b.ordered(op.clone(), &self.flatten(operands), &[]),
            _ => {
                self.lanes[results[0].index()] =
                    self.compute(op, operands, self.kernel.ty(results[0]))
            }
        }
    }

    fn compute(&mut self, op: &Op, operands: &[Value], ty: Type) -> Lanes {
        let register = carrier(ty.scalar).lanes(1);
        match op {
            &Op::Constant(bits) => smallvec![self.b.constant(register, bits); ty.lanes],
            Op::LaneIndex => (0..ty.lanes as u64)
                .map(|i| self.b.constant(register, i & ty.scalar.ones()))
                .collect(),
            Op::Table(_) => {
                let table = self.b.pure(op.clone(), &[], ty);
                self.table_places.insert(table, [table, self.b.index(0)]);
                smallvec![table]
            }
            _ if operands.is_empty() => smallvec![self.b.pure(op.clone(), &[], ty)],
            Op::Splat => smallvec![self.scalar(operands[0]); ty.lanes],
            Op::Gpu(GpuOp::Pack) => self.flatten(operands).into(),
            Op::Shuffle(picks) => {
                let sources = self.flatten(operands);
                picks.iter().map(|&pick| sources[usize::from(pick)]).collect()
            }
            Op::Extract => smallvec![self.formula(&self.flatten(operands), |x| {
                let (lane, lanes) = x.split_last().expect("it has a lane");
                (1..lanes.len()).fold(x[0], |found, i| found.unless(lane.equals(i as i64), x[i]))
            })],
            Op::Any => self
                .lanes(operands[0])
                .into_iter()
                .reduce(|x, y| self.b.or(x, y))
                .into_iter()
                .collect(),
            Op::Offset => {
                smallvec![self.offset(self.scalar(operands[0]), self.scalar(operands[1]))]
            }
            Op::Pin => self.lanes(operands[0]).into_iter().map(|x| self.b.pin(x)).collect(),
            &Op::Load { invariant } => self.load(ty, operands, invariant),
            &Op::Gather { invariant } => self.gather(ty.scalar, operands, invariant),
            Op::Cast(Cast::Bits) if self.kernel.ty(operands[0]).lanes != ty.lanes => self.regroup(
                &self.lanes(operands[0]),
                self.kernel.ty(operands[0]).scalar,
                ty.scalar,
            ),
            &Op::Gpu(GpuOp::SharedLoad(array)) => self.shared_load(array, operands[0], ty.lanes),
            Op::Gpu(GpuOp::CompareExchange) => {
                smallvec![self.compare_exchange(ty.scalar, operands)]
            }
            Op::Gpu(GpuOp::SubgroupShuffle | GpuOp::SubgroupShuffleXor) => {
                self.shuffle_words(op, ty.scalar, operands)
            }
            Op::Gpu(gpu) if !matches!(gpu, GpuOp::MultiplyAdd | GpuOp::Exp2) => {
                self.b.ordered(op.clone(), &self.flatten(operands), &[ty]).into()
            }
            _ => {
                let from = self.kernel.ty(operands[0]).scalar;
                let floats = Floats(self.features);
                let lane = |lane: usize| {
                    let inputs: Lanes =
                        operands.iter().map(|x| self.lanes[x.index()][lane]).collect();
                    self.b.formula(&inputs, |x| compute_lane(floats, op, from, ty.scalar, x).value)
                };
                (0..ty.lanes).map(lane).collect()
            }
        }
    }

    pub fn formula(
        &mut self,
        operands: &[Value],
        write: impl for<'a> FnOnce(&[Expr<'a>]) -> Expr<'a>,
    ) -> Value {
        self.b.formula(operands, |x| write(x).value)
    }

    /// The same bits in lanes of another scalar.
    pub fn regroup(&mut self, lanes: &[Value], from: Scalar, to: Scalar) -> Lanes {
        let (from_bits, to_bits) = (from.bits(), to.bits());
        let wide = if from_bits.max(to_bits) == 64 { Scalar::I64 } else { Scalar::I32 };
        self.b.formula(lanes, |lanes| {
            let widen = |lane: usize| {
                let bits = lanes[lane].bits();
                integer::cast(Cast::Unsigned, from.as_integer(), wide, bits)
            };
            let gather = |start: usize| {
                if from_bits >= to_bits {
                    return widen(start / from_bits) >> (start % from_bits) as i64;
                }
                let part = |bit: usize| widen((start + bit) / from_bits) << bit as i64;
                (from_bits..to_bits)
                    .step_by(from_bits)
                    .fold(part(0), |whole, bit| whole | part(bit))
            };
            let finish = |bits| {
                integer::cast(Cast::Unsigned, wide, to.as_integer(), bits)
                    .cast(Cast::Bits, carrier(to))
                    .value
            };
            (0..lanes.len() * from_bits).step_by(to_bits).map(gather).map(finish).collect()
        })
    }

    /// Subgroups move 32 bits at a time.
    fn shuffle_words(&mut self, op: &Op, scalar: Scalar, operands: &[Value]) -> Lanes {
        let word = if scalar.bits() == 64 { Scalar::I32 } else { scalar };
        let (words, place) =
            (self.regroup(&self.lanes(operands[0]), scalar, word), self.scalar(operands[1]));
        let shuffle = |&x: &Value| self.b.ordered(op.clone(), &[x, place], &[self.b.ty(x)])[0];
        let shuffled: Lanes = words.iter().map(shuffle).collect();
        self.regroup(&shuffled, word, scalar)
    }
}

/// Whether [`GpuFlag::WholeArithmetic`] covers an instruction.
fn is_whole(op: Binary, scalar: Scalar) -> bool {
    match op {
        Binary::Rem | Binary::UnsignedMulHigh => !is_narrow(scalar),
        Binary::RotateLeft => scalar == Scalar::I32,
        Binary::Maximum | Binary::Minimum => scalar == Scalar::F32,
        _ => false,
    }
}

/// One lane of an instruction on carriers. `from` is what the first operand stands for.
pub(super) fn compute_lane<'a>(
    floats: Floats,
    op: &Op,
    from: Scalar,
    to: Scalar,
    x: &[Expr<'a>],
) -> Expr<'a> {
    match *op {
        Op::Select => x[2].unless(x[0], x[1]),
        Op::Cast(Cast::Bits) => x[0].cast(Cast::Bits, carrier(to)),
        Op::Cast(_) if from == Scalar::F16 => floats.widen_half(x[0]),
        Op::Cast(_) if to == Scalar::F16 => floats.round_to_half(x[0]),
        Op::Cast(cast) => integer::cast(cast, from, to, x[0]),
        Op::Compare(predicate) => integer::compare(predicate, from, x[0], x[1]),
        Op::Binary(op) if floats.0.has(GpuFlag::WholeArithmetic) && is_whole(op, from) => {
            x[0].binary(op, x[1])
        }
        Op::Unary(op) if from.is_float() => floats.unary(op, x[0]),
        Op::Unary(op) => integer::count_bits(op, from, x[0]),
        Op::Binary(op) if from.is_float() => floats.binary(op, x[0], x[1]),
        Op::Binary(op) => integer::binary(op, from, x[0], x[1]),
        Op::Fma => floats.fma(x[0], x[1], x[2]),
        Op::Gpu(GpuOp::Exp2) => x[0].build(|b| b.exp2(x[0].value)),
        Op::Gpu(GpuOp::MultiplyAdd) => {
            x[0].build(|b| b.multiply_add(x[0].value, x[1].value, x[2].value))
        }
        _ => unreachable!("{op:?} does not work lane by lane"),
    }
}
