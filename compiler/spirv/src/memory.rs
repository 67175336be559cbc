//! Spells accesses to device memory and shared memory, and the barriers between them.

use ferrule_kernel::{Binary, Scalar, Type};
use rspirv::dr::Operand;
use rspirv::spirv::{
    Capability, CooperativeMatrixLayout, MemoryAccess, MemorySemantics, Op, Scope, StorageClass,
    Word,
};

use crate::module::{Module, ids};

/// Barriers order only the accesses that say so.
const ORDERED: MemoryAccess = MemoryAccess::NON_PRIVATE_POINTER;

fn with_access(operands: &[Word], access: MemoryAccess) -> Vec<Operand> {
    [ids(operands), vec![Operand::MemoryAccess(access)]].concat()
}

fn aligned(operands: &[Word], ty: Type, access: MemoryAccess) -> Vec<Operand> {
    let bytes = Operand::LiteralBit32((ty.lanes * ty.scalar.bits() / 8) as u32);
    [with_access(operands, access | MemoryAccess::ALIGNED), vec![bytes]].concat()
}

impl Module<'_> {
    fn pointer(&mut self, ty: Type, address: Word) -> Word {
        let pointee = self.ty(ty);
        let pointer = self.pointer_type(StorageClass::PhysicalStorageBuffer, pointee);
        self.emit(Op::ConvertUToPtr, pointer, ids(&[address]))
    }

    pub fn load(&mut self, ty: Type, address: Word, invariant: bool) -> Word {
        let (pointer, result) = (self.pointer(ty, address), self.ty(ty));
        let access = if invariant { MemoryAccess::NONE } else { ORDERED };
        self.emit(Op::Load, result, aligned(&[pointer], ty, access))
    }

    pub fn store(&mut self, ty: Type, address: Word, x: Word) {
        let pointer = self.pointer(ty, address);
        self.effect(Op::Store, aligned(&[pointer, x], ty, ORDERED));
    }

    pub fn shared_load(&mut self, ty: Type, element: Word) -> Word {
        let result = self.ty(ty);
        self.emit(Op::Load, result, with_access(&[element], ORDERED))
    }

    pub fn shared_store(&mut self, element: Word, x: Word) {
        self.effect(Op::Store, with_access(&[element, x], ORDERED));
    }

    pub fn tile_load(&mut self, ty: Type, element: Word, step: Word) -> Word {
        let (result, layout) =
            (self.ty(ty), self.word(CooperativeMatrixLayout::RowMajorKHR as u32));
        self.emit(
            Op::CooperativeMatrixLoadKHR,
            result,
            with_access(&[element, layout, step], ORDERED),
        )
    }

    pub fn tile_store(&mut self, element: Word, step: Word, sum: Word) {
        let layout = self.word(CooperativeMatrixLayout::RowMajorKHR as u32);
        self.effect(
            Op::CooperativeMatrixStoreKHR,
            with_access(&[element, sum, layout, step], ORDERED),
        );
    }

    pub fn barrier(&mut self) {
        let semantics = MemorySemantics::ACQUIRE_RELEASE
            | MemorySemantics::MAKE_AVAILABLE
            | MemorySemantics::MAKE_VISIBLE
            | MemorySemantics::WORKGROUP_MEMORY
            | MemorySemantics::UNIFORM_MEMORY;
        let (scope, semantics) = (self.word(Scope::Workgroup as u32), self.word(semantics.bits()));
        self.effect(Op::ControlBarrier, ids(&[scope, scope, semantics]));
    }

    /// The pointer, scope and semantics that an atomic instruction starts with.
    fn atomic_operands(&mut self, ty: Type, address: Word) -> [Word; 3] {
        match ty.scalar {
            Scalar::I64 => self.require(Capability::Int64Atomics),
            Scalar::F32 => self.require(Capability::AtomicFloat32AddEXT),
            _ => {}
        }
        let relaxed = self.word(MemorySemantics::empty().bits());
        [self.pointer(ty, address), self.word(Scope::QueueFamily as u32), relaxed]
    }

    pub fn atomic(&mut self, op: Binary, ty: Type, address: Word, x: Word) {
        let opcode = match op {
            Binary::Add if ty.scalar.is_float() => Op::AtomicFAddEXT,
            Binary::Add => Op::AtomicIAdd,
            Binary::Max => Op::AtomicSMax,
            Binary::Min => Op::AtomicSMin,
            Binary::UnsignedMax => Op::AtomicUMax,
            Binary::UnsignedMin => Op::AtomicUMin,
            Binary::And => Op::AtomicAnd,
            Binary::Or => Op::AtomicOr,
            Binary::Xor => Op::AtomicXor,
            _ => unreachable!("the legaliser expands an atomic {op}"),
        };
        let [pointer, scope, relaxed] = self.atomic_operands(ty, address);
        self.compute(opcode, ty, &[pointer, scope, relaxed, x]);
    }

    pub fn compare_exchange(&mut self, ty: Type, address: Word, expected: Word, new: Word) -> Word {
        let [pointer, scope, relaxed] = self.atomic_operands(ty, address);
        self.compute(
            Op::AtomicCompareExchange,
            ty,
            &[pointer, scope, relaxed, relaxed, new, expected],
        )
    }
}
