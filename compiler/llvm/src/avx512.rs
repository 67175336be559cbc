//! Spells what AVX-512 has instructions of its own for.

use ferrule_kernel::{Binary, Scalar, Type};
use ferrule_program::ExecutableTarget;
use llvm_sys::LLVMOpcode::{LLVMAdd, LLVMBitCast, LLVMFAdd, LLVMFSub};
use llvm_sys::LLVMRealPredicate::LLVMRealORD;

use crate::function::{Function, Operand};

/// Asks `vgetmant` for `[0.75, 1.5)`, and for NaN from a negative number.
const MANTISSA_MODE: u64 = 0b1111;
/// Ask `vrange` for the lesser and the greater operand, with its own sign.
const LESSER_MODE: u64 = 0b0100;
const GREATER_MODE: u64 = 0b0101;
const CURRENT_ROUNDING: u64 = 4;

pub(crate) fn is_available(target: &ExecutableTarget) -> bool {
    ["avx512f", "avx512vl", "avx512dq"].iter().all(|&name| target.features.contains(name))
}

/// Whether only `vpermt2` can make these picks from two registers of type `ty`. Simpler
/// instructions stay within 128-bit quarters, move whole quarters, or take a run of lanes.
pub(crate) fn is_permutation(ty: Type, picks: &[u16]) -> bool {
    let (bits, quarter) = (ty.scalar.bits(), ty.lanes / 4);
    let is_run = |picks: &[u16]| picks.windows(2).all(|pair| pair[1] == pair[0] + 1);
    let stays =
        |(lane, &pick): (usize, &u16)| usize::from(pick) % ty.lanes / quarter == lane / quarter;
    bits >= 32
        && bits * ty.lanes == 512
        && !picks.iter().enumerate().all(stays)
        && !picks.chunks(quarter).all(is_run)
}

impl Function {
    pub fn permute(&self, ty: Type, x: Operand, y: Operand, picks: Operand) -> Operand {
        let name = match ty.scalar {
            Scalar::F32 => "llvm.x86.avx512.vpermi2var.ps.512",
            Scalar::F64 => "llvm.x86.avx512.vpermi2var.pd.512",
            Scalar::I32 => "llvm.x86.avx512.vpermi2var.d.512",
            _ => "llvm.x86.avx512.vpermi2var.q.512",
        };
        self.intrinsic(name, &[], &[x, picks, y])
    }

    /// LLVM makes one instruction of the integer form where there is VNNI.
    pub fn pair_fma(&self, ty: Type, x: Operand, y: Operand, addend: Operand) -> Operand {
        let halves = |shape| [x, y].map(|words| self.cast(LLVMBitCast, words, shape));
        if ty.scalar == Scalar::F32 {
            let [x, y] = halves(self.bfloat_shape(2 * ty.lanes));
            return self.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", &[], &[addend, x, y]);
        }
        let name =
            if ty.lanes == 16 { "llvm.x86.avx512.pmaddw.d.512" } else { "llvm.x86.avx2.pmadd.wd" };
        let products = self.intrinsic(name, &[], &halves(self.integer_shape(16, 2 * ty.lanes)));
        self.binary(LLVMAdd, addend, products)
    }

    pub fn quad_fma(&self, x: Operand, y: Operand, addend: Operand) -> Operand {
        let [x, y] = [x, y].map(|words| self.cast(LLVMBitCast, words, self.integer_shape(8, 64)));
        self.intrinsic("llvm.x86.avx512.vpdpbusd.512", &[], &[addend, x, y])
    }

    pub fn rsqrt_estimate(&self, ty: Type, x: Operand) -> Operand {
        self.in_register("rsqrt14", ty, &[x], None)
    }

    pub fn mantissa(&self, ty: Type, x: Operand) -> Operand {
        self.in_register("mask.getmant", ty, &[x], Some(MANTISSA_MODE))
    }

    /// `vgetexp` goes with a mantissa in `[1, 2)`.
    pub fn exponent(&self, ty: Type, x: Operand) -> Operand {
        let [whole, of_mantissa] =
            [x, self.mantissa(ty, x)].map(|x| self.in_register("mask.getexp", ty, &[x], None));
        self.binary(LLVMFSub, whole, of_mantissa)
    }

    pub fn scale(&self, ty: Type, x: Operand, exponent: Operand) -> Operand {
        self.in_register("mask.scalef", ty, &[x, exponent], None)
    }

    /// Three instructions, where LLVM's `maximum` takes six. `vrange` passes over a NaN.
    pub fn extremum(&self, op: Binary, ty: Type, x: Operand, y: Operand) -> Operand {
        let mode = if op == Binary::Maximum { GREATER_MODE } else { LESSER_MODE };
        let extremum = self.in_register("mask.range", ty, &[x, y], Some(mode));
        self.select(self.compare_floats(LLVMRealORD, x, y), extremum, self.binary(LLVMFAdd, x, y))
    }

    /// Applies an intrinsic, which takes only whole registers, to as many lanes or fewer.
    fn in_register(&self, name: &str, ty: Type, inputs: &[Operand], mode: Option<u64>) -> Operand {
        let Type { scalar, lanes } = ty;
        let each = |lanes, reshape: &dyn Fn(Operand) -> Operand| {
            let inputs: Vec<Operand> = inputs.iter().map(|&x| reshape(x)).collect();
            self.in_register(name, scalar.lanes(lanes), &inputs, mode)
        };
        let (bits, fewest) = (lanes * scalar.bits(), 128 / scalar.bits());
        if lanes == 1 {
            return self.extract(each(fewest, &|x| self.splat(x, fewest)), self.integer(32, 0));
        }
        if lanes < fewest {
            let wide = each(fewest, &|x| self.shuffle(x, x, 0..fewest));
            return self.shuffle(wide, wide, 0..lanes);
        }
        let mut operands = inputs.to_vec();
        operands.extend(mode.map(|mode| self.integer(32, mode)));
        let all = if lanes == 16 { self.integer(16, 0xffff) } else { self.integer(8, 0xff) };
        operands.extend([inputs[0], all]);
        if bits == 512 && name.starts_with("mask") {
            operands.push(self.integer(32, CURRENT_ROUNDING));
        }
        let suffix = if scalar == Scalar::F32 { "ps" } else { "pd" };
        self.intrinsic(&format!("llvm.x86.avx512.{name}.{suffix}.{bits}"), &[], &operands)
    }
}
