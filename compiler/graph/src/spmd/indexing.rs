//! Cuts gathers and scatters.

use std::iter::once;

use super::mesh::Axes;
use super::reshard::Local;
use super::rule::{Kind, Rule, identity, viewed_axis};
use super::sharding::Sharding;
use crate::{
    Addressing, Comparison, ElementType, Elementwise, Graph, Node, Region, TensorType, Value,
};

/// A type that holds an element's bits, so that `Or` can pick the one part that is not zero.
pub(super) fn bits_type(element: ElementType) -> Option<ElementType> {
    match element {
        _ if element == ElementType::Bool || element.is_integer() => Some(element),
        _ if element.is_float() && element.bits() >= 8 => element.unsigned_of_same_size(),
        _ => None,
    }
}

/// A gather's or a scatter's addressing, sorted into what can be cut.
struct Access {
    /// Pairs of an axis of the slices and the addressed axis that runs with it, if any.
    in_step: Vec<(usize, Option<usize>)>,
    /// The addressed axes along which a start picks one element.
    picked: Vec<usize>,
}

impl Access {
    fn new(graph: &Graph, addressing: &Addressing, starts: &[Value], tensors: [Value; 2]) -> Self {
        let [addressed, slices] = tensors.map(|tensor| graph.shape(tensor));
        let map = addressing.map.normalized(slices);
        let started = addressing.axes.iter().zip(starts);
        let moves = started.filter(|(_, start)| graph.splat_integer(**start) != Some(0));
        let moving: Vec<usize> = moves.map(|(&axis, _)| axis).collect();
        let in_step = (0..slices.len()).filter_map(|axis| {
            let with = viewed_axis(&map, axis, slices, addressed)?;
            with.is_none_or(|with| !moving.contains(&with)).then_some((axis, with))
        });
        let picked = addressing.axes.iter().copied().filter(|&axis| map.0[axis].terms.is_empty());
        Self { in_step: in_step.collect(), picked: picked.collect() }
    }
}

pub(super) fn gather_rule(rule: &mut Rule, graph: &Graph, node: &Node, addressing: &Addressing) {
    let (table, result) = (node.operands[0], node.results[0]);
    let access = Access::new(graph, addressing, &node.operands[1..], [table, result]);
    for (axis, with) in access.in_step {
        let slices = (1..=node.operands.len()).map(|tensor| (tensor, axis));
        rule.add(Kind::Parallel, graph.shape(result)[axis], slices.chain(with.map(|a| (0, a))));
    }
    for axis in access.picked.into_iter().filter(|_| bits_type(graph.ty(table).element).is_some()) {
        rule.add(Kind::Addressed, graph.shape(table)[axis], once((0, axis)));
    }
}

pub(super) fn scatter_rule(
    rule: &mut Rule,
    graph: &Graph,
    node: &Node,
    addressing: &Addressing,
    combiner: Option<&Region>,
) {
    let (count, operands) = (node.results.len(), node.operands.len());
    let (target, updates) = (node.operands[0], node.operands[count]);
    let access = Access::new(graph, addressing, &node.operands[2 * count..], [target, updates]);
    let targets = |axis| (0..count).chain(operands..operands + count).map(move |t| (t, axis));
    let monoid = combiner.and_then(|combiner| combiner.as_monoid());
    let has_parts = monoid.and_then(|op| identity(op, graph.ty(target).element)).is_some();
    for (axis, with) in access.in_step {
        let (extent, slices) = (graph.shape(updates)[axis], (count..operands).map(|t| (t, axis)));
        match with {
            Some(with) => rule.add(Kind::Parallel, extent, slices.chain(targets(with))),
            None if has_parts => rule.add(Kind::Combined, extent, slices),
            None => {}
        }
    }
    for axis in access.picked {
        rule.add(Kind::Addressed, graph.shape(target)[axis], targets(axis));
    }
}

impl Local<'_> {
    /// The addressed axes that are cut although they have starts, with their starts' positions.
    fn picked_axes<'s>(
        &self,
        addressing: &Addressing,
        sharding: &'s Sharding,
        slices: &Sharding,
    ) -> Vec<(usize, usize, &'s Axes)> {
        let started = addressing.axes.iter().enumerate().map(|(at, &a)| (at, a, &sharding.0[a]));
        started.filter(|(.., axes)| !axes.is_empty() && !slices.0.contains(axes)).collect()
    }

    fn count_from_tile(&mut self, start: Value, axes: &Axes, extent: usize) -> Value {
        let first = self.tile_start(axes, extent, &self.b.ty(start).clone());
        self.b.binary(Elementwise::Sub, start, first)
    }

    /// Counts a scatter's starts from the device's own tile, so that it drops the others' updates.
    pub fn shift_starts(
        &mut self,
        addressing: &Addressing,
        starts: &mut [Value],
        target: Value,
        [sharding, slices]: [&Sharding; 2],
    ) {
        for (at, axis, axes) in self.picked_axes(addressing, sharding, slices) {
            starts[at] = self.count_from_tile(starts[at], axes, self.b.shape(target)[axis]);
        }
    }

    /// The bits of the elements that lie in the device's own tile, and zeros for the others.
    pub fn gather_own(
        &mut self,
        addressing: &Addressing,
        operands: &[Value],
        ty: &TensorType,
        [sharding, slices]: [&Sharding; 2],
    ) -> Value {
        let (table, mut starts) = (operands[0], operands[1..].to_vec());
        let mut is_own = self.b.splat(ElementType::Bool, 1, &ty.shape);
        for (at, axis, axes) in self.picked_axes(addressing, sharding, slices) {
            let mut whole = self.b.dims(table);
            let (extent, own) = (whole[axis], addressing.start_range(axis, &whole, &ty.shape));
            whole[axis] *= self.mesh.size(axes);
            let clamped = self.clamp(starts[at], addressing.start_range(axis, &whole, &ty.shape));
            starts[at] = self.count_from_tile(clamped, axes, extent);
            let nearest = self.clamp(starts[at], own);
            let is_inside = self.b.compare(Comparison::Eq, starts[at], nearest);
            is_own = self.b.binary(Elementwise::And, is_own, is_inside);
        }
        let bits = bits_type(ty.element).expect("the rule asks for it");
        let gathered = self.b.gather(table, addressing.clone(), &starts, &ty.shape);
        let (gathered, zeros) = (self.b.bitcast(gathered, bits), self.b.splat(bits, 0, &ty.shape));
        self.b.select(is_own, gathered, zeros)
    }

    fn clamp(&mut self, x: Value, (low, high): (i64, i64)) -> Value {
        let [low, high] = [low, high].map(|bound| self.b.integer_like(x, bound.into()));
        let raised = self.b.binary(Elementwise::Max, x, low);
        self.b.binary(Elementwise::Min, raised, high)
    }
}
