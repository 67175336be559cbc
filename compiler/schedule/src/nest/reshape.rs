//! Changes a nest's iteration space without changing what it computes.

use ferrule_kernel::{Atom, Index, Symbol};
use itertools::Itertools;

use super::{Loop, Nest, Role};

/// A loop this short is unrolled, which settles any division of its counter.
const UNROLLED: i64 = 4;

impl Nest {
    /// Gives the nest new loops. `counters` adds them to an empty nest, and gives each old
    /// counter in terms of the new ones.
    pub fn reindex(&mut self, counters: impl FnOnce(&[Loop], &mut Nest) -> Vec<Index>) {
        let mut space = Nest::default();
        let counters = counters(&self.loops, &mut space);
        for index in self.indices_mut() {
            *index = index.substitute(&mut |symbol, _| match symbol {
                Symbol::Loop(id) => Some(counters[id].clone()),
                _ => None,
            });
        }
        self.loops = space.loops;
    }

    /// Replaces one loop by those that `counter` adds.
    pub fn replace_loop(&mut self, id: usize, mut counter: impl FnMut(Loop, &mut Nest) -> Index) {
        self.reindex(|loops, space| {
            let each = |(other, &old): (usize, &Loop)| match other == id {
                true => counter(old, space),
                false => space.add_loop(old.extent, old.role),
            };
            loops.iter().enumerate().map(each).collect()
        });
    }

    /// Splits a loop in two; the inner one, which comes next, has `inner` points.
    pub fn split_loop(&mut self, id: usize, inner: usize) {
        self.replace_loop(id, |Loop { extent, role }, space| {
            space.add_loop(extent / inner, role) * inner as i64 + space.add_loop(inner, role)
        });
    }

    /// Keeps the loops of `order`, in that order; the counters of the others become zero.
    pub fn reorder(&mut self, order: &[usize]) {
        self.vector_loop = order.iter().position(|&id| Some(id) == self.vector_loop);
        self.reindex(|loops, space| {
            let mut counters = vec![Index::default(); loops.len()];
            order
                .iter()
                .for_each(|&id| counters[id] = space.add_loop(loops[id].extent, loops[id].role));
            counters
        });
    }

    /// The same stores from a nest without loops, if it has only parallel ones and no fold.
    pub fn unrolled(&self) -> Nest {
        let mut all = Nest::default();
        for position in
            self.loops.iter().map(|each| 0..each.extent as i64).multi_cartesian_product()
        {
            let mut point = self.clone();
            point.reindex(|_, _| position.into_iter().map(Index::from).collect());
            all.append(point);
        }
        all.tidy(|id| id);
        all
    }

    /// Splits loops where that removes divisions, then merges those that every index walks as one.
    pub fn simplify_loops(&mut self) {
        while let Some(simpler) = self.with_a_useful_split() {
            *self = simpler;
        }
        while let Some((outer, inner)) = self.mergeable_loops() {
            self.reindex(|loops, space| {
                let merged = loops[outer].extent * loops[inner].extent;
                let extent = |id: usize| {
                    if id == outer {
                        1
                    } else if id == inner {
                        merged
                    } else {
                        loops[id].extent
                    }
                };
                (0..loops.len()).map(|id| space.add_loop(extent(id), loops[id].role)).collect()
            });
        }
    }

    fn with_a_useful_split(&self) -> Option<Nest> {
        let divisions = |nest: &Nest| nest.indices().map(Index::divisions).sum::<usize>();
        let mut candidates = Vec::new();
        self.indices().for_each(|index| divided_loops(index, &mut candidates));
        candidates.into_iter().find_map(|(id, inner)| {
            if self.loops[id].role == Role::Reduced && self.fold.as_ref().is_some_and(|f| f.is_scan)
            {
                return None;
            }
            let mut split = self.clone();
            split.split_loop(id, inner as usize);
            (inner <= UNROLLED || divisions(&split) < divisions(self)).then_some(split)
        })
    }

    fn mergeable_loops(&self) -> Option<(usize, usize)> {
        (0..self.loops.len()).find_map(|outer| {
            let inner = self.loops_with(self.loops[outer].role).find(|&id| id > outer)?;
            let extent = self.loops[inner].extent as i64;
            let walks_as_one = |index: &Index| {
                let strides =
                    index.stride(Symbol::Loop(outer)).zip(index.stride(Symbol::Loop(inner)));
                strides.is_some_and(|(outer, inner)| outer == inner * extent)
            };
            self.indices().all(walks_as_one).then_some((outer, inner))
        })
    }
}

/// Collects each loop whose counter is divided, with the period that the division gives it.
fn divided_loops(index: &Index, found: &mut Vec<(usize, i64)>) {
    for (atom, _) in index.terms() {
        let (Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor)) = atom else { continue };
        divided_loops(dividend, found);
        for (atom, coefficient) in dividend.terms() {
            let &Atom::Symbol { symbol: Symbol::Loop(id), extent } = atom else { continue };
            let period = divisor / num_integer::gcd(*divisor, *coefficient);
            if (2..extent).contains(&period)
                && extent % period == 0
                && !found.contains(&(id, period))
            {
                found.push((id, period));
            }
        }
    }
}
