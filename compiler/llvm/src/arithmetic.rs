//! Spells the instructions that work lane by lane.

use ferrule_kernel::{Binary, Cast, Predicate, Scalar, Type, Unary};
use llvm_sys::LLVMIntPredicate::*;
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMRealPredicate::*;

use crate::function::{Function, Operand};

impl Function {
    pub fn constant(&self, ty: Type, bits: u64) -> Operand {
        let integer = self.integer(ty.scalar.bits(), bits);
        let scalar = self.reinterpret(integer, Scalar::I64, ty.scalar.lanes(1));
        self.vector(&vec![scalar; ty.lanes])
    }

    pub fn lane_index(&self, ty: Type) -> Operand {
        let lane = |lane| self.constant(ty.scalar.lanes(1), lane as u64 & ty.scalar.ones());
        self.vector(&(0..ty.lanes).map(lane).collect::<Vec<_>>())
    }

    /// An intrinsic that is overloaded on the type of its first operand.
    pub fn generic(&self, name: &str, operands: &[Operand]) -> Operand {
        self.intrinsic(name, &[self.shape_of(operands[0])], operands)
    }

    pub fn spell_unary(&self, op: Unary, ty: Type, x: Operand) -> Operand {
        let name = match op {
            Unary::Neg => return self.negate(x),
            Unary::LeadingZeros => return self.generic("llvm.ctlz", &[x, self.integer(1, 0)]),
            Unary::RsqrtEstimate => return self.rsqrt_estimate(ty, x),
            Unary::Mantissa => return self.mantissa(ty, x),
            Unary::Exponent => return self.exponent(ty, x),
            Unary::Abs => "llvm.fabs",
            Unary::Sqrt => "llvm.sqrt",
            Unary::Floor => "llvm.floor",
            Unary::Ceil => "llvm.ceil",
            Unary::Truncate => "llvm.trunc",
            Unary::RoundEven => "llvm.roundeven",
            Unary::PopCount => "llvm.ctpop",
        };
        self.generic(name, &[x])
    }

    pub fn spell_binary(&self, op: Binary, ty: Type, x: Operand, y: Operand) -> Operand {
        let pick = |predicate| self.select(self.compare_floats(predicate, x, y), x, y);
        let opcode = match (op, ty.scalar.is_float()) {
            (Binary::Max, true) => return pick(LLVMRealOGT),
            (Binary::Min, true) => return pick(LLVMRealOLT),
            (Binary::Maximum, _) => return self.generic("llvm.maximum", &[x, y]),
            (Binary::Minimum, _) => return self.generic("llvm.minimum", &[x, y]),
            (Binary::Max, false) => return self.generic("llvm.smax", &[x, y]),
            (Binary::Min, false) => return self.generic("llvm.smin", &[x, y]),
            (Binary::UnsignedMax, _) => return self.generic("llvm.umax", &[x, y]),
            (Binary::UnsignedMin, _) => return self.generic("llvm.umin", &[x, y]),
            (Binary::RotateLeft, _) => return self.generic("llvm.fshl", &[x, x, y]),
            (Binary::UnsignedMulHigh, _) => return self.multiply_high(ty, x, y),
            (Binary::Scale, _) => return self.scale(ty, x, y),
            (Binary::Add, true) => LLVMFAdd,
            (Binary::Sub, true) => LLVMFSub,
            (Binary::Mul, true) => LLVMFMul,
            (Binary::Div, true) => LLVMFDiv,
            (Binary::Add, false) => LLVMAdd,
            (Binary::Sub, false) => LLVMSub,
            (Binary::Mul, false) => LLVMMul,
            (Binary::Div, false) => LLVMSDiv,
            (Binary::UnsignedDiv, _) => LLVMUDiv,
            (Binary::Rem, _) => LLVMSRem,
            (Binary::UnsignedRem, _) => LLVMURem,
            (Binary::And, _) => LLVMAnd,
            (Binary::Or, _) => LLVMOr,
            (Binary::Xor, _) => LLVMXor,
            (Binary::ShiftLeft, _) => LLVMShl,
            (Binary::ShiftRightLogical, _) => LLVMLShr,
            (Binary::ShiftRightArithmetic, _) => LLVMAShr,
        };
        self.binary(opcode, x, y)
    }

    fn multiply_high(&self, ty: Type, x: Operand, y: Operand) -> Operand {
        let wide = self.integer_shape(2 * ty.scalar.bits(), ty.lanes);
        let width = self.constant(ty, ty.scalar.bits() as u64);
        let [x, y, width] = [x, y, width].map(|narrow| self.cast(LLVMZExt, narrow, wide));
        let high = self.binary(LLVMLShr, self.binary(LLVMMul, x, y), width);
        self.cast(LLVMTrunc, high, self.shape(ty))
    }

    pub fn spell_compare(&self, op: Predicate, scalar: Scalar, x: Operand, y: Operand) -> Operand {
        let (of_integers, of_floats) = match op {
            Predicate::Eq => (LLVMIntEQ, LLVMRealOEQ),
            Predicate::Ne => (LLVMIntNE, LLVMRealUNE),
            Predicate::Lt => (LLVMIntSLT, LLVMRealOLT),
            Predicate::Le => (LLVMIntSLE, LLVMRealOLE),
            Predicate::UnsignedLt => (LLVMIntULT, LLVMRealOLT),
            Predicate::UnsignedLe => (LLVMIntULE, LLVMRealOLE),
        };
        if scalar.is_float() {
            self.compare_floats(of_floats, x, y)
        } else {
            self.compare_integers(of_integers, x, y)
        }
    }

    fn reinterpret(&self, x: Operand, from: Scalar, to: Type) -> Operand {
        let opcode = match (from, to.scalar) {
            (Scalar::Pointer, _) => LLVMPtrToInt,
            (_, Scalar::Pointer) => LLVMIntToPtr,
            _ => LLVMBitCast,
        };
        self.cast(opcode, x, self.shape(to))
    }

    pub fn spell_cast(&self, cast: Cast, from: Scalar, to: Type, x: Operand) -> Operand {
        if cast == Cast::Bits {
            return self.reinterpret(x, from, to);
        }
        let (shape, half) = (self.shape(to), self.half_shape(to.lanes));
        let by_sign = |signed, unsigned| if cast == Cast::Signed { signed } else { unsigned };
        let narrows = to.scalar.bits() < from.bits();
        match (from.is_float(), to.scalar.is_float()) {
            _ if from == Scalar::F16 => {
                self.cast(LLVMFPExt, self.cast(LLVMBitCast, x, half), shape)
            }
            _ if to.scalar == Scalar::F16 => {
                self.cast(LLVMBitCast, self.cast(LLVMFPTrunc, x, half), shape)
            }
            (true, true) => self.cast(if narrows { LLVMFPTrunc } else { LLVMFPExt }, x, shape),
            (true, false) => self.freeze(self.cast(by_sign(LLVMFPToSI, LLVMFPToUI), x, shape)),
            (false, true) => self.cast(by_sign(LLVMSIToFP, LLVMUIToFP), x, shape),
            (false, false) if narrows => self.cast(LLVMTrunc, x, shape),
            (false, false) => self.cast(by_sign(LLVMSExt, LLVMZExt), x, shape),
        }
    }

    pub fn any(&self, lanes: usize, x: Operand) -> Operand {
        let packed = self.integer_shape(lanes, 1);
        self.compare_integers(LLVMIntNE, self.cast(LLVMBitCast, x, packed), self.zero(packed))
    }
}
