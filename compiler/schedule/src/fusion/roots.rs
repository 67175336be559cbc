//! The nests of the operations that always store their results.

use std::sync::Arc;

use ferrule_graph::{
    Addressing, Builder, Comparison, Contraction, Elementwise, Factors, Graph, Node, Op, Region,
    Value,
};
use ferrule_kernel::Index;
use itertools::Itertools;

use super::draft::{Draft, Purpose};
use super::inline::varies_along;
use super::{Fuser, Step, StepId};
use crate::nest::{Fold, Place, Role, Store, TermId, TermKind};

/// How many parts of a concatenation share a nest.
const PARTS_IN_A_NEST: usize = 8;

impl Fuser<'_> {
    /// Starts a nest over `shape`, and gives its counters.
    fn begin(
        &mut self,
        purpose: Purpose,
        shape: &[usize],
        role: impl Fn(usize) -> Role,
    ) -> (StepId, Vec<Index>) {
        let draft = Draft::new(
            purpose,
            shape.iter().enumerate().map(|(axis, &extent)| (extent, role(axis))),
        );
        let counters = draft.point(Draft::OWN_POINT).indices.clone();
        (self.push(Step::Draft(Box::new(draft))), counters)
    }

    fn place_at(&mut self, value: Value, indices: &[Index]) -> Place {
        Place { buffer: self.buffer(value), offset: Index::ravel(indices, self.graph.shape(value)) }
    }

    pub(super) fn reduce(&mut self, node: &Node, axes: &[usize], combiner: &Region) {
        let (inputs, initial) = node.operands.split_at(node.results.len());
        let role = |axis| if axes.contains(&axis) { Role::Reduced } else { Role::Parallel };
        let (step, mut counters) =
            self.begin(Purpose::Reduction, self.graph.shape(inputs[0]), role);
        axes.iter().rev().for_each(|&axis| drop(counters.remove(axis)));
        let merge = match combiner.as_monoid() {
            Some(_) => Some(combiner.clone()),
            None => picks_by_position(self.graph, node, axes, combiner)
                .then(|| in_position_order(combiner)),
        };
        let fold = Fold {
            inputs: inputs
                .iter()
                .map(|&input| self.request(step, input, Draft::OWN_POINT))
                .collect(),
            initial: initial
                .iter()
                .map(|&value| self.request_at(step, value, Vec::new(), None))
                .collect(),
            combiner: combiner.clone(),
            merge,
            outputs: node.results.iter().map(|&result| self.place_at(result, &counters)).collect(),
            is_scan: false,
            factors: Factors::Full,
        };
        self.draft(step).nest.fold = Some(fold);
    }

    fn fold_by_monoid(
        &mut self,
        step: StepId,
        op: Elementwise,
        input: TermId,
        output: Place,
        is_scan: bool,
    ) {
        let draft = self.draft(step);
        let element = draft.element(input);
        let identity = op.identity(element).expect("expanded types have identities");
        let initial = vec![draft.constant(element, identity as u64)];
        let combiner = Graph::combiner(op, element);
        let merge = Some(combiner.clone());
        draft.nest.fold = Some(Fold {
            inputs: vec![input],
            initial,
            combiner,
            merge,
            outputs: vec![output],
            is_scan,
            factors: Factors::Full,
        });
    }

    pub(super) fn scan(&mut self, node: &Node, axis: usize, reverse: bool, combine: Elementwise) {
        let shape = self.graph.shape(node.results[0]);
        let role = |other| if other == axis { Role::Reduced } else { Role::Parallel };
        let (step, mut indices) = self.begin(Purpose::Exclusive, shape, role);
        if reverse {
            indices[axis] = Index::from(shape[axis] as i64 - 1) - indices[axis].clone();
        }
        let output = self.place_at(node.results[0], &indices);
        let input = self.request_at(step, node.operands[0], indices, None);
        self.fold_by_monoid(step, combine, input, output, true);
    }

    pub(super) fn dot(&mut self, node: &Node, contraction: &Contraction) {
        let graph = self.graph;
        let extents =
            contraction.extents(graph.shape(node.operands[0]), graph.shape(node.operands[1]));
        let rank = graph.ty(node.results[0]).rank();
        let role = |id| if id < rank { Role::Parallel } else { Role::Reduced };
        let (step, counters) = self.begin(Purpose::Exclusive, &extents, role);
        let factors = self.factors(step, contraction, &node.operands, &counters, None);
        let product = self.draft(step).apply(Elementwise::Mul, &factors);
        let output = self.place_at(node.results[0], &counters[..rank]);
        self.fold_by_monoid(step, Elementwise::Add, product, output, false);
        self.draft(step).nest.fold.iter_mut().for_each(|fold| fold.factors = contraction.factors);
    }

    /// Each part is computed straight into its share of the result.
    pub(super) fn concatenate(&mut self, node: &Node, axis: usize) {
        let graph = self.graph;
        let starts = node.operands.iter().scan(0, |start, &part| {
            *start += graph.shape(part)[axis];
            Some((part, *start - graph.shape(part)[axis]))
        });
        let by_extent = starts.into_group_map_by(|(part, _)| graph.shape(*part)[axis]);
        for (_, alike) in by_extent.into_iter().sorted_by_key(|(_, alike)| alike[0].1).rev() {
            for parts in alike.chunks(PARTS_IN_A_NEST).rev() {
                let step = self.begin_map(graph.shape(parts[0].0));
                for &(part, start) in parts {
                    let mut indices = self.draft(step).point(Draft::OWN_POINT).indices.clone();
                    indices[axis] = indices[axis].clone() + start as i64;
                    let place = self.place_at(node.results[0], &indices);
                    let value = self.request(step, part, Draft::OWN_POINT);
                    self.draft(step).nest.stores.push(Store { place, value, guard: None });
                }
            }
        }
    }

    pub(super) fn scatter(
        &mut self,
        node: &Node,
        addressing: &Addressing,
        combiner: Option<&Region>,
    ) {
        let graph = self.graph;
        let (targets, rest) = node.operands.split_at(node.results.len());
        let (updates, starts) = rest.split_at(targets.len());
        let shapes = [graph.shape(targets[0]), graph.shape(updates[0])];
        let roles = scatter_roles(graph, addressing, starts, shapes[1]);
        let (step, _) = self.begin(Purpose::Exclusive, shapes[1], |axis| roles[axis]);
        let (indices, guard) = self.addressed(step, Draft::OWN_POINT, addressing, starts, shapes);
        let places =
            node.results.iter().map(|&result| self.place_at(result, &indices)).collect_vec();
        let mut values = updates
            .iter()
            .map(|&update| self.request(step, update, Draft::OWN_POINT))
            .collect_vec();
        let draft = self.draft(step);
        if let Some(combiner) = combiner {
            let load = |(place, &target): (&Place, &Value)| {
                draft.add(
                    TermKind::Load { place: place.clone(), guard: None },
                    graph.ty(target).element,
                )
            };
            let arguments = places.iter().zip(targets).map(load).chain(values).collect_vec();
            values = draft.combine(combiner, &arguments);
        }
        draft.nest.stores.extend(places.into_iter().zip(values).map(|(place, value)| Store {
            place,
            value,
            guard,
        }));
        for (&result, &target) in node.results.iter().zip(targets) {
            let buffer = self.buffer(result);
            self.initialize(buffer, target);
        }
    }
}

fn scatter_roles(
    graph: &Graph,
    addressing: &Addressing,
    starts: &[Value],
    shape: &[usize],
) -> Vec<Role> {
    let map = addressing.map.normalized(shape);
    let role = |axis| {
        let mut fixed =
            map.0.iter().enumerate().filter(|(target, _)| !addressing.axes.contains(target));
        if fixed.any(|(_, index)| matches!(index.terms[..], [(only, _)] if only == axis)) {
            Role::Parallel
        } else if starts.iter().any(|&start| varies_along(graph, start, axis))
            || (shape[axis] > 1 && !map.uses(axis))
        {
            Role::Ordered
        } else {
            Role::Window
        }
    };
    let roles = (0..shape.len()).map(role).collect_vec();
    if roles.contains(&Role::Ordered) { roles } else { vec![Role::Parallel; shape.len()] }
}

/// Whether a reduction, as `argmax` does, keeps one element together with its position.
fn picks_by_position(graph: &Graph, node: &Node, axes: &[usize], combiner: &Graph) -> bool {
    let (&[_, positions, _, first_position], &[axis]) = (&node.operands[..], axes) else {
        return false;
    };
    let selects_own = |k: u32| {
        combiner.definition(combiner.results[k as usize]).is_some_and(|select| {
            select.op == Op::Elementwise(Elementwise::Select)
                && select.operands[1..].iter().sorted().eq(&[Value(k), Value(k + 2)])
        })
    };
    let counts_up = |line: Value| {
        let mut node = graph.definition(line);
        if let Some(Node { op: Op::Elementwise(Elementwise::Convert(to)), operands, .. }) = node {
            node = graph.definition(operands[0]).filter(|_| to.is_integer() && to.bits() >= 32);
        }
        matches!(node, Some(Node { op: Op::Iota(0), .. }))
    };
    let is_position = match graph.as_view(positions) {
        Some((line, map)) => counts_up(line) && *map == ferrule_graph::AffineMap::from_axes([axis]),
        None => counts_up(positions) && axis == 0,
    };
    is_position && graph.splat_bits(first_position) == Some(0) && selects_own(0) && selects_own(1)
}

/// Such a combiner, made to take the candidate with the lower position first, so that ties and
/// NaNs fall as they would in order.
fn in_position_order(combiner: &Graph) -> Region {
    let mut builder = Builder::new(combiner.parameter_types().to_vec());
    let is_swapped = builder.compare(Comparison::Lt, Value(3), Value(1));
    let arguments = [0, 1, 2, 3].map(|k| builder.select(is_swapped, Value((k + 2) % 4), Value(k)));
    let results = builder.inline(combiner, &arguments);
    Arc::new(builder.finish(&results))
}
