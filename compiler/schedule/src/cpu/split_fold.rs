//! Splits a long fold into partial folds that tiles can share out, and a short one that merges them.

use ferrule_kernel::{Index, Symbol};
use itertools::Itertools;

use super::machine::divisor_between;
use super::prepare::Preparer;
use super::vectorize::{Analysis, NoPacking};
use crate::nest::{Fold, Nest, Place, Role, Term, TermKind};

/// A fold that takes less than this is left to one thread.
const LEAST_NANOSECONDS: f64 = 3000.0;
/// What one partial fold should read.
const PART_BYTES: f64 = (128 << 10) as f64;

/// The nests to run in place of `nest`, if it is worth splitting.
pub(super) fn split(nest: &Nest, preparer: &mut Preparer) -> Option<Vec<Nest>> {
    let fold = nest.fold.as_ref().filter(|fold| !fold.is_scan)?;
    let merge = fold.merge.clone()?;
    let id = nest.loops_with(Role::Reduced).next()?;
    let step = part_extent(&Analysis::new(nest, preparer.machine), id, preparer)?;
    let extent = nest.loops[id].extent;
    let (whole_parts, parts) = (extent / step, extent.div_ceil(step));

    let sizes =
        fold.outputs.iter().map(|output| preparer.buffers.bytes(output.buffer)).collect_vec();
    let partials = sizes.iter().map(|bytes| preparer.temporary(parts * bytes)).collect_vec();
    let count = (sizes[0] / nest.terms[fold.initial[0]].element.bytes()) as i64;
    let partial_places = |outputs: &[Place], part: Index| {
        let place = |(output, &buffer): (&Place, _)| Place {
            buffer,
            offset: output.offset.clone() + part.clone() * count,
        };
        outputs.iter().zip(&partials).map(place).collect_vec()
    };
    let partial_nest = |first: usize, parts: usize, length: usize| {
        let mut partial = nest.clone();
        let mut part = Index::default();
        partial.reindex(|loops, space| {
            part = space.add_loop(parts, Role::Parallel) + first as i64;
            let counter = |(other, each): (usize, &crate::nest::Loop)| match other == id {
                true => part.clone() * step as i64 + space.add_loop(length, Role::Reduced),
                false => space.add_loop(each.extent, each.role),
            };
            loops.iter().enumerate().map(counter).collect()
        });
        partial
            .fold
            .iter_mut()
            .for_each(|fold| fold.outputs = partial_places(&fold.outputs, part.clone()));
        partial.vector_loop = nest.vector_loop.and_then(|vector| match vector.cmp(&id) {
            std::cmp::Ordering::Equal if length == 1 => None,
            order => {
                Some(vector + usize::from(parts > 1) - usize::from(order.is_gt() && length == 1))
            }
        });
        partial
    };
    let mut nests = vec![partial_nest(0, whole_parts, step)];
    nests.extend((parts > whole_parts).then(|| partial_nest(whole_parts, 1, extent % step)));

    let mut merging = Nest { terms: nest.terms.clone(), ..Nest::default() };
    let element = merging.add_loop(count as usize, Role::Parallel);
    let part = merging.add_loop(parts, Role::Reduced);
    let outputs = fold
        .outputs
        .iter()
        .map(|output| Place { buffer: output.buffer, offset: element.clone() })
        .collect_vec();
    let loads = partial_places(&outputs, part).into_iter().zip(&fold.initial);
    merging.terms.extend(loads.map(|(place, &id)| Term {
        kind: TermKind::Load { place, guard: None },
        element: nest.terms[id].element,
    }));
    let inputs = (nest.terms.len()..merging.terms.len()).collect();
    merging.fold = Some(Fold { inputs, outputs, combiner: merge, ..fold.clone() });
    merging.tidy(|id| id);
    merging.vector_loop = Analysis::new(&merging, preparer.machine).best_vector_loop(&NoPacking);
    nests.push(merging);
    Some(nests)
}

/// How many points of loop `id` each part should take.
fn part_extent(analysis: &Analysis, id: usize, preparer: &Preparer) -> Option<usize> {
    let (nest, machine) = (analysis.nest, analysis.machine);
    let nanoseconds =
        analysis.instructions(nest.vector_loop, preparer) / super::Machine::THROUGHPUT;
    let bytes = |access: crate::nest::Access| {
        (nest.points_of(analysis.loops_of(access)) * access.element.bytes() as f64)
            .min(preparer.buffers.bytes(access.place.buffer) as f64)
    };
    let read: f64 = analysis.loads().map(bytes).sum();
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
