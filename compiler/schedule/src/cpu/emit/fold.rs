//! Writes a fold: accumulators in registers for each unrolled point of the parallel loops.

use ferrule_graph::Elementwise;
use ferrule_kernel::{Op, Value};
use itertools::Itertools;

use super::index;
use super::nest::NestEmitter;
use super::store::PendingStore;
use crate::emit::{Instance, TermEmitter};
use crate::nest::{Fold, Role, TermKind};

impl NestEmitter<'_, '_> {
    fn is_across_lanes(&self) -> bool {
        self.nest.vector_loop.is_some_and(|id| self.nest.loops[id].role == Role::Reduced)
    }

    pub(super) fn fold(&mut self, fold: &Fold) {
        let (lanes, width) = (self.lanes(), fold.inputs.len());
        let results = self.positions(&vec![0; self.spans.len()], |role| role != Role::Reduced);
        let mut first = self.instance(results[0].clone());
        let initial = fold.initial.iter().map(|&id| self.term(id, &mut first)).collect_vec();
        let initial = initial.into_iter().map(|value| self.b().splat(value, lanes)).collect_vec();
        let totals = self.levels(
            &self.order.inner,
            initial.repeat(results.len()),
            &mut |this, mut totals| {
                let mut stores = Vec::new();
                for (result, totals) in results.iter().zip(totals.chunks_mut(width)) {
                    for position in this.positions(result, |role| role == Role::Reduced) {
                        let mut instance = this.instance(position);
                        this.collect_stores(&mut instance, &mut stores);
                        let mut next = this.accumulate(fold, totals, &mut instance);
                        if fold.is_scan {
                            let mut prefixes = next.clone();
                            if this.is_across_lanes() {
                                (prefixes, next) =
                                    this.scan_lanes(fold, initial[0], totals[0], &mut instance);
                            }
                            this.collect_outputs(fold, &prefixes, &mut instance, &mut stores);
                        }
                        totals.copy_from_slice(&next);
                    }
                }
                this.store_all(stores);
                totals
            },
        );
        if !fold.is_scan && !self.finish_together(fold, &results, &totals) {
            self.finish(fold, results, &totals);
        }
    }

    fn accumulate(&mut self, fold: &Fold, totals: &[Value], instance: &mut Instance) -> Vec<Value> {
        let (machine, lanes) = (self.kernel.machine, self.lanes());
        let next = match self.nest.terms[fold.inputs[0]].kind {
            TermKind::Apply(Elementwise::PackedProducts(part), ref words)
                if machine.multiplies_packed(part) && 4 * lanes >= machine.vector_bytes =>
            {
                let (x, y) = (self.term(words[0], instance), self.term(words[1], instance));
                let op = if part.bytes() == 1 { Op::QuadFma } else { Op::PairFma };
                vec![self.b().packed_fma(op, x, y, totals[0])]
            }
            _ => self.fold_point(fold, totals, instance),
        };
        match self.mask().filter(|_| self.is_across_lanes()) {
            Some(mask) => next
                .iter()
                .zip(totals)
                .map(|(&new, &old)| self.b().select(mask, new, old))
                .collect(),
            None => next,
        }
    }

    /// The prefixes of one vector, in logarithmic steps, and the last of them in every lane.
    fn scan_lanes(
        &mut self,
        fold: &Fold,
        identity: Value,
        before: Value,
        instance: &mut Instance,
    ) -> (Vec<Value>, Vec<Value>) {
        let lanes = self.lanes();
        let input = self.term(fold.inputs[0], instance);
        let mut prefixes = vec![self.b().splat(input, lanes)];
        for distance in (0..lanes.ilog2()).map(|round| 1 << round) {
            let earlier = self.b().shuffle(
                identity,
                prefixes[0],
                (0..lanes).map(|lane| lanes + lane - distance),
            );
            prefixes = self.combine(&fold.combiner, &[earlier], &prefixes);
        }
        let last = self.b().shuffle(prefixes[0], prefixes[0], vec![lanes - 1; lanes]);
        (
            self.combine(&fold.combiner, &[before], &prefixes),
            self.combine(&fold.combiner, &[before], &[last]),
        )
    }

    fn collect_outputs(
        &mut self,
        fold: &Fold,
        values: &[Value],
        instance: &mut Instance,
        stores: &mut Vec<PendingStore>,
    ) {
        for ((place, &initial), &value) in fold.outputs.iter().zip(&fold.initial).zip(values) {
            stores.push(self.pending_store(
                place,
                self.nest.terms[initial].element,
                value,
                None,
                instance,
            ));
        }
    }

    /// Reduces the vectors of neighbouring results into the lanes of one, if it can.
    fn finish_together(&mut self, fold: &Fold, results: &[Vec<usize>], totals: &[Value]) -> bool {
        let ([output], Some(merge), count) = (&fold.outputs[..], &fold.merge, results.len()) else {
            return false;
        };
        let runs_along = |id: usize| {
            self.spans[id].count == count && self.dependence.stride(output, id) == Some(1)
        };
        let fits = count.is_power_of_two() && (2..=self.lanes()).contains(&count);
        if !(fits
            && self.is_across_lanes()
            && self.order.blocked.is_none()
            && self.nest.loops_with(Role::Parallel).any(runs_along))
        {
            return false;
        }
        // Each round halves the lanes that each result has.
        let mut vectors = totals.to_vec();
        while vectors.len() > 1 || self.b().ty(vectors[0]).lanes > count {
            let mut halve = |pair: &[Value]| {
                let (x, y) = (pair[0], pair[pair.len() - 1]);
                let lanes = self.b().ty(x).lanes * pair.len() / 2;
                let [even, odd] = [0, 1]
                    .map(|parity| self.b().shuffle(x, y, (0..lanes).map(|lane| 2 * lane + parity)));
                self.combine(merge, &[even], &[odd])[0]
            };
            vectors = vectors.chunks(2).map(&mut halve).collect();
        }
        let (element, mut first) =
            (self.nest.terms[fold.initial[0]].element, self.instance(results[0].clone()));
        self.store_run(output, element, vectors[0], &mut first);
        true
    }

    fn finish(&mut self, fold: &Fold, results: Vec<Vec<usize>>, totals: &[Value]) {
        let merge = fold.merge.as_ref().unwrap_or(&fold.combiner);
        let mut stores = Vec::new();
        for (position, totals) in results.into_iter().zip(totals.chunks(fold.inputs.len())) {
            let mut instance = self.instance(position);
            let mut totals = totals.to_vec();
            while self.is_across_lanes() && self.b().ty(totals[0]).lanes > 1 {
                let half = self.b().ty(totals[0]).lanes / 2;
                let [low, high] = [0, half].map(|from| {
                    totals.iter().map(|&x| self.b().shuffle(x, x, from..from + half)).collect_vec()
                });
                totals = self.combine(merge, &low, &high);
            }
            if let Some(id) = self.order.blocked {
                let start = self.spans[id].start.clone();
                let is_first = index::within(self.b(), &start, 1, 1);
                let stored = fold.outputs.iter().zip(&fold.initial);
                let stored = stored
                    .map(|(place, &id)| {
                        self.load(place, self.nest.terms[id].element, None, &mut instance)
                    })
                    .collect_vec();
                let merged = self.combine(merge, &stored, &totals);
                totals = totals
                    .iter()
                    .zip(merged)
                    .map(|(&own, merged)| self.b().select(is_first, own, merged))
                    .collect();
            }
            self.collect_outputs(fold, &totals, &mut instance, &mut stores);
        }
        self.store_all(stores);
    }
}
