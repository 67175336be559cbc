//! Walks a tile's share of a nest.

use ferrule_kernel::{Cast, Index, Value};
use itertools::Itertools;

use super::Emitter;
use super::points::Points;
use crate::elementwise::storage_scalar;
use crate::emit::{TaskEmitter, TermEmitter};
use crate::gpu::layout::{Layout, Shape, result_loops, step_loops};
use crate::nest::{Nest, Role};
use crate::registers::is_uniform;

/// An invocation's place in a layout.
pub(super) struct Seat {
    pub layout: Layout,
    pub team: Index,
    pub member: Index,
}

impl Emitter<'_> {
    pub(super) fn nest(&mut self, nest: &Nest) {
        let mut points = Points::new(self, nest);
        if is_uniform(nest) {
            return points.uniform();
        }
        let shape = Shape::new(nest, &points.dependence);
        let Emitter { invocation, invocations, spec, .. } = &*points.kernel;
        let layout = shape.layout(spec.group.tiling.share(shape.results), *invocations);
        let split = |count: usize| (invocation.div(count as i64), invocation.modulo(count as i64));
        let (high, low) = split(if layout.is_team_dense { layout.team } else { layout.teams });
        let (team, member) = if layout.is_team_dense { (high, low) } else { (low, high) };
        let seat = Seat { layout, team, member };
        match layout.step_width {
            1 => points.unroll(&result_loops(nest), layout.result_width),
            width => points.unroll(&step_loops(nest), width),
        }
        match &nest.fold {
            Some(fold) => points.each_result(&shape, &seat, |points, exists| match fold.is_scan {
                true => points.scan(fold, &seat, exists),
                false => points.fold(fold, &seat, exists),
            }),
            None => points.map(&shape, &seat),
        }
    }
}

impl Points<'_, '_> {
    /// Every invocation updates its own registers, and the first stores the rest.
    fn uniform(&mut self) {
        let (nest, mut instances) = (self.nest, self.instances());
        nest.stores.iter().for_each(|store| self.prepare_store(store, &mut instances[0]));
        let (held, stored): (Vec<_>, Vec<_>) =
            nest.stores.iter().partition(|store| self.kernel.is_register(store.place.buffer));
        for store in held {
            let old = self.kernel.registers[&store.place.buffer];
            let new = self.term(store.value, &mut instances[0]);
            let guard = store.guard.map(|id| self.term(id, &mut instances[0]));
            let b = self.b();
            let new = b.cast(Cast::Unsigned, new, storage_scalar(nest.terms[store.value].element));
            let new = b.cast(Cast::Bits, new, b.ty(old).scalar);
            let new = guard.map_or(new, |guard| b.select(guard, new, old));
            self.kernel.registers.insert(store.place.buffer, new);
        }
        if self.reads_any_of(&stored) {
            self.b().barrier();
        }
        let is_first = self.kernel.within(&self.kernel.invocation.clone(), 1);
        self.when(is_first, &[], |this| {
            this.store_all(&stored, &mut instances);
            Vec::new()
        });
    }

    /// Runs `body` as often in every invocation, telling it whether its team has a result.
    fn each_result(&mut self, shape: &Shape, seat: &Seat, body: impl FnOnce(&mut Self, Value)) {
        let Layout { teams, result_width, .. } = seat.layout;
        let count = self.kernel.spec.group.tiling.share(shape.results) / result_width;
        self.strided(&0.into(), [teams, count], Vec::new(), |this, first, _| {
            let local = first + seat.team.clone();
            let is_in_tile = this.kernel.within(&local, count);
            let local = this.narrowed(&local, count);
            let at = this.kernel.workgroup.clone() * count as i64 + local;
            let is_in_nest = this.go_to_if_there(&result_loops(this.nest), &at, result_width);
            let exists = this.b().and(is_in_tile, is_in_nest);
            body(this, exists);
            Vec::new()
        });
    }

    fn map(&mut self, shape: &Shape, seat: &Seat) {
        let nest = self.nest;
        self.strided(&0.into(), [1, shape.steps], Vec::new(), |this, step, _| {
            this.go_to(&step_loops(nest), &step, 1);
            this.each_result(shape, seat, |this, exists| {
                this.when(exists, &[], |this| {
                    let mut instances = this.instances();
                    match nest.is_atomic {
                        true => (nest.stores.iter().cartesian_product(0..instances.len()))
                            .for_each(|(store, at)| this.update(store, &mut instances[at])),
                        false => this.store_all(&nest.stores.iter().collect_vec(), &mut instances),
                    }
                    Vec::new()
                });
            });
            // The windows of two updates may overlap anywhere.
            if nest.loops_with(Role::Window).next().is_some() {
                this.b().barrier();
            }
            Vec::new()
        });
    }
}
