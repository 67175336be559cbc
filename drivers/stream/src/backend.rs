//! A vendor's GPU as a queue of work, and as a HAL device.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ferrule_gpu::{Backend, GpuDevice, KernelCache, Work};
use ferrule_hal::{Device, Error, ErrorKind, Executable, Fabric, MemoryPool, Options, Result};
use ferrule_program::GpuFlag;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::api::{Facts, Gpu};
use crate::batch::Batch;
use crate::blas::{Blas, Dialect, Products};
use crate::context::{Context, Lane, Mark};
use crate::kernels::{Kernel, Kernels};
use crate::memory::DeviceAllocator;
use crate::nccl::{Nccl, NcclFabric};
use crate::staging::Staging;

/// The options that [`open_devices`] reads.
pub const OPTION_NAMES: &[&str] = &["gpu_blas", "gpu_collectives", "gpu_graphs", "gpu_portable"];

/// | Option | Values | Default |
/// |---|---|---|
/// | `gpu_blas` | the file of the vendor's library of products, or `none` | what the loader finds |
/// | `gpu_collectives` | the file of NCCL or RCCL, for transfers between processes | none |
/// | `gpu_graphs` | `false` launches every kernel by itself | `true` |
/// | `gpu_portable` | `true` adds variants for the vendor's other architectures | `false` |
pub fn open_devices(
    gpus: Vec<impl Gpu + 'static>,
    dialect: &'static Dialect,
    options: &Options,
) -> Result<Vec<Arc<dyn Device>>> {
    let graphs = options.get("gpu_graphs")?.unwrap_or(true);
    let portable = options.get("gpu_portable")?.unwrap_or(false);
    let blas = Blas::open(dialect, options.get("gpu_blas")?)
        .map_err(|error| Error::invalid(format!("option gpu_blas: {error}")))?
        .map(Arc::new);
    let nccl =
        options.get::<PathBuf>("gpu_collectives")?.map(|file| Nccl::open(&file).map(Arc::new));
    let nccl = nccl
        .transpose()
        .map_err(|error| Error::invalid(format!("option gpu_collectives: {error}")))?;
    let open = |gpu: Arc<dyn Gpu>| {
        let facts = gpu.facts();
        let (architecture, gibibytes) = (facts.architecture, facts.memory_bytes >> 30);
        let library = blas.as_ref().map_or(String::new(), |_| format!(", {}", dialect.prefix));
        let description = format!("{} ({architecture}, {gibibytes} GiB{library})", facts.name);
        let mut target = architecture.device_target(facts.units, portable);
        for code in &mut target.executable_targets {
            code.features.extend(blas.is_some().then(|| GpuFlag::ProductLibrary.to_string()));
        }
        let context = Context::new(gpu.clone());
        let staging = Arc::new(Staging::new(context.clone()));
        let memory = MemoryPool::new(DeviceAllocator(staging.clone()), facts.memory_bytes);
        // The library's workspace is no part of the client's statistics.
        let aside = MemoryPool::new(DeviceAllocator(staging.clone()), 0);
        let products = blas.clone().map(|blas| Products::new(gpu.clone(), blas, aside));
        let (kernels, peers) = (KernelCache::default(), Mutex::default());
        let backend = StreamBackend {
            context,
            staging,
            kernels,
            products,
            graphs,
            peers,
            nccl: nccl.clone(),
        };
        GpuDevice::new(backend, description, target, memory) as _
    };
    Ok(gpus.into_iter().map(|gpu| open(Arc::new(gpu))).collect())
}

struct StreamBackend {
    context: Arc<Context>,
    staging: Arc<Staging>,
    kernels: KernelCache<Kernel>,
    products: Option<Arc<Products>>,
    graphs: bool,
    /// For each GPU that has asked, whether it was let into this one's memory.
    peers: Mutex<BTreeMap<i32, bool>>,
    nccl: Option<Arc<Nccl>>,
}

impl StreamBackend {
    /// Lets another GPU into this one's memory, if the two are linked.
    fn admits(&self, peer: &Facts) -> Result<bool> {
        let (gpu, mut peers) = (&self.context.gpu, self.peers.lock());
        if peer.architecture.format() != gpu.facts().architecture.format() {
            return Ok(false);
        }
        if let Some(&is_admitted) = peers.get(&peer.ordinal) {
            return Ok(is_admitted);
        }
        // SAFETY: the pool is the GPU's own.
        let share = || unsafe { gpu.share(*self.context.opened()?.pool, peer.ordinal) };
        let is_admitted = peer.ordinal == gpu.facts().ordinal || share()?;
        Ok(*peers.entry(peer.ordinal).or_insert(is_admitted))
    }
}

impl Backend for StreamBackend {
    type Batch = Batch;
    type Mark = Mark;

    fn health(&self) -> Result<()> {
        self.context.health()
    }

    fn load(&self, executable: &ferrule_program::Executable) -> Result<Arc<dyn Executable>> {
        let kernels =
            Kernels::load(&self.context.gpu, &self.kernels, self.products.as_ref(), executable);
        Ok(Arc::new(kernels.map_err(|error| self.context.diagnose(error))?))
    }

    fn record(&self, work: Vec<Work>, _: usize) -> Result<Batch> {
        Batch::new(&self.context.gpu, work, self.graphs)
    }

    unsafe fn enqueue(&self, batch: &Batch, addresses: &[u64]) -> Result<Mark> {
        self.staging.follow_uploads(Lane::Compute).map_err(|error| self.context.diagnose(error))?;
        let stream = self.context.stream(Lane::Compute)?;
        // SAFETY: the caller's promise.
        let queued = unsafe { batch.enqueue(&self.context.gpu, stream, addresses) };
        let mark = self.context.mark(Lane::Compute)?;
        match queued {
            Ok(()) => Ok(mark),
            // The caller will free the memory, which the part that was queued still uses.
            Err(error) => mark.wait().and(Err(error)),
        }
    }

    fn fabric(&self) -> Option<Arc<dyn Fabric>> {
        Some(Arc::new(NcclFabric { nccl: self.nccl.clone()?, staging: self.staging.clone() }))
    }

    fn wait(&self, mark: &Mark) -> Result<()> {
        mark.wait()
    }

    unsafe fn write(&self, to: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.staging.write(to, data) }.map_err(|error| self.context.diagnose(error))
    }

    unsafe fn read(&self, from: u64, data: &mut [u8], after: Option<&Mark>) -> Result<()> {
        // A loop's predicate follows its batch in the stream, which saves a trip to the host.
        let lane = if after.is_some_and(Mark::is_latest) && data.len() <= size_of::<u64>() {
            Lane::Compute
        } else {
            after.map(Mark::wait).transpose()?;
            Lane::Download
        };
        // SAFETY: the caller's promise, and the copy follows the mark either way.
        unsafe { self.staging.read(lane, from, data) }.map_err(|error| self.context.diagnose(error))
    }

    unsafe fn send(&self, from: u64, peer: &Self, to: u64, bytes: usize) -> Result<bool> {
        if !peer.admits(self.context.gpu.facts())? {
            return Ok(false);
        }
        for end in [self, peer].into_iter().filter_map(|side| side.staging.uploads()) {
            self.context.follow(Lane::Download, &end)?;
        }
        // SAFETY: the caller's promise, and the copy is over before this returns.
        unsafe { self.staging.copy(Lane::Download, from, to, bytes) }?.wait().map(|()| true)
    }
}

/// The GPUs that can be used and are like the first such, since a client's devices share their
/// programs. With none, the first reason.
pub fn alike<G: Gpu>(found: impl Iterator<Item = Result<G>>) -> Result<Vec<G>> {
    let (mut gpus, refusals): (Vec<G>, Vec<Error>) = found.partition_result();
    let kind = |gpu: &G| (gpu.facts().architecture, gpu.facts().units);
    let Some(first) = gpus.first().map(kind) else {
        let none = || Error::new(ErrorKind::Unavailable, "the vendor's driver found no GPU");
        return Err(refusals.into_iter().next().unwrap_or_else(none));
    };
    refusals.iter().for_each(|error| tracing::warn!(%error, "a GPU is left out"));
    for gpu in gpus.extract_if(.., |gpu| kind(gpu) != first) {
        tracing::warn!(name = gpu.facts().name, "a GPU is left out, as it differs from the first");
    }
    Ok(gpus)
}
