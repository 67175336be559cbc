//! Buffers, and the way back to one from a device address.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk;
use ferrule_hal::{Block, Error, ErrorKind, Result, Span};
use ferrule_program::ALIGNMENT;
use gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use gpu_allocator::{AllocationSizes, MemoryLocation};
use parking_lot::{Mutex, RwLock};

use crate::adapter::Adapter;
use crate::context::Context;
use crate::instance::instance;

/// The allocator's blocks grow from the first size to the second.
const BLOCK_BYTES: [u64; 2] = [16 << 20, 256 << 20];

pub struct Heaps {
    suballocator: Arc<Suballocator>,
    /// The memory types that both the host and the device reach at full speed, one bit for each.
    unified_types: u32,
    largest_allocation: u64,
    pub capacity: usize,
    /// The buffers that the pool holds, by their addresses.
    lent: RwLock<BTreeMap<u64, Arc<Buffer>>>,
}

struct Suballocator {
    allocator: ManuallyDrop<Mutex<Allocator>>,
    context: Arc<Context>,
}

pub struct Buffer {
    pub raw: vk::Buffer,
    /// Unlike a handle or an address, it is never used again.
    pub serial: u64,
    pub address: u64,
    allocation: Allocation,
    owner: Arc<Suballocator>,
}

/// A byte of a buffer.
pub struct Place {
    pub buffer: Arc<Buffer>,
    pub offset: u64,
}

impl Heaps {
    pub fn new(context: &Arc<Context>, adapter: &Adapter, may_map: bool) -> Result<Arc<Self>> {
        use vk::MemoryPropertyFlags as Is;
        let instance = &instance()?.raw;
        // SAFETY: the device is the instance's.
        let memory = unsafe { instance.get_physical_device_memory_properties(adapter.raw) };
        let types = memory.memory_types_as_slice();
        let may_map = may_map && adapter.kind != vk::PhysicalDeviceType::DISCRETE_GPU;
        let unified = Is::DEVICE_LOCAL | Is::HOST_VISIBLE | Is::HOST_COHERENT | Is::HOST_CACHED;
        let is_unified = |index: &usize| may_map && types[*index].property_flags.contains(unified);
        let local = types.iter().filter(|each| each.property_flags.contains(Is::DEVICE_LOCAL));
        let capacity = local.map(|each| memory.memory_heaps[each.heap_index as usize].size).max();

        let [first, last] = BLOCK_BYTES;
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance.clone(),
            device: context.device.clone(),
            physical_device: adapter.raw,
            debug_settings: Default::default(),
            buffer_device_address: true,
            allocation_sizes: AllocationSizes::new(first, first)
                .with_max_device_memblock_size(last),
        });
        let allocator =
            allocator.map_err(|why| Error::new(ErrorKind::Internal, why.to_string()))?;
        let allocator = ManuallyDrop::new(Mutex::new(allocator));
        Ok(Arc::new(Self {
            suballocator: Arc::new(Suballocator { allocator, context: context.clone() }),
            unified_types: (0..types.len()).filter(is_unified).map(|index| 1 << index).sum(),
            largest_allocation: adapter.largest_allocation,
            capacity: capacity.unwrap_or(0) as usize,
            lent: RwLock::default(),
        }))
    }

    /// Whether the host reaches device buffers in place.
    pub fn is_mapped(&self) -> bool {
        self.unified_types != 0
    }

    pub fn device_buffer(&self, bytes: usize) -> Result<Buffer> {
        match self.is_mapped() {
            true => self.buffer(bytes, MemoryLocation::GpuToCpu, self.unified_types),
            false => self.buffer(bytes, MemoryLocation::GpuOnly, u32::MAX),
        }
    }

    /// Mapped, in memory that the host caches.
    pub fn staging_buffer(&self, bytes: usize) -> Result<Buffer> {
        self.buffer(bytes, MemoryLocation::GpuToCpu, u32::MAX)
    }

    fn buffer(&self, bytes: usize, location: MemoryLocation, types: u32) -> Result<Buffer> {
        use vk::BufferUsageFlags as For;
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if bytes as u64 > self.largest_allocation {
            let (error, most) = (Error::out_of_memory(bytes), self.largest_allocation);
            return Err(Error::new(
                error.kind(),
                format!("{error}: this GPU allows {most} at once"),
            ));
        }
        let Suballocator { allocator, context } = &*self.suballocator;
        let usage = For::STORAGE_BUFFER
            | For::SHADER_DEVICE_ADDRESS
            | For::TRANSFER_SRC
            | For::TRANSFER_DST;
        let mut info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
        if context.families.len() > 1 {
            info = info
                .sharing_mode(vk::SharingMode::CONCURRENT)
                .queue_family_indices(&context.families);
        }
        // SAFETY: the buffer is new, and gets memory that meets its requirements.
        unsafe {
            let mut buffer = Buffer {
                raw: context.check(context.device.create_buffer(&info, None))?,
                serial: SERIAL.fetch_add(1, Ordering::Relaxed),
                address: 0,
                allocation: Allocation::default(),
                owner: self.suballocator.clone(),
            };
            let mut requirements = context.device.get_buffer_memory_requirements(buffer.raw);
            requirements.alignment = requirements.alignment.max(ALIGNMENT as u64);
            requirements.memory_type_bits &= types;
            let allocation = allocator.lock().allocate(&AllocationCreateDesc {
                name: "",
                requirements,
                location,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            });
            buffer.allocation = allocation.map_err(|why| {
                tracing::debug!(%why, bytes, "an allocation failed");
                Error::out_of_memory(bytes)
            })?;
            let (memory, offset) = (buffer.allocation.memory(), buffer.allocation.offset());
            context.check(context.device.bind_buffer_memory(buffer.raw, memory, offset))?;
            let info = vk::BufferDeviceAddressInfo::default().buffer(buffer.raw);
            buffer.address = context.device.get_buffer_device_address(&info);
            Ok(buffer)
        }
    }

    /// Where `bytes` at an address from the pool lie.
    pub fn find(&self, address: u64, bytes: usize) -> Result<Place> {
        let lent = self.lent.read();
        let before = lent.range(..=address).next_back().map(|(_, buffer)| buffer);
        let place =
            before.map(|buffer| Place { buffer: buffer.clone(), offset: address - buffer.address });
        let within =
            place.filter(|place| place.offset + bytes as u64 <= place.buffer.allocation.size());
        within.ok_or_else(|| Error::invalid(format!("{address:#x} is not this device's memory")))
    }
}

impl Buffer {
    /// The buffer must be a staging one, or its heaps mapped.
    pub fn pointer(&self) -> *mut u8 {
        self.allocation.mapped_ptr().expect("the memory is mapped").as_ptr().cast()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.owner.context.release(|device| {
            // SAFETY: work that uses a buffer keeps it alive.
            unsafe { device.destroy_buffer(self.raw, None) };
            if let Err(why) = self.owner.allocator.lock().free(std::mem::take(&mut self.allocation))
            {
                tracing::error!(%why, "memory could not be freed");
            }
        });
    }
}

impl Drop for Suballocator {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        self.context.release(|_| unsafe { ManuallyDrop::drop(&mut self.allocator) });
    }
}

/// What the HAL's pool draws on.
pub struct DeviceMemory(pub Arc<Heaps>);

impl ferrule_hal::Allocator for DeviceMemory {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let _permit = ferrule_gpu::permit()?;
        let buffer = self.0.device_buffer(bytes)?;
        let address = buffer.address;
        self.0.lent.write().insert(address, Arc::new(buffer));
        Ok(Block { span: Span { address, bytes }, handle: 0 })
    }

    unsafe fn free(&self, block: Block) {
        self.0.suballocator.context.release(|_| {
            let buffer = self.0.lent.write().remove(&block.span.address);
            drop(buffer);
        });
    }
}
