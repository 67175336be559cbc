//! A physical device, and the target that the compiler gets for it.

use std::collections::BTreeSet;
use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};
use ferrule_hal::Result;
use ferrule_program::{
    Backend, DeviceTarget, ExecutableTarget, Format, GpuFeatures, GpuFlag, GpuLimits,
};

use crate::features::{Features, Use};
use crate::instance::{Instance, unavailable};

const AMD: u32 = 0x1002;
const NVIDIA: u32 = 0x10de;
const INTEL: u32 = 0x8086;

/// Older releases of lavapipe end an invocation's loops, silently, after this many trips in all.
const LAVAPIPE_LOOP_TRIPS: u64 = 65_535;
const LAVAPIPE_WITH_LONG_LOOPS: u32 = vk::make_api_version(0, 26, 2, 0);

/// What every Vulkan device allows, and so a portable program keeps to.
const LEAST_WORKGROUP_SIZE: usize = 128;
const LEAST_SHARED_BYTES: usize = 16 << 10;

pub struct Adapter {
    pub raw: vk::PhysicalDevice,
    pub name: String,
    pub kind: vk::PhysicalDeviceType,
    pub offered: Features,
    pub features: GpuFeatures,
    /// Whether pipelines must ask for their subgroup size.
    pub has_several_subgroup_sizes: bool,
    pub largest_allocation: u64,
    pub largest_buffer: u64,
    limits: GpuLimits,
    units: usize,
}

#[derive(Default)]
struct Properties {
    core: vk::PhysicalDeviceProperties,
    v11: vk::PhysicalDeviceVulkan11Properties<'static>,
    v12: vk::PhysicalDeviceVulkan12Properties<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    maintenance: vk::PhysicalDeviceMaintenance4Properties<'static>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
}

fn text(name: Result<&CStr, impl Sized>) -> String {
    name.map_or_else(|_| String::new(), |name| name.to_string_lossy().into())
}

impl Adapter {
    /// Fails with what the device lacks.
    pub fn new(instance: &Instance, raw: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: the device is the instance's.
        let (core, extensions) = unsafe {
            let extensions = instance.raw.enumerate_device_extension_properties(raw);
            (instance.raw.get_physical_device_properties(raw), extensions.unwrap_or_default())
        };
        let name = text(core.device_name_as_c_str());
        if core.api_version < vk::API_VERSION_1_2 {
            return Err(unavailable(format!("{name} lacks Vulkan 1.2")));
        }
        let has = |name: &CStr| extensions.iter().any(|e| e.extension_name_as_c_str() == Ok(name));
        let mut offered = Features::offered(&instance.raw, raw, has);
        let lacks = offered.lacks();
        if let Some(Use::Required(feature)) = lacks.first() {
            return Err(unavailable(format!("{name} lacks the feature {feature}")));
        }

        let properties = Properties::of(&instance.raw, raw, core, has);
        let flags = properties.flags(&lacks);
        let subgroup_size = properties.subgroup_size().filter(|_| !lacks.contains(&Use::Subgroups));
        let has_tiles =
            [Use::Tiles, Use::Flag(GpuFlag::Float16)].iter().all(|it| !lacks.contains(it));
        // Lavapipe's compiler crashes on tiles at any other size.
        let tile = subgroup_size
            .filter(|&size| has_tiles && (size == 8 || !properties.is_lavapipe()))
            .and_then(|_| largest_tile(instance, raw));
        let Properties { v11, v12, subgroups, .. } = &properties;
        Ok(Self {
            raw,
            name: format!("{name}, {}", text(v12.driver_info_as_c_str())),
            kind: core.device_type,
            offered,
            features: GpuFeatures { flags, subgroup_size, tile },
            has_several_subgroup_sizes: subgroups.min_subgroup_size < subgroups.max_subgroup_size,
            largest_allocation: v11.max_memory_allocation_size,
            largest_buffer: match properties.maintenance.max_buffer_size {
                0 => v11.max_memory_allocation_size,
                stated => stated,
            },
            limits: properties.limits(subgroup_size),
            units: properties.units(),
        })
    }

    pub fn is_hardware(&self) -> bool {
        self.kind != vk::PhysicalDeviceType::CPU
    }

    /// Lower is better.
    pub fn rank(&self) -> usize {
        use vk::PhysicalDeviceType as Kind;
        let order = [Kind::DISCRETE_GPU, Kind::INTEGRATED_GPU, Kind::VIRTUAL_GPU, Kind::OTHER];
        order.iter().position(|&kind| kind == self.kind).unwrap_or(order.len())
    }

    /// All that a variant may ask of the device.
    pub fn conditions(&self) -> BTreeSet<String> {
        self.names(&self.features, self.limits)
    }

    /// Code that counts on more than the least limits names them, so that no lesser device runs it.
    fn names(&self, features: &GpuFeatures, limits: GpuLimits) -> BTreeSet<String> {
        let GpuLimits { workgroup_size, shared_bytes, loop_trips, .. } = limits;
        let limits = [
            (workgroup_size > LEAST_WORKGROUP_SIZE).then(|| format!("workgroup-{workgroup_size}")),
            (shared_bytes > LEAST_SHARED_BYTES).then(|| format!("shared-{shared_bytes}")),
            loop_trips.is_none().then(|| "long-loops".into()),
        ];
        features.names().into_iter().chain(limits.into_iter().flatten()).collect()
    }

    pub fn target(&self, is_portable: bool) -> DeviceTarget {
        let subgroup_size = self.features.subgroup_size.unwrap_or(1);
        let mut limits = GpuLimits { subgroup_size, ..self.limits };
        let mut ladder = vec![self.features.clone()];
        if is_portable {
            (limits.workgroup_size, limits.shared_bytes) =
                (LEAST_WORKGROUP_SIZE, LEAST_SHARED_BYTES);
            ladder = self.features.with_fallbacks();
        }
        let target = |features| ExecutableTarget {
            backend: Backend::Spirv,
            format: Format::VulkanSpirv,
            features: self.names(features, limits),
        };
        DeviceTarget {
            device: "vulkan".into(),
            concurrency: self.units,
            cache_bytes: limits.shared_bytes,
            gpu: Some(limits),
            executable_targets: ladder.iter().map(target).collect(),
        }
    }
}

impl Properties {
    fn of(
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        core: vk::PhysicalDeviceProperties,
        has_extension: impl Fn(&CStr) -> bool,
    ) -> Self {
        let mut all = Self { core, ..Self::default() };
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceProperties2); 4] = [
            (ext::subgroup_size_control::NAME, &mut all.subgroups),
            (khr::maintenance4::NAME, &mut all.maintenance),
            (nv::shader_sm_builtins::NAME, &mut all.nvidia),
            (amd::shader_core_properties2::NAME, &mut all.amd),
        ];
        let present = optional.into_iter().filter(|(name, _)| has_extension(name));
        let chain = vk::PhysicalDeviceProperties2::default();
        let chain = chain.push_next(&mut all.v11).push_next(&mut all.v12);
        let mut chain = present.fold(chain, |chain, (_, structure)| chain.push_next(structure));
        // SAFETY: the device has the extension of each structure in the chain.
        unsafe { instance.get_physical_device_properties2(device, &mut chain) };
        all
    }

    fn is_lavapipe(&self) -> bool {
        self.v12.driver_id == vk::DriverId::MESA_LLVMPIPE
    }

    fn flags(&self, lacks: &[Use]) -> BTreeSet<GpuFlag> {
        use {GpuFlag::*, vk::ShaderFloatControlsIndependence as Independence};
        let (v12, offers) = (&self.v12, |flag| !lacks.contains(&Use::Flag(flag)));
        let half_modes = v12.shader_rounding_mode_rte_float16
            & v12.shader_denorm_preserve_float16
            & v12.shader_signed_zero_inf_nan_preserve_float16;
        let independence = v12.denorm_behavior_independence;
        // Where all widths share their modes, those of `f16` would be forced on the others.
        let shares_modes =
            [independence, v12.rounding_mode_independence].contains(&Independence::NONE);
        let flushes = |offered, is_independent| offered == vk::TRUE && is_independent;
        let plain = [Float64, Storage8, Storage16, Int64Atomics, Float32AtomicAdd];
        let flags = [
            (Float16, offers(Float16) && half_modes == vk::TRUE && !shares_modes),
            (ExactFma, offers(ExactFma) && !(offers(Float64) && lacks.contains(&Use::Fma64))),
            (FusedFma, [AMD, NVIDIA, INTEL].contains(&self.core.vendor_id)),
            (ExactDivision, self.is_lavapipe()),
            (HiddenMasks, self.is_lavapipe() && self.v11.subgroup_size > 8),
            (
                FlushDenormals32,
                flushes(
                    v12.shader_denorm_flush_to_zero_float32,
                    independence != Independence::NONE,
                ),
            ),
            (
                FlushDenormals64,
                flushes(v12.shader_denorm_flush_to_zero_float64, independence == Independence::ALL),
            ),
            (PreserveSpecials32, v12.shader_signed_zero_inf_nan_preserve_float32 == vk::TRUE),
            (PreserveSpecials64, v12.shader_signed_zero_inf_nan_preserve_float64 == vk::TRUE),
        ];
        let flags = flags.into_iter().chain(plain.map(|flag| (flag, offers(flag))));
        flags.filter_map(|(flag, holds)| holds.then_some(flag)).collect()
    }

    fn subgroup_size(&self) -> Option<usize> {
        use vk::ShaderStageFlags as Stage;
        let (least, most) = (self.subgroups.min_subgroup_size, self.subgroups.max_subgroup_size);
        let needed = vk::SubgroupFeatureFlags::BASIC | vk::SubgroupFeatureFlags::SHUFFLE;
        let can_shuffle = self.v11.subgroup_supported_operations.contains(needed)
            && self.v11.subgroup_supported_stages.contains(Stage::COMPUTE);
        let can_fix =
            least == most || self.subgroups.required_subgroup_size_stages.contains(Stage::COMPUTE);
        // On Intel's GPUs, wider subgroups have fewer registers for each invocation.
        let best = if self.core.vendor_id == INTEL { 16 } else { 32 };
        let size = best.max(least).min(most) as usize;
        (can_shuffle && can_fix && size > 1).then_some(size)
    }

    fn limits(&self, subgroup_size: Option<usize>) -> GpuLimits {
        let limits = &self.core.limits;
        let in_subgroups = subgroup_size.map(|size| {
            size.saturating_mul(self.subgroups.max_compute_workgroup_subgroups as usize)
        });
        let invocations =
            limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        let cuts_loops = self.is_lavapipe() && self.core.driver_version < LAVAPIPE_WITH_LONG_LOOPS;
        GpuLimits {
            subgroup_size: subgroup_size.unwrap_or(1),
            workgroup_size: (invocations as usize).min(in_subgroups.unwrap_or(usize::MAX)),
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            loop_trips: cuts_loops.then_some(LAVAPIPE_LOOP_TRIPS),
        }
    }

    /// Only two vendors say how many they have.
    fn units(&self) -> usize {
        match self.nvidia.shader_sm_count.max(self.amd.active_compute_unit_count) {
            0 if self.core.device_type == vk::PhysicalDeviceType::DISCRETE_GPU => 32,
            0 => 8,
            stated => stated as usize,
        }
    }
}

fn largest_tile(instance: &Instance, device: vk::PhysicalDevice) -> Option<[usize; 3]> {
    use vk::ComponentTypeKHR as Component;
    let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: the device has the extension.
    let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(device) };
    let suitable = shapes.ok()?.into_iter().filter(|shape| {
        [shape.a_type, shape.b_type] == [Component::FLOAT16; 2]
            && [shape.c_type, shape.result_type] == [Component::FLOAT32; 2]
            && shape.scope == vk::ScopeKHR::SUBGROUP
            && shape.saturating_accumulation == vk::FALSE
    });
    let sides =
        suitable.map(|shape| [shape.m_size, shape.n_size, shape.k_size].map(|n| n as usize));
    sides.max_by_key(|sides| sides.iter().product::<usize>())
}
