//! The ways in which each operation can be cut.
//!
//! A *factor* is one loop of an operation, as a letter is in an einsum. It runs along the major end
//! of at most one axis of each tensor, and cutting it cuts all those axes alike. An axis without a
//! factor is needed whole.

use ferrule_program::{Collective, HostCall, Routine};
use num_integer::gcd;
use smallvec::SmallVec;

use super::mesh::{Axes, Axis, AxisSet, Mesh};
use super::sharding::Sharding;
use super::{Directive, indexing};
use crate::{AffineMap, ElementType, Elementwise, Graph, Node, Op, Padding, Region, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Each tile of the results comes from tiles of the operands.
    Parallel,
    /// The results lack it, so each device has a part of every element.
    Combined,
    /// It runs along an axis that is indexed at run time.
    Addressed,
}

#[derive(Clone, Copy)]
pub(super) struct Factor {
    /// The number of tiles must divide this.
    extent: usize,
    pub kind: Kind,
}

/// The factor along each axis of a tensor.
pub(super) type Factors = SmallVec<[Option<usize>; 4]>;

/// Where two factors want one mesh axis, the first gets it. That favours the leading axes of a
/// result, which is where programs put their batches.
pub(super) struct Rule {
    pub factors: SmallVec<[Factor; 6]>,
    /// For the operands, then for the results.
    pub tensors: Vec<Factors>,
    pub operand_count: usize,
}

impl Rule {
    /// For tensors of one shape that are all cut alike.
    pub fn alike(shape: &[usize], operand_count: usize, result_count: usize) -> Self {
        let factor = |&extent| Factor { extent, kind: Kind::Parallel };
        let tensors = vec![(0..shape.len()).map(Some).collect(); operand_count + result_count];
        Self { factors: shape.iter().map(factor).collect(), tensors, operand_count }
    }

    /// For any node but a loop, a branch or a manual region.
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let values = node.operands.iter().chain(&node.results);
        let tensors = values.map(|&value| Factors::from_elem(None, graph.ty(value).rank()));
        let (operand_count, count) =
            (node.operands.len(), node.operands.len() + node.results.len());
        let mut rule = Self { factors: SmallVec::new(), tensors: tensors.collect(), operand_count };
        let shape = node.results.first().map_or(&[][..], |&result| graph.shape(result));
        let mut in_step = |tensors: &[usize], is_free: &dyn Fn(usize) -> bool| {
            for axis in (0..shape.len()).filter(|&axis| is_free(axis)) {
                rule.add(Kind::Parallel, shape[axis], tensors.iter().map(|&t| (t, axis)));
            }
        };
        let all: Vec<usize> = (0..count).collect();
        match &node.op {
            Op::Elementwise(_)
            | Op::Iota(_)
            | Op::Spmd { directive: Directive::Constrain(_) | Directive::AllReduce(_), .. }
            | Op::Host { call: HostCall::Collective(Collective::Permute(_)), .. } => {
                in_step(&all, &|_| true);
            }
            &Op::Concatenate(along) => in_step(&all, &|axis| axis != along),
            &Op::Scan { axis: along, combine, .. } => {
                let has_identity = identity(combine, graph.ty(node.results[0]).element).is_some();
                in_step(&all, &|axis| axis != along || has_identity);
            }
            Op::Host { call: HostCall::Collective(Collective::AllToAll(_)), .. } => {
                in_step(&all, &|axis| axis > 0);
            }
            Op::Host { call: HostCall::Collective(Collective::AllGather(_)), .. } => {
                for (axis, &extent) in shape.iter().enumerate().skip(1) {
                    rule.add(Kind::Parallel, extent, [(0, axis - 1), (1, axis)]);
                }
            }
            Op::Pad(padding) => in_step(&[0, 2], &|axis| padding[axis] == Padding::default()),
            Op::View(map) => {
                for axis in 0..shape.len() {
                    if let Some(viewed) =
                        viewed_axis(map, axis, shape, graph.shape(node.operands[0]))
                    {
                        let places =
                            viewed.map(|viewed| (0, viewed)).into_iter().chain([(1, axis)]);
                        rule.add(Kind::Parallel, shape[axis], places);
                    }
                }
            }
            Op::Reshape => rule.reshape(graph.shape(node.operands[0]), shape),
            Op::Reduce { axes, combiner } => rule.reduce(graph, node, axes, combiner),
            Op::Dot(contraction) => {
                let [lhs, rhs] = [0, 1].map(|side| graph.shape(node.operands[side]));
                let element = graph.ty(node.results[0]).element;
                // Parts that are rounded to so few bits no longer add up.
                let has_parts = !element.is_float() || element.bits() >= 16;
                for (name, &extent) in contraction.extents(lhs, rhs).iter().enumerate() {
                    let sides = [&contraction.lhs, &contraction.rhs].into_iter().enumerate();
                    let places = sides.filter_map(|(side, loops)| {
                        Some((side, loops.iter().position(|&l| l == name)?))
                    });
                    if name < shape.len() {
                        rule.add(Kind::Parallel, extent, places.chain([(2, name)]));
                    } else if has_parts {
                        rule.add(Kind::Combined, extent, places);
                    }
                }
            }
            Op::Gather(addressing) => indexing::gather_rule(&mut rule, graph, node, addressing),
            Op::Scatter { addressing, combiner } => {
                indexing::scatter_rule(&mut rule, graph, node, addressing, combiner.as_ref());
            }
            Op::Routine(routine) => rule.routine(graph, node, routine),
            _ => {}
        }
        rule
    }

    /// `places` are pairs of a tensor and one of its axes.
    pub fn add(
        &mut self,
        kind: Kind,
        extent: usize,
        places: impl IntoIterator<Item = (usize, usize)>,
    ) {
        for (tensor, axis) in places {
            self.tensors[tensor][axis] = Some(self.factors.len());
        }
        self.factors.push(Factor { extent, kind });
    }

    /// Two axes that begin at the same place in row-major order share their major ends.
    fn reshape(&mut self, from: &[usize], to: &[usize]) {
        let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
        for axis in (0..to.len()).filter(|&axis| to[axis] > 1) {
            let begins_alike = |&i: &usize| from[i] > 1 && before(from, i) == before(to, axis);
            if let Some(source) = (0..from.len()).find(begins_alike) {
                self.add(Kind::Parallel, gcd(from[source], to[axis]), [(0, source), (1, axis)]);
            }
        }
    }

    fn reduce(&mut self, graph: &Graph, node: &Node, axes: &[usize], combiner: &Region) {
        let (count, shape) = (node.results.len(), graph.shape(node.operands[0]));
        let inputs = |axis| (0..count).map(move |input| (input, axis));
        for (place, axis) in (0..shape.len()).filter(|axis| !axes.contains(axis)).enumerate() {
            let results = (2 * count..3 * count).map(|result| (result, place));
            self.add(Kind::Parallel, shape[axis], inputs(axis).chain(results));
        }
        // Every device starts from the initial value. StableHLO allows that of any reduction, but
        // the builder promises more of a monoid.
        let initial: Value = node.operands[count];
        let is_neutral = combiner.as_monoid().is_none_or(|op| {
            let identity = identity(op, graph.ty(initial).element);
            identity.is_some() && identity == graph.splat_bits(initial)
        });
        // Parts are combined in their order, which is row-major only along the first axis.
        let most = if combiner.as_monoid().is_some() { axes.len() } else { 1 };
        for &axis in axes.iter().filter(|&&axis| is_neutral && shape[axis] > 1).take(most) {
            self.add(Kind::Combined, shape[axis], inputs(axis));
        }
    }

    /// The leading axes that make up the batch, for as long as every tensor has them.
    fn routine(&mut self, graph: &Graph, node: &Node, routine: &Routine) {
        let shapes = || node.operands.iter().chain(&node.results).map(|&value| graph.shape(value));
        let mut rest = routine.batch();
        for (axis, &extent) in graph.shape(node.results[0]).iter().enumerate() {
            if !rest.is_multiple_of(extent)
                || shapes().any(|shape| shape.get(axis) != Some(&extent))
            {
                break;
            }
            rest /= extent;
            self.add(Kind::Parallel, extent, (0..self.tensors.len()).map(|tensor| (tensor, axis)));
        }
    }

    /// The mesh axes that cut each factor, so that the tensors stay much as they lie.
    pub fn assign(&self, mesh: &Mesh, shardings: &[&Sharding]) -> Vec<Axes> {
        let mut excluded: AxisSet = 0;
        let mut assigned = vec![Axes::new(); self.factors.len()];
        let along = |tensor: usize, factor: usize| {
            let axis = self.tensors[tensor].iter().position(|&f| f == Some(factor))?;
            Some(mesh.dividing(&shardings[tensor].0[axis], self.factors[factor].extent))
        };
        let mut extend = |factor: usize, axes: &[Axis]| {
            let axes = axes.strip_prefix(&assigned[factor][..]).unwrap_or(&[]);
            for &axis in axes {
                if excluded >> axis & 1 == 1 {
                    break;
                }
                excluded |= mesh.excluded_by(&[axis]);
                assigned[factor].push(axis);
            }
        };
        let of_kind = |kind| (0..self.factors.len()).filter(move |&f| self.factors[f].kind == kind);
        // Combining parts afterwards beats moving operands that already agree.
        for factor in of_kind(Kind::Combined) {
            let offers = (0..self.operand_count).filter_map(|operand| along(operand, factor));
            let agreed =
                offers.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
            extend(factor, agreed.unwrap_or(&[]));
        }
        for tensors in [self.operand_count..self.tensors.len(), 0..self.operand_count] {
            for factor in
                [Kind::Parallel, Kind::Combined, Kind::Addressed].map(of_kind).into_iter().flatten()
            {
                let offers = tensors.clone().filter_map(|tensor| along(tensor, factor));
                offers.for_each(|axes| extend(factor, axes));
            }
        }
        assigned
    }

    /// How one of the tensors lies when the factors are cut as `assigned`.
    pub fn sharding(&self, tensor: usize, assigned: &[Axes]) -> Sharding {
        let axes = |factor: &Option<usize>| factor.map_or_else(Axes::new, |f| assigned[f].clone());
        Sharding(self.tensors[tensor].iter().map(axes).collect())
    }

    /// The mesh axes along which the results are in parts.
    pub fn partial(&self, assigned: &[Axes]) -> Axes {
        let results = &self.tensors[self.operand_count..];
        let is_lacking = |&factor: &usize| !results.iter().flatten().any(|&f| f == Some(factor));
        (0..assigned.len()).filter(is_lacking).flat_map(|factor| assigned[factor].clone()).collect()
    }

    /// Whether the rule lacks a way to leave an operand's axis cut as it is.
    pub fn needs_gathering(&self, mesh: &Mesh, operand: usize, axis: usize, axes: &Axes) -> bool {
        let extent = self.tensors[operand][axis].map_or(1, |factor| self.factors[factor].extent);
        !extent.is_multiple_of(mesh.size(axes))
    }
}

/// Whether `axis` of a view can be cut with the map unchanged, and which axis of the viewed tensor,
/// if any, is cut with it: each step along the one must stay in its own block of the other.
pub(super) fn viewed_axis(
    map: &AffineMap,
    axis: usize,
    shape: &[usize],
    viewed: &[usize],
) -> Option<Option<usize>> {
    let mut users = (0..viewed.len()).filter(|&i| map.0[i].terms.iter().any(|term| term.0 == axis));
    let (Some(user), None) = (users.next(), users.next()) else {
        return (!map.uses(axis)).then_some(None);
    };
    let mut within = map.0[user].clone();
    let at = within.terms.iter().position(|term| term.0 == axis)?;
    let block = within.terms.remove(at).1;
    let (low, high) = within.range(shape);
    (block * shape[axis] as i64 == viewed[user] as i64 && 0 <= low && high < block)
        .then_some(Some(user))
}

/// The bits of the value that an operation ignores, if it has one.
pub(super) fn identity(op: Elementwise, element: ElementType) -> Option<u128> {
    op.identity(element).or((op == Elementwise::Add && element.is_complex()).then_some(0))
}
