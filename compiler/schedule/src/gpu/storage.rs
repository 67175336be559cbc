//! Where a kernel keeps its buffers: in registers, in shared memory or in the device's.

use ferrule_graph::ElementType;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::group::Group;
use crate::nest::Nest;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};
use crate::tiling::periodic_rows;

/// Whether every invocation can run a nest for itself.
pub fn is_uniform(nest: &Nest) -> bool {
    nest.loops.is_empty() && nest.fold.is_none()
}

/// The buffers that a nest uses in a way that a register cannot serve.
pub fn needs_memory(nest: &Nest, bytes: impl Fn(Buffer) -> usize) -> impl Iterator<Item = Buffer> {
    let accesses = nest.accesses().filter(move |access| {
        bytes(access.place.buffer) != access.element.bytes()
            || access.load.is_none() && !is_uniform(nest)
    });
    accesses.map(|access| access.place.buffer)
}

/// What a value takes in shared memory.
pub fn shared_width(element: ElementType) -> usize {
    element.bytes().max(4)
}

/// The shared memory for each invocation through which a fold's teams merge.
pub fn staging_bytes(nest: &Nest) -> usize {
    let merged = nest.fold.iter().filter(|fold| fold.merge.is_some());
    merged.flat_map(|fold| &fold.initial).map(|&id| shared_width(nest.terms[id].element)).sum()
}

pub fn nests(block: &Block) -> impl Iterator<Item = &Nest> {
    block.all_tasks().filter_map(|task| if let Task::Nest(nest) = task { Some(nest) } else { None })
}

/// A scalar that a kernel writes, of which each invocation holds its own copy.
#[derive(Clone, Copy)]
pub struct Register {
    pub buffer: Buffer,
    pub element: ElementType,
    /// Whether its value from before the kernel may matter.
    pub is_carried_in: bool,
}

pub fn registers(body: &Block, bytes: impl Fn(Buffer) -> usize) -> Vec<Register> {
    let in_memory: FxHashSet<Buffer> =
        nests(body).flat_map(|nest| needs_memory(nest, &bytes)).collect();
    let (mut seen, mut defined) = (FxHashSet::default(), FxHashSet::default());
    for task in &body.tasks {
        let mut read = FxHashSet::default();
        task.for_each_use(&mut |buffer, kind| read.extend((kind == Use::Read).then_some(buffer)));
        if let Task::Nest(nest) = task {
            let sure = nest.stores.iter().filter(|store| store.guard.is_none());
            let sure = sure.map(|store| store.place.buffer);
            defined.extend(sure.filter(|buffer| !seen.contains(buffer) && !read.contains(buffer)));
        }
        task.for_each_use(&mut |buffer, _| seen.extend([buffer]));
    }
    let written = nests(body).flat_map(Nest::accesses).filter(|access| access.load.is_none());
    let register = |access: crate::nest::Access| Register {
        buffer: access.place.buffer,
        element: access.element,
        is_carried_in: !defined.contains(&access.place.buffer),
    };
    let all = written.map(register).filter(|register| !in_memory.contains(&register.buffer));
    all.unique_by(|register| register.buffer).collect()
}

/// The elements of a shared array, with room for a guarded vector to be read from its start.
pub fn shared_length(group: &Group, bytes: usize, element: ElementType) -> usize {
    (group.tiling.share(bytes) / element.bytes()).max(1).next_multiple_of(8)
}

/// Leaves private only the buffers that are in registers, or that shared memory can hold.
pub fn keep_what_fits(group: &Group, buffers: &Buffers, is_private: &mut [bool]) {
    let Some(launch) = group.launch else { return };
    let registers = registers(&group.body, |buffer| buffers.bytes(buffer));
    let mut kept: FxHashSet<Buffer> = registers.iter().map(|register| register.buffer).collect();
    let accesses = nests(&group.body)
        .flat_map(|nest| nest.accesses().map(move |access| (nest, access)))
        .into_group_map_by(|(_, access)| access.place.buffer);
    let mut spare = launch.spare_bytes;
    for (&buffer, uses) in accesses.iter().sorted_by_key(|each| (buffers.bytes(*each.0), each.0)) {
        let suits = uses.iter().map(|(_, access)| access.element.bytes()).all_equal()
            && uses.iter().any(|(_, access)| access.load.is_none())
            && !uses.iter().any(|(nest, access)| nest.is_atomic && access.load.is_none());
        let whole = buffers.bytes(buffer);
        let is_divided = || {
            group.tiling.tiles() == 1
                || uses.iter().all(|&(nest, access)| periodic_rows(nest, access, whole).0 == whole)
        };
        let element = uses[0].1.element;
        let bytes = shared_length(group, buffers.bytes(buffer), element) * shared_width(element);
        if is_private[buffer.0] && suits && bytes <= spare && is_divided() && kept.insert(buffer) {
            spare -= bytes;
        }
    }
    group.body.for_each_use(&mut |buffer, _| is_private[buffer.0] &= kept.contains(&buffer));
}

/// One workgroup may finish before another starts, so a kernel of several must not update a scalar
/// in place. Has each such kernel write a new buffer, which then takes the old one's place.
pub fn separate_carried_scalars(block: &mut Block, buffers: &mut Buffers) {
    let everywhere = use_counts(block);
    separate(block, buffers, &everywhere);
}

pub fn use_counts(block: &Block) -> FxHashMap<Buffer, usize> {
    let mut counts = FxHashMap::default();
    block.for_each_use(&mut |buffer, _| *counts.entry(buffer).or_default() += 1);
    counts
}

fn separate(block: &mut Block, buffers: &mut Buffers, everywhere: &FxHashMap<Buffer, usize>) {
    for mut task in std::mem::take(&mut block.tasks) {
        let mut after = Vec::new();
        match &mut task {
            Task::Group(Group { tiling, .. }) if tiling.tiles() == 1 => {}
            Task::Group(Group { body, .. }) => {
                let here = use_counts(body);
                for Register { buffer: old, element, is_carried_in } in
                    registers(body, |buffer| buffers.bytes(buffer))
                {
                    let is_temporary = buffers.is_temporary(old);
                    let is_private = is_temporary && here[&old] == everywhere[&old];
                    if !is_carried_in || is_private {
                        continue;
                    }
                    let new = buffers.temporary(element.bytes());
                    body.rename(&mut |buffer| if buffer == old { new } else { buffer });
                    body.tasks.insert(0, Task::Nest(Nest::copy(old, new, element, 1)));
                    after.push(match is_temporary {
                        true => Task::Swap(new, old),
                        false => Task::Copy(Move { from: new, to: old }),
                    });
                }
            }
            _ => {
                task.blocks_mut().into_iter().for_each(|inner| separate(inner, buffers, everywhere))
            }
        }
        block.tasks.push(task);
        block.tasks.extend(after);
    }
}
