//! Splits the folds and scans that have too few results to fill a GPU.

use ferrule_graph::{ElementType, Elementwise};
use ferrule_kernel::Index;
use itertools::Itertools;

use super::layout::{points, position, result_loops, step_loops};
use super::profile::Profile;
use super::{Machine, tiling};
use crate::nest::{Fold, Nest, Place, Role, TermKind};
use crate::task::Buffers;

/// A shorter fold takes less time than a second launch.
const LEAST_STEPS: usize = 256;

/// The nests to run in place of a fold.
pub fn split(nest: Nest, buffers: &mut Buffers, machine: Machine) -> Vec<Nest> {
    let steps = step_loops(&nest);
    let fold = nest.fold.as_ref().expect("only a fold is split");
    let longest = steps.iter().rev().copied().max_by_key(|&id| nest.loops[id].extent);
    let Some(id) = longest.filter(|_| fold.merge.is_some() && points(&nest, &steps) >= LEAST_STEPS)
    else {
        return vec![nest];
    };
    let time = |nests: &[Nest], buffers: &Buffers| -> f64 {
        let alone =
            |nest| tiling::best(&[&Profile::of_nest(nest, buffers, machine)], machine).nanoseconds;
        nests.iter().map(alone).sum()
    };
    // A whole fold may yet share a kernel with its neighbours.
    let mut best = (0.75 * time(std::slice::from_ref(&nest), buffers), vec![nest.clone()]);
    let (extent, results) = (nest.loops[id].extent, points(&nest, &result_loops(&nest)));
    let sizes = fold.outputs.iter().map(|output| buffers.bytes(output.buffer)).collect_vec();
    let counts = (1..=12).map(|shift| 1 << shift).filter(|&parts| {
        parts * 16 <= points(&nest, &steps) && parts * results <= machine.units << 14
    });
    for step in counts.map(|parts| part_length(extent, parts)).dedup() {
        if best.0 < 2.0 * Machine::LAUNCH || step == extent {
            continue;
        }
        let nests = if fold.is_scan {
            split_scan(&nest, id, step, buffers)
        } else {
            let (partial, merging) =
                nest.split_fold(id, step, &sizes, |bytes| buffers.temporary(bytes));
            partial.into_iter().chain([merging]).collect()
        };
        best = std::cmp::min_by(best, (time(&nests, buffers), nests), |a, b| a.0.total_cmp(&b.0));
    }
    best.1
}

/// A short last part takes a launch of its own, so a length that divides is preferred.
fn part_length(extent: usize, parts: usize) -> usize {
    let even = extent.div_ceil(parts);
    let near = (even.div_ceil(2)..=(2 * even).min(extent / 2)).take(4096);
    let dividing = near.filter(|&length| extent.is_multiple_of(length));
    let best = dividing.min_by_key(|&length| (!length.is_multiple_of(4), length.abs_diff(even)));
    best.unwrap_or(even.next_multiple_of(if even > 8 { 8 } else { 1 }).min(extent))
}

/// Totals the whole parts, scans the totals, and scans each part from the total before it.
fn split_scan(nest: &Nest, id: usize, step: usize, buffers: &mut Buffers) -> Vec<Nest> {
    let fold = nest.fold.as_ref().expect("a scan is a fold");
    let element = nest.terms[fold.initial[0]].element;
    let (whole, results) = (nest.loops[id].extent / step, points(nest, &result_loops(nest)));
    let [totals, running] = [0; 2].map(|_| buffers.temporary(whole * results * element.bytes()));
    // Each nest of parts has the loop over them first, if there are several.
    let offset = |part_nest: &Nest, part: Index| {
        let loops = result_loops(part_nest);
        let own = &loops[loops.len() - result_loops(nest).len()..];
        part * results as i64 + position(part_nest, own)
    };
    let parts = nest.in_parts(id, step);

    let (mut totalling, part) = parts[0].clone();
    let outputs = vec![Place { buffer: totals, offset: offset(&totalling, part) }];
    totalling.fold = Some(Fold { outputs, is_scan: false, ..fold.clone() });
    totalling.stores.clear();

    let mut scanning = Nest { terms: nest.terms.clone(), ..Nest::default() };
    let result = scanning.add_loop(results, Role::Parallel);
    let at = scanning.add_loop(whole, Role::Reduced) * results as i64 + result;
    let place = Place { buffer: totals, offset: at.clone() };
    let inputs = vec![scanning.push(TermKind::Load { place, guard: None }, element)];
    let outputs = vec![Place { buffer: running, offset: at }];
    scanning.fold = Some(Fold { inputs, outputs, ..fold.clone() });

    let resumed = |(mut resumed, part): (Nest, Index)| {
        let follows =
            resumed.push(TermKind::Within(part.clone() - 1, whole as i64), ElementType::Bool);
        let place = Place { buffer: running, offset: offset(&resumed, part - 1) };
        let before = resumed.push(TermKind::Load { place, guard: Some(follows) }, element);
        let operands = [follows, before, fold.initial[0]][..].into();
        let initial = resumed.push(TermKind::Apply(Elementwise::Select, operands), element);
        resumed.fold.iter_mut().for_each(|fold| fold.initial = vec![initial]);
        resumed
    };
    let mut nests =
        [totalling, scanning].into_iter().chain(parts.into_iter().map(resumed)).collect_vec();
    nests.iter_mut().for_each(|nest| nest.tidy(|id| id));
    nests
}
