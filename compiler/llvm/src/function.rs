//! The part of LLVM's C API that writes one function.
//!
//! Every call here is sound on one ground: its handles were made by this [`Function`], whose module
//! and context are alive, and have the types that the kernel's verifier demands.

use std::ffi::{CStr, c_char};

use ferrule_kernel::{Scalar, Type};
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMIntPredicate, LLVMLinkage, LLVMOpcode, LLVMRealPredicate};

use crate::Error;
use crate::machine::take_error;

pub(crate) const UNNAMED: *const c_char = c"".as_ptr();

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Operand(pub LLVMValueRef);

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Label(LLVMBasicBlockRef);

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Shape(pub LLVMTypeRef);

macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: see the top of this file.
        unsafe { $call }
    };
}
pub(crate) use llvm;

/// LLVM's form of a slice of handles, which it only reads.
fn raw<Handle, Raw>(handles: &[Handle]) -> *mut Raw {
    handles.as_ptr().cast_mut().cast()
}

/// A module that holds one kernel, and the place where it is written.
pub(crate) struct Function {
    pub context: LLVMContextRef,
    pub module: LLVMModuleRef,
    pub function: LLVMValueRef,
    pub builder: LLVMBuilderRef,
    /// The address space of bindings and data.
    space: u32,
}

impl Function {
    /// # Safety
    /// `context` outlives the function, and no other thread uses it meanwhile.
    pub unsafe fn new(context: LLVMContextRef, triple: &CStr, space: u32) -> Self {
        let module = llvm!(LLVMModuleCreateWithNameInContext(UNNAMED, context));
        llvm!(LLVMSetTarget(module, triple.as_ptr()));
        let builder = llvm!(LLVMCreateBuilderInContext(context));
        Self { context, module, function: std::ptr::null_mut(), builder, space }
    }

    /// Comes before all else that is written.
    pub fn declare(&mut self, name: &CStr, parameters: &[Scalar]) {
        let shapes: Vec<Shape> = parameters.iter().map(|p| self.shape(p.lanes(1))).collect();
        let void = llvm!(LLVMVoidTypeInContext(self.context));
        let ty = llvm!(LLVMFunctionType(void, raw(&shapes), shapes.len() as u32, 0));
        self.function = llvm!(LLVMAddFunction(self.module, name.as_ptr(), ty));
        let whole = llvm_sys::LLVMAttributeFunctionIndex;
        llvm!(LLVMAddAttributeAtIndex(self.function, whole, self.attribute("nounwind", 0)));
        self.enter(self.label());
    }

    pub fn verify_in_debug_builds(&self) -> Result<(), Error> {
        if !cfg!(debug_assertions) {
            return Ok(());
        }
        let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        let mut message = std::ptr::null_mut();
        let broken = llvm!(LLVMVerifyModule(self.module, action, &mut message)) != 0;
        let error = llvm!(take_error(message));
        if broken { Err(error) } else { Ok(()) }
    }

    fn attribute(&self, name: &str, value: u64) -> LLVMAttributeRef {
        let kind = llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()));
        llvm!(LLVMCreateEnumAttribute(self.context, kind, value))
    }

    pub fn parameter(&self, index: u32) -> Operand {
        Operand(llvm!(LLVMGetParam(self.function, index)))
    }

    pub fn vector_shape(&self, element: LLVMTypeRef, lanes: usize) -> Shape {
        Shape(if lanes == 1 { element } else { llvm!(LLVMVectorType(element, lanes as u32)) })
    }

    pub fn integer_shape(&self, bits: usize, lanes: usize) -> Shape {
        self.vector_shape(llvm!(LLVMIntTypeInContext(self.context, bits as u32)), lanes)
    }

    pub fn bfloat_shape(&self, lanes: usize) -> Shape {
        self.vector_shape(llvm!(LLVMBFloatTypeInContext(self.context)), lanes)
    }

    pub fn half_shape(&self, lanes: usize) -> Shape {
        self.vector_shape(llvm!(LLVMHalfTypeInContext(self.context)), lanes)
    }

    /// An `f16` is held as an integer, which every target can move.
    pub fn shape(&self, ty: Type) -> Shape {
        let element = match ty.scalar {
            Scalar::F32 => llvm!(LLVMFloatTypeInContext(self.context)),
            Scalar::F64 => llvm!(LLVMDoubleTypeInContext(self.context)),
            Scalar::Pointer => llvm!(LLVMPointerTypeInContext(self.context, self.space)),
            other => return self.integer_shape(other.bits(), ty.lanes),
        };
        self.vector_shape(element, ty.lanes)
    }

    pub fn shape_of(&self, x: Operand) -> Shape {
        Shape(llvm!(LLVMTypeOf(x.0)))
    }

    pub fn zero(&self, shape: Shape) -> Operand {
        Operand(llvm!(LLVMConstNull(shape.0)))
    }

    pub fn integer(&self, width: usize, bits: u64) -> Operand {
        Operand(llvm!(LLVMConstInt(self.integer_shape(width, 1).0, bits, 0)))
    }

    /// A vector of constants, or the one scalar.
    pub fn vector(&self, lanes: &[Operand]) -> Operand {
        match lanes {
            [scalar] => *scalar,
            _ => Operand(llvm!(LLVMConstVector(raw(lanes), lanes.len() as u32))),
        }
    }

    /// The address of read-only bytes.
    pub fn data(&self, bytes: &[u8], alignment: usize) -> Operand {
        let array =
            llvm!(LLVMConstStringInContext2(self.context, bytes.as_ptr().cast(), bytes.len(), 1));
        let global =
            llvm!(LLVMAddGlobalInAddressSpace(self.module, LLVMTypeOf(array), UNNAMED, self.space));
        llvm!(LLVMSetInitializer(global, array));
        llvm!(LLVMSetGlobalConstant(global, 1));
        llvm!(LLVMSetLinkage(global, LLVMLinkage::LLVMPrivateLinkage));
        llvm!(LLVMSetAlignment(global, alignment as u32));
        Operand(global)
    }

    pub fn negate(&self, x: Operand) -> Operand {
        Operand(llvm!(LLVMBuildFNeg(self.builder, x.0, UNNAMED)))
    }

    pub fn binary(&self, opcode: LLVMOpcode, x: Operand, y: Operand) -> Operand {
        Operand(llvm!(LLVMBuildBinOp(self.builder, opcode, x.0, y.0, UNNAMED)))
    }

    pub fn cast(&self, opcode: LLVMOpcode, x: Operand, to: Shape) -> Operand {
        Operand(llvm!(LLVMBuildCast(self.builder, opcode, x.0, to.0, UNNAMED)))
    }

    pub fn freeze(&self, x: Operand) -> Operand {
        Operand(llvm!(LLVMBuildFreeze(self.builder, x.0, UNNAMED)))
    }

    pub fn compare_integers(&self, predicate: LLVMIntPredicate, x: Operand, y: Operand) -> Operand {
        Operand(llvm!(LLVMBuildICmp(self.builder, predicate, x.0, y.0, UNNAMED)))
    }

    pub fn compare_floats(&self, predicate: LLVMRealPredicate, x: Operand, y: Operand) -> Operand {
        Operand(llvm!(LLVMBuildFCmp(self.builder, predicate, x.0, y.0, UNNAMED)))
    }

    pub fn select(&self, condition: Operand, x: Operand, y: Operand) -> Operand {
        Operand(llvm!(LLVMBuildSelect(self.builder, condition.0, x.0, y.0, UNNAMED)))
    }

    pub fn extract(&self, x: Operand, lane: Operand) -> Operand {
        Operand(llvm!(LLVMBuildExtractElement(self.builder, x.0, lane.0, UNNAMED)))
    }

    pub fn insert(&self, into: Operand, x: Operand, lane: usize) -> Operand {
        let lane = self.integer(32, lane as u64);
        Operand(llvm!(LLVMBuildInsertElement(self.builder, into.0, x.0, lane.0, UNNAMED)))
    }

    pub fn splat(&self, x: Operand, lanes: usize) -> Operand {
        let blank = Operand(llvm!(LLVMGetPoison(self.vector_shape(self.shape_of(x).0, lanes).0)));
        let (first, picks) = (self.insert(blank, x, 0), self.zero(self.integer_shape(32, lanes)));
        Operand(llvm!(LLVMBuildShuffleVector(self.builder, first.0, blank.0, picks.0, UNNAMED)))
    }

    /// At least two lanes from two vectors.
    pub fn shuffle(&self, x: Operand, y: Operand, picks: impl Iterator<Item = usize>) -> Operand {
        let picks: Vec<Operand> = picks.map(|pick| self.integer(32, pick as u64)).collect();
        let picks = self.vector(&picks);
        Operand(llvm!(LLVMBuildShuffleVector(self.builder, x.0, y.0, picks.0, UNNAMED)))
    }

    /// Calls the intrinsic `name`, whose overloaded types are `overloads`.
    pub fn intrinsic(&self, name: &str, overloads: &[Shape], operands: &[Operand]) -> Operand {
        let id = llvm!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        assert_ne!(id, 0, "LLVM has no intrinsic {name}");
        let callee =
            llvm!(LLVMGetIntrinsicDeclaration(self.module, id, raw(overloads), overloads.len()));
        let (ty, count) = (llvm!(LLVMGlobalGetValueType(callee)), operands.len() as u32);
        Operand(llvm!(LLVMBuildCall2(self.builder, ty, callee, raw(operands), count, UNNAMED)))
    }

    /// Promises that the pointer at `position` among a call's operands is aligned.
    pub fn align_operand(&self, call: Operand, position: u32, bytes: usize) {
        let attribute = self.attribute("align", bytes as u64);
        llvm!(LLVMAddCallSiteAttribute(call.0, position + 1, attribute));
    }

    /// The address of element `index`, or of each of a vector of them.
    pub fn element_address(&self, element: Scalar, base: Operand, index: Operand) -> Operand {
        let element = self.shape(element.lanes(1)).0;
        Operand(llvm!(LLVMBuildGEP2(self.builder, element, base.0, raw(&[index]), 1, UNNAMED)))
    }

    /// Promises that a load or a store is aligned.
    pub fn align(&self, access: Operand, bytes: usize) -> Operand {
        llvm!(LLVMSetAlignment(access.0, bytes as u32));
        access
    }

    pub fn load(&self, ty: Type, address: Operand) -> Operand {
        let load = llvm!(LLVMBuildLoad2(self.builder, self.shape(ty).0, address.0, UNNAMED));
        self.align(Operand(load), ty.scalar.bits() / 8)
    }

    /// A load from [`Self::data`], which LLVM may repeat rather than spill.
    pub fn load_data(&self, ty: Type, address: Operand) -> Operand {
        let load = self.load(ty, address);
        self.mark(load, "invariant.load");
        load
    }

    pub fn store(&self, ty: Type, address: Operand, x: Operand) -> Operand {
        let store = llvm!(LLVMBuildStore(self.builder, x.0, address.0));
        self.align(Operand(store), ty.scalar.bits() / 8)
    }

    pub fn metadata_kind(&self, name: &str) -> u32 {
        llvm!(LLVMGetMDKindIDInContext(self.context, name.as_ptr().cast(), name.len() as u32))
    }

    pub fn metadata_node(&self, words: &[usize]) -> LLVMMetadataRef {
        let item = |&word| llvm!(LLVMValueAsMetadata(self.integer(32, word as u64).0));
        let items: Vec<_> = words.iter().map(item).collect();
        llvm!(LLVMMDNodeInContext2(self.context, raw(&items), items.len()))
    }

    /// Gives an instruction the metadata `name`, which has no contents.
    pub fn mark(&self, instruction: Operand, name: &str) {
        let empty = llvm!(LLVMMetadataAsValue(self.context, self.metadata_node(&[])));
        llvm!(LLVMSetMetadata(instruction.0, self.metadata_kind(name), empty));
    }

    /// A block that has no place until it is entered.
    pub fn label(&self) -> Label {
        Label(llvm!(LLVMCreateBasicBlockInContext(self.context, UNNAMED)))
    }

    /// Continues in a block, which goes after all others.
    pub fn enter(&self, label: Label) {
        llvm!(LLVMAppendExistingBasicBlock(self.function, label.0));
        llvm!(LLVMPositionBuilderAtEnd(self.builder, label.0));
    }

    pub fn here(&self) -> Label {
        Label(llvm!(LLVMGetInsertBlock(self.builder)))
    }

    pub fn jump(&self, to: Label) {
        llvm!(LLVMBuildBr(self.builder, to.0));
    }

    pub fn branch(&self, condition: Operand, if_true: Label, if_false: Label) {
        llvm!(LLVMBuildCondBr(self.builder, condition.0, if_true.0, if_false.0));
    }

    pub fn finish(&self) {
        llvm!(LLVMBuildRetVoid(self.builder));
    }

    /// A value that is `x` when control comes from `from`.
    pub fn phi(&self, x: Operand, from: Label) -> Operand {
        let phi = Operand(llvm!(LLVMBuildPhi(self.builder, self.shape_of(x).0, UNNAMED)));
        self.add_incoming(phi, x, from);
        phi
    }

    pub fn add_incoming(&self, phi: Operand, x: Operand, from: Label) {
        llvm!(LLVMAddIncoming(phi.0, raw(&[x]), raw(&[from]), 1));
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.builder));
        llvm!(LLVMDisposeModule(self.module));
    }
}
