//! LLVM's process-wide settings.

use std::ffi::CStr;
use std::sync::Once;

use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;

/// Each switches off a pass whose work the kernel's author has done, or that finds nothing in
/// kernels. Together they halve the time to compile, for as many instructions and spills.
/// LLVM ends the process on a name that it does not know.
const OPTIONS: &[&CStr] = &[
    c"ferrule",
    c"-disable-lsr",
    c"-disable-cgp",
    c"-disable-mergeicmps",
    c"-disable-constant-hoisting",
    c"-disable-partial-libcall-inlining",
    c"-disable-replace-with-vec-lib",
    c"-disable-expand-reductions",
    c"-disable-select-optimize",
    c"-lower-interleaved-accesses=false",
    c"-disable-early-taildup",
    c"-disable-early-ifcvt",
    c"-disable-machine-licm",
    c"-disable-machine-cse",
    c"-disable-machine-sink",
    c"-enable-misched=false",
    c"-disable-ssc",
    c"-disable-postra-machine-licm",
    c"-disable-postra-machine-sink",
    c"-enable-shrink-wrap=false",
    c"-enable-tail-merge=false",
    c"-disable-tail-duplicate",
    c"-disable-copyprop",
    c"-disable-post-ra",
    c"-disable-cfi-fixup",
    c"-x86-machine-combiner=false",
    c"-x86-cmov-converter=false",
    c"-disable-x86-domain-reassignment",
    c"-disable-x86-lea-opt",
    c"-x86-disable-avoid-SFB",
    c"-fixup-byte-word-insts=false",
];

pub(crate) fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let arguments: Vec<_> = OPTIONS.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: this runs once, before any other use of LLVM, and the strings are static.
        unsafe {
            LLVMInitializeX86TargetInfo();
            LLVMInitializeX86Target();
            LLVMInitializeX86TargetMC();
            LLVMInitializeX86AsmPrinter();
            LLVMInitializeAArch64TargetInfo();
            LLVMInitializeAArch64Target();
            LLVMInitializeAArch64TargetMC();
            LLVMInitializeAArch64AsmPrinter();
            LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr());
        }
    });
}
