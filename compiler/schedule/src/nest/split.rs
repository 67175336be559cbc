//! Splits a long fold into partial folds, and a short one that merges them.

use ferrule_kernel::Index;
use itertools::Itertools;

use super::{Fold, Loop, Nest, Place, Role, Term, TermKind};
use crate::task::Buffer;

impl Nest {
    /// The nest with reduced loop `id` cut into parts of `step` points, which a new first loop
    /// walks: one nest for the whole parts, and one for a short last. Each comes with the number
    /// of its part.
    pub fn in_parts(&self, id: usize, step: usize) -> Vec<(Nest, Index)> {
        let extent = self.loops[id].extent;
        let partial_nest = |first: usize, parts: usize, length: usize| {
            let mut partial = self.clone();
            let mut part = Index::default();
            partial.reindex(|loops, space| {
                part = space.add_loop(parts, Role::Parallel) + first as i64;
                let counter = |(other, each): (usize, &Loop)| match other == id {
                    true => part.clone() * step as i64 + space.add_loop(length, Role::Reduced),
                    false => space.add_loop(each.extent, each.role),
                };
                loops.iter().enumerate().map(counter).collect()
            });
            partial.vector_loop = self.vector_loop.and_then(|vector| match vector.cmp(&id) {
                std::cmp::Ordering::Equal if length == 1 => None,
                order => Some(
                    vector + usize::from(parts > 1) - usize::from(order.is_gt() && length == 1),
                ),
            });
            (partial, part)
        };
        let mut nests = vec![partial_nest(0, extent / step, step)];
        nests.extend(
            (!extent.is_multiple_of(step)).then(|| partial_nest(extent / step, 1, extent % step)),
        );
        nests
    }

    /// The partial folds and the merging one, for a fold with a `merge` whose outputs' buffers
    /// have `sizes`. `temporary` makes a buffer of a size.
    pub fn split_fold(
        &self,
        id: usize,
        step: usize,
        sizes: &[usize],
        mut temporary: impl FnMut(usize) -> Buffer,
    ) -> (Vec<Nest>, Nest) {
        let fold = self.fold.as_ref().expect("only a fold is split");
        let merge = fold.merge.clone().expect("its parts can be merged");
        let parts = self.loops[id].extent.div_ceil(step);
        let partials = sizes.iter().map(|bytes| temporary(parts * bytes)).collect_vec();
        let count = (sizes[0] / self.terms[fold.initial[0]].element.bytes()) as i64;
        let partial_places = |outputs: &[Place], part: Index| {
            let place = |(output, &buffer): (&Place, _)| Place {
                buffer,
                offset: output.offset.clone() + part.clone() * count,
            };
            outputs.iter().zip(&partials).map(place).collect_vec()
        };

        let into_partials = |(mut partial, part): (Nest, Index)| {
            partial
                .fold
                .iter_mut()
                .for_each(|fold| fold.outputs = partial_places(&fold.outputs, part.clone()));
            partial
        };
        let nests = self.in_parts(id, step).into_iter().map(into_partials).collect();

        let mut merging = Nest { terms: self.terms.clone(), ..Nest::default() };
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
            element: self.terms[id].element,
        }));
        let inputs = (self.terms.len()..merging.terms.len()).collect();
        merging.fold = Some(Fold { inputs, outputs, combiner: merge, ..fold.clone() });
        merging.tidy(|id| id);
        (nests, merging)
    }
}
