//! Does one operation on the tiles that a device holds.

use std::sync::Arc;

use ferrule_program::{HostCall, Routine};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Directive;
use super::mesh::Axes;
use super::reshard::{Local, Tile};
use super::rule::{Rule, identity};
use super::sharding::Sharding;
use super::split::{Context, Splitter, is_made_on_demand};
use crate::{
    Builder, Comparison, ElementType, Elementwise, Graph, Node, Op, Region, TensorType, Value,
    Values,
};

impl Splitter<'_, '_> {
    /// Does an operation with its factors cut as `assigned`.
    pub fn apply(&mut self, node: &Node, rule: &Rule, assigned: &[Axes]) -> Vec<Tile> {
        if let Some(tiles) = self.add_parts(node) {
            return tiles;
        }
        self.report_gathering(node, rule);
        let shardings = (0..rule.tensors.len()).map(|t| rule.sharding(t, assigned)).collect_vec();
        let (inputs, outputs) = shardings.split_at(rule.operand_count);
        let (partial, types) = (rule.partial(assigned), self.tile_types(node, outputs));
        if !partial.is_empty() {
            return self.in_parts(node, (inputs, &outputs[0]), &types, partial);
        }
        let operands = self.fetch_all(&node.operands, inputs);
        let values = self.on_tiles(node, operands, &shardings, &types);
        let tile =
            |(value, sharding): (Value, &Sharding)| Tile { value, sharding: sharding.clone() };
        values.into_iter().zip(outputs).map(tile).collect()
    }

    fn on_tiles(
        &mut self,
        node: &Node,
        mut operands: Values,
        shardings: &[Sharding],
        types: &[TensorType],
    ) -> Values {
        let Local { b, device, mesh } = &mut self.local;
        match &node.op {
            &Op::Iota(axis) if !shardings[0].0[axis].is_empty() => {
                let within = b.add_one(Op::Iota(axis), &[], types[0].clone());
                let start =
                    self.local.tile_start(&shardings[0].0[axis], types[0].shape[axis], &types[0]);
                [self.local.b.binary(Elementwise::Add, within, start)][..].into()
            }
            &Op::Scan { axis, reverse, combine } if !shardings[0].0[axis].is_empty() => {
                let scanned = b.add(node.op.clone(), &operands, types)[0];
                [self.local.carry_scan(scanned, &shardings[0].0[axis], (axis, reverse, combine))][..].into()
            }
            Op::Scatter { addressing, .. } => {
                let (count, target) = (types.len(), operands[0]);
                let shardings = [&shardings[0], &shardings[count]];
                self.local.shift_starts(addressing, &mut operands[2 * count..], target, shardings);
                self.local.b.add(node.op.clone(), &operands, types)
            }
            Op::Spmd { directive: Directive::DeviceNumber, .. } => [*device][..].into(),
            Op::Spmd { directive: Directive::AllReduce(groups), region: Some(combiner) } => {
                b.all_reduce(&operands, groups, combiner)
            }
            Op::Host { call: call @ HostCall::Collective(_), .. } => {
                b.host(call.clone(), false, &operands, types)
            }
            Op::Host { .. } | Op::Routine(Routine::Nonce) => {
                self.on_one_device(&node.op, &operands, types)
            }
            Op::Routine(routine) => {
                let batch = routine.batch() / mesh.size(&shardings[0].axes());
                b.add(Op::Routine(routine.with_batch(batch)), &operands, types)
            }
            op => b.add(op.clone(), &operands, types),
        }
    }

    /// Does an operation whose devices each make a part of every element, and combines the parts.
    fn in_parts(
        &mut self,
        node: &Node,
        (inputs, output): (&[Sharding], &Sharding),
        types: &[TensorType],
        partial: Axes,
    ) -> Vec<Tile> {
        let (element, wanted) = (types[0].element, self.context.chosen(node.results[0]));
        let complete = |this: &mut Self, parts: Values, combiner: &Region| {
            this.local.complete((parts, output.clone()), partial.clone(), combiner, wanted)
        };
        match &node.op {
            Op::Gather(addressing) => {
                let operands = self.fetch_all(&node.operands, inputs);
                let own =
                    self.local.gather_own(addressing, &operands, &types[0], [&inputs[0], output]);
                let or = Graph::combiner(Elementwise::Or, self.local.b.element(own));
                let mut tiles = complete(self, [own][..].into(), &or);
                tiles[0].value = self.local.b.bitcast(tiles[0].value, element);
                tiles
            }
            Op::Scatter { combiner: Some(combiner), .. } => {
                let op = combiner.as_monoid().expect("the rule asks for a monoid");
                let identity = identity(op, element).expect("the rule asks for one");
                let mut operands = self.fetch_all(&node.operands[1..], &inputs[1..]);
                operands.insert(0, self.local.b.splat(element, identity, &types[0].shape));
                let parts = self.on_tiles(node, operands, inputs, types);
                let mut tiles = complete(self, parts, combiner);
                if self.context.graph.splat_bits(node.operands[0]) != Some(identity) {
                    let target = self.fetch(node.operands[0], &tiles[0].sharding);
                    tiles[0].value = self.local.b.binary(op, target, tiles[0].value);
                }
                tiles
            }
            op => {
                let operands = self.fetch_all(&node.operands, inputs);
                let parts = self.local.b.add(op.clone(), &operands, types);
                match op.regions().first().filter(|r| r.as_monoid() != Some(Elementwise::Add)) {
                    Some(combiner) => complete(self, parts, combiner),
                    None => {
                        let part = Tile { value: parts[0], sharding: output.clone() };
                        self.sum(node.results[0], part, partial)
                    }
                }
            }
        }
    }

    fn sum(&mut self, value: Value, part: Tile, partial: Axes) -> Vec<Tile> {
        if self.use_counts[value.index()] == 1 {
            self.summands.insert(value, (part.clone(), partial.clone()));
        }
        let add = Graph::combiner(Elementwise::Add, self.local.b.element(part.value));
        let parts = ([part.value][..].into(), part.sharding);
        self.local.complete(parts, partial, &add, self.context.chosen(value))
    }

    /// Adds two sums while they are still in parts. That leaves their own collectives unused.
    fn add_parts(&mut self, node: &Node) -> Option<Vec<Tile>> {
        let (Op::Elementwise(Elementwise::Add), [x, y]) = (&node.op, &node.operands[..]) else {
            return None;
        };
        let ((x, partial), (y, other)) = (self.summands.remove(x)?, self.summands.remove(y)?);
        (x.sharding == y.sharding && partial == other).then(|| {
            let value = self.local.b.binary(Elementwise::Add, x.value, y.value);
            self.sum(node.results[0], Tile { value, ..x }, partial)
        })
    }

    /// Does an operation once among the devices that hold the same values, and tells the others.
    fn on_one_device(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Values {
        let Local { b, mesh, device } = &mut self.local;
        let places = mesh.positions(self.context.manual);
        let mut firsts = FxHashMap::default();
        let leaders =
            places.iter().zip(0..).map(|(place, device)| *firsts.entry(place).or_insert(device));
        let leaders: Vec<u32> = leaders.collect();
        let branch = |leads: bool| {
            let mut inner = Builder::new(b.types(operands));
            let results = match leads {
                true => inner.add(op.clone(), &inner.parameters().collect_vec(), types),
                false => types.iter().map(|ty| inner.splat(ty.element, 0, &ty.shape)).collect(),
            };
            Arc::new(inner.finish(&results))
        };
        let branches = Op::Case([false, true].map(branch).into());
        let leads = leaders.iter().zip(0..).map(|(&leader, own)| u32::from(leader == own));
        let leads = b.by_device(*device, &leads.collect_vec());
        let results = b.add(branches, &[&[leads], operands].concat(), types);
        results.into_iter().map(|result| b.permute(result, &leaders)).collect()
    }

    fn report_gathering(&self, node: &Node, rule: &Rule) {
        let Context { graph, mesh, .. } = self.context;
        for (index, &operand) in node.operands.iter().enumerate() {
            let first = self.tiles[operand.index()].first().map(|tile| &tile.sharding);
            let is_remade = graph.definition(operand).is_some_and(|n| is_made_on_demand(graph, n));
            let held = first.filter(|_| !is_remade).unwrap_or(self.context.chosen(operand));
            for (axis, axes) in held.0.iter().enumerate() {
                if rule.needs_gathering(mesh, index, axis, axes) {
                    let (op, ty) = (node.op.name(), graph.ty(operand));
                    tracing::warn!("sharding fallback: {op} gathers axis {axis} of {ty}");
                }
            }
        }
    }
}

impl Local<'_> {
    /// Continues each device's scan from the totals of the tiles that come before it.
    fn carry_scan(
        &mut self,
        scanned: Value,
        axes: &Axes,
        (axis, reverse, op): (usize, bool, Elementwise),
    ) -> Value {
        let (element, b) = (self.b.element(scanned), &mut *self.b);
        let (shape, identity) =
            (b.dims(scanned), identity(op, element).expect("the rule asks for one"));
        let total = b.slice(scanned, axis, if reverse { 0 } else { shape[axis] - 1 }, 1);
        let totals = b.stack_members(total, &self.mesh.groups(axes));
        let places = TensorType::new(ElementType::I32, self.b.shape(totals));
        let own = self.tile_start(axes, 1, &places);
        let b = &mut *self.b;
        let place = b.iota(places.element, 0, &places.shape);
        let is_before =
            b.compare(if reverse { Comparison::Gt } else { Comparison::Lt }, place, own);
        let [nothing, initial] = [&places.shape[..], &[]].map(|s| b.splat(element, identity, s));
        let earlier = b.select(is_before, totals, nothing);
        let carry = b.reduce(&[earlier], &[initial], &[0], Graph::combiner(op, element))[0];
        let carry = b.broadcast(carry, &(0..shape.len()).collect_vec(), &shape);
        b.binary(op, carry, scanned)
    }
}
