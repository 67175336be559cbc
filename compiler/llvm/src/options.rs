//! LLVM's process-wide settings.

use std::ffi::CString;

use ferrule_program::Format;
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Each switches off a pass whose work the kernel's author has done, or that finds nothing in
/// kernels. Together they halve the time to compile, for as many instructions and spills.
/// LLVM ends the process on a name that it does not know.
const OPTIONS: &[&str] = &[
    "-disable-lsr",
    "-disable-mergeicmps",
    "-disable-constant-hoisting",
    "-disable-partial-libcall-inlining",
    "-disable-replace-with-vec-lib",
    "-disable-expand-reductions",
    "-disable-select-optimize",
    "-lower-interleaved-accesses=false",
    "-disable-early-taildup",
    "-enable-shrink-wrap=false",
    "-enable-tail-merge=false",
    "-disable-tail-duplicate",
    "-disable-cfi-fixup",
    "-x86-machine-combiner=false",
    "-x86-cmov-converter=false",
    "-disable-x86-domain-reassignment",
    "-disable-x86-lea-opt",
    "-x86-disable-avoid-SFB",
    "-fixup-byte-word-insts=false",
];

/// These passes are off as well, but for AMD's GPUs: those run instructions in the order given,
/// and hold the more waves the fewer registers each takes.
const PASSES_FOR_AMD: &[&str] = &[
    "cgp",
    "early-ifcvt",
    "machine-licm",
    "machine-cse",
    "machine-sink",
    "ssc",
    "postra-machine-licm",
    "postra-machine-sink",
    "copyprop",
    "post-ra",
];

/// Whether the options are now those for AMD, once any have been set.
static IS_FOR_AMD: RwLock<Option<bool>> = RwLock::new(None);

/// Keeps LLVM's options at those for a format. Compiles that need others wait their turn.
pub(crate) fn hold(format: Format) -> RwLockReadGuard<'static, Option<bool>> {
    let is_for_amd = format == Format::AmdgpuCodeObject;
    let current = IS_FOR_AMD.read();
    if *current == Some(is_for_amd) {
        return current;
    }
    drop(current);
    let mut current = IS_FOR_AMD.write();
    let passes = PASSES_FOR_AMD.iter().map(|pass| format!("-disable-{pass}={}", !is_for_amd));
    let mut options = vec!["ferrule".to_owned(), format!("-enable-misched={is_for_amd}")];
    options.extend(passes);
    if current.replace(is_for_amd).is_none() {
        register_targets();
        options.extend(OPTIONS.iter().map(|&option| option.to_owned()));
    }
    let options: Vec<_> =
        options.into_iter().map(|o| CString::new(o).expect("plain text")).collect();
    let arguments: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the lock keeps every compile out, and the strings outlive the call.
    unsafe {
        LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr())
    };
    RwLockWriteGuard::downgrade(current)
}

fn register_targets() {
    // SAFETY: this runs once, before any other use of LLVM.
    unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();
        LLVMInitializeAArch64TargetInfo();
        LLVMInitializeAArch64Target();
        LLVMInitializeAArch64TargetMC();
        LLVMInitializeAArch64AsmPrinter();
        LLVMInitializeNVPTXTargetInfo();
        LLVMInitializeNVPTXTarget();
        LLVMInitializeNVPTXTargetMC();
        LLVMInitializeNVPTXAsmPrinter();
        LLVMInitializeAMDGPUTargetInfo();
        LLVMInitializeAMDGPUTarget();
        LLVMInitializeAMDGPUTargetMC();
        LLVMInitializeAMDGPUAsmPrinter();
    }
}
