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

#[cfg(test)]
mod tests {
    use super::*;

    fn codes() -> Vec<KernelCode> {
        let target = crate::target::host(1, None, false).unwrap().executable_targets.remove(0);
        ferrule_hal_conformance::host_kernels(&target).variants.remove(0).kernels
    }

    fn loader() -> Loader {
        Loader { open: None, loaded: BTreeMap::new() }
    }

    /// The same code, with a different hash.
    fn salted(code: &KernelCode, salt: usize) -> KernelCode {
        KernelCode {
            product: None,
            object: [&code.object[..], &salt.to_le_bytes()].concat().into(),
            ..code.clone()
        }
    }

    #[test]
    fn identical_objects_load_once_and_are_not_writable() {
        let (mut loader, codes) = (loader(), codes());
        let first = loader.load(&[codes[0].clone(), codes[1].clone(), codes[0].clone()]).unwrap();
        let second = loader.load(&codes[1..3]).unwrap();
        let addresses: Vec<_> = first.iter().chain(&second).map(|k| k.entry as usize).collect();
        assert_eq!([addresses[0], addresses[1]], [addresses[2], addresses[3]]);
        assert!(addresses[0] != addresses[1] && addresses[1] != addresses[4]);

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let holds_code = |line: &&str| {
            let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16));
            (bounds.next().unwrap().unwrap()..bounds.next().unwrap().unwrap())
                .contains(&addresses[4])
        };
        assert!(maps.lines().find(holds_code).unwrap().contains(" r-xp "));
    }

    #[test]
    fn slabs_are_shared_and_freed_with_their_last_kernel() {
        let (mut loader, code) = (loader(), codes().remove(0));
        let per_slab = SLAB_BYTES / page_bytes();
        let mut load = |salt| loader.load(&[salted(&code, salt)]).unwrap().remove(0);
        let kernels: Vec<_> = (0..=per_slab).map(&mut load).collect();
        let slab = Arc::downgrade(&kernels[0]._slab);
        assert_eq!(slab.strong_count(), per_slab);
        drop(kernels);
        assert_eq!(slab.strong_count(), 0);
        assert!(!std::ptr::eq(Arc::as_ptr(&load(0)._slab), slab.as_ptr()));
    }

    #[test]
    fn objects_that_cannot_stand_alone_are_refused() {
        let refusal = |source: &str| {
            let path = std::env::temp_dir().join(format!("ferrule-{}.o", std::process::id()));
            let script = r#"echo "$0" | cc -c -O1 -fPIC -xc - -o "$1""#;
            let status =
                std::process::Command::new("sh").args(["-c", script, source]).arg(&path).status();
            assert!(status.unwrap().success());
            let code = KernelCode {
                name: "k".into(),
                object: std::fs::read(&path).unwrap().into(),
                product: None,
            };
            std::fs::remove_file(path).unwrap();
            loader().load(&[code]).err().unwrap().to_string()
        };
        assert!(refusal("void f(void); void kernel() { f(); }").contains("is undefined"));
        assert!(refusal("static int n; int kernel() { return n++; }").contains("is writable"));
        assert!(refusal("void other() {}").contains("\"kernel\" is absent"));
    }
}
