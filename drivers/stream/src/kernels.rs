//! Kernels, each in a module of its own.

use std::sync::Arc;

use ferrule_gpu::KernelCache;
use ferrule_hal::{Error, Executable, Result};
use ferrule_program::{ExecutableTarget, Format, GpuFlag, KernelCode, LaunchObject};
use object::{Endianness, read::elf::ElfFile64};

use crate::api::{Function, Gpu, Module, Owned};
use crate::blas::{Planned, Products};

pub struct Kernel {
    pub function: Function,
    /// Without its image.
    pub shape: LaunchObject<'static>,
    _module: Owned<Module>,
    /// HIP keeps pointing into the image.
    _object: Arc<[u8]>,
}

pub enum Loaded {
    Kernel(Arc<Kernel>),
    Product(Arc<Planned>),
}

pub struct Kernels {
    pub gpu: Arc<dyn Gpu>,
    pub list: Vec<Loaded>,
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

impl Kernels {
    pub fn load(
        gpu: &Arc<dyn Gpu>,
        cache: &KernelCache<Kernel>,
        products: Option<&Arc<Products>>,
        executable: &ferrule_program::Executable,
    ) -> Result<Self> {
        let architecture = gpu.facts().architecture;
        let mut features = architecture.device_features();
        // A program that was made for the library also runs without it.
        features.insert(GpuFlag::ProductLibrary.to_string());
        let variant = ferrule_hal::select_variant(executable, architecture.format(), &features)?;
        let plan = |code: &KernelCode| {
            let planned = products?.plan(code.product?);
            planned.inspect_err(|error| tracing::info!(%error, "a product keeps its kernel")).ok()
        };
        let planned = Vec::from_iter(variant.kernels.iter().map(plan));
        let mut rest = variant.clone();
        let mut is_needed = planned.iter().map(Option::is_none);
        rest.kernels.retain(|_| is_needed.next() == Some(true));
        let mut kernels = cache.load(&rest, |code| Kernel::load(gpu, code))?.into_iter();
        let loaded = |planned: Option<Planned>| match planned {
            Some(planned) => Some(Loaded::Product(Arc::new(planned))),
            None => kernels.next().map(Loaded::Kernel),
        };
        let list = planned.into_iter().filter_map(loaded).collect();
        Ok(Self { gpu: gpu.clone(), list, target: variant.target.clone() })
    }
}

impl Kernel {
    fn load(gpu: &Arc<dyn Gpu>, code: &KernelCode) -> Result<Self> {
        let format = gpu.facts().architecture.format();
        let object =
            LaunchObject::parse(&code.object).filter(|object| is_whole(format, object.image));
        let LaunchObject { invocations, bindings, constants, image } =
            object.ok_or_else(|| Error::invalid("the code is damaged"))?;
        // SAFETY: the image is whole.
        let module = Owned::new(gpu, unsafe { gpu.load(image) }?);
        // SAFETY: the module was just loaded.
        let function = unsafe { gpu.entry_point(*module) }?;
        let shape = LaunchObject { invocations, bindings, constants, image: &[] };
        Ok(Self { function, shape, _module: module, _object: code.object.clone() })
    }
}

/// Whether the vendor, which finds an image's end from its contents, will stay within it.
fn is_whole(format: Format, image: &[u8]) -> bool {
    match format {
        Format::Ptx => image.ends_with(&[0]),
        _ => ElfFile64::<Endianness>::parse(image).is_ok(),
    }
}
