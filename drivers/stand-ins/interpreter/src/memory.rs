//! Device memory and shared memory, with every access checked.

use crate::{Result, fault, require};

/// Memory that a device has allocated, and where the host keeps it.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub address: u64,
    pub bytes: usize,
    pub host: *mut u8,
}

/// # Safety
/// An allocation's `host` is good for reads and writes of its `bytes` until the launch returns.
pub unsafe trait Memory {
    /// The allocation that holds a device address.
    fn allocation(&self, address: u64) -> Option<Allocation>;
}

/// No device allocates this high.
pub(crate) const DATA_ADDRESS: u64 = 0xffff_8000_0000_0000;
pub(crate) const PARAMETERS_ADDRESS: u64 = 0xffff_c000_0000_0000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    Global,
    Shared,
}

pub(crate) struct Global<'a> {
    memory: &'a dyn Memory,
    data: &'a [u8],
    parameters: Vec<u8>,
    /// Those used so far.
    known: Vec<Allocation>,
    latest: Allocation,
}

impl<'a> Global<'a> {
    pub fn new(memory: &'a dyn Memory, data: &'a [u8], parameters: &[u64]) -> Self {
        let mut parameters: Vec<u8> = parameters.iter().flat_map(|x| x.to_le_bytes()).collect();
        // AMD's code may load them in wider pieces, as far as their alignment allows.
        parameters.resize(parameters.len().next_multiple_of(64), 0xff);
        let latest = Allocation { address: 0, bytes: 0, host: std::ptr::null_mut() };
        Self { memory, data, parameters, known: Vec::new(), latest }
    }

    fn allocated(&mut self, address: u64, bytes: usize) -> Result<&mut [u8]> {
        if address < self.latest.address
            || address - self.latest.address >= self.latest.bytes as u64
        {
            let holds =
                |known: &&Allocation| address.wrapping_sub(known.address) < known.bytes as u64;
            self.latest = match self.known.iter().find(holds) {
                Some(known) => *known,
                None => {
                    let found = self.memory.allocation(address).filter(|found| holds(&found));
                    self.known.push(found.ok_or_else(|| fault!("{address:#x} is not allocated"))?);
                    self.known[self.known.len() - 1]
                }
            };
        }
        let offset = (address - self.latest.address) as usize;
        require!(offset + bytes <= self.latest.bytes, "{address:#x} runs past its allocation");
        // SAFETY: the bytes lie in an allocation, for which `Memory` vouches.
        Ok(unsafe { &mut *std::ptr::slice_from_raw_parts_mut(self.latest.host.add(offset), bytes) })
    }

    fn readable(&mut self, address: u64, bytes: usize) -> Result<&[u8]> {
        let (start, contents) = match address {
            PARAMETERS_ADDRESS.. => (PARAMETERS_ADDRESS, &self.parameters[..]),
            DATA_ADDRESS.. => (DATA_ADDRESS, self.data),
            _ => return Ok(self.allocated(address, bytes)?),
        };
        let offset = (address - start) as usize;
        contents.get(offset..offset + bytes).ok_or_else(|| fault!("{address:#x} is out of bounds"))
    }
}

/// Who has used a byte of shared memory since a barrier.
#[derive(Clone, Copy)]
struct Users {
    barrier: u64,
    writer: u32,
    reader: u32,
}

const NOBODY: u32 = u32::MAX;
const SEVERAL: u32 = u32::MAX - 1;

pub(crate) struct Shared {
    bytes: Box<[u8]>,
    users: Box<[Users]>,
    barrier: u64,
}

impl Shared {
    /// A block finds nothing of use there.
    pub fn spoil(&mut self) {
        self.bytes.fill(0xff);
    }

    pub fn pass_barrier(&mut self) {
        self.barrier += 1;
    }

    /// Notes a read, or the writing of `new`. Several may write the same value.
    fn access(
        &mut self,
        by: u32,
        address: u64,
        bytes: usize,
        new: Option<u64>,
    ) -> Result<&mut [u8]> {
        require!(
            address < 1 << 32 && address as usize + bytes <= self.bytes.len(),
            "{address:#x} is past shared memory"
        );
        let (start, mut offset) = (address as usize, 0);
        while offset < bytes {
            let users = &mut self.users[start + offset];
            if users.barrier != self.barrier {
                *users = Users { barrier: self.barrier, writer: NOBODY, reader: NOBODY };
            }
            let mut races = users.writer != NOBODY && users.writer != by;
            if let Some(new) = new {
                races &= self.bytes[start + offset] != (new >> (8 * offset)) as u8;
                races |= users.reader != NOBODY && users.reader != by;
                users.writer = by;
            } else {
                users.reader =
                    if users.reader == NOBODY || users.reader == by { by } else { SEVERAL };
            }
            require!(
                !races,
                "threads race for {address:#x} in shared memory, with no barrier between"
            );
            offset += 2;
        }
        Ok(&mut self.bytes[start..start + bytes])
    }
}

pub(crate) struct Spaces<'a> {
    global: Global<'a>,
    pub shared: Shared,
}

impl<'a> Spaces<'a> {
    pub fn new(global: Global<'a>, shared_bytes: usize) -> Self {
        let users = vec![Users { barrier: 0, writer: NOBODY, reader: NOBODY }; shared_bytes].into();
        Self { global, shared: Shared { bytes: vec![0; shared_bytes].into(), users, barrier: 0 } }
    }

    /// Up to eight bytes. `by` names the thread, or those that are sure to run in step with it.
    pub fn load(&mut self, space: Space, by: u32, address: u64, bytes: usize) -> Result<u64> {
        let source: &[u8] = match space {
            Space::Global => self.global.readable(address, bytes)?,
            Space::Shared => self.shared.access(by, address, bytes, None)?,
        };
        let (mut bits, mut rest) = (0, bytes);
        while rest > 0 {
            rest -= 1;
            bits = bits << 8 | source[rest] as u64;
        }
        Ok(bits)
    }

    pub fn store(
        &mut self,
        space: Space,
        by: u32,
        address: u64,
        bytes: usize,
        bits: u64,
    ) -> Result<()> {
        let target = match space {
            Space::Global => self.global.allocated(address, bytes)?,
            Space::Shared => self.shared.access(by, address, bytes, Some(bits))?,
        };
        let mut done = 0;
        while done < bytes {
            target[done] = (bits >> (8 * done)) as u8;
            done += 1;
        }
        Ok(())
    }

    /// Replaces what device memory holds, and gives what it held.
    pub fn update(&mut self, address: u64, bytes: usize, new: impl Fn(u64) -> u64) -> Result<u64> {
        check_alignment(address, bytes)?;
        let old = self.load(Space::Global, 0, address, bytes)?;
        self.store(Space::Global, 0, address, bytes, new(old))?;
        Ok(old)
    }
}

pub(crate) fn check_alignment(address: u64, bytes: usize) -> Result<()> {
    require!(address & (bytes as u64 - 1) == 0, "{address:#x} is not aligned to {bytes} bytes");
    Ok(())
}
