//! A logical device, which all that is made from it keeps alive.

use std::sync::{Arc, OnceLock};

use ash::prelude::VkResult;
use ash::vk;
use ferrule_hal::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::adapter::Adapter;
use crate::features::Use;
use crate::instance::{instance, unavailable};

pub struct Context {
    pub device: ash::Device,
    pub compute: Arc<Engine>,
    /// The same as `compute`, unless the GPU has a queue that only copies.
    pub copy: Arc<Engine>,
    /// One of the two that can bind sparse buffers.
    pub sparse: Option<Arc<Engine>>,
    lost: OnceLock<Error>,
}

/// One of the device's own queues.
pub struct Engine {
    pub family: u32,
    pub raw: Mutex<vk::Queue>,
}

impl Context {
    pub fn new(adapter: &mut Adapter) -> Result<Arc<Self>> {
        use vk::QueueFlags as Can;
        let instance = &instance()?.raw;
        // SAFETY: the device is the instance's.
        let offered = unsafe { instance.get_physical_device_queue_family_properties(adapter.raw) };
        let family = |with, without| {
            let suits = |family: &vk::QueueFamilyProperties| {
                family.queue_flags.contains(with) && !family.queue_flags.intersects(without)
            };
            offered.iter().position(suits).map(|index| index as u32)
        };
        // On a queue without graphics, long kernels do not hold up the display.
        let compute = family(Can::COMPUTE, Can::GRAPHICS).or(family(Can::COMPUTE, Can::empty()));
        let compute =
            compute.ok_or_else(|| unavailable(format!("{} cannot compute", adapter.name)))?;
        let others =
            Can::COMPUTE | Can::VIDEO_DECODE_KHR | Can::VIDEO_ENCODE_KHR | Can::OPTICAL_FLOW_NV;
        let copy = family(Can::TRANSFER, others);

        let queue = vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0]);
        let families = [compute].into_iter().chain(copy);
        let queues: Vec<_> = families.map(|family| queue.queue_family_index(family)).collect();
        let mut features = adapter.offered.keep_used();
        let extensions: Vec<_> = features.extensions.iter().map(|name| name.as_ptr()).collect();
        let mut chain = features.chain();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut chain);
        // SAFETY: the device offers all that is asked for.
        let device = unsafe { instance.create_device(adapter.raw, &info, None) }
            .map_err(|why| unavailable(format!("{} cannot be opened: {why:?}", adapter.name)))?;

        let engine = |family| {
            // SAFETY: the device was made with a queue of the family.
            let raw = unsafe { device.get_device_queue(family, 0) };
            Arc::new(Engine { family, raw: Mutex::new(raw) })
        };
        let compute = engine(compute);
        let copy = copy.map_or_else(|| compute.clone(), engine);
        let binds = |engine: &&Arc<Engine>| {
            offered[engine.family as usize].queue_flags.contains(Can::SPARSE_BINDING)
        };
        let has_sparse = !adapter.offered.lacks().contains(&Use::SparseBuffers);
        let sparse = [&copy, &compute].into_iter().find(binds).filter(|_| has_sparse).cloned();
        Ok(Arc::new(Self { device, compute, copy, sparse, lost: OnceLock::new() }))
    }

    pub fn health(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    /// Converts the result of a call, and remembers the loss of the device.
    pub fn check<T>(&self, result: VkResult<T>) -> Result<T> {
        result.map_err(|why| match why {
            vk::Result::ERROR_DEVICE_LOST => {
                let message = "the Vulkan device was lost, perhaps because a kernel ran for longer \
                               than the system's watchdog allows";
                self.lost.get_or_init(|| unavailable(message)).clone()
            }
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                Error::new(
                    ErrorKind::ResourceExhausted,
                    format!("Vulkan is out of memory: {why:?}"),
                )
            }
            _ => Error::new(ErrorKind::Internal, format!("a Vulkan call failed: {why:?}")),
        })
    }

    /// For destructors: a process that was forked, or is exiting, leaves objects alone.
    pub fn release(&self, destroy: impl FnOnce(&ash::Device)) {
        if let Ok(_permit) = ferrule_gpu::permit() {
            destroy(&self.device);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that was made from the device held the context.
        self.release(|device| unsafe { device.destroy_device(None) });
    }
}
