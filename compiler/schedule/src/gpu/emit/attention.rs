//! Writes attention. An invocation holds the same queries' scores and sums, so it rescales in
//! registers.

use ferrule_graph::{ElementType, Elementwise, Graph};
use ferrule_kernel::{Index, Predicate, Scalar, Value};
use itertools::Itertools;

use super::Emitter;

use super::points::Points;
use super::product::Share;
use super::tiles::Units;
use crate::elementwise;
use crate::emit::TermEmitter;
use crate::gpu::attention::{KEYS, TEAM, mixing, queries};
use crate::gpu::layout::{Layout, points};
use crate::gpu::product::{PADDING_BYTES, Product, Tile};
use crate::nest::{Dependence, Nest, TermKind};

/// The steps of the scores' product that are staged at once.
const DEPTH: usize = 16;

impl Emitter<'_> {
    pub(super) fn attention(&mut self, scores: &Nest, sums: &Nest) {
        let scoring =
            Product::of(scores, &Dependence::new(scores)).expect("it was scheduled as one");
        let (mixing, _) = mixing(sums, scores.stores[0].place.buffer).expect("so was this");
        let features = points(sums, &mixing.sides[1].loops);
        let rows = queries(features);
        let tiles =
            [KEYS, features.next_power_of_two().max(2 * TEAM)].map(|columns| Tile([rows, columns]));
        let counts = [self.invocations / TEAM, TEAM];
        let [scoring_units, mixing_units] = self.attention_units([scores, sums], tiles);
        let place = self.workgroup.unravel(&mixing.grid(sums, tiles[1])[..2]);
        let corner = [place[1].clone() * rows as i64, 0.into()];
        let through = (scoring_units.is_some() || mixing_units.is_some()).then(|| {
            self.b.shared_array(
                Scalar::F32,
                rows * Units::sum_stride(Tile([rows, tiles[1].0[1].max(KEYS)])),
            )
        });

        let mut first = Points::new(self, scores).share(
            &scoring,
            tiles[0],
            counts,
            DEPTH,
            scoring_units,
            corner.clone(),
        );
        let mut this = Points::new(self, sums);
        let second = this.share(&mixing, tiles[1], counts, KEYS, mixing_units, corner);
        this.go_to(&mixing.batch, &place[0], 1);
        let [held, width] = second.held();
        let [lowest, zero] =
            [f64::NEG_INFINITY, 0.0].map(|x| this.b().float(Scalar::F32.lanes(1), x));
        let start = [vec![lowest; held], vec![zero; held + held * width]].concat();
        let blocks = points(sums, &mixing.depth).div_ceil(KEYS);
        let mut state = this.strided(&0.into(), [1, blocks], start, |this, block, mut state| {
            let values = this.fetch(&second, 1..2, &block);
            let mut scorer = Points::new(this.kernel, scores);
            scorer.go_to(&scoring.batch, &place[0], 1);
            first.corner[1] = block.clone() * KEYS as i64;
            let totals = scorer.rounds(&first);
            let totals = scorer.in_registers(&first, totals, through);
            let mut scales = Vec::new();
            for (row, totals) in totals.chunks(KEYS / TEAM).enumerate() {
                let logits = scorer.logits(&first, row, totals);
                let [maximum, sum] =
                    state.get_disjoint_mut([row, held + row]).expect("they differ");
                let (scale, weights) = scorer.weigh(&logits, maximum, sum);
                scorer.stage_weights([&first, &second], row, &weights);
                scales.push(scale);
            }
            this.stage(&second, 1..2, &block, &values);
            this.b().barrier();
            let zeros = this.zero_sums(&second);
            let added = this.multiply(&second, zeros);
            let added = this.in_registers(&second, added, through);
            for (at, (sum, added)) in state[2 * held..].iter_mut().zip(added).enumerate() {
                *sum = this.b().multiply_add(*sum, scales[at / width], added);
            }
            state
        });
        let mut totals = state.split_off(2 * held);
        for (totals, &own) in totals.chunks_mut(width).zip(&state[held..]) {
            let sum = this.across_row(Elementwise::Add, own);
            totals
                .iter_mut()
                .for_each(|total| *total = this.apply(Elementwise::Div, &[*total, sum]));
        }
        this.finish_registers(&second, totals);
    }

    /// The matrix units for each product, if shared memory has room for what they need.
    fn attention_units(&self, nests: [&Nest; 2], tiles: [Tile; 2]) -> [Option<Units>; 2] {
        let units = |at: usize, depth| {
            Units::new(nests[at], tiles[at], depth, self.invocations, self.machine)
        };
        let units = [units(0, DEPTH), units(1, KEYS)];
        let staged = |at: usize, depth| {
            units[at].map_or(tiles[at].staged_bytes(depth, 4), |units| units.staged_bytes)
        };
        let through = tiles[1].0[0] * (4 * tiles[1].0[1].max(KEYS) + PADDING_BYTES);
        let bytes = staged(0, DEPTH) + staged(1, KEYS) + through + 4 * self.invocations;
        units.map(|units| units.filter(|_| bytes <= self.machine.shared_bytes))
    }
}

impl Points<'_, '_> {
    fn apply(&mut self, op: Elementwise, operands: &[Value]) -> Value {
        elementwise::emit(self.b(), op, ElementType::F32, operands)
    }

    fn across_row(&mut self, op: Elementwise, own: Value) -> Value {
        let teams = self.kernel.invocations / TEAM;
        let layout =
            Layout { team: TEAM, teams, is_team_dense: true, result_width: 1, step_width: 1 };
        self.across_team(Some(&Graph::combiner(op, ElementType::F32)), layout, vec![own], None).0[0]
    }

    /// The logits of one of the invocation's queries. Keys past the last get minus infinity.
    fn logits(&mut self, share: &Share, row: usize, totals: &[Value]) -> Vec<Value> {
        let nest = self.nest;
        let total = nest.terms.iter().position(|term| term.kind == TermKind::Total(0));
        let lowest = self.b().float(Scalar::F32.lanes(1), f64::NEG_INFINITY);
        self.unrolled = None;
        let mut logit = |(column, &value): (usize, &Value)| {
            let mut exists = lowest;
            for (side, at) in [row, column].into_iter().enumerate() {
                let loops = &share.product.sides[side].loops;
                let at = share.corner[side].clone() + share.position(side, (at as i64).into());
                exists = self.kernel.within(&at, points(nest, loops));
                let at = self.clamped(&at, points(nest, loops));
                self.go_to(loops, &at, 1);
            }
            let mut instance = self.instances().remove(0);
            total.into_iter().for_each(|id| instance.values[id] = Some(value));
            let logit = self.term(nest.stores[0].value, &mut instance);
            self.b().select(exists, logit, lowest)
        };
        totals.iter().enumerate().map(&mut logit).collect()
    }

    /// Updates a query's maximum and this invocation's part of its sum. Gives the factor for what
    /// was summed before, and the weights.
    fn weigh(
        &mut self,
        logits: &[Value],
        maximum: &mut Value,
        sum: &mut Value,
    ) -> (Value, Vec<Value>) {
        let own = logits.iter().fold(*maximum, |most, &x| self.apply(Elementwise::Max, &[most, x]));
        let before = std::mem::replace(maximum, self.across_row(Elementwise::Max, own));
        let b = self.b();
        let [lowest, zero] = [f64::NEG_INFINITY, 0.0].map(|x| b.float(Scalar::F32.lanes(1), x));
        // While every key so far is masked, every weight is zero.
        let is_masked = b.compare(Predicate::Eq, *maximum, lowest);
        let shift = b.select(is_masked, zero, *maximum);
        let mut weigh = |x| {
            let shifted = self.b().sub(x, shift);
            self.apply(Elementwise::Exp, &[shifted])
        };
        let (scale, weights) = (weigh(before), logits.iter().copied().map(weigh).collect_vec());
        let scaled = self.b().mul(*sum, scale);
        *sum = weights.iter().fold(scaled, |sum, &weight| self.b().add(sum, weight));
        (scale, weights)
    }

    fn stage_weights(&mut self, [first, second]: [&Share; 2], row: usize, weights: &[Value]) {
        let staged = second.staged[0];
        for (column, &weight) in weights.iter().enumerate() {
            let [row, column] =
                [(0, row), (1, column)].map(|(side, at)| first.position(side, (at as i64).into()));
            let index: Index = row * staged.strides[0] as i64 + column * staged.strides[1] as i64;
            let narrow = match staged.scalar {
                Scalar::F32 => weight,
                Scalar::F16 => self.apply(Elementwise::Convert(ElementType::F16), &[weight]),
                _ => self.apply(Elementwise::Convert(ElementType::Bf16), &[weight]),
            };
            let index = self.kernel.word(&index);
            self.b().shared_store(staged.array, index, narrow);
        }
    }
}
