//! Vulkan compute shaders for kernel IR.
//!
//! It only spells instructions: what SPIR-V or a device lacks is expanded by the kernel IR's
//! legaliser. It knows neither tensors nor drivers.

mod arithmetic;
mod memory;
mod module;
mod translate;

use ferrule_kernel::{Kernel, Unsupported};
use ferrule_program::{ExecutableTarget, GpuFeatures};

/// The SPIR-V module of a well-formed kernel, which takes [`ferrule_program::SpirvArguments`].
pub fn compile(kernel: &Kernel, target: &ExecutableTarget) -> Result<Vec<u8>, Unsupported> {
    let features = GpuFeatures::from_names(&target.features);
    let kernel = kernel.legalized_for_gpu(&features)?;
    debug_assert!(
        ferrule_kernel::verify(&kernel).is_ok(),
        "legalising broke the kernel:\n{kernel}"
    );
    Ok(translate::translate(&kernel, &features).into_iter().flat_map(u32::to_ne_bytes).collect())
}
