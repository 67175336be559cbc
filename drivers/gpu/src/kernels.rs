//! Loads kernels in parallel, and keeps those that the next program may share.

use std::sync::{Arc, OnceLock};

use ferrule_hal::{Error, Result, Workers};
use ferrule_program::{KernelCode, Variant};
use lru::LruCache;
use parking_lot::Mutex;

use crate::workers::HostWorkers;

const CACHED_KERNELS: usize = 1024;

/// `K` is a kernel as the vendor's driver has compiled it, which takes far longer than making it.
pub struct KernelCache<K>(Mutex<LruCache<Arc<[u8]>, Arc<K>>>);

impl<K> Default for KernelCache<K> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_KERNELS.try_into().expect("it is not zero"))))
    }
}

impl<K: Send + Sync> KernelCache<K> {
    /// Calls `compile`, on any thread, for each kernel whose object is not in the cache.
    pub fn load(
        &self,
        variant: &Variant,
        compile: impl Fn(&KernelCode) -> Result<K> + Sync,
    ) -> Result<Vec<Arc<K>>> {
        let cached = |code: &KernelCode| self.0.lock().get(&code.object).cloned().map(Ok);
        let loaded: Vec<OnceLock<Result<Arc<K>>>> = variant
            .kernels
            .iter()
            .map(|code| cached(code).map(Into::into).unwrap_or_default())
            .collect();
        let missing: Vec<_> = variant
            .kernels
            .iter()
            .zip(&loaded)
            .filter(|(_, kernel)| kernel.get().is_none())
            .collect();
        HostWorkers::STANDARD.for_each(missing.len(), &|index| {
            let (code, kernel) = missing[index];
            let named = |error: Error| Error::new(error.kind(), format!("{}: {error}", code.name));
            if let Ok(kernel) = kernel.get_or_init(|| compile(code).map(Arc::new).map_err(named)) {
                let evicted = self.0.lock().push(code.object.clone(), kernel.clone());
                drop(evicted);
            }
        });
        loaded.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
