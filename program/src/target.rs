//! What code is compiled for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A kind of device and its configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceTarget {
    /// The family of drivers that can run the code, such as `cpu`.
    pub device: String,
    /// How many workgroups can run at once.
    pub concurrency: usize,
    /// The cache that one running workgroup has to itself.
    pub cache_bytes: usize,
    /// Present if a workgroup is many invocations, which selects the GPU family of schedules.
    pub gpu: Option<GpuLimits>,
    /// A program gets a variant for each, in this order of preference.
    pub executable_targets: Vec<ExecutableTarget>,
}

/// What a GPU allows a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuLimits {
    /// A power of two. The driver runs every kernel in full subgroups of exactly this many
    /// neighbouring invocations, and kernels' workgroups are a multiple of it. It is 1 where the
    /// driver cannot promise that, or subgroups cannot shuffle.
    pub subgroup_size: usize,
    /// The most invocations in a workgroup.
    pub workgroup_size: usize,
    /// The most memory that the invocations of a workgroup can share.
    pub shared_bytes: usize,
    /// The most trips that all the loops of one invocation may take together, on a device that
    /// ends them early beyond that.
    pub loop_trips: Option<u64>,
}

/// A code generator's view of a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExecutableTarget {
    pub backend: Backend,
    pub format: Format,
    /// What the code may use. CPU features have LLVM's names, such as `avx512f`; a GPU's are
    /// those of [`crate::GpuFeatures`].
    pub features: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Backend {
    Llvm,
    Spirv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum Format {
    /// A relocatable, position-independent object with no undefined symbols.
    #[strum(to_string = "elf-x86_64")]
    ElfX86_64,
    #[strum(to_string = "elf-aarch64")]
    ElfAarch64,
    /// A SPIR-V 1.5 module in the host's byte order.
    #[strum(to_string = "vulkan-spirv")]
    VulkanSpirv,
    /// A [`crate::LaunchObject`] that holds PTX.
    #[strum(to_string = "cuda-ptx")]
    Ptx,
    /// A [`crate::LaunchObject`] that holds a linked code object of version 5.
    #[strum(to_string = "rocm-hsaco")]
    AmdgpuCodeObject,
}
