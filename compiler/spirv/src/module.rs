//! A shader that is being written: its types, constants and variables, and what they require.

use ferrule_kernel::{Scalar, Type};
use ferrule_program::{GpuFeatures, GpuFlag, SPIRV_ENTRY_POINT};
use rspirv::binary::Assemble;
use rspirv::dr::{self, InsertPoint, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, CooperativeMatrixUse, Decoration, ExecutionMode,
    ExecutionModel, FunctionControl, GlslStd450Op, MemoryModel, Op, Scope, StorageClass, Word,
};
use rustc_hash::FxHashMap;

pub(crate) const WORD: Type = Type { scalar: Scalar::I32, lanes: 1 };
pub(crate) const LONG: Type = Type { scalar: Scalar::I64, lanes: 1 };
const IN_A_BLOCK: &str = "a block is open";

pub(crate) struct Module<'a> {
    pub features: &'a GpuFeatures,
    b: dr::Builder,
    function: Word,
    glsl: Word,
    label: Word,
    capabilities: Vec<Capability>,
    variables: Vec<Word>,
    types: FxHashMap<Type, Word>,
    constants: FxHashMap<(Scalar, u64), Word>,
}

fn extension_of(capability: Capability) -> Option<&'static str> {
    Some(match capability {
        Capability::AtomicFloat32AddEXT => "SPV_EXT_shader_atomic_float_add",
        Capability::CooperativeMatrixKHR => "SPV_KHR_cooperative_matrix",
        Capability::FMAKHR => "SPV_KHR_fma",
        _ => return None,
    })
}

pub(crate) fn ids(words: &[Word]) -> Vec<Operand> {
    words.iter().map(|&word| Operand::IdRef(word)).collect()
}

impl<'a> Module<'a> {
    /// Opens the entry point's first block.
    pub fn new(features: &'a GpuFeatures) -> Self {
        let mut b = dr::Builder::new();
        b.set_version(1, 5);
        b.memory_model(AddressingModel::PhysicalStorageBuffer64, MemoryModel::Vulkan);
        let (glsl, void) = (b.ext_inst_import("GLSL.std.450"), b.type_void());
        let signature = b.type_function(void, []);
        let function = b
            .begin_function(void, None, FunctionControl::NONE, signature)
            .expect("it is the first");
        let label = b.begin_block(None).expect("a function is open");
        let capabilities = vec![
            Capability::Shader,
            Capability::Int64,
            Capability::PhysicalStorageBufferAddresses,
            Capability::VulkanMemoryModel,
        ];
        let (variables, types, constants) = Default::default();
        Self { features, b, function, glsl, label, capabilities, variables, types, constants }
    }

    pub fn require(&mut self, capability: Capability) {
        if !self.capabilities.contains(&capability) {
            self.capabilities.push(capability);
        }
    }

    /// Integers are unsigned, and an address is a 64-bit one.
    pub fn ty(&mut self, ty: Type) -> Word {
        if let Some(&id) = self.types.get(&ty) {
            return id;
        }
        let bits = ty.scalar.bits() as u32;
        let id = match ty.scalar {
            scalar if ty.lanes > 1 => {
                let element = self.ty(scalar.lanes(1));
                self.b.type_vector(element, ty.lanes as u32)
            }
            Scalar::Bool => self.b.type_bool(),
            scalar if scalar.is_tile() => self.tile_type(scalar),
            scalar if scalar.is_float() => self.b.type_float(bits, None),
            _ => self.b.type_int(bits, 0),
        };
        match ty.scalar {
            Scalar::I8 => self.require(Capability::StorageBuffer8BitAccess),
            Scalar::I16 => self.require(Capability::StorageBuffer16BitAccess),
            Scalar::F16 => self.require(Capability::Float16),
            Scalar::F64 => self.require(Capability::Float64),
            _ => {}
        }
        self.types.insert(ty, id);
        id
    }

    fn tile_type(&mut self, tile: Scalar) -> Word {
        self.require(Capability::CooperativeMatrixKHR);
        let [m, n, k] = self.features.tile.expect("the legaliser refuses tiles otherwise");
        let (element, rows, columns, role) = match tile {
            Scalar::LeftTile => (Scalar::F16, m, k, CooperativeMatrixUse::MatrixAKHR),
            Scalar::RightTile => (Scalar::F16, k, n, CooperativeMatrixUse::MatrixBKHR),
            _ => (Scalar::F32, m, n, CooperativeMatrixUse::MatrixAccumulatorKHR),
        };
        let element = self.ty(element.lanes(1));
        let [scope, rows, columns, role] =
            [Scope::Subgroup as u32, rows as u32, columns as u32, role as u32]
                .map(|number| self.word(number));
        self.b.type_cooperative_matrix_khr(element, scope, rows, columns, role)
    }

    pub fn pointer_type(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.b.type_pointer(None, class, pointee)
    }

    pub fn array_type(&mut self, element: Scalar, length: usize) -> Word {
        let (element, length) = (self.ty(element.lanes(1)), self.word(length.max(1) as u32));
        self.b.type_array(element, length)
    }

    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Word {
        if let Some(&id) = self.constants.get(&(scalar, bits)) {
            return id;
        }
        let ty = self.ty(scalar.lanes(1));
        let id = match (scalar, bits) {
            (Scalar::Bool, 0) => self.b.constant_false(ty),
            (Scalar::Bool, _) => self.b.constant_true(ty),
            (Scalar::SumTile, _) => {
                let element = self.constant(Scalar::F32, bits);
                self.b.constant_composite(ty, [element])
            }
            _ if scalar.bits() == 64 => self.b.constant_bit64(ty, bits),
            _ => self.b.constant_bit32(ty, bits as u32),
        };
        self.constants.insert((scalar, bits), id);
        id
    }

    pub fn word(&mut self, number: u32) -> Word {
        self.constant(Scalar::I32, number.into())
    }

    pub fn variable(&mut self, class: StorageClass, ty: Word, initial: Option<Word>) -> Word {
        let (pointer, id) = (self.pointer_type(class, ty), self.b.id());
        let operands =
            [Operand::StorageClass(class)].into_iter().chain(initial.map(Operand::IdRef));
        let variable =
            dr::Instruction::new(Op::Variable, Some(pointer), Some(id), operands.collect());
        self.b.module_mut().types_global_values.push(variable);
        self.variables.push(id);
        id
    }

    /// A variable that holds constant 64-bit words.
    pub fn table(&mut self, words: &[u64]) -> Word {
        let ty = self.array_type(Scalar::I64, words.len());
        let words: Vec<Word> = words.iter().map(|&word| self.constant(Scalar::I64, word)).collect();
        let initial = self.b.constant_composite(ty, words);
        self.variable(StorageClass::Private, ty, Some(initial))
    }

    pub fn built_in(&mut self, built_in: BuiltIn, ty: Type) -> Word {
        let pointee = self.ty(ty);
        let variable = self.variable(StorageClass::Input, pointee, None);
        self.b.decorate(variable, Decoration::BuiltIn, [Operand::BuiltIn(built_in)]);
        self.compute(Op::Load, ty, &[variable])
    }

    /// The values of push constants that are all 64-bit words.
    pub fn push_constants<const N: usize>(&mut self) -> [Word; N] {
        let long = self.ty(LONG);
        let block = self.b.type_struct([long; N]);
        self.b.decorate(block, Decoration::Block, []);
        let variable = self.variable(StorageClass::PushConstant, block, None);
        std::array::from_fn(|member| {
            let offset = Operand::LiteralBit32(8 * member as u32);
            self.b.member_decorate(block, member as u32, Decoration::Offset, [offset]);
            let index = self.word(member as u32);
            let pointer = self.element(StorageClass::PushConstant, Scalar::I64, variable, index);
            self.compute(Op::Load, LONG, &[pointer])
        })
    }

    /// A pointer into a variable.
    pub fn element(
        &mut self,
        class: StorageClass,
        scalar: Scalar,
        variable: Word,
        index: Word,
    ) -> Word {
        let pointee = self.ty(scalar.lanes(1));
        let pointer = self.pointer_type(class, pointee);
        self.emit(Op::AccessChain, pointer, ids(&[variable, index]))
    }

    pub fn fresh_id(&mut self) -> Word {
        self.b.id()
    }

    /// An instruction whose result has the name `id`.
    pub fn define(&mut self, id: Word, op: Op, ty: Word, operands: Vec<Operand>) {
        let instruction = dr::Instruction::new(op, Some(ty), Some(id), operands);
        self.b.insert_into_block(InsertPoint::End, instruction).expect(IN_A_BLOCK);
    }

    pub fn emit(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        let id = self.b.id();
        self.define(id, op, ty, operands);
        id
    }

    pub fn compute(&mut self, op: Op, ty: Type, operands: &[Word]) -> Word {
        let ty = self.ty(ty);
        self.emit(op, ty, ids(operands))
    }

    pub fn glsl(&mut self, op: GlslStd450Op, ty: Type, operands: &[Word]) -> Word {
        let ty = self.ty(ty);
        self.b.ext_inst(ty, None, self.glsl, op as u32, ids(operands)).expect(IN_A_BLOCK)
    }

    pub fn lane(&mut self, scalar: Scalar, vector: Word, lane: u32) -> Word {
        let ty = self.ty(scalar.lanes(1));
        self.emit(
            Op::CompositeExtract,
            ty,
            vec![Operand::IdRef(vector), Operand::LiteralBit32(lane)],
        )
    }

    /// Forbids the driver to fuse or reorder the instruction that gave `result`.
    pub fn exact(&mut self, result: Word) -> Word {
        self.b.decorate(result, Decoration::NoContraction, []);
        result
    }

    /// An instruction with no result.
    pub fn effect(&mut self, op: Op, operands: Vec<Operand>) {
        let instruction = dr::Instruction::new(op, None, None, operands);
        self.b.insert_into_block(InsertPoint::End, instruction).expect(IN_A_BLOCK);
    }

    /// Ends the open block with a branch, and continues in `next`. Gives the block that it ended.
    pub fn branch(&mut self, op: Op, operands: &[Word], next: Word) -> Word {
        self.effect(op, ids(operands));
        self.b.select_block(None).expect("it is always possible to select none");
        self.b.begin_block(Some(next)).expect("no block is open");
        std::mem::replace(&mut self.label, next)
    }

    /// Asks for the CPU's treatment of special values and denormals, as far as the device offers it.
    fn set_float_modes(&mut self) {
        use {Capability as C, ExecutionMode as M, GpuFlag::*};
        let specials = (C::SignedZeroInfNanPreserve, M::SignedZeroInfNanPreserve);
        let flush = (C::DenormFlushToZero, M::DenormFlushToZero);
        for (flag, scalar, (capability, mode)) in [
            (PreserveSpecials32, Scalar::F32, specials),
            (PreserveSpecials64, Scalar::F64, specials),
            (FlushDenormals32, Scalar::F32, flush),
            (FlushDenormals64, Scalar::F64, flush),
            (Float16, Scalar::F16, specials),
            (Float16, Scalar::F16, (C::DenormPreserve, M::DenormPreserve)),
            (Float16, Scalar::F16, (C::RoundingModeRTE, M::RoundingModeRTE)),
        ] {
            if self.features.has(flag) && self.types.contains_key(&scalar.lanes(1)) {
                self.require(capability);
                self.b.execution_mode(self.function, mode, [scalar.bits() as u32]);
            }
        }
    }

    pub fn finish(mut self, invocations: usize) -> Vec<u32> {
        self.b.ret().expect(IN_A_BLOCK);
        self.b.end_function().expect("the entry point is open");
        let name = SPIRV_ENTRY_POINT.to_string_lossy();
        self.b.entry_point(ExecutionModel::GLCompute, self.function, name, &self.variables);
        self.b.execution_mode(self.function, ExecutionMode::LocalSize, [invocations as u32, 1, 1]);
        self.set_float_modes();
        for capability in self.capabilities {
            self.b.capability(capability);
            extension_of(capability).into_iter().for_each(|name| self.b.extension(name));
        }
        self.b.module().assemble()
    }
}
