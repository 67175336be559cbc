//! Buffers, and the memory behind them.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk;
use ferrule_hal::{Error, ErrorKind, Result};
use ferrule_program::ALIGNMENT;
use gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use gpu_allocator::{AllocationSizes, MemoryLocation};
use parking_lot::Mutex;

use crate::context::Context;
use crate::instance::instance;

/// The allocator's blocks grow from the first size to the second.
const BLOCK_BYTES: [u64; 2] = [16 << 20, 256 << 20];

/// Every device allows allocations of this size.
const PIECE_BYTES: u64 = 1 << 30;

pub struct Suballocator {
    allocator: ManuallyDrop<Mutex<Allocator>>,
    pub context: Arc<Context>,
}

pub struct Buffer {
    pub raw: vk::Buffer,
    /// Unlike a handle or an address, it is never used again.
    pub serial: u64,
    pub address: u64,
    pub bytes: u64,
    is_mapped: bool,
    pieces: Vec<Allocation>,
    owner: Arc<Suballocator>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Device,
    /// Cached by the host, in one of the memory types whose bits are set.
    Mapped {
        types: u32,
    },
    /// Several allocations on the device, for a buffer that is larger than any one may be.
    Sparse,
}

impl Suballocator {
    pub fn new(context: &Arc<Context>, device: vk::PhysicalDevice) -> Result<Arc<Self>> {
        let [first, last] = BLOCK_BYTES;
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance()?.raw.clone(),
            device: context.device.clone(),
            physical_device: device,
            debug_settings: Default::default(),
            buffer_device_address: true,
            allocation_sizes: AllocationSizes::new(first, first)
                .with_max_device_memblock_size(last),
        });
        let allocator =
            allocator.map_err(|why| Error::new(ErrorKind::Internal, why.to_string()))?;
        let allocator = ManuallyDrop::new(Mutex::new(allocator));
        Ok(Arc::new(Self { allocator, context: context.clone() }))
    }

    /// The size is within the device's limits for the backing.
    pub fn buffer(self: &Arc<Self>, bytes: usize, backing: Backing) -> Result<Buffer> {
        use vk::BufferUsageFlags as For;
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let context = &self.context;
        let usage = For::STORAGE_BUFFER
            | For::SHADER_DEVICE_ADDRESS
            | For::TRANSFER_SRC
            | For::TRANSFER_DST;
        let mut info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
        let families = [context.compute.family, context.copy.family];
        if families[0] != families[1] {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&families);
        }
        if backing == Backing::Sparse {
            info.flags = vk::BufferCreateFlags::SPARSE_BINDING;
        }
        // SAFETY: the buffer is new, and gets memory that meets its requirements.
        unsafe {
            let mut buffer = Buffer {
                raw: context.check(context.device.create_buffer(&info, None))?,
                serial: SERIAL.fetch_add(1, Ordering::Relaxed),
                address: 0,
                bytes: bytes as u64,
                is_mapped: matches!(backing, Backing::Mapped { .. }),
                pieces: Vec::new(),
                owner: self.clone(),
            };
            buffer.allocate(backing).map_err(|why| {
                tracing::debug!(%why, bytes, "an allocation failed");
                Error::out_of_memory(bytes)
            })?;
            match (backing, &buffer.pieces[0]) {
                (Backing::Sparse, _) => buffer.bind_pieces()?,
                (_, whole) => context.check(context.device.bind_buffer_memory(
                    buffer.raw,
                    whole.memory(),
                    whole.offset(),
                ))?,
            }
            let info = vk::BufferDeviceAddressInfo::default().buffer(buffer.raw);
            buffer.address = context.device.get_buffer_device_address(&info);
            Ok(buffer)
        }
    }
}

impl Buffer {
    /// Where the host reaches it, if it is mapped.
    pub fn pointer(&self) -> Option<*mut u8> {
        self.pieces[0].mapped_ptr().filter(|_| self.is_mapped).map(|start| start.as_ptr().cast())
    }

    fn allocate(&mut self, backing: Backing) -> gpu_allocator::Result<()> {
        // SAFETY: the buffer is alive.
        let whole = unsafe { self.owner.context.device.get_buffer_memory_requirements(self.raw) };
        let (location, types, step) = match backing {
            Backing::Device => (MemoryLocation::GpuOnly, u32::MAX, whole.size),
            Backing::Mapped { types } => (MemoryLocation::GpuToCpu, types, whole.size),
            Backing::Sparse => (MemoryLocation::GpuOnly, u32::MAX, PIECE_BYTES),
        };
        for offset in (0..whole.size).step_by(step as usize) {
            self.pieces.push(self.owner.allocator.lock().allocate(&AllocationCreateDesc {
                name: "",
                requirements: vk::MemoryRequirements {
                    size: step.min(whole.size - offset),
                    alignment: whole.alignment.max(ALIGNMENT as u64),
                    memory_type_bits: whole.memory_type_bits & types,
                },
                location,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            })?);
        }
        Ok(())
    }

    /// # Safety
    /// The buffer is sparse, and not yet in use.
    unsafe fn bind_pieces(&self) -> Result<()> {
        let context = &self.owner.context;
        let queue =
            context.sparse.as_ref().expect("only a device with such a queue allows the size");
        // SAFETY: the queue is locked, and the fence is waited for before it is destroyed.
        unsafe {
            let bind = |(piece, index): (&Allocation, u64)| {
                let bind = vk::SparseMemoryBind::default().resource_offset(index * PIECE_BYTES);
                bind.size(piece.size()).memory(piece.memory()).memory_offset(piece.offset())
            };
            let binds: Vec<_> = self.pieces.iter().zip(0..).map(bind).collect();
            let buffers =
                [vk::SparseBufferMemoryBindInfo::default().buffer(self.raw).binds(&binds)];
            let info = vk::BindSparseInfo::default().buffer_binds(&buffers);
            let fence = context.check(context.device.create_fence(&Default::default(), None))?;
            let queued = context.device.queue_bind_sparse(*queue.raw.lock(), &[info], fence);
            let bound =
                queued.and_then(|()| context.device.wait_for_fences(&[fence], true, u64::MAX));
            context.device.destroy_fence(fence, None);
            context.check(bound)
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.owner.context.release(|device| {
            // SAFETY: work that uses a buffer keeps it alive.
            unsafe { device.destroy_buffer(self.raw, None) };
            for piece in self.pieces.drain(..) {
                if let Err(why) = self.owner.allocator.lock().free(piece) {
                    tracing::error!(%why, "memory could not be freed");
                }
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
