//! Loads kernels into executable memory.
//!
//! A process may have only so many mappings, so code is packed into slabs. Each load takes the
//! next pages of the open slab, which then turn from writable to executable for good. A slab is
//! unmapped with the last executable that uses it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use ferrule_hal::{Error, ErrorKind, Executable, Result};
use ferrule_program::{CpuKernel, ExecutableTarget, KernelCode, Variant};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use crate::elf::Image;
use crate::mapping::{Mapping, page_bytes};
use crate::target::FORMAT;

const SLAB_BYTES: usize = 256 << 10;

pub struct CpuExecutable {
    target: ExecutableTarget,
    kernels: Vec<Kernel>,
}

#[derive(Clone)]
pub struct Kernel {
    pub entry: CpuKernel,
    _slab: Arc<Mapping>,
}

impl CpuExecutable {
    pub fn load(variant: &Variant) -> Result<Self> {
        static LOADER: Mutex<Loader> = Mutex::new(Loader { open: None, loaded: BTreeMap::new() });
        Ok(Self { target: variant.target.clone(), kernels: LOADER.lock().load(&variant.kernels)? })
    }

    pub fn kernel(&self, index: usize) -> Kernel {
        self.kernels[index].clone()
    }
}

impl Executable for CpuExecutable {
    fn target(&self) -> &ExecutableTarget {
        &self.target
    }

    fn kernel_count(&self) -> usize {
        self.kernels.len()
    }
}

struct Loader {
    /// A slab, and how much of it is taken.
    open: Option<(Arc<Mapping>, usize)>,
    /// By the hash of the object.
    loaded: BTreeMap<u128, (CpuKernel, Weak<Mapping>)>,
}

impl Loader {
    fn load(&mut self, codes: &[KernelCode]) -> Result<Vec<Kernel>> {
        let hashes: Vec<u128> = codes.iter().map(|code| xxh3_128(&code.object)).collect();
        let (mut kernels, mut absent) = (BTreeMap::new(), BTreeMap::new());
        for (&hash, code) in hashes.iter().zip(codes) {
            match self.loaded.get(&hash).and_then(|(entry, slab)| Some((*entry, slab.upgrade()?))) {
                Some((entry, slab)) => _ = kernels.insert(hash, Kernel { entry, _slab: slab }),
                None => _ = absent.insert(hash, code),
            }
        }
        if !absent.is_empty() {
            let (slab, entries) = self.place(absent.values().copied())?;
            for (hash, entry) in absent.into_keys().zip(entries) {
                self.loaded.insert(hash, (entry, Arc::downgrade(&slab)));
                kernels.insert(hash, Kernel { entry, _slab: slab.clone() });
            }
        }
        Ok(hashes.iter().map(|hash| kernels[hash].clone()).collect())
    }

    fn place<'a>(
        &mut self,
        codes: impl Iterator<Item = &'a KernelCode>,
    ) -> Result<(Arc<Mapping>, Vec<CpuKernel>)> {
        let refuse = |code: &KernelCode, why| {
            Error::invalid(format!("cannot load kernel {:?}: {why}", code.name))
        };
        let (mut images, mut end) = (Vec::new(), 0_usize);
        for code in codes {
            let image = Image::parse(&code.object, FORMAT).map_err(|why| refuse(code, why))?;
            let offset = end.next_multiple_of(image.alignment);
            end = offset + image.bytes;
            images.push((code, image, offset));
        }
        let bytes = end.next_multiple_of(page_bytes());
        let (slab, start) = self.reserve(bytes)?;
        // SAFETY: the pages are reserved for this load, and still writable.
        let memory = unsafe { std::slice::from_raw_parts_mut(start, bytes) };
        let mut entries = Vec::new();
        for (code, image, offset) in images {
            let entry = image.link(&mut memory[offset..]).map_err(|why| refuse(code, why))?;
            let entry = start.wrapping_add(offset + entry);
            // SAFETY: a function pointer need only be non-null. Whoever records a dispatch of it
            // vouches for the code.
            entries.push(unsafe { std::mem::transmute::<*mut u8, CpuKernel>(entry) });
        }
        make_executable(memory)?;
        Ok((slab, entries))
    }

    fn reserve(&mut self, bytes: usize) -> Result<(Arc<Mapping>, *mut u8)> {
        let (slab, taken) = match &mut self.open {
            Some(open) if open.1 + bytes <= open.0.bytes() => open,
            full => {
                self.loaded.retain(|_, (_, slab)| slab.strong_count() > 0);
                full.insert((Arc::new(Mapping::new(bytes.max(SLAB_BYTES))?), 0))
            }
        };
        let start = slab.start().wrapping_add(*taken);
        *taken += bytes;
        Ok((slab.clone(), start))
    }
}

fn make_executable(pages: &mut [u8]) -> Result<()> {
    let range = pages.as_mut_ptr_range();
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *mut u8, end: *mut u8);
        }
        // SAFETY: the range is mapped.
        unsafe { __clear_cache(range.start, range.end) };
    }
    // SAFETY: these are whole pages of a slab, which nothing will write again.
    if unsafe { libc::mprotect(range.start.cast(), pages.len(), libc::PROT_READ | libc::PROT_EXEC) }
        != 0
    {
        let message = format!("cannot make code executable: {}", std::io::Error::last_os_error());
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(())
}
