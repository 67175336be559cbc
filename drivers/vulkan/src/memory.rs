//! Chooses the memory of buffers, and finds the way back to one from a device address.

use std::collections::BTreeMap;
use std::sync::Arc;

use ash::vk;
use ferrule_hal::{Block, Error, Result, Span};
use parking_lot::RwLock;

use crate::adapter::Adapter;
use crate::buffer::{Backing, Buffer, Suballocator};
use crate::context::Context;
use crate::instance::instance;

pub struct Heaps {
    suballocator: Arc<Suballocator>,
    backing: Backing,
    largest_allocation: u64,
    largest_buffer: u64,
    pub capacity: usize,
    /// The buffers that the pool holds, by their addresses.
    lent: RwLock<BTreeMap<u64, Arc<Buffer>>>,
}

/// A byte of a buffer.
pub struct Place {
    pub buffer: Arc<Buffer>,
    pub offset: u64,
}

impl Heaps {
    pub fn new(context: &Arc<Context>, adapter: &Adapter, may_map: bool) -> Result<Arc<Self>> {
        use vk::MemoryPropertyFlags as Is;
        // SAFETY: the device is the instance's.
        let memory = unsafe { instance()?.raw.get_physical_device_memory_properties(adapter.raw) };
        let types = memory.memory_types_as_slice();
        let may_map = may_map && adapter.kind != vk::PhysicalDeviceType::DISCRETE_GPU;
        let unified = Is::DEVICE_LOCAL | Is::HOST_VISIBLE | Is::HOST_COHERENT | Is::HOST_CACHED;
        let is_unified = |index: &usize| may_map && types[*index].property_flags.contains(unified);
        let backing = match (0..types.len()).filter(is_unified).map(|index| 1 << index).sum() {
            0 => Backing::Device,
            types => Backing::Mapped { types },
        };
        let local = types.iter().filter(|each| each.property_flags.contains(Is::DEVICE_LOCAL));
        let capacity = local.map(|each| memory.memory_heaps[each.heap_index as usize].size).max();
        let capacity = capacity.unwrap_or(0);
        let largest_memory =
            if context.sparse.is_some() { capacity } else { adapter.largest_allocation };
        Ok(Arc::new(Self {
            suballocator: Suballocator::new(context, adapter.raw)?,
            backing,
            largest_allocation: adapter.largest_allocation,
            largest_buffer: adapter.largest_buffer.min(largest_memory),
            capacity: capacity as usize,
            lent: RwLock::default(),
        }))
    }

    pub fn device_buffer(&self, bytes: usize) -> Result<Buffer> {
        if bytes as u64 > self.largest_buffer {
            let (error, most) = (Error::out_of_memory(bytes), self.largest_buffer);
            return Err(Error::new(
                error.kind(),
                format!("{error}: this GPU allows {most} at once"),
            ));
        }
        let is_huge = bytes as u64 > self.largest_allocation;
        self.suballocator.buffer(bytes, if is_huge { Backing::Sparse } else { self.backing })
    }

    /// A buffer for the host's side of a transfer, and where the host reaches it.
    pub fn staging_buffer(&self, bytes: usize) -> Result<(Arc<Buffer>, *mut u8)> {
        let buffer = self.suballocator.buffer(bytes, Backing::Mapped { types: u32::MAX })?;
        let pointer = buffer.pointer().expect("it is mapped");
        Ok((Arc::new(buffer), pointer))
    }

    /// Where `bytes` at an address from the pool lie.
    pub fn find(&self, address: u64, bytes: usize) -> Result<Place> {
        let lent = self.lent.read();
        let before = lent.range(..=address).next_back().map(|(_, buffer)| buffer);
        let place =
            before.map(|buffer| Place { buffer: buffer.clone(), offset: address - buffer.address });
        let within = place.filter(|place| place.offset + bytes as u64 <= place.buffer.bytes);
        within.ok_or_else(|| Error::invalid(format!("{address:#x} is not this device's memory")))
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
