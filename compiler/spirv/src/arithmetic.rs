//! Spells the instructions on scalars.

use ferrule_kernel::{Binary, Cast, Predicate, Scalar, Type, Unary};
use ferrule_program::GpuFlag;
use rspirv::spirv::{Capability, GlslStd450Op as Glsl, Op, Word};

use crate::module::Module;

impl Module<'_> {
    pub fn unary(&mut self, op: Unary, ty: Type, x: Word) -> Word {
        let result = match op {
            Unary::PopCount => return self.compute(Op::BitCount, ty, &[x]),
            Unary::LeadingZeros => {
                let (top, highest) = (self.word(31), self.glsl(Glsl::FindUMsb, ty, &[x]));
                return self.compute(Op::ISub, ty, &[top, highest]);
            }
            Unary::Neg => self.compute(Op::FNegate, ty, &[x]),
            Unary::Abs => self.glsl(Glsl::FAbs, ty, &[x]),
            Unary::Sqrt => self.glsl(Glsl::Sqrt, ty, &[x]),
            Unary::Floor => self.glsl(Glsl::Floor, ty, &[x]),
            Unary::Ceil => self.glsl(Glsl::Ceil, ty, &[x]),
            Unary::Truncate => self.glsl(Glsl::Trunc, ty, &[x]),
            Unary::RoundEven => self.glsl(Glsl::RoundEven, ty, &[x]),
            Unary::RsqrtEstimate => self.glsl(Glsl::InverseSqrt, ty, &[x]),
            Unary::Mantissa | Unary::Exponent => unreachable!("the legaliser expands {op}"),
        };
        self.exact(result)
    }

    pub fn binary(&mut self, op: Binary, ty: Type, x: &[Word]) -> Word {
        let (is_float, is_boolean) = (ty.scalar.is_float(), ty.scalar == Scalar::Bool);
        let opcode = match op {
            Binary::Add if is_float => Op::FAdd,
            Binary::Sub if is_float => Op::FSub,
            Binary::Mul if is_float => Op::FMul,
            Binary::Div if is_float => Op::FDiv,
            Binary::And if is_boolean => Op::LogicalAnd,
            Binary::Or if is_boolean => Op::LogicalOr,
            Binary::Xor if is_boolean => Op::LogicalNotEqual,
            Binary::Add => Op::IAdd,
            Binary::Sub => Op::ISub,
            Binary::Mul => Op::IMul,
            Binary::Div => Op::SDiv,
            Binary::UnsignedDiv => Op::UDiv,
            Binary::UnsignedRem => Op::UMod,
            Binary::And => Op::BitwiseAnd,
            Binary::Or => Op::BitwiseOr,
            Binary::Xor => Op::BitwiseXor,
            Binary::ShiftLeft => Op::ShiftLeftLogical,
            Binary::ShiftRightLogical => Op::ShiftRightLogical,
            Binary::ShiftRightArithmetic => Op::ShiftRightArithmetic,
            Binary::Max => return self.glsl(Glsl::SMax, ty, x),
            Binary::Min => return self.glsl(Glsl::SMin, ty, x),
            Binary::UnsignedMax => return self.glsl(Glsl::UMax, ty, x),
            Binary::UnsignedMin => return self.glsl(Glsl::UMin, ty, x),
            _ => unreachable!("the legaliser expands {op}"),
        };
        let result = self.compute(opcode, ty, x);
        if is_float { self.exact(result) } else { result }
    }

    pub fn fma(&mut self, ty: Type, x: &[Word]) -> Word {
        let result = if self.features.has(GpuFlag::ExactFma) {
            self.require(Capability::FMAKHR);
            self.compute(Op::FmaKHR, ty, x)
        } else {
            self.glsl(Glsl::Fma, ty, x)
        };
        self.exact(result)
    }

    pub fn compare(&mut self, predicate: Predicate, scalar: Scalar, x: &[Word]) -> Word {
        let (of_integers, of_floats) = match predicate {
            Predicate::Eq => (Op::IEqual, Op::FOrdEqual),
            Predicate::Ne => (Op::INotEqual, Op::FUnordNotEqual),
            Predicate::Lt => (Op::SLessThan, Op::FOrdLessThan),
            Predicate::Le => (Op::SLessThanEqual, Op::FOrdLessThanEqual),
            Predicate::UnsignedLt => (Op::ULessThan, Op::FOrdLessThan),
            Predicate::UnsignedLe => (Op::ULessThanEqual, Op::FOrdLessThanEqual),
        };
        let opcode = if scalar.is_float() { of_floats } else { of_integers };
        self.compute(opcode, Scalar::Bool.lanes(1), x)
    }

    pub fn cast(&mut self, cast: Cast, from: Scalar, to: Type, x: Word) -> Word {
        let by_sign = |signed, unsigned| if cast == Cast::Signed { signed } else { unsigned };
        let opcode = match (from.is_float(), to.scalar.is_float()) {
            _ if from == Scalar::Pointer || to.scalar == Scalar::Pointer => return x,
            _ if cast == Cast::Bits => Op::Bitcast,
            (true, true) => {
                let result = self.compute(Op::FConvert, to, &[x]);
                return self.exact(result);
            }
            (true, false) => by_sign(Op::ConvertFToS, Op::ConvertFToU),
            (false, true) => by_sign(Op::ConvertSToF, Op::ConvertUToF),
            (false, false) => by_sign(Op::SConvert, Op::UConvert),
        };
        self.compute(opcode, to, &[x])
    }
}
