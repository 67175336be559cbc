//! Machine code as text, from LLVM's disassembler.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::Once;

use ferrule_program::GpuArchitecture;
use llvm_sys::disassembler::*;
use llvm_sys::target::*;

use crate::{Result, require};

// `llvm-sys` links it, but does not declare it.
unsafe extern "C" {
    fn LLVMInitializeAMDGPUDisassembler();
}

pub(super) struct Line {
    /// In the code object.
    pub address: usize,
    /// The low bits of its first word, which hold the distance of a branch or a swizzle's pattern.
    pub immediate: u16,
    pub text: String,
}

pub(super) fn disassemble(gpu: GpuArchitecture, code: &[u8], start: usize) -> Result<Vec<Line>> {
    static REGISTERED: Once = Once::new();
    // SAFETY: these have no precondition but to run one at a time.
    REGISTERED.call_once(|| unsafe {
        LLVMInitializeAMDGPUTargetInfo();
        LLVMInitializeAMDGPUTargetMC();
        LLVMInitializeAMDGPUDisassembler();
    });
    let [processor, features] = [gpu.to_string(), format!("+wavefrontsize{}", gpu.subgroup_size())]
        .map(|text| CString::new(text).expect("plain text"));
    let (triple, processor, features) =
        (c"amdgcn-amd-amdhsa".as_ptr(), processor.as_ptr(), features.as_ptr());
    let (mut lines, mut rest, mut text) = (Vec::new(), code, [0; 512]);
    // SAFETY: LLVM only reads `rest`, and writes a string that ends in NUL within `text`.
    unsafe {
        let context =
            LLVMCreateDisasmCPUFeatures(triple, processor, features, null_mut(), 0, None, None);
        require!(!context.is_null(), "LLVM has no disassembler for {gpu}");
        while !rest.is_empty() {
            let (bytes, count) = (rest.as_ptr().cast_mut(), rest.len() as u64);
            let size =
                LLVMDisasmInstruction(context, bytes, count, 0, text.as_mut_ptr(), text.len());
            if size == 0 {
                break;
            }
            lines.push(Line {
                address: start + code.len() - rest.len(),
                immediate: u16::from_le_bytes([rest[0], rest[1]]),
                text: CStr::from_ptr(text.as_ptr()).to_string_lossy().trim().into(),
            });
            rest = &rest[size..];
        }
        LLVMDisasmDispose(context);
    }
    require!(rest.is_empty(), "the code is no instruction at byte {}", code.len() - rest.len());
    Ok(lines)
}
