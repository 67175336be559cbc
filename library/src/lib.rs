//! Host routines: factorisations, FFTs and sorting.
//!
//! [`prepare`] does the planning and the dispatch on type once; [`Prepared::run`] then works on
//! plain memory. The crate starts no threads, and knows neither graphs nor devices. Where the
//! division of work could change a result's bits, it follows from the sizes alone.

mod fft;
mod item;
mod matrix;
mod permutation;
mod scratch;
mod sort;
mod workers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use ferrule_program::{Routine, TensorType};

use item::{Item, Sizes};
pub use workers::{Serial, Workers};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the library has no routine {0:?}")]
    Unsupported(Routine),
    #[error("{routine} failed: {reason}")]
    Failed { routine: &'static str, reason: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// What a routine does to one item of its batch.
type Body = Box<dyn Fn(&Item, &dyn Workers) + Send + Sync>;

/// A routine that is ready to run any number of times, from any threads.
pub struct Prepared {
    name: &'static str,
    body: Body,
    items: usize,
    item_nanoseconds: f64,
    sizes: Sizes,
}

pub fn prepare(routine: &Routine) -> Result<Prepared> {
    let mut items = routine.batch();
    let body = match *routine {
        Routine::Permutation { .. } => Some(permutation::prepare()),
        Routine::Matrix { op, element, rows, columns, .. } => {
            matrix::prepare(op, element, rows, columns)
        }
        Routine::Fft { kind, complex, batch, ref lengths } => {
            items = fft::items(batch, lengths);
            fft::prepare(kind, complex, batch, lengths)
        }
        Routine::Sort { element, .. } => sort::prepare(element),
        Routine::Argsort { key, length, keep, .. } => sort::prepare_argsort(key, length, keep),
        Routine::Nonce => Some(prepare_nonce()),
    };
    let per_item = |types: Vec<TensorType>| -> Vec<usize> {
        types.iter().map(|ty| ty.bytes() / items.max(1)).collect()
    };
    Ok(Prepared {
        name: routine.name(),
        body: body.ok_or_else(|| Error::Unsupported(routine.clone()))?,
        items,
        item_nanoseconds: routine.nanoseconds() / items.max(1) as f64,
        sizes: Sizes {
            operands: per_item(routine.operand_types()),
            results: per_item(routine.result_types()),
        },
    })
}

fn prepare_nonce() -> Body {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    Box::new(|item, _| item.result(0).fill(NEXT.fetch_add(1, Ordering::Relaxed)))
}

impl Prepared {
    /// Fills every result. Never calls `workers` from inside one of its own tasks.
    ///
    /// # Safety
    ///
    /// Each pointer is valid for the size that the routine states, and aligned to its element's
    /// component; one of size zero may be anything. While this runs, nothing writes the operands
    /// or touches the results, and no result overlaps an operand or another result.
    pub unsafe fn run(
        &self,
        operands: &[*const u8],
        results: &[*mut u8],
        workers: &dyn Workers,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let batch = unsafe { item::Batch::new(operands, results, &self.sizes) };
        let run_items = |items: std::ops::Range<usize>, workers: &dyn Workers| {
            // SAFETY: below, each index of the batch is visited once.
            items.for_each(|index| (self.body)(&unsafe { batch.item(index) }, workers));
        };
        let run_all = || {
            let too_few = self.items < 2 * workers.concurrency()
                && self.items != workers.concurrency()
                && self.item_nanoseconds > workers::LARGE_ITEM_NANOSECONDS;
            if self.items == 1 || too_few {
                run_items(0..self.items, workers);
            } else {
                let share = workers::share(workers, self.items, self.item_nanoseconds);
                workers::ranges(workers, self.items, share, &|items| run_items(items, &Serial));
            }
        };
        catch_unwind(AssertUnwindSafe(run_all)).map_err(|panic| {
            let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
            let reason = text.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default();
            Error::Failed { routine: self.name, reason }
        })
    }
}

/// Runs a copy of `work` that is compiled for the host's widest vectors. Only code that is inlined
/// into it gains.
#[inline(always)]
fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// [`vectorized`] for code that names AVX-512 instructions. A closure that `pulp` is given directly
/// may be called through a shim that is not inlined, which makes each instruction a call.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn with_avx512<R>(proof: pulp::x86::V4, work: impl FnOnce() -> R) -> R {
    proof.vectorize(work)
}
