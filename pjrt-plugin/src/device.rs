//! Devices and their memories.

use std::sync::{Arc, Weak};
use std::{array, ptr};

use ferrule_hal::{Error, Result};
use pjrt_sys::*;

use crate::api::new_extension;
use crate::entry::{Handle, Shared, lend, on, serve, shared_list, text};
use crate::topology::Description;

/// The first is the default. On a CPU they differ only in name.
pub static MEMORY_KINDS: [MemoryKind; 3] = [
    MemoryKind { id: 0, name: "device" },
    MemoryKind { id: 1, name: "pinned_host" },
    MemoryKind { id: 2, name: "unpinned_host" },
];

pub struct MemoryKind {
    id: usize,
    pub name: &'static str,
}

impl MemoryKind {
    pub fn named(name: Option<&str>) -> Result<&'static Self> {
        let Some(name) = name else { return Ok(&MEMORY_KINDS[0]) };
        let kind = MEMORY_KINDS.iter().find(|kind| kind.name == name);
        kind.ok_or_else(|| Error::invalid(format!("there is no memory of kind {name:?}")))
    }
}

pub struct Device {
    pub description: Description,
    /// A device of another process has no memory for a buffer to lie in, so nothing reaches this
    /// through it, and it holds one of this process's.
    pub runtime: ferrule_runtime::Device,
    pub is_addressable: bool,
    memories: Box<[Memory; MEMORY_KINDS.len()]>,
    pub memory_handles: [Shared<*mut PJRT_Memory>; MEMORY_KINDS.len()],
}

#[repr(C)]
pub struct Memory {
    /// Its null table sends the client to the API's functions.
    header: Shared<PJRT_Memory>,
    id: i32,
    name: String,
    kind: &'static MemoryKind,
    device: Weak<Device>,
    device_handle: [Shared<*mut PJRT_Device>; 1],
}

/// A memory, as the objects in it hold it: they may outlive their client.
#[derive(Clone)]
pub struct Place {
    pub device: Arc<Device>,
    pub kind: &'static MemoryKind,
}

impl Handle for PJRT_Device {
    type Object = Device;
}

impl Handle for PJRT_Memory {
    type Object = Memory;
}

impl Handle for PJRT_MemoryDescription {
    type Object = MemoryKind;
}

impl Device {
    pub fn new(
        description: Description,
        runtime: ferrule_runtime::Device,
        is_addressable: bool,
    ) -> Arc<Self> {
        Arc::new_cyclic(|device: &Weak<Self>| {
            let memories = Box::new(MEMORY_KINDS.each_ref().map(|kind| Memory {
                header: Shared(PJRT_Memory { vtable: ptr::null() }),
                id: description.id * MEMORY_KINDS.len() as i32 + kind.id as i32,
                name: format!("{} {}", description.name, kind.name),
                kind,
                device: device.clone(),
                device_handle: [Shared(device.as_ptr().cast_mut().cast())],
            }));
            let memory_handles = array::from_fn(|index| Shared(lend(&memories[index])));
            Self { description, runtime, is_addressable, memories, memory_handles }
        })
    }

    pub fn default_memory(&self) -> Result<&Memory> {
        let remote = || Error::invalid(format!("{} is in another process", self.description.name));
        self.is_addressable.then(|| &self.memories[0]).ok_or_else(remote)
    }
}

impl Memory {
    pub fn place(&self) -> Place {
        let device = self.device.upgrade().expect("a memory lives inside its device");
        Place { device, kind: self.kind }
    }
}

impl Place {
    pub fn memory(&self) -> &Memory {
        &self.device.memories[self.kind.id]
    }
}

pub fn fill(api: &mut PJRT_Api) {
    on!(api.PJRT_Device_GetDescription, device, |device, args| args.device_description =
        lend(&device.description));
    on!(api.PJRT_Device_IsAddressable, device, |device, args| args.is_addressable =
        device.is_addressable);
    on!(api.PJRT_Device_LocalHardwareId, device, |device, args| args.local_hardware_id =
        device.description.address.device as i32);
    on!(api.PJRT_Device_AddressableMemories, device, |device, args| {
        let handles = if device.is_addressable { &device.memory_handles[..] } else { &[] };
        (args.memories, args.num_memories) = shared_list(handles);
    });
    on!(api.PJRT_Device_DefaultMemory, device, |device, args| {
        device.default_memory().map(|memory| args.memory = lend(memory))
    });
    serve(&mut api.PJRT_Device_GetAttributes, |args| {
        extern "C" fn delete(_: *mut PJRT_Device_Attributes) {}
        (args.attributes, args.num_attributes) = shared_list(&[]);
        args.device_attributes = ptr::null_mut();
        args.attributes_deleter = Some(delete);
    });
    on!(api.PJRT_Device_MemoryStats, device, memory_stats);

    on!(api.PJRT_Memory_Id, memory, |memory, args| args.id = memory.id);
    on!(api.PJRT_Memory_Kind, memory, |memory, args| (args.kind, args.kind_size) =
        text(memory.kind.name));
    on!(api.PJRT_Memory_Kind_Id, memory, |memory, args| args.kind_id = memory.kind.id as i32);
    on!(api.PJRT_Memory_DebugString, memory, |memory, args| {
        (args.debug_string, args.debug_string_size) = text(&memory.name);
    });
    on!(api.PJRT_Memory_ToString, memory, |memory, args| (args.to_string, args.to_string_size) =
        text(&memory.name));
    on!(api.PJRT_Memory_AddressableByDevices, memory, |memory, args| {
        (args.devices, args.num_devices) = shared_list(&memory.device_handle);
    });
}

fn memory_stats(device: &Device, args: &mut PJRT_Device_MemoryStats_Args) -> Result<()> {
    device.default_memory()?;
    let stats = device.runtime.memory_stats();
    let known = |bytes: usize| (bytes as i64, true);
    args.bytes_in_use = stats.bytes_in_use as i64;
    (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) = known(stats.peak_bytes_in_use);
    (args.num_allocs, args.num_allocs_is_set) = (stats.allocations as i64, true);
    (args.largest_alloc_size, args.largest_alloc_size_is_set) = known(stats.largest_allocation);
    (args.bytes_limit, args.bytes_limit_is_set) = known(stats.capacity);
    (args.pool_bytes, args.pool_bytes_is_set) = known(stats.bytes_in_use + stats.cached_bytes);
    args.bytes_reserved_is_set = false;
    args.peak_bytes_reserved_is_set = false;
    args.bytes_reservable_limit_is_set = false;
    args.largest_free_block_bytes_is_set = false;
    args.peak_pool_bytes_is_set = false;
    args.peak_allocated_bytes_is_set = false;
    Ok(())
}

/// Tells a client that compiles from a topology which memories there are.
pub fn memory_descriptions_extension(next: *mut PJRT_Extension_Base) -> *mut PJRT_Extension_Base {
    static HANDLES: [&MemoryKind; MEMORY_KINDS.len()] = MEMORY_KINDS.each_ref();
    // SAFETY: the type is that extension.
    let table: &mut PJRT_MemoryDescriptions_Extension =
        unsafe { new_extension(PJRT_Extension_Type_MemoryDescriptions, next) };
    serve(&mut table.PJRT_DeviceDescription_MemoryDescriptions, |args| {
        args.memory_descriptions = HANDLES.as_ptr().cast();
        (args.num_memory_descriptions, args.default_memory_index) = (HANDLES.len(), 0);
    });
    on!(table.PJRT_MemoryDescription_Kind, memory_description, |kind, args| {
        (args.kind, args.kind_size) = text(kind.name);
        args.kind_id = kind.id as i32;
    });
    ptr::from_mut(table).cast()
}
