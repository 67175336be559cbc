//! A bounded cache of freed blocks: touching fresh memory costs several times as much as reusing.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_program::ALIGNMENT;
use parking_lot::Mutex;

use crate::{Allocator, Block, Buffer, Error, Result};

/// Each doubling of size has this many classes, so a block wastes at most an eighth.
const CLASSES_PER_DOUBLING: usize = 8;

/// The cache may hold this much, plus twice the most that was ever in use.
const BASE_CACHE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    pub bytes_in_use: usize,
    pub peak_bytes_in_use: usize,
    pub largest_allocation: usize,
    pub allocations: u64,
    /// Freed, and kept for reuse.
    pub cached_bytes: usize,
    /// All the memory that the device has.
    pub capacity: usize,
}

pub struct MemoryPool {
    allocator: Box<dyn Allocator>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each size class, the free blocks and when each was freed, oldest first.
    classes: Vec<VecDeque<(u64, Block)>>,
    frees: u64,
    stats: MemoryStats,
}

impl MemoryPool {
    /// The cache never takes more than an eighth of `capacity`.
    pub fn new(allocator: impl Allocator + 'static, capacity: usize) -> Arc<Self> {
        let state =
            State { stats: MemoryStats { capacity, ..Default::default() }, ..State::default() };
        Arc::new(Self { allocator: Box::new(allocator), state: Mutex::new(state) })
    }

    /// The contents are arbitrary. The block that was freed last, and so is warmest, goes first.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        if bytes > isize::MAX as usize / 2 {
            return Err(Error::out_of_memory(bytes));
        }
        let (class, class_bytes) = size_class(bytes);
        let mut state = self.state.lock();
        let block = match state.classes.get_mut(class).and_then(VecDeque::pop_back) {
            Some((_, block)) => {
                state.stats.cached_bytes -= class_bytes;
                block
            }
            None => {
                drop(state);
                let block = self.allocator.allocate(class_bytes).or_else(|_| {
                    self.trim(0);
                    self.allocator.allocate(class_bytes)
                })?;
                state = self.state.lock();
                block
            }
        };
        let stats = &mut state.stats;
        stats.allocations += 1;
        stats.bytes_in_use += bytes;
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        stats.largest_allocation = stats.largest_allocation.max(bytes);
        Ok(Buffer::pooled(self.clone(), block, bytes))
    }

    pub fn stats(&self) -> MemoryStats {
        self.state.lock().stats
    }

    pub(crate) fn recycle(&self, block: Block, bytes_in_use: usize) {
        let (class, class_bytes) = size_class(block.span.bytes);
        let mut state = self.state.lock();
        let State { classes, frees, stats } = &mut *state;
        let limit = (BASE_CACHE_BYTES + 2 * stats.peak_bytes_in_use).min(stats.capacity / 8);
        stats.bytes_in_use -= bytes_in_use;
        if class_bytes > limit {
            drop(state);
            // SAFETY: the buffer that owned the block is being dropped.
            return unsafe { self.allocator.free(block) };
        }
        if classes.len() <= class {
            classes.resize_with(class + 1, VecDeque::new);
        }
        *frees += 1;
        classes[class].push_back((*frees, block));
        stats.cached_bytes += class_bytes;
        if stats.cached_bytes > limit {
            drop(state);
            self.trim(limit);
        }
    }

    /// Frees the blocks that have lain longest, until at most `limit` bytes are cached.
    fn trim(&self, limit: usize) {
        while let Some(block) = self.evict(limit) {
            // SAFETY: a cached block has no user.
            unsafe { self.allocator.free(block) };
        }
    }

    fn evict(&self, limit: usize) -> Option<Block> {
        let mut state = self.state.lock();
        if state.stats.cached_bytes <= limit {
            return None;
        }
        let stocked = state.classes.iter_mut().filter(|blocks| !blocks.is_empty());
        let (_, block) = stocked.min_by_key(|blocks| blocks[0].0)?.pop_front()?;
        state.stats.cached_bytes -= block.span.bytes;
        Some(block)
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        self.trim(0);
    }
}

/// The index and the size of the smallest class that holds `bytes`.
fn size_class(bytes: usize) -> (usize, usize) {
    let last_line = bytes.saturating_sub(1) / ALIGNMENT;
    let doublings = (last_line / CLASSES_PER_DOUBLING).max(1).ilog2() as usize;
    let step = last_line >> doublings;
    (doublings * CLASSES_PER_DOUBLING + step, ((step + 1) << doublings) * ALIGNMENT)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::{ErrorKind, Span};

    const MIB: usize = 1 << 20;
    const CAPACITY: usize = 64 * MIB;

    /// Hands out addresses with nothing behind them, and counts the bytes.
    struct Ledger {
        next: AtomicUsize,
        held: Arc<AtomicUsize>,
    }

    impl Allocator for Ledger {
        fn allocate(&self, bytes: usize) -> Result<Block> {
            if self.held.load(Relaxed) + bytes > CAPACITY {
                return Err(Error::out_of_memory(bytes));
            }
            self.held.fetch_add(bytes, Relaxed);
            let address = self.next.fetch_add(bytes, Relaxed) as u64;
            Ok(Block { span: Span { address, bytes }, handle: 0 })
        }

        unsafe fn free(&self, block: Block) {
            self.held.fetch_sub(block.span.bytes, Relaxed);
        }
    }

    fn pool() -> (Arc<MemoryPool>, Arc<AtomicUsize>) {
        let held = Arc::new(AtomicUsize::new(0));
        (MemoryPool::new(Ledger { next: 0.into(), held: held.clone() }, CAPACITY), held)
    }

    #[test]
    fn classes_are_tight_and_distinct() {
        let mut previous = size_class(0);
        for bytes in (1..200_000).chain([1 << 40, (1 << 40) + 1]) {
            let class = size_class(bytes);
            assert!((bytes..=bytes + bytes / 8 + ALIGNMENT).contains(&class.1));
            assert_eq!(size_class(class.1), class);
            assert_eq!(class.0.cmp(&previous.0), class.1.cmp(&previous.1));
            previous = class;
        }
    }

    #[test]
    fn the_block_freed_last_is_reused_first() {
        let (pool, _) = pool();
        let (first, second) = (pool.allocate(1000).unwrap(), pool.allocate(1000).unwrap());
        let address = first.span().address;
        drop(second);
        drop(first);
        assert_eq!(pool.allocate(990).unwrap().span().address, address);
    }

    #[test]
    fn the_cache_is_bounded_and_freed_with_the_pool() {
        let (pool, held) = pool();
        for tenths in 1..200 {
            drop(pool.allocate(tenths * MIB / 10).unwrap());
            assert!(held.load(Relaxed) <= CAPACITY / 8);
            assert_eq!(held.load(Relaxed), pool.stats().cached_bytes);
        }
        drop(pool);
        assert_eq!(held.load(Relaxed), 0);
    }

    #[test]
    fn the_cache_gives_way_before_an_allocation_fails() {
        let (pool, _) = pool();
        drop(pool.allocate(4 * MIB).unwrap());
        let _all = pool.allocate(CAPACITY).unwrap();
        assert_eq!(pool.allocate(1).err().unwrap().kind(), ErrorKind::ResourceExhausted);
        assert_eq!(pool.stats().bytes_in_use, CAPACITY);
    }
}
