//! Cuts accesses to shared arrays into those that a GPU can make.

use ferrule_program::GpuFlag;
use smallvec::smallvec;

use super::float::Floats;
use super::legalize::{Lanes, Legalizer, is_narrow};
use crate::{Binary, Cast, GpuOp, Op, Scalar, Type, Value};

impl Legalizer<'_> {
    /// The type that one access moves, and the index of each that `lanes` take.
    fn shared_parts(&mut self, array: usize, index: Value, lanes: usize) -> (Type, Lanes) {
        let scalar = self.b.workgroup.shared[array].scalar;
        let step = self.alignments.elements(index, scalar.bits() / 8).min(lanes);
        let is_whole = self.features.has(GpuFlag::PackedShared) && step * scalar.bits() >= 32;
        let (step, first) = (if is_whole { step } else { 1 }, self.scalar(index));
        let at = |lane: usize| self.b.binary_integer(Binary::Add, first, lane as i64);
        (scalar.lanes(step), (0..lanes).step_by(step).map(at).collect())
    }

    /// The carriers of what was loaded.
    fn unpack(&mut self, x: Value) -> Lanes {
        let ty = self.b.ty(x);
        match ty.scalar {
            scalar if !is_narrow(scalar) => {
                (0..ty.lanes).map(|lane| self.b.shuffle(x, x, [lane])).collect()
            }
            scalar if ty.lanes > 1 => {
                let words = self.b.reinterpret(x, Scalar::I32.lanes(ty.lanes * scalar.bits() / 32));
                let words = self.unpack(words);
                self.regroup(&words, Scalar::I32, scalar)
            }
            Scalar::F16 => smallvec![self.formula(&[x], |x| Floats::half_bits(x[0]))],
            _ => smallvec![self.b.cast(Cast::Unsigned, x, Scalar::I32)],
        }
    }

    /// The counterpart of [`Self::unpack`].
    fn pack(&mut self, ty: Type, lanes: &[Value]) -> Value {
        match *lanes {
            [x] if ty.scalar == Scalar::F16 => self.formula(&[x], |x| Floats::as_half(x[0])),
            [x] => self.b.cast(Cast::Unsigned, x, ty.scalar),
            _ if is_narrow(ty.scalar) => {
                let words = self.regroup(lanes, ty.scalar, Scalar::I32);
                let words = self.pack(Scalar::I32.lanes(words.len()), &words);
                self.b.reinterpret(words, ty)
            }
            _ => self.b.pure(Op::Gpu(GpuOp::Pack), lanes, ty),
        }
    }

    pub fn shared_load(&mut self, array: usize, index: Value, lanes: usize) -> Lanes {
        let (ty, indices) = self.shared_parts(array, index, lanes);
        let part = |index| {
            let loaded = self.b.shared_load(array, index, ty.lanes);
            self.unpack(loaded)
        };
        indices.into_iter().flat_map(part).collect()
    }

    pub fn shared_store(&mut self, array: usize, operands: &[Value]) {
        let lanes = self.lanes(operands[1]);
        let (ty, indices) = self.shared_parts(array, operands[0], lanes.len());
        for (index, part) in indices.into_iter().zip(lanes.chunks(ty.lanes)) {
            let x = self.pack(ty, part);
            self.b.shared_store(array, index, x);
        }
    }
}
