//! The part of LLVM's C API that only GPU kernels need. It is sound as [`crate::function`] is.

use llvm_sys::LLVMAtomicOrdering::{self, LLVMAtomicOrderingMonotonic as RELAXED};
use llvm_sys::core::*;
use llvm_sys::{LLVMAtomicRMWBinOp, LLVMCallConv, LLVMLinkage, LLVMModuleFlagBehavior};

use super::{SHARED, SHARED_ALIGNMENT};
use crate::function::{Function, Operand, Shape, UNNAMED, llvm};

impl Function {
    pub fn set_convention(&self, convention: LLVMCallConv) {
        llvm!(LLVMSetFunctionCallConv(self.function, convention as u32));
    }

    pub fn set_attribute(&self, name: &str, value: &str) {
        let attribute = llvm!(LLVMCreateStringAttribute(
            self.context,
            name.as_ptr().cast(),
            name.len() as u32,
            value.as_ptr().cast(),
            value.len() as u32,
        ));
        let whole = llvm_sys::LLVMAttributeFunctionIndex;
        llvm!(LLVMAddAttributeAtIndex(self.function, whole, attribute));
    }

    pub fn set_metadata(&self, name: &str, words: &[usize]) {
        let node = self.metadata_node(words);
        llvm!(LLVMGlobalSetMetadata(self.function, self.metadata_kind(name), node));
    }

    pub fn set_module_flag(&self, name: &str, value: u64) {
        let (value, behaviour) = (
            llvm!(LLVMValueAsMetadata(self.integer(32, value).0)),
            LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorError,
        );
        llvm!(LLVMAddModuleFlag(self.module, behaviour, name.as_ptr().cast(), name.len(), value));
    }

    pub fn shared_memory(&self, bytes: usize) -> Operand {
        let array = llvm!(LLVMArrayType2(self.integer_shape(8, 1).0, bytes.max(1) as u64));
        let name = c"shared_array".as_ptr();
        let global = llvm!(LLVMAddGlobalInAddressSpace(self.module, array, name, SHARED));
        llvm!(LLVMSetInitializer(global, LLVMGetUndef(array)));
        llvm!(LLVMSetLinkage(global, LLVMLinkage::LLVMInternalLinkage));
        llvm!(LLVMSetAlignment(global, SHARED_ALIGNMENT as u32));
        Operand(global)
    }

    /// A field of what an intrinsic gave.
    pub fn field(&self, structure: Operand, index: usize) -> Operand {
        Operand(llvm!(LLVMBuildExtractValue(self.builder, structure.0, index as u32, UNNAMED)))
    }

    /// A vector of scalars, or the one scalar.
    pub fn pack(&self, lanes: &[Operand]) -> Operand {
        if let [scalar] = lanes {
            return *scalar;
        }
        let shape: Shape = self.vector_shape(self.shape_of(lanes[0]).0, lanes.len());
        let blank = Operand(llvm!(LLVMGetPoison(shape.0)));
        lanes.iter().enumerate().fold(blank, |vector, (lane, &x)| self.insert(vector, x, lane))
    }

    /// The value of an integer constant.
    pub fn known(&self, x: Operand) -> Option<u64> {
        let is_constant = !llvm!(LLVMIsAConstantInt(x.0)).is_null();
        is_constant.then(|| llvm!(LLVMConstIntGetZExtValue(x.0)))
    }

    fn scope(&self, name: &str) -> u32 {
        llvm!(LLVMGetSyncScopeID(self.context, name.as_ptr().cast(), name.len()))
    }

    pub fn fence(&self, ordering: LLVMAtomicOrdering, scope: &str) {
        llvm!(LLVMBuildFenceSyncScope(self.builder, ordering, self.scope(scope), UNNAMED));
    }

    pub fn atomic(&self, op: LLVMAtomicRMWBinOp, scope: &str, [at, x]: [Operand; 2]) -> Operand {
        let scope = self.scope(scope);
        Operand(llvm!(LLVMBuildAtomicRMWSyncScope(self.builder, op, at.0, x.0, RELAXED, scope)))
    }

    /// Gives what was in memory.
    pub fn compare_exchange(&self, scope: &str, [at, expected, new]: [Operand; 3]) -> Operand {
        let outcome = llvm!(LLVMBuildAtomicCmpXchgSyncScope(
            self.builder,
            at.0,
            expected.0,
            new.0,
            RELAXED,
            RELAXED,
            self.scope(scope),
        ));
        self.field(Operand(outcome), 0)
    }
}
