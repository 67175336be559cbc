//! Device memory at addresses that the host cannot use, and pinned memory.

use std::cell::{RefCell, UnsafeCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_gpu_interpreter::{self as interpreter, Allocation};

use crate::streams::Entry;
use crate::{Call, Failure, Handle, Machine, Result, breach, machine, require};

/// No address from here on is valid on the host.
const FIRST_ADDRESS: u64 = 0x00d0_0000_0000_0000;

const GRANULE: usize = 256;

#[derive(Default)]
pub struct Memory {
    regions: BTreeMap<u64, Region>,
    /// Addresses are never reused, and a gap follows each region.
    spent: u64,
}

struct Region {
    bytes: usize,
    /// Absent for pinned memory.
    device: Option<usize>,
    backing: Arc<Backing>,
    /// Whether the stream has reached its allocation.
    is_ready: bool,
}

#[repr(align(256))]
#[derive(Clone, Copy)]
struct Granule(#[expect(dead_code)] [u8; GRANULE]);

struct Backing(UnsafeCell<Box<[Granule]>>, *mut u8);

// SAFETY: it is plain bytes, whose use the program under test orders.
unsafe impl Send for Backing {}
// SAFETY: as above.
unsafe impl Sync for Backing {}

impl Backing {
    fn noise(bytes: usize) -> Arc<Self> {
        let granules = vec![Granule([0xfb; GRANULE]); bytes.div_ceil(GRANULE)];
        let mut backing = Self(UnsafeCell::new(granules.into()), std::ptr::null_mut());
        backing.1 = backing.0.get_mut().as_mut_ptr().cast();
        Arc::new(backing)
    }
}

pub struct Pool;

/// Devices are linked in pairs, so that some can reach each other's memory and some cannot.
pub fn are_linked(device: usize, peer: usize) -> bool {
    device ^ peer == 1
}

impl Memory {
    fn holding(&self, address: u64) -> Option<(u64, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.bytes as u64).then_some((start, region))
    }

    /// The device that holds these bytes, or nothing if they are pinned.
    pub fn owner(&self, address: u64, bytes: usize) -> Option<usize> {
        let found = self.holding(address);
        let found =
            found.filter(|(start, region)| address - start + bytes as u64 <= region.bytes as u64);
        let stray = || {
            breach(format_args!("{bytes} bytes at {address:#x} are neither allocated nor pinned"))
        };
        found.unwrap_or_else(stray).1.device
    }

    pub fn make_ready(&mut self, address: u64) {
        self.regions.entry(address).and_modify(|region| region.is_ready = true);
    }
}

impl Machine {
    pub(crate) fn free(&mut self, address: u64) {
        let Some(Region { bytes, device: Some(device), .. }) = self.memory.regions.remove(&address)
        else {
            breach(format_args!("{address:#x} is freed, and is no allocation"))
        };
        *self.device(device).counts.entry("bytes").or_default() -= bytes as i64;
    }
}

impl Call {
    pub fn create_pool(&mut self, device: i32) -> Handle {
        require!(device as usize == self.device, "a pool is made for another device");
        self.create(Pool)
    }

    pub fn check_pool(&mut self, pool: Handle) {
        self.get::<Pool>(pool);
    }

    pub fn share(&mut self, pool: Handle, peer: i32) {
        self.check_pool(pool);
        require!(are_linked(self.device, peer as usize), "device {peer} cannot reach the pool");
        self.machine.device(self.device).is_shared = true;
    }

    pub fn destroy_pool(&mut self, pool: Handle) {
        self.destroy::<Pool>(pool);
    }

    pub fn allocate(&mut self, pool: Handle, stream: Handle, bytes: usize) -> Result<u64> {
        self.check_pool(pool);
        require!(bytes > 0, "an allocation is empty");
        let held = self.machine.device(self.device).counts.get("bytes").copied().unwrap_or(0);
        if bytes > self.machine.settings.memory_bytes - held as usize {
            return Err(Failure::OutOfMemory);
        }
        self.tally("bytes", bytes as i64);
        let (device, memory) = (Some(self.device), &mut self.machine.memory);
        let address = FIRST_ADDRESS + memory.spent;
        memory.spent += (bytes + GRANULE).next_multiple_of(GRANULE) as u64;
        memory.regions.insert(
            address,
            Region { bytes, device, backing: Backing::noise(bytes), is_ready: false },
        );
        self.push(stream, Entry::Allocate(address));
        Ok(address)
    }

    pub fn free(&mut self, stream: Handle, address: u64) {
        self.push(stream, Entry::Free(address));
    }

    pub fn allocate_pinned(&mut self, bytes: usize) -> *mut u8 {
        let backing = Backing::noise(bytes);
        let (pointer, region) =
            (backing.1, Region { bytes, device: None, backing, is_ready: true });
        self.machine.memory.regions.insert(pointer.expose_provenance() as u64, region);
        self.tally("objects", 1);
        pointer
    }

    /// As the vendors do, it first waits for the whole device.
    pub fn free_pinned(&mut self, address: u64) {
        self.drain();
        let freed = self.machine.memory.regions.remove(&address);
        require!(freed.is_some_and(|region| region.device.is_none()), "{address:#x} is not pinned");
        self.tally("objects", -1);
    }
}

/// The memory that one task sees, which stays in place while this lives.
#[derive(Default)]
pub struct View {
    /// If present, the only device whose memory is visible.
    pub device: Option<usize>,
    kept: RefCell<Vec<Arc<Backing>>>,
}

impl View {
    pub fn of(device: usize) -> Self {
        Self { device: Some(device), ..Self::default() }
    }

    pub fn pointer(&self, address: u64, bytes: usize) -> *mut u8 {
        let found = interpreter::Memory::allocation(self, address);
        let found = found.filter(|whole| (address - whole.address) as usize + bytes <= whole.bytes);
        let stray = || breach(format_args!("{address:#x} is used outside its allocation's life"));
        let whole = found.unwrap_or_else(stray);
        whole.host.wrapping_add((address - whole.address) as usize)
    }
}

// SAFETY: the view keeps each allocation that it shows.
unsafe impl interpreter::Memory for View {
    fn allocation(&self, address: u64) -> Option<Allocation> {
        let machine = machine();
        let (address, region) = machine.memory.holding(address)?;
        let is_visible = region.is_ready && (self.device.is_none() || self.device == region.device);
        self.kept.borrow_mut().push(region.backing.clone());
        is_visible.then_some(Allocation { address, bytes: region.bytes, host: region.backing.1 })
    }
}
