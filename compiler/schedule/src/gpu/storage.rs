//! Where a kernel keeps its buffers: in registers, in shared memory or in the device's.

use ferrule_graph::ElementType;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::group::Group;
use crate::nest::Nest;
use crate::registers::{nests, registers};
use crate::task::{Buffer, Buffers};

/// What a value takes in shared memory.
pub fn shared_width(element: ElementType) -> usize {
    element.bytes().max(4)
}

/// The shared memory for each invocation through which a fold's teams merge.
pub fn staging_bytes(nest: &Nest) -> usize {
    let merged = nest.fold.iter().filter(|fold| fold.merge.is_some());
    merged.flat_map(|fold| &fold.initial).map(|&id| shared_width(nest.terms[id].element)).sum()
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

        let element = uses[0].1.element;
        let bytes = shared_length(group, buffers.bytes(buffer), element) * shared_width(element);
        if is_private[buffer.0] && suits && bytes <= spare && kept.insert(buffer) {
            spare -= bytes;
        }
    }
    group.body.for_each_use(&mut |buffer, _| is_private[buffer.0] &= kept.contains(&buffer));
}
