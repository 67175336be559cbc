//! Makes machine code for a program's kernels: in parallel, and each at most once in a process.

use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock, mpsc};

use ferrule_llvm::Effort;
use ferrule_program::{
    Backend, Condition, DeviceTarget, Executable, ExecutableTarget, KernelCode, Variant,
};
use ferrule_schedule::KernelSpec;
use lru::LruCache;
use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use xxhash_rust::xxh3::Xxh3Default;

use crate::dump::Dump;
use crate::error::{Error, Result};

/// Passes recurse through nested regions and long chains of terms.
pub(crate) const STACK_BYTES: usize = 32 << 20;
const CACHED_KERNELS: usize = 4096;
/// Code that runs for less than this in all would never repay being optimised.
const BRIEF_NANOSECONDS: u64 = 100;

type Object = Arc<[u8]>;

static CACHE: LazyLock<Mutex<LruCache<u128, Object>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CACHED_KERNELS.try_into().expect("it is not zero"))));

static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    builder.thread_name(|index| format!("ferrule-compile-{index}")).build().ok()
});

/// A variant for each of a device's targets, which is one unless portable code was asked for.
pub(crate) fn generate_executable(
    specs: &[KernelSpec],
    device: &DeviceTarget,
    dump: &Dump,
) -> Result<Executable> {
    let mut variants: Vec<Variant> = Vec::new();
    for target in &device.executable_targets {
        match generate_variant(specs, device, target, dump) {
            // A program that needs `f64` has no variant for devices without it.
            Err(Error::Unsupported(_)) if !variants.is_empty() => {}
            Err(error) => return Err(error),
            Ok(variant) => {
                variants.pop_if(|last| {
                    last.kernels == variant.kernels
                        && last.target.features.is_superset(&target.features)
                });
                variants.push(variant);
            }
        }
    }
    Ok(Executable { variants })
}

fn generate_variant(
    specs: &[KernelSpec],
    device: &DeviceTarget,
    target: &ExecutableTarget,
    dump: &Dump,
) -> Result<Variant> {
    let key = |spec: &KernelSpec| {
        let mut hasher = Xxh3Default::new();
        (spec, device, target).hash(&mut hasher);
        hasher.digest128()
    };
    let keys: Vec<u128> = specs.iter().map(key).collect();
    let mut objects: Vec<Option<Object>> =
        keys.iter().map(|key| CACHE.lock().get(key).cloned()).collect();
    let missing = specs.iter().cloned().enumerate().filter(|(index, _)| objects[*index].is_none());
    for (index, object) in generate_all(missing.collect(), device, target) {
        CACHE.lock().put(keys[index], objects[index].insert(object?).clone());
    }

    let name = |index| format!("kernel-{index}");
    for (index, spec) in specs
        .iter()
        .enumerate()
        .filter(|_| dump.is_wanted() && *target == device.executable_targets[0])
    {
        dump.write(&name(index), &format_args!("{spec}\n{}", spec.emit(device, target)));
        objects[index].iter().for_each(|code| dump.write_code(&name(index), target.format, code));
    }
    let kernels = objects.into_iter().flatten().enumerate().map(|(index, object)| KernelCode {
        name: name(index),
        object,
        product: specs[index].product(device, target),
    });
    let condition = Condition { features: target.features.iter().cloned().collect() };
    Ok(Variant { target: target.clone(), condition, kernels: kernels.collect() })
}

/// The caller takes kernels from the same queue as the helpers, so it never waits for one to start.
fn generate_all(
    mut queue: Vec<(usize, KernelSpec)>,
    device: &DeviceTarget,
    target: &ExecutableTarget,
) -> impl Iterator<Item = (usize, Result<Object>)> + use<> {
    // The longest are taken first, so that the threads finish together.
    queue.sort_by_cached_key(|(_, spec)| spec.size());
    let count = queue.len();
    let (sender, receiver) = mpsc::channel();
    let shared = Arc::new((Mutex::new(queue), device.clone(), target.clone()));
    let work = move || {
        let (queue, device, target) = &*shared;
        for (index, spec) in std::iter::from_fn(|| queue.lock().pop()) {
            let outcome = catch_unwind(AssertUnwindSafe(|| generate(&spec, device, target)));
            // The caller stops listening after an error.
            sender.send((index, outcome)).ok();
        }
    };
    for _ in 1..count.min(device.concurrency) {
        HELPERS.iter().for_each(|pool| pool.spawn(work.clone()));
    }
    work();
    receiver
        .into_iter()
        .take(count)
        .map(|(index, outcome)| (index, outcome.unwrap_or_else(|panic| resume_unwind(panic))))
}

fn generate(spec: &KernelSpec, device: &DeviceTarget, target: &ExecutableTarget) -> Result<Object> {
    let start = std::time::Instant::now();
    if let Some(reason) = spec.refusal() {
        return Err(Error::Unsupported(reason.into()));
    }
    let kernel = spec.emit(device, target);
    // LLVM would end the process on code that is ill-formed.
    ferrule_kernel::verify(&kernel)
        .map_err(|error| Error::Internal(format!("a kernel is ill-formed: {error}")))?;
    let object = match target.backend {
        Backend::Llvm => {
            let effort =
                if spec.nanoseconds() < BRIEF_NANOSECONDS { Effort::Quick } else { Effort::Full };
            ferrule_llvm::compile(&kernel, target, effort).map_err(|error| match error {
                ferrule_llvm::Error::Llvm(_) => Error::Internal(error.to_string()),
                _ => Error::Unsupported(error.to_string()),
            })?
        }
        Backend::Spirv => ferrule_spirv::compile(&kernel, target)
            .map_err(|error| Error::Unsupported(error.to_string()))?,
    };
    tracing::trace!(instructions = kernel.instruction_count(), time = ?start.elapsed(), "generated a kernel");
    Ok(object.into())
}
