//! Host memory for the caching pool.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_hal::{Allocator, Block, Error, Result, Span};
use ferrule_program::ALIGNMENT;

use crate::mapping::{Mapping, page_bytes};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// From this size, a block has pages of its own, which go back to the system when it is freed.
const MAPPED_BYTES: usize = 256 << 10;

/// A load stalls behind a recent store with the same address modulo this. Mapped blocks therefore
/// start at different offsets, each far from the last.
const ALIASING_BYTES: usize = 4096;
const STAGGER_BYTES: usize = 25 * ALIGNMENT;

/// A mapped block's handle is the address of its boxed [`Mapping`].
#[derive(Default)]
pub struct HostAllocator {
    mapped_blocks: AtomicUsize,
}

impl Allocator for HostAllocator {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let (start, handle) = if bytes < MAPPED_BYTES {
            // SAFETY: the size is not zero.
            (unsafe { alloc(small_layout(bytes)) }, 0)
        } else {
            let (mapping, start) = map(bytes).map_err(|_| Error::out_of_memory(bytes))?;
            let turn = self.mapped_blocks.fetch_add(1, Ordering::Relaxed) % ALIASING_BYTES;
            let start = start.wrapping_add(turn * STAGGER_BYTES % ALIASING_BYTES);
            (start, Box::into_raw(Box::new(mapping)).expose_provenance() as u64)
        };
        if start.is_null() {
            return Err(Error::out_of_memory(bytes));
        }
        Ok(Block { span: Span { address: start.expose_provenance() as u64, bytes }, handle })
    }

    unsafe fn free(&self, Block { span, handle }: Block) {
        // SAFETY: undoes what `allocate` did for this size.
        unsafe {
            match span.bytes < MAPPED_BYTES {
                true => dealloc(pointer(span.address), small_layout(span.bytes)),
                false => drop(Box::from_raw(pointer(handle).cast::<Mapping>())),
            }
        }
    }
}

/// Pages for a block and its stagger, and where in them to begin.
fn map(bytes: usize) -> Result<(Mapping, *mut u8)> {
    let slack = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
    let mapping = Mapping::new(bytes + ALIASING_BYTES + slack)?;
    let start = mapping.start().map_addr(|address| address.next_multiple_of(slack.max(1)));
    if slack > 0 {
        // SAFETY: advice on pages of the mapping. If it is refused, small pages serve.
        unsafe { libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE) };
    }
    Ok((mapping, start))
}

fn small_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).expect("the size is small")
}

/// On a CPU, a device address is a host address.
pub fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

pub fn physical_bytes() -> usize {
    // SAFETY: the call has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    (pages as usize).saturating_mul(page_bytes())
}
