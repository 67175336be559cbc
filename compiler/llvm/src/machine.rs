//! LLVM's target machines and contexts, which are slow to make and serve one thread at a time.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use ferrule_program::{ExecutableTarget, Format, GpuArchitecture};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::target_machine::*;
use parking_lot::Mutex;

use crate::function::Function;
use crate::{Effort, Error};

/// A context keeps every constant that it has seen, so it is replaced after this many kernels.
const KERNELS_PER_CONTEXT: usize = 64;

/// Without these, LLVM would call a C library for rounding, `fma` and `f16`.
const X86_REQUIRED: [&str; 3] = ["avx2", "fma", "f16c"];
const X86_TUNING: &str =
    "+fast-gather,+fast-variable-crosslane-shuffle,+fast-variable-perlane-shuffle";

static IDLE: Mutex<Vec<Generator>> = Mutex::new(Vec::new());

/// The object file of the function that `build` writes.
pub(crate) fn generate(
    target: &ExecutableTarget,
    effort: Effort,
    build: impl FnOnce(&mut Function),
) -> Result<Vec<u8>, Error> {
    let _options = crate::options::hold(target.format);
    let mut idle = IDLE.lock();
    let position = idle.iter().rposition(|g| g.effort == effort && g.target == *target);
    let found = position.map(|position| idle.remove(position));
    drop(idle);
    let mut generator = found.map_or_else(|| Generator::new(target, effort), Ok)?;
    let object = generator.generate(build);
    IDLE.lock().push(generator);
    object
}

/// LLVM's triple, processor and features.
fn describe(target: &ExecutableTarget) -> Result<(&'static CStr, String, String), Error> {
    if let Some(gpu) = GpuArchitecture::of(target) {
        // The oldest versions of PTX that serve, which the most drivers take.
        let (triple, features) = match gpu {
            GpuArchitecture::Sm75 | GpuArchitecture::Sm80 => {
                (c"nvptx64-nvidia-cuda", "+ptx70".into())
            }
            GpuArchitecture::Sm90 => (c"nvptx64-nvidia-cuda", "+ptx78".into()),
            // The tools of ROCm 6 cannot read all the instructions that name halves of registers.
            _ => (
                c"amdgcn-amd-amdhsa",
                format!("+wavefrontsize{},-real-true16", gpu.subgroup_size()),
            ),
        };
        return Ok((triple, gpu.to_string(), features));
    }
    let (triple, processor, required, tuning) = match target.format {
        Format::ElfX86_64 => (c"x86_64-unknown-linux", "x86-64", &X86_REQUIRED[..], X86_TUNING),
        Format::ElfAarch64 => (c"aarch64-unknown-linux", "generic", &[][..], "+neon"),
        format => return Err(Error::Format(format)),
    };
    if let Some(feature) = required.iter().find(|&&name| !target.features.contains(name)) {
        return Err(Error::MissingFeature { format: target.format, feature });
    }
    let features = target.features.iter().fold(tuning.to_owned(), |all, name| all + ",+" + name);
    Ok((triple, processor.into(), features))
}

thread_local! {
    /// The last error that LLVM reported while it compiled on this thread.
    static REPORTED: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Without a handler, LLVM prints what it reports, and ends the process on an error.
extern "C" fn report(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and allocates its description for the caller.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == llvm_sys::LLVMDiagnosticSeverity::LLVMDSError {
            REPORTED.set(Some(take_error(LLVMGetDiagInfoDescription(diagnostic))));
        }
    }
}

struct Context(LLVMContextRef);

impl Context {
    fn new() -> Self {
        // SAFETY: no call has a precondition but a live context.
        unsafe {
            let context = LLVMContextCreate();
            LLVMContextSetDiscardValueNames(context, 1);
            LLVMContextSetDiagnosticHandler(context, Some(report), null_mut());
            Self(context)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: a function lives only during `Generator::generate`, so none is left.
        unsafe { LLVMContextDispose(self.0) }
    }
}

struct Generator {
    target: ExecutableTarget,
    effort: Effort,
    triple: &'static CStr,
    machine: LLVMTargetMachineRef,
    context: Context,
    kernels: usize,
}

// SAFETY: LLVM's objects belong to no thread, and only a generator's owner reaches them.
unsafe impl Send for Generator {}

impl Generator {
    fn new(target: &ExecutableTarget, effort: Effort) -> Result<Self, Error> {
        let (triple, processor, features) = describe(target)?;
        let text = |text| CString::new(text).map_err(|error| Error::Llvm(error.to_string()));
        let (processor, features) = (text(processor)?, text(features)?);
        let level = match effort {
            Effort::Quick => LLVMCodeGenOptLevel::LLVMCodeGenLevelNone,
            Effort::Full => LLVMCodeGenOptLevel::LLVMCodeGenLevelLess,
        };
        let (mut backend, mut message) = (null_mut(), null_mut());
        // SAFETY: the strings end in NUL and outlive the calls, and a failure sets `message`.
        let machine = unsafe {
            if LLVMGetTargetFromTriple(triple.as_ptr(), &mut backend, &mut message) != 0 {
                return Err(take_error(message));
            }
            let machine = LLVMCreateTargetMachine(
                backend,
                triple.as_ptr(),
                processor.as_ptr(),
                features.as_ptr(),
                level,
                LLVMRelocMode::LLVMRelocPIC,
                LLVMCodeModel::LLVMCodeModelSmall,
            );
            LLVMSetTargetMachineGlobalISel(machine, 0);
            machine
        };
        Ok(Self {
            target: target.clone(),
            effort,
            triple,
            machine,
            context: Context::new(),
            kernels: 0,
        })
    }

    fn generate(&mut self, build: impl FnOnce(&mut Function)) -> Result<Vec<u8>, Error> {
        self.kernels += 1;
        if self.kernels.is_multiple_of(KERNELS_PER_CONTEXT) {
            self.context = Context::new();
        }
        let (space, kind) = match self.target.format {
            Format::Ptx => (crate::gpu::GLOBAL, LLVMCodeGenFileType::LLVMAssemblyFile),
            Format::AmdgpuCodeObject => (crate::gpu::GLOBAL, LLVMCodeGenFileType::LLVMObjectFile),
            _ => (0, LLVMCodeGenFileType::LLVMObjectFile),
        };
        let (mut buffer, mut message) = (null_mut(), null_mut());
        // SAFETY: the context outlives the function. LLVM sets `message` on failure and otherwise
        // `buffer`, whose bytes are copied before it is freed.
        unsafe {
            let mut function = Function::new(self.context.0, self.triple, space);
            build(&mut function);
            function.verify_in_debug_builds()?;
            if LLVMTargetMachineEmitToMemoryBuffer(
                self.machine,
                function.module,
                kind,
                &mut message,
                &mut buffer,
            ) != 0
            {
                return Err(take_error(message));
            }
            let start = LLVMGetBufferStart(buffer).cast::<u8>();
            let object = std::slice::from_raw_parts(start, LLVMGetBufferSize(buffer)).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            REPORTED.take().map_or(Ok(object), Err)
        }
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // SAFETY: the generator owns the machine.
        unsafe { LLVMDisposeTargetMachine(self.machine) }
    }
}

/// # Safety
/// `message` is a string that LLVM allocated, and is not used again.
pub(crate) unsafe fn take_error(message: *mut c_char) -> Error {
    // SAFETY: as the caller promises.
    unsafe {
        let error = Error::Llvm(CStr::from_ptr(message).to_string_lossy().into_owned());
        LLVMDisposeMessage(message);
        error
    }
}
