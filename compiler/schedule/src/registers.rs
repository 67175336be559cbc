//! The scalars that a kernel keeps in registers, where each of its threads has its own copy.

use ferrule_graph::ElementType;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::group::Group;
use crate::nest::Nest;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};

/// Whether every thread can run a nest for itself.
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

pub fn nests(block: &Block) -> impl Iterator<Item = &Nest> {
    block.all_tasks().filter_map(|task| if let Task::Nest(nest) = task { Some(nest) } else { None })
}

/// A scalar that a kernel writes, of which each thread holds its own copy.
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
