//! Kernels as compute pipelines.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::Arc;

use ash::vk;
use ferrule_gpu::KernelCache;
use ferrule_hal::{Error, Result, select_variant};
use ferrule_program::{ExecutableTarget, Format, GpuFeatures, SPIRV_ENTRY_POINT, SpirvArguments};

use crate::adapter::Adapter;
use crate::context::Context;

const SPIRV_HEADER_WORDS: usize = 5;
/// The one word of `OpFunctionEnd`, with which a whole module ends.
const FUNCTION_END: u32 = 1 << 16 | 56;

pub struct Loader {
    layout: Arc<Layout>,
    conditions: BTreeSet<String>,
    has_several_subgroup_sizes: bool,
    /// Of the kernels that do without subgroups, and of those that count on them.
    caches: [KernelCache<Pipeline>; 2],
}

/// Every kernel takes the same push constants, and nothing else.
pub struct Layout {
    pub raw: vk::PipelineLayout,
    pub context: Arc<Context>,
}

pub struct Pipeline {
    pub raw: vk::Pipeline,
    pub layout: Arc<Layout>,
}

pub struct VulkanExecutable {
    target: ExecutableTarget,
    pub pipelines: Vec<Arc<Pipeline>>,
}

impl Loader {
    pub fn new(context: &Arc<Context>, adapter: &Adapter) -> Result<Self> {
        let size = size_of::<SpirvArguments>() as u32;
        let ranges =
            [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size }];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: every device has room for these constants.
        let raw = context.check(unsafe { context.device.create_pipeline_layout(&info, None) })?;
        Ok(Self {
            layout: Arc::new(Layout { raw, context: context.clone() }),
            conditions: adapter.conditions(),
            has_several_subgroup_sizes: adapter.has_several_subgroup_sizes,
            caches: Default::default(),
        })
    }

    pub fn load(&self, executable: &ferrule_program::Executable) -> Result<VulkanExecutable> {
        let variant = select_variant(executable, Format::VulkanSpirv, &self.conditions)?;
        let subgroup_size = GpuFeatures::from_names(&variant.target.features).subgroup_size;
        let cache = &self.caches[usize::from(subgroup_size.is_some())];
        let pipelines = cache.load(variant, |code| self.compile(&code.object, subgroup_size))?;
        Ok(VulkanExecutable { target: variant.target.clone(), pipelines })
    }

    fn compile(&self, object: &[u8], subgroup_size: Option<usize>) -> Result<Pipeline> {
        let words =
            ash::util::read_spv(&mut Cursor::new(object)).ok().filter(|words| is_whole(words));
        let words = words.ok_or_else(|| Error::invalid("it is not a whole SPIR-V module"))?;
        let Layout { raw: layout, context } = &*self.layout;
        let info = vk::ShaderModuleCreateInfo::default().code(&words);
        // SAFETY: whoever loads an executable vouches for its code.
        let module = context.check(unsafe { context.device.create_shader_module(&info, None) })?;

        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(SPIRV_ENTRY_POINT);
        let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(size) = subgroup_size {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if self.has_several_subgroup_sizes {
                required.required_subgroup_size = size as u32;
                stage = stage.push_next(&mut required);
            }
        }
        let infos = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(*layout)];
        // SAFETY: the variant's condition holds, and a pipeline does not need its module.
        let created = unsafe {
            let created =
                context.device.create_compute_pipelines(vk::PipelineCache::null(), &infos, None);
            context.device.destroy_shader_module(module, None);
            created
        };
        let raw = context.check(created.map_err(|(_, why)| why))?[0];
        Ok(Pipeline { raw, layout: self.layout.clone() })
    }
}

/// Drivers do not check a module, and may crash on one that is cut short.
fn is_whole(words: &[u32]) -> bool {
    let mut rest = words.get(SPIRV_HEADER_WORDS..);
    while let Some(instructions @ [first @ 0x1_0000..=u32::MAX, _, ..]) = rest {
        rest = instructions.get((first >> 16) as usize..);
    }
    rest == Some(&[FUNCTION_END])
}

impl ferrule_hal::Executable for VulkanExecutable {
    fn target(&self) -> &ExecutableTarget {
        &self.target
    }

    fn kernel_count(&self) -> usize {
        self.pipelines.len()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: a batch holds its pipelines, and outlives its runs.
        self.layout.context.release(|device| unsafe { device.destroy_pipeline(self.raw, None) });
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // SAFETY: its pipelines held it.
        self.context.release(|device| unsafe { device.destroy_pipeline_layout(self.raw, None) });
    }
}
