//! Loads kernels: side by side, since NVIDIA's driver compiles each, and once for a device.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_hal::{Error, Executable, Result};
use ferrule_program::{ExecutableTarget, Format, KernelCode, LaunchObject};
use lru::LruCache;
use object::{Endianness, read::elf::ElfFile64};
use parking_lot::Mutex;

use crate::api::{Function, Gpu, Module, Owned};

const CACHED_KERNELS: NonZero<usize> = NonZero::new(4096).unwrap();

pub struct Kernel {
    pub function: Function,
    /// Without its image.
    pub shape: LaunchObject<'static>,
    _module: Owned<Module>,
    /// HIP keeps pointing into the image.
    _object: Arc<[u8]>,
}

pub struct Kernels {
    pub gpu: Arc<dyn Gpu>,
    pub list: Vec<Arc<Kernel>>,
    target: ExecutableTarget,
}

impl Executable for Kernels {
    fn target(&self) -> &ExecutableTarget {
        &self.target
    }

    fn kernel_count(&self) -> usize {
        self.list.len()
    }
}

pub struct Loader {
    gpu: Arc<dyn Gpu>,
    cache: Mutex<LruCache<Arc<[u8]>, Arc<Kernel>>>,
}

impl Loader {
    pub fn new(gpu: Arc<dyn Gpu>) -> Self {
        Self { gpu, cache: Mutex::new(LruCache::new(CACHED_KERNELS)) }
    }

    pub fn load(&self, executable: &ferrule_program::Executable) -> Result<Kernels> {
        let architecture = self.gpu.facts().architecture;
        let features = architecture.device_features();
        let variant = ferrule_hal::select_variant(executable, architecture.format(), &features)?;
        let cached = |code: &KernelCode| self.cache.lock().get(&code.object).cloned().map(Ok);
        let list: Vec<OnceLock<_>> = variant
            .kernels
            .iter()
            .map(|code| cached(code).map(Into::into).unwrap_or_default())
            .collect();
        let next = AtomicUsize::new(0);
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for index in indices.take_while(|&index| index < list.len()) {
                list[index].get_or_init(|| self.load_one(&variant.kernels[index]));
            }
        };
        let missing = list.iter().filter(|kernel| kernel.get().is_none()).count();
        std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            (1..missing.min(cores)).for_each(|_| _ = scope.spawn(work));
            work();
        });
        let list = list.into_iter().filter_map(OnceLock::into_inner).collect::<Result<_>>()?;
        Ok(Kernels { gpu: self.gpu.clone(), list, target: variant.target.clone() })
    }

    fn load_one(&self, code: &KernelCode) -> Result<Arc<Kernel>> {
        let named = |error: Error| Error::new(error.kind(), format!("{}: {error}", code.name));
        let format = self.gpu.facts().architecture.format();
        let object =
            LaunchObject::parse(&code.object).filter(|object| is_whole(format, object.image));
        let object = object.ok_or_else(|| named(Error::invalid("the code is damaged")))?;
        // SAFETY: the image is whole.
        let module = Owned::new(&self.gpu, unsafe { self.gpu.load(object.image) }.map_err(named)?);
        // SAFETY: the module was just loaded.
        let function = unsafe { self.gpu.entry_point(*module) }.map_err(named)?;
        let LaunchObject { invocations, bindings, constants, image: _ } = object;
        let shape = LaunchObject { invocations, bindings, constants, image: &[] };
        let kernel = Kernel { function, shape, _module: module, _object: code.object.clone() };
        let kernel = Arc::new(kernel);
        let evicted = self.cache.lock().push(code.object.clone(), kernel.clone());
        // Unloading may wait for the device, so the lock must be free.
        drop(evicted);
        Ok(kernel)
    }
}

/// Whether the vendor, which finds an image's end from its contents, will stay within it.
fn is_whole(format: Format, image: &[u8]) -> bool {
    match format {
        Format::Ptx => image.ends_with(&[0]),
        _ => ElfFile64::<Endianness>::parse(image).is_ok(),
    }
}
