//! Spells a GPU kernel's entry, and the instructions that differ from a CPU's.

use ferrule_kernel::{Binary, GpuOp, Instruction, Kernel, Op, Scalar, Type, Unary};
use ferrule_program::{Format, GpuArchitecture, LAUNCH_ENTRY_POINT, LaunchObject};
use llvm_sys::LLVMAtomicOrdering::{LLVMAtomicOrderingAcquire, LLVMAtomicOrderingRelease};
use llvm_sys::LLVMAtomicRMWBinOp::*;
use llvm_sys::LLVMCallConv;
use llvm_sys::LLVMOpcode::*;

use crate::function::{Function, Operand};

/// What a kernel for AMD would be handed unless it declined.
const DECLINED_INPUTS: [&str; 17] = [
    "cluster-id-y",
    "cluster-id-z",
    "completion-action",
    "default-queue",
    "dispatch-id",
    "dispatch-ptr",
    "flat-scratch-init",
    "heap-ptr",
    "hostcall-ptr",
    "implicitarg-ptr",
    "lds-kernel-id",
    "multigrid-sync-arg",
    "queue-ptr",
    "workgroup-id-y",
    "workgroup-id-z",
    "workitem-id-y",
    "workitem-id-z",
];

pub(crate) struct Gpu<'a> {
    pub f: &'a Function,
    pub kernel: &'a Kernel,
    pub(super) architecture: GpuArchitecture,
    shared: Vec<Operand>,
    bindings: u32,
    invocation: Operand,
    /// The invocation's place in its subgroup.
    pub(super) place: Operand,
}

impl<'a> Gpu<'a> {
    pub fn declare(
        f: &'a mut Function,
        kernel: &'a Kernel,
        architecture: GpuArchitecture,
        launch: &LaunchObject,
    ) -> Self {
        let is_binding = |index| (1..=launch.bindings as usize).contains(&index);
        let parameter = |index| if is_binding(index) { Scalar::Pointer } else { Scalar::I64 };
        let parameters: Vec<Scalar> = (0..launch.parameter_count()).map(parameter).collect();
        f.declare(LAUNCH_ENTRY_POINT, &parameters);
        f.set_attribute("denormal-fp-math-f32", "preserve-sign,preserve-sign");
        let size = kernel.workgroup.invocations;
        let invocation = if architecture.format() == Format::Ptx {
            f.set_convention(LLVMCallConv::LLVMPTXKernelCallConv);
            f.set_attribute("nvvm.reqntid", &size.to_string());
            f.intrinsic("llvm.nvvm.read.ptx.sreg.tid.x", &[], &[])
        } else {
            f.set_convention(LLVMCallConv::LLVMAMDGPUKERNELCallConv);
            // ROCm 6.0 loads no later version.
            f.set_module_flag("amdhsa_code_object_version", 500);
            f.set_metadata("reqd_work_group_size", &[size, 1, 1]);
            f.set_attribute("amdgpu-flat-work-group-size", &format!("{size},{size}"));
            f.set_attribute("uniform-work-group-size", "true");
            // With accumulator registers, sums are copied at the end of each trip of a loop.
            f.set_attribute("amdgpu-agpr-alloc", "0");
            for input in DECLINED_INPUTS {
                f.set_attribute(&format!("amdgpu-no-{input}"), "");
            }
            f.intrinsic("llvm.amdgcn.workitem.id.x", &[], &[])
        };
        let last_place = f.integer(32, architecture.subgroup_size() as u64 - 1);
        let place = f.binary(LLVMAnd, invocation, last_place);
        let arrays = kernel.workgroup.shared.iter();
        let shared = arrays.map(|a| f.shared_memory(a.length * a.scalar.bits() / 8)).collect();
        Self { f, kernel, architecture, shared, bindings: launch.bindings, invocation, place }
    }

    pub(super) fn is_nvidia(&self) -> bool {
        self.architecture.format() == Format::Ptx
    }

    pub(super) fn word(&self, number: usize) -> Operand {
        self.f.integer(32, number as u64)
    }

    /// Whether an instruction is for [`Self::spell`].
    pub fn spells(&self, Instruction { op, results, .. }: &Instruction) -> bool {
        match op {
            Op::Constant(_) => self.kernel.ty(results[0]).scalar.is_tile(),
            Op::Binding(_) | Op::PushConstant(_) | Op::Workgroup | Op::Gpu(_) => true,
            Op::Load { .. } | Op::Store | Op::Unary(Unary::RsqrtEstimate) => true,
            _ => false,
        }
    }

    /// Gives the instruction's result, if it has one.
    pub fn spell(&self, instruction: &Instruction, x: &[Operand]) -> Option<Operand> {
        let Instruction { op, operands, results } = instruction;
        match results.first() {
            Some(&result) => Some(self.compute(op, self.kernel.ty(result), x)),
            None => {
                self.effect(op, operands.get(1).map(|&stored| self.kernel.ty(stored)), x);
                None
            }
        }
    }

    fn compute(&self, op: &Op, ty: Type, x: &[Operand]) -> Operand {
        let f = self.f;
        match *op {
            Op::Constant(_) => self.zero_sum(),
            Op::Binding(index) => f.parameter(1 + index as u32),
            Op::PushConstant(index) => f.parameter(1 + self.bindings + index as u32),
            Op::Workgroup => {
                let name =
                    self.pick("llvm.nvvm.read.ptx.sreg.ctaid.x", "llvm.amdgcn.workgroup.id.x");
                let block = f.cast(LLVMZExt, f.intrinsic(name, &[], &[]), f.shape(ty));
                f.binary(LLVMAdd, f.parameter(0), block)
            }
            Op::Load { invariant } => {
                let loaded = self.load(ty, x[0]);
                if invariant {
                    f.mark(loaded, "invariant.load");
                }
                loaded
            }
            Op::Unary(_) => match (self.is_nvidia(), ty.scalar) {
                (true, Scalar::F32) => f.intrinsic("llvm.nvvm.rsqrt.approx.ftz.f", &[], x),
                (true, _) => f.intrinsic("llvm.nvvm.rsqrt.approx.ftz.d", &[], x),
                (false, _) => f.generic("llvm.amdgcn.rsq", x),
            },
            Op::Gpu(GpuOp::Invocation) => self.invocation,
            Op::Gpu(GpuOp::MultiplyAdd) => f.generic("llvm.fma", x),
            Op::Gpu(GpuOp::Exp2) => {
                f.generic(self.pick("llvm.nvvm.ex2.approx.ftz", "llvm.amdgcn.exp2"), x)
            }
            Op::Gpu(GpuOp::Pack) => f.pack(x),
            Op::Gpu(GpuOp::NarrowLoad(bits)) => {
                f.cast(LLVMZExt, self.load(narrow_type(bits), x[0]), f.shape(ty))
            }
            Op::Gpu(GpuOp::TableLoad) => f.load_data(ty, f.element_address(ty.scalar, x[0], x[1])),
            Op::Gpu(GpuOp::SharedLoad(array)) => self.load(ty, self.shared_element(array, x[0])),
            Op::Gpu(op @ (GpuOp::SubgroupShuffle | GpuOp::SubgroupShuffleXor)) => {
                let is_boolean = ty.scalar == Scalar::Bool;
                let [widen, narrow] =
                    if is_boolean { [LLVMZExt, LLVMTrunc] } else { [LLVMBitCast; 2] };
                let word = f.cast(widen, x[0], f.integer_shape(32, 1));
                f.cast(
                    narrow,
                    self.shuffle(op == GpuOp::SubgroupShuffleXor, word, x[1]),
                    f.shape(ty),
                )
            }
            Op::Gpu(GpuOp::CompareExchange) => {
                f.compare_exchange(self.device_scope(), [x[0], x[1], x[2]])
            }
            Op::Gpu(GpuOp::TileLoad(array)) => self.tile_load(ty.scalar, array, x[0], x[1]),
            Op::Gpu(GpuOp::TileMultiply) => self.tile_multiply(x[0], x[1], x[2]),
            _ => unreachable!("{op:?} has no result"),
        }
    }

    fn effect(&self, op: &Op, stored: Option<Type>, x: &[Operand]) {
        let (f, ty) = (self.f, || stored.expect("it has a second operand"));
        match *op {
            Op::Store => self.store(ty(), x[0], x[1]),
            Op::Gpu(GpuOp::NarrowStore(bits)) => {
                let narrow = f.cast(LLVMTrunc, x[1], f.integer_shape(bits, 1));
                self.store(narrow_type(bits), x[0], narrow);
            }
            Op::Gpu(GpuOp::SharedStore(array)) => {
                self.store(ty(), self.shared_element(array, x[0]), x[1])
            }
            Op::Gpu(GpuOp::Atomic(op)) => self.atomic(op, ty().scalar, [x[0], x[1]]),
            Op::Gpu(GpuOp::Barrier) if self.is_nvidia() => {
                f.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[self.word(0)]);
            }
            Op::Gpu(GpuOp::Barrier) => {
                f.fence(LLVMAtomicOrderingRelease, "workgroup");
                f.intrinsic("llvm.amdgcn.s.barrier", &[], &[]);
                f.fence(LLVMAtomicOrderingAcquire, "workgroup");
            }
            Op::Gpu(GpuOp::TileStore(array)) => self.tile_store(array, x[0], x[1], x[2]),
            _ => unreachable!("{op:?} has a result"),
        }
    }

    fn pick<T>(&self, nvidia: T, amd: T) -> T {
        if self.is_nvidia() { nvidia } else { amd }
    }

    fn device_scope(&self) -> &'static str {
        self.pick("device", "agent")
    }

    /// The legaliser has aligned every access to its whole size.
    pub(super) fn load(&self, ty: Type, address: Operand) -> Operand {
        self.f.align(self.f.load(ty, address), ty.lanes * ty.scalar.bits() / 8)
    }

    pub(super) fn store(&self, ty: Type, address: Operand, x: Operand) {
        self.f.align(self.f.store(ty, address, x), ty.lanes * ty.scalar.bits() / 8);
    }

    pub(super) fn shared_element(&self, array: usize, index: Operand) -> Operand {
        let scalar = self.kernel.workgroup.shared[array].scalar;
        self.f.element_address(scalar, self.shared[array], index)
    }

    fn shuffle(&self, is_xor: bool, word: Operand, place: Operand) -> Operand {
        let f = self.f;
        if self.is_nvidia() {
            let name = format!("llvm.nvvm.shfl.sync.{}.i32", if is_xor { "bfly" } else { "idx" });
            return f.intrinsic(&name, &[], &[self.word(0xffff_ffff), word, place, self.word(31)]);
        }
        if let Some(bits @ ..32) = f.known(place).filter(|_| is_xor) {
            // The pattern keeps all five bits of a place, and flips these.
            let pattern = self.word(0x1f | (bits as usize) << 10);
            return f.intrinsic("llvm.amdgcn.ds.swizzle", &[], &[word, pattern]);
        }
        let place = if is_xor { f.binary(LLVMXor, self.place, place) } else { place };
        f.intrinsic("llvm.amdgcn.ds.bpermute", &[], &[f.binary(LLVMShl, place, self.word(2)), word])
    }

    fn atomic(&self, op: Binary, scalar: Scalar, operands: [Operand; 2]) {
        let op = match op {
            Binary::Add if scalar.is_float() => LLVMAtomicRMWBinOpFAdd,
            Binary::Add => LLVMAtomicRMWBinOpAdd,
            Binary::Max => LLVMAtomicRMWBinOpMax,
            Binary::Min => LLVMAtomicRMWBinOpMin,
            Binary::UnsignedMax => LLVMAtomicRMWBinOpUMax,
            Binary::UnsignedMin => LLVMAtomicRMWBinOpUMin,
            Binary::And => LLVMAtomicRMWBinOpAnd,
            Binary::Or => LLVMAtomicRMWBinOpOr,
            Binary::Xor => LLVMAtomicRMWBinOpXor,
            _ => unreachable!("the legaliser expands an atomic {op}"),
        };
        let atomic = self.f.atomic(op, self.device_scope(), operands);
        if !self.is_nvidia() {
            // Bindings are the device's own memory. Unless it knows, LLVM writes a loop.
            for promise in ["no.fine.grained.memory", "no.remote.memory", "ignore.denormal.mode"] {
                self.f.mark(atomic, &format!("amdgpu.{promise}"));
            }
        }
    }
}

fn narrow_type(bits: usize) -> Type {
    if bits == 8 { Scalar::I8 } else { Scalar::I16 }.lanes(1)
}
