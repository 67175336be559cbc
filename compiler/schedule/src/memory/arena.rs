//! Places temporary buffers in one arena, sharing memory between those that are never live together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use ferrule_program::ALIGNMENT;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::task::{Block, Buffer, Task, Use};

/// The first and the last step at which memory is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lifetime(usize, usize);

impl Lifetime {
    fn hull(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arena {
    pub offsets: BTreeMap<Buffer, usize>,
    pub bytes: usize,
}

/// Places the buffers of a block that `bytes` gives a size.
pub fn lay_out(block: &Block, bytes: impl Fn(Buffer) -> Option<usize>) -> Arena {
    let mut timeline = Timeline::default();
    timeline.walk(block);
    let Timeline { mut lifetimes, swaps, .. } = timeline;
    // Buffers that exchange memory hold each other's for as long as either lives.
    while let Some(&(a, b)) = swaps.iter().find(|(a, b)| lifetimes[a] != lifetimes[b]) {
        let both = lifetimes[&a].hull(lifetimes[&b]);
        lifetimes.extend([(a, both), (b, both)]);
    }
    pack(
        lifetimes
            .into_iter()
            .filter_map(|(buffer, lifetime)| Some((lifetime, buffer, bytes(buffer)?))),
    )
}

#[derive(Default)]
struct Timeline {
    now: usize,
    lifetimes: FxHashMap<Buffer, Lifetime>,
    swaps: Vec<(Buffer, Buffer)>,
}

impl Timeline {
    fn touch(&mut self, buffer: Buffer, _: Use) {
        self.lifetimes.entry(buffer).or_insert(Lifetime(self.now, self.now)).1 = self.now;
    }

    fn walk(&mut self, block: &Block) {
        for task in &block.tasks {
            self.now += 1;
            let start = self.now;
            match task {
                Task::Repeat { .. } | Task::While { .. } | Task::Case { .. } => {
                    task.for_each_own_use(&mut |buffer, kind| self.touch(buffer, kind));
                    task.blocks().into_iter().for_each(|block| self.walk(block));
                    // What was live on the way in is needed again on the next trip.
                    task.for_each_use(&mut |buffer, kind| {
                        if self.lifetimes[&buffer].0 <= start {
                            self.touch(buffer, kind);
                        }
                    });
                }
                _ => task.for_each_use(&mut |buffer, kind| self.touch(buffer, kind)),
            }
            if let &Task::Swap(a, b) = task {
                self.swaps.push((a, b));
            }
        }
    }
}

/// Gives each buffer the smallest free gap that holds it, in order of birth.
fn pack(buffers: impl Iterator<Item = (Lifetime, Buffer, usize)>) -> Arena {
    let mut arena = Arena::default();
    let mut gaps = BTreeMap::from([(0, usize::MAX / 2)]);
    let mut live = BinaryHeap::new();
    for (Lifetime(birth, death), buffer, bytes) in
        buffers.sorted_by_key(|&(life, buffer, bytes)| (life.0, Reverse(bytes), buffer))
    {
        while let Some(&Reverse((end, offset, size))) = live.peek()
            && end < birth
        {
            live.pop();
            release(&mut gaps, offset, size);
        }
        let size = padded(bytes);
        let fitting = gaps.iter().filter(|gap| *gap.1 >= size).min_by_key(|gap| *gap.1);
        // With no gap left the arena is too large to allocate, which running it reports.
        let (offset, gap) = fitting.map_or((usize::MAX / 2, size), |(&offset, &gap)| (offset, gap));
        gaps.remove(&offset);
        gaps.extend((gap > size).then(|| (offset + size, gap - size)));
        live.push(Reverse((death, offset, size)));
        arena.offsets.insert(buffer, offset);
        arena.bytes = arena.bytes.max(offset + size);
    }
    arena
}

/// Buffers a whole number of pages apart would compete for the same cache sets.
fn padded(bytes: usize) -> usize {
    let aligned = bytes.max(1).next_multiple_of(ALIGNMENT);
    if aligned.is_multiple_of(4096) { aligned + 5 * ALIGNMENT } else { aligned }
}

fn release(gaps: &mut BTreeMap<usize, usize>, offset: usize, size: usize) {
    let end = offset + size + gaps.remove(&(offset + size)).unwrap_or(0);
    let before = gaps.range(..offset).next_back().filter(|(start, gap)| *start + *gap == offset);
    let start = before.map_or(offset, |(&start, _)| start);
    gaps.insert(start, end - start);
}
