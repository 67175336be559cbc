//! Chooses which folds to split into parts that tiles can share out.

use ferrule_kernel::Symbol;
use itertools::Itertools;

use super::machine::{Machine, divisor_between};
use super::prepare::Preparer;
use super::vectorize::{Analysis, NoPacking};
use crate::nest::{Nest, Role};

/// A fold that takes less than this is left to one thread.
const LEAST_NANOSECONDS: f64 = 3000.0;
/// What one partial fold should read.
const PART_BYTES: f64 = (128 << 10) as f64;

/// The nests to run in place of `nest`, if it is worth splitting.
pub(super) fn split(nest: &Nest, preparer: &mut Preparer) -> Option<Vec<Nest>> {
    let fold = nest.fold.as_ref().filter(|fold| !fold.is_scan)?;
    fold.merge.as_ref()?;
    let id = nest.loops_with(Role::Reduced).next()?;
    let step = part_extent(&Analysis::new(nest, preparer.machine), id, preparer)?;
    let sizes =
        fold.outputs.iter().map(|output| preparer.buffers.bytes(output.buffer)).collect_vec();
    let (mut nests, mut merging) =
        nest.split_fold(id, step, &sizes, |bytes| preparer.temporary(bytes));
    merging.vector_loop = Analysis::new(&merging, preparer.machine).best_vector_loop(&NoPacking);
    nests.push(merging);
    Some(nests)
}

/// How many points of loop `id` each part should take.
fn part_extent(analysis: &Analysis, id: usize, preparer: &Preparer) -> Option<usize> {
    let (nest, machine) = (analysis.nest, analysis.machine);

    let bytes = |access: crate::nest::Access| {
        analysis.bytes(access).min(preparer.buffers.bytes(access.place.buffer) as f64)
    };
    let read: f64 = analysis.loads().map(bytes).sum();
    let computing = analysis.instructions(nest.vector_loop, preparer) / Machine::THROUGHPUT;
    let nanoseconds = computing + read * Machine::NEAR;
    let outputs = &nest.fold.as_ref()?.outputs;
    let written =
        outputs.iter().map(|output| preparer.buffers.bytes(output.buffer)).sum::<usize>() as f64;
    let largest = analysis.loads().max_by(|&a, &b| bytes(a).total_cmp(&bytes(b)));
    let reach = |id| {
        largest.and_then(|load| load.place.offset.stride(Symbol::Loop(id))).map_or(0, i64::abs)
    };
    let is_outermost = nest.loops_with(Role::Parallel).all(|other| reach(other) <= reach(id));
    let results = nest.points_of(nest.loops_with(Role::Parallel).map(|id| 1 << id).sum());
    if nanoseconds < LEAST_NANOSECONDS
        || !(is_outermost || results < 4.0 * machine.concurrency as f64)
    {
        return None;
    }

    let extent = nest.loops[id].extent;
    let granule = if nest.vector_loop == Some(id) { 4 * analysis.register_lanes(id) } else { 1 };
    let wanted = (read / PART_BYTES).max(4.0 * machine.concurrency as f64).min(nanoseconds / 500.0);
    // The partial results must stay small beside what is read.
    let parts = wanted
        .min(read.max(nest.points() / 64.0).min(4.0 * read) / (8.0 * written))
        .min((extent / granule) as f64) as usize;
    if parts < 2 || (parts < machine.concurrency && results >= 1024.0) {
        return None;
    }
    let granules = extent.div_ceil(parts * granule);
    let even = divisor_between(extent / granule, granules.div_ceil(2), granules)
        .filter(|_| extent.is_multiple_of(granule));
    Some(granule * even.unwrap_or(granules)).filter(|&step| {
        step < extent && nest.points() / results / extent as f64 * step as f64 >= 8.0
    })
}
