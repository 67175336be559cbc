//! Machine code for kernel IR, through LLVM.
//!
//! It only spells each instruction: no IR pass runs, and of the code generator's passes only those
//! that pay on code whose author has already shared, hoisted and ordered it. It knows neither
//! tensors nor drivers.

mod arithmetic;
mod avx512;
mod function;
mod gpu;
mod machine;
mod memory;
mod options;
mod pool;
mod translate;

use ferrule_kernel::{Capabilities, Kernel, Unsupported};
use ferrule_program::{ExecutableTarget, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effort {
    /// For code that runs once on a few elements: values live in memory between blocks.
    Quick,
    Full,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("code for {format} needs the processor feature {feature}")]
    MissingFeature { format: Format, feature: &'static str },
    #[error("LLVM makes no code for {0}")]
    Format(Format),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("a kernel needs {needed} {what}, and this GPU allows {most}")]
    TooLarge { what: &'static str, needed: usize, most: usize },
    #[error("LLVM failed: {0}")]
    Llvm(String),
}

/// The object of a well-formed kernel: ELF that holds a [`ferrule_program::CpuKernel`], or a
/// [`ferrule_program::LaunchObject`]. Any number of threads may compile at once.
pub fn compile(
    kernel: &Kernel,
    target: &ExecutableTarget,
    effort: Effort,
) -> Result<Vec<u8>, Error> {
    let has_avx512 = avx512::is_available(target);
    let register_bits = match target.format {
        Format::Ptx | Format::AmdgpuCodeObject => return gpu::compile(kernel, target, effort),
        Format::ElfX86_64 if has_avx512 => 512,
        Format::ElfX86_64 => 256,
        _ => 128,
    };
    let kernel =
        kernel.legalized(Capabilities { register_bits, has_optional_instructions: has_avx512 });
    machine::generate(target, effort, |function| translate::for_cpu(&kernel, function, has_avx512))
}
