//! Writes folds and scans: each member of a team takes every so many steps.

use ferrule_kernel::{Index, Value};
use itertools::Itertools;

use super::nest::Seat;
use super::points::Points;
use crate::elementwise::register_scalar;
use crate::emit::{Instance, TermEmitter};
use crate::gpu::layout::{points, set_of, step_loops};
use crate::nest::{Fold, TermKind};

/// The totals of each unrolled result, end to end.
type Totals = Vec<Value>;

impl Points<'_, '_> {
    fn initial(&mut self, fold: &Fold, seat: &Seat, exists: Value) -> Totals {
        let is_common = fold.initial.iter().all(|&id| self.dependence.of_term(id) == 0);
        let exists = if is_common { self.b().boolean(true) } else { exists };
        let zeros = self.zeros(fold, seat.layout.result_width);
        self.when(exists, &zeros, |this| {
            let mut instances = this.instances();
            let pairs = (0..seat.layout.result_width).cartesian_product(&fold.initial);
            pairs.map(|(at, &id)| this.term(id, &mut instances[at])).collect()
        })
    }

    fn zeros(&mut self, fold: &Fold, count: usize) -> Totals {
        let scalars = fold.initial.iter().map(|&id| register_scalar(self.nest.terms[id].element));
        let zeros =
            scalars.collect_vec().into_iter().map(|scalar| self.b().constant(scalar.lanes(1), 0));
        zeros.collect_vec().repeat(count)
    }

    /// The instances, with all that the steps share evaluated once.
    fn hoisted(&mut self, fold: &Fold) -> Vec<Instance> {
        let (steps, mut instances) = (set_of(&step_loops(self.nest)), self.instances());
        let early = self.early.iter().map(|store| store.value);
        let last = fold.inputs.iter().copied().chain(early).max().unwrap_or(0);
        let mut is_late = Vec::new();
        for (id, term) in self.nest.terms[..=last].iter().enumerate() {
            let mut late = matches!(term.kind, TermKind::Total(_));
            term.kind.for_each_operand(|operand| late |= is_late[operand]);
            is_late.push(late);
            if !late && self.dependence.of_term(id) & steps == 0 {
                instances.iter_mut().for_each(|instance| _ = self.term(id, instance));
            }
        }
        instances
    }

    pub(super) fn fold(&mut self, fold: &Fold, seat: &Seat, exists: Value) {
        let (loops, layout) = (step_loops(self.nest), seat.layout);
        let count = points(self.nest, &loops) / layout.step_width;
        let initial = self.initial(fold, seat, exists);
        let has_steps = self.kernel.within(&seat.member, count);
        let takes_part = self.b().and(exists, has_steps);
        let totals = self.when(takes_part, &initial, |this| {
            let instances = this.hoisted(fold);
            let levels = match layout.team {
                1 => loops.chunks(1).collect(),
                _ => vec![&loops[..]],
            };
            this.steps(fold, seat, &levels, &instances, initial.clone())
        });
        let merged = |totals: &[Value]| {
            self.across_team(fold.merge.as_ref(), layout, totals.to_vec(), None).0
        };
        let totals = totals.chunks(fold.inputs.len()).map(merged).collect_vec();
        // The rest of the team may still be reading what the first member overwrites.
        if layout.team > 1 && self.reads_any_of(&self.late) {
            self.b().barrier();
        }
        let is_first = self.kernel.within(&seat.member, 1);
        let stores = self.b().and(exists, is_first);
        self.when(stores, &[], |this| {
            this.unrolled.take_if(|_| layout.step_width > 1);
            this.finish(fold, &totals);
            Vec::new()
        });
    }

    /// Runs a loop for each level, which is one or more of the nest's.
    fn steps(
        &mut self,
        fold: &Fold,
        seat: &Seat,
        levels: &[&[usize]],
        instances: &[Instance],
        mut totals: Totals,
    ) -> Totals {
        let Some((loops, inner)) = levels.split_first() else {
            let mut instances = instances.to_vec();
            for (at, instance) in instances.iter_mut().enumerate() {
                let first = at % seat.layout.result_width * fold.inputs.len();
                let own = &mut totals[first..first + fold.inputs.len()];
                let next = self.fold_point(fold, own, instance);
                own.copy_from_slice(&next);
            }
            self.store_all(&self.early.clone(), &mut instances);
            return totals;
        };
        let width = if inner.is_empty() { seat.layout.step_width } else { 1 };
        let walk = [seat.layout.team, points(self.nest, loops) / width];
        self.strided(&seat.member, walk, totals, |this, at, totals| {
            let at = this.narrowed(&at, walk[1]);
            this.go_to(loops, &at, width);
            this.steps(fold, seat, inner, instances, totals)
        })
    }

    /// Stores the totals of each unrolled result, and all that is computed from them.
    pub(super) fn finish(&mut self, fold: &Fold, totals: &[Vec<Value>]) {
        let mut instances = self.instances();
        for (id, term) in self.nest.terms.iter().enumerate() {
            let TermKind::Total(which) = term.kind else { continue };
            let pairs = instances.iter_mut().zip(totals);
            pairs.for_each(|(instance, totals)| instance.values[id] = Some(totals[which]));
        }
        self.store_all(&self.late.clone(), &mut instances);
        self.store_outputs(fold, totals, &mut instances);
    }

    fn store_outputs(&mut self, fold: &Fold, values: &[Vec<Value>], instances: &mut [Instance]) {
        for (which, (place, &id)) in fold.outputs.iter().zip(&fold.initial).enumerate() {
            let values = values.iter().map(|values| values[which]).collect_vec();
            self.store(place, self.nest.terms[id].element, None, &values, instances);
        }
    }

    /// Takes a team's worth of steps at a time, and carries their total to the next.
    pub(super) fn scan(&mut self, fold: &Fold, seat: &Seat, exists: Value) {
        let (loops, layout, width) = (step_loops(self.nest), seat.layout, fold.inputs.len());
        let count = points(self.nest, &loops) / layout.step_width;
        let initial = self.initial(fold, seat, exists);
        self.strided(&Index::from(0), [layout.team, count], initial, |this, first, carried| {
            let at = first + seat.member.clone();
            let has_steps = this.kernel.within(&at, count);
            let takes_part = this.b().and(exists, has_steps);
            let at = this.narrowed(&at, count);
            this.go_to(&loops, &at, layout.step_width);
            let zeros = this.zeros(fold, layout.result_width * layout.step_width);
            let inputs = this.when(takes_part, &zeros, |this| {
                let mut instances = this.instances();
                let pairs = (0..instances.len()).cartesian_product(&fold.inputs);
                let inputs = pairs.map(|(at, &id)| this.term(id, &mut instances[at])).collect();
                this.store_all(&this.nest.stores.iter().collect_vec(), &mut instances);
                inputs
            });
            let (mut prefixes, mut next) = (Vec::new(), Vec::new());
            for (inputs, before) in
                inputs.chunks(width * layout.step_width).zip(carried.chunks(width))
            {
                let inputs = inputs.chunks(width).map(<[Value]>::to_vec).collect_vec();
                let own =
                    inputs.iter().cloned().reduce(|x, y| this.combine(&fold.combiner, &x, &y));
                let own = own.expect("an invocation takes a step");
                let (total, earlier) =
                    this.across_team(fold.merge.as_ref(), layout, own, Some(before.to_vec()));
                next.extend(this.combine(&fold.combiner, before, &total));
                let mut running = earlier.expect("a prefix was asked for");
                for input in inputs {
                    running = this.combine(&fold.combiner, &running, &input);
                    prefixes.push(running.clone());
                }
            }
            this.when(takes_part, &[], |this| {
                this.store_outputs(fold, &prefixes, &mut this.instances());
                Vec::new()
            });
            next
        });
    }
}
