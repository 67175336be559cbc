//! A device's optional features, as Vulkan spells them and as the compiler does.

use std::ffi::{CStr, c_void};

use ash::{ext, khr, vk};
use ferrule_program::GpuFlag;

const SHADER_FMA: &CStr = c"VK_KHR_shader_fma";

/// `VkPhysicalDeviceShaderFmaFeaturesKHR`, which is newer than `ash`.
#[derive(Clone, Copy)]
#[repr(C)]
struct ShaderFma {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    float16: vk::Bool32,
    float32: vk::Bool32,
    float64: vk::Bool32,
}

// SAFETY: the specification lets it extend this structure.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for ShaderFma {}

impl Default for ShaderFma {
    fn default() -> Self {
        let s_type = vk::StructureType::from_raw(1_000_579_000);
        Self { s_type, p_next: std::ptr::null_mut(), float16: 0, float32: 0, float64: 0 }
    }
}

/// What a device offers, or what is asked of it.
#[derive(Default)]
pub struct Features {
    /// Those whose structures are in the chain.
    pub extensions: Vec<&'static CStr>,
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    fma: ShaderFma,
}

/// A feature that Ferrule uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Required(&'static str),
    Flag(GpuFlag),
    Subgroups,
    Tiles,
    Fma64,
    SparseBuffers,
}

impl Features {
    pub fn offered(
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        has_extension: impl Fn(&CStr) -> bool,
    ) -> Self {
        let known = [
            ext::subgroup_size_control::NAME,
            ext::shader_atomic_float::NAME,
            khr::cooperative_matrix::NAME,
            SHADER_FMA,
        ];
        let extensions = known.into_iter().filter(|name| has_extension(name)).collect();
        let mut features = Self { extensions, ..Self::default() };
        let mut chain = features.chain();
        // SAFETY: the device has the extension of each structure in the chain.
        unsafe { instance.get_physical_device_features2(device, &mut chain) };
        features.core = chain.features;
        features
    }

    /// Only those of `self` that are used, since some others slow every kernel.
    pub fn keep_used(&mut self) -> Self {
        let mut enabled = Self { extensions: self.extensions.clone(), ..Self::default() };
        for ((_, to), (_, from)) in enabled.uses().into_iter().zip(self.uses()) {
            *to = *from;
        }
        enabled
    }

    /// Links the structures, which can be done only once.
    pub fn chain(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        let chain = vk::PhysicalDeviceFeatures2::default().features(self.core);
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceFeatures2); 4] = [
            (ext::subgroup_size_control::NAME, &mut self.subgroups),
            (ext::shader_atomic_float::NAME, &mut self.atomics),
            (khr::cooperative_matrix::NAME, &mut self.matrices),
            (SHADER_FMA, &mut self.fma),
        ];
        let present = optional.into_iter().filter(|(name, _)| self.extensions.contains(name));
        let chain = chain.push_next(&mut self.v11).push_next(&mut self.v12);
        present.fold(chain, |chain, (_, structure)| chain.push_next(structure))
    }

    /// The uses for which something is absent.
    pub fn lacks(&mut self) -> Vec<Use> {
        self.uses()
            .into_iter()
            .filter(|(_, bit)| **bit == vk::FALSE)
            .map(|(what, _)| what)
            .collect()
    }

    fn uses(&mut self) -> Vec<(Use, &mut vk::Bool32)> {
        use GpuFlag::*;
        vec![
            (Use::Required("shaderInt64"), &mut self.core.shader_int64),
            (Use::Required("bufferDeviceAddress"), &mut self.v12.buffer_device_address),
            (Use::Required("timelineSemaphore"), &mut self.v12.timeline_semaphore),
            (Use::Required("vulkanMemoryModel"), &mut self.v12.vulkan_memory_model),
            (Use::Flag(Float64), &mut self.core.shader_float64),
            (Use::Flag(Float16), &mut self.v12.shader_float16),
            (Use::Flag(Storage8), &mut self.v12.storage_buffer8_bit_access),
            (Use::Flag(Storage16), &mut self.v11.storage_buffer16_bit_access),
            (Use::Flag(Int64Atomics), &mut self.v12.shader_buffer_int64_atomics),
            (Use::Flag(Float32AtomicAdd), &mut self.atomics.shader_buffer_float32_atomic_add),
            (Use::Flag(ExactFma), &mut self.fma.float32),
            (Use::SparseBuffers, &mut self.core.sparse_binding),
            (Use::Fma64, &mut self.fma.float64),
            (Use::Subgroups, &mut self.subgroups.subgroup_size_control),
            (Use::Subgroups, &mut self.subgroups.compute_full_subgroups),
            (Use::Tiles, &mut self.matrices.cooperative_matrix),
        ]
    }
}
