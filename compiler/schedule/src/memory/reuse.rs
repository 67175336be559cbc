//! Lets a kernel write a result over an operand that it is the last to read.
//!
//! It comes after grouping, so that it costs no buffer its place in scratch memory.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::group::Group;
use crate::nest::{Dependence, Nest};
use crate::task::{Block, Buffer, Buffers, Task, Use};
use crate::tiling::touches;

/// Smaller buffers stay in a cache wherever they are.
const LEAST_BYTES: usize = 64 << 10;

/// The first and the last of a block's own tasks that use a buffer.
type Spans = FxHashMap<Buffer, (usize, usize)>;

pub fn overwrite_dead_operands(block: &mut Block, buffers: &Buffers, is_private: &[bool]) {
    let (mut spans, mut pinned) = (Spans::default(), FxHashSet::default());
    for (time, task) in block.tasks.iter().enumerate() {
        task.for_each_use(&mut |buffer, _| spans.entry(buffer).or_insert((time, time)).1 = time);
    }
    for task in block.all_tasks() {
        if let &Task::Swap(a, b) = task {
            pinned.extend([a, b]);
        }
    }
    let is_free = |buffer: Buffer| {
        !is_private[buffer.0] && !pinned.contains(&buffer) && buffers.bytes(buffer) >= LEAST_BYTES
    };
    // From the end, so that a whole chain can lie in the memory of the result that it leads to.
    let mut hosts = FxHashMap::<Buffer, Buffer>::default();
    for (time, task) in block.tasks.iter().enumerate().rev() {
        let Task::Group(group) = task else { continue };
        let (mut read, mut written) = (Vec::new(), Vec::new());
        task.for_each_use(&mut |buffer, kind| {
            if kind == Use::Read { &mut read } else { &mut written }
                .extend(is_free(buffer).then_some(buffer))
        });
        let is_dying = |old: &Buffer| {
            buffers.is_temporary(*old) && spans[old].1 == time && !written.contains(old)
        };
        let mut dying = read.into_iter().unique().filter(is_dying).collect_vec();
        for new in written
            .iter()
            .copied()
            .unique()
            .filter(|new| spans[new].0 == time && buffers.starts_empty(*new))
        {
            if let Some(at) = dying.iter().position(|&old| may_overwrite(group, old, new, buffers))
            {
                hosts.insert(dying.swap_remove(at), *hosts.get(&new).unwrap_or(&new));
            }
        }
    }
    if !hosts.is_empty() {
        block.rename(&mut |buffer| *hosts.get(&buffer).unwrap_or(&buffer));
    }
}

fn may_overwrite(group: &Group, old: Buffer, new: Buffer, buffers: &Buffers) -> bool {
    let nests = group
        .body
        .tasks
        .iter()
        .map(|task| if let Task::Nest(nest) = task { Some(nest) } else { None });
    let Some(nests) =
        nests.collect::<Option<Vec<&Nest>>>().filter(|_| buffers.bytes(old) == buffers.bytes(new))
    else {
        return false;
    };
    let uses = |nest: &Nest, buffer| nest.accesses().any(|access| access.place.buffer == buffer);
    let last_reader = nests.iter().rposition(|nest| uses(nest, old));
    let Some(writer) = nests.iter().position(|nest| uses(nest, new)) else { return false };
    let is_in_time = last_reader < Some(writer)
        || (last_reader == Some(writer)
            && nests[writer].overwrites_in_step(|buffer| buffer == new, |buffer| buffer == old));
    let keeps_to_its_tile = |nest: &&Nest| {
        let mut own = touches(nest, &Dependence::new(nest), buffers)
            .into_iter()
            .filter(|touch| [old, new].contains(&touch.buffer));
        own.all(|touch| touch.local_rows.is_multiple_of(group.tiling.total_rows()))
    };
    is_in_time
        && nests.iter().filter(|nest| uses(nest, old) || uses(nest, new)).all(keeps_to_its_tile)
}
