//! How each operation computes one of its elements inside another's nest.

use ferrule_graph::{
    Addressing, AffineMap, Comparison, Contraction, ElementType, Elementwise, Graph, Node, Op,
    Padding, Value,
};
use ferrule_kernel::Index;
use itertools::Itertools;

use super::draft::{Point, PointId};
use super::{Fuser, Request, StepId};
use crate::nest::{TermId, TermKind};

impl Fuser<'_> {
    pub(super) fn inline(&mut self, node: &Node, Request { step, point: id, term }: Request) {
        let (graph, operands) = (self.graph, &node.operands[..]);
        let point = self.draft(step).point(id);
        self.draft(step).inlined += 1;
        let same_as = match &node.op {
            Op::Constant(literal) => {
                return self.draft(step).define(term, TermKind::Constant(literal.bits() as u64));
            }
            Op::Undefined => return self.draft(step).define(term, TermKind::Constant(0)),
            &Op::Iota(axis) => {
                return self.draft(step).define(term, TermKind::Index(point.indices[axis].clone()));
            }
            &Op::Elementwise(op) => {
                let operands = operands.iter().map(|&x| self.request(step, x, id)).collect();
                return self.draft(step).define(term, TermKind::Apply(op, operands));
            }
            Op::View(map) => {
                self.request_at(step, operands[0], apply(map, &point.indices), point.guard)
            }
            Op::Reshape => {
                let indices = reshaped(
                    &point.indices,
                    graph.shape(node.results[0]),
                    graph.shape(operands[0]),
                );
                self.request_at(step, operands[0], indices, point.guard)
            }
            Op::Pad(padding) => self.padded(step, &point, padding, operands),
            &Op::Concatenate(axis) => self.concatenated(step, &point, axis, operands),
            Op::Gather(addressing) => {
                let shapes = [graph.shape(operands[0]), graph.shape(node.results[0])];
                let (indices, _) = self.addressed(step, id, addressing, &operands[1..], shapes);
                self.request_at(step, operands[0], indices, point.guard)
            }
            Op::Reduce { axes, combiner } => {
                self.unrolled_reduce(step, &point, axes, combiner, operands)
            }
            Op::Dot(contraction) => self.unrolled_dot(step, &point, contraction, operands),
            op => unreachable!("{op:?} cannot be inlined"),
        };
        self.draft(step).alias(term, same_as);
    }

    pub(super) fn request_at(
        &mut self,
        step: StepId,
        value: Value,
        indices: Vec<Index>,
        guard: Option<TermId>,
    ) -> TermId {
        let point = self.draft(step).point_id(indices, guard);
        self.request(step, value, point)
    }

    fn padded(
        &mut self,
        step: StepId,
        point: &Point,
        padding: &[Padding],
        operands: &[Value],
    ) -> TermId {
        let shape = self.graph.shape(operands[0]);
        let draft = self.draft(step);
        let mut inside = None;
        let mut indices = Vec::new();
        for ((index, padding), &extent) in point.indices.iter().zip(padding).zip(shape) {
            let (shifted, period) = (index.clone() - padding.low, padding.interior + 1);
            let has_margin = padding.low > 0 || padding.high > 0;
            let span = (extent - 1) * period + 1;
            let in_span = if has_margin { draft.within(shifted.clone(), span) } else { None };
            let on_element = draft.within(shifted.modulo(period as i64), 1);
            inside = [in_span, on_element].into_iter().fold(inside, |a, b| draft.both(a, b));
            indices.push(shifted.div(period as i64));
        }
        let guard = draft.both(point.guard, inside);
        let element = self.request_at(step, operands[0], indices, guard);
        let Some(inside) = inside else { return element };
        let fill = self.request_at(step, operands[1], Vec::new(), None);
        self.draft(step).apply(Elementwise::Select, &[inside, element, fill])
    }

    fn concatenated(
        &mut self,
        step: StepId,
        point: &Point,
        axis: usize,
        parts: &[Value],
    ) -> TermId {
        let mut chosen = None;
        for (part, index) in reachable_parts(self.graph, parts, axis, &point.indices[axis]) {
            let extent = self.graph.shape(part)[axis];
            let draft = self.draft(step);
            let inside = draft.within(index.clone(), extent);
            let guard = draft.both(point.guard, inside);
            let mut indices = point.indices.clone();
            indices[axis] = index;
            let element = self.request_at(step, part, indices, guard);
            chosen = Some(match inside.zip(chosen) {
                Some((inside, other)) => {
                    self.draft(step).apply(Elementwise::Select, &[inside, element, other])
                }
                None => element,
            });
        }
        // With no part in reach, a guard rules the element out.
        let element = self.graph.ty(parts[0]).element;
        chosen.unwrap_or_else(|| self.draft(step).constant(element, 0))
    }

    /// The indices that a gather or a scatter addresses, with its starts clamped, and whether
    /// clamping changed none. `shapes` are that of the addressed tensor and that of the starts.
    pub(super) fn addressed(
        &mut self,
        step: StepId,
        id: PointId,
        addressing: &Addressing,
        starts: &[Value],
        shapes: [&[usize]; 2],
    ) -> (Vec<Index>, Option<TermId>) {
        let graph = self.graph;
        let point = self.draft(step).point(id);
        let mut indices = apply(&addressing.map, &point.indices);
        let mut in_bounds = None;
        for (&axis, &start) in addressing.axes.iter().zip(starts) {
            let (low, high) = addressing.start_range(axis, shapes[0], shapes[1]);
            let mut given = self.request(step, start, id);
            let draft = self.draft(step);
            if i32::try_from(high - low.min(0)).is_err() && draft.element(given) != ElementType::I64
            {
                given = draft.apply(Elementwise::Convert(ElementType::I64), &[given]);
            }
            let element = draft.element(given);
            let mut bound = |op, term, limit: i64| {
                let limit = draft.constant(element, limit as u64);
                draft.apply(op, &[term, limit])
            };
            // Under a guard, the start itself may have been loaded from nowhere.
            let (least, most) = known_range(graph, start, 4)
                .filter(|_| point.guard.is_none())
                .unwrap_or((i64::MIN, i64::MAX));
            let mut clamped = given;
            if least < low {
                clamped = bound(Elementwise::Max, clamped, low);
            }
            if most > high {
                clamped = bound(Elementwise::Min, clamped, high);
            }
            let from_zero = if low == 0 { clamped } else { bound(Elementwise::Sub, clamped, low) };
            let unchanged = (clamped != given)
                .then(|| draft.apply(Elementwise::Compare(Comparison::Eq), &[clamped, given]));
            in_bounds = draft.both(in_bounds, unchanged);
            let varying = (0..shapes[1].len()).filter(|&axis| varies_along(graph, start, axis));
            let loops = draft.loops_of(varying.map(|axis| &point.indices[axis]));
            indices[axis] = indices[axis].clone()
                + draft.as_index(from_zero, (high - low + 1) as usize, loops)
                + low;
        }
        (indices, in_bounds)
    }

    fn unrolled_reduce(
        &mut self,
        step: StepId,
        point: &Point,
        axes: &[usize],
        combiner: &Graph,
        operands: &[Value],
    ) -> TermId {
        let shape = self.graph.shape(operands[0]);
        let needs_initial = combiner.as_monoid().is_none();
        let mut total = needs_initial.then(|| self.request_at(step, operands[1], Vec::new(), None));
        for position in axes.iter().map(|&axis| 0..shape[axis] as i64).multi_cartesian_product() {
            let mut indices = point.indices.clone();
            axes.iter().zip(position).for_each(|(&axis, at)| indices.insert(axis, at.into()));
            let element = self.request_at(step, operands[0], indices, point.guard);
            total =
                Some(total.map_or(element, |total| {
                    self.draft(step).combine(combiner, &[total, element])[0]
                }));
        }
        total.expect("a reduction has elements")
    }

    fn unrolled_dot(
        &mut self,
        step: StepId,
        point: &Point,
        contraction: &Contraction,
        operands: &[Value],
    ) -> TermId {
        let extents =
            contraction.extents(self.graph.shape(operands[0]), self.graph.shape(operands[1]));
        let mut total = None;
        for position in extents[point.indices.len()..]
            .iter()
            .map(|&extent| 0..extent as i64)
            .multi_cartesian_product()
        {
            let counters = point
                .indices
                .iter()
                .cloned()
                .chain(position.into_iter().map(Index::from))
                .collect_vec();
            let [x, y] = self.factors(step, contraction, operands, &counters, point.guard);
            let draft = self.draft(step);
            total = Some(match total {
                Some(total) if draft.element(x).is_float() => {
                    draft.apply(Elementwise::Fma, &[x, y, total])
                }
                _ => {
                    let product = draft.apply(Elementwise::Mul, &[x, y]);
                    total.map_or(product, |total| draft.apply(Elementwise::Add, &[total, product]))
                }
            });
        }
        total.expect("a contraction has terms")
    }

    /// The two elements that a contraction multiplies when its loops stand at `counters`.
    pub(super) fn factors(
        &mut self,
        step: StepId,
        contraction: &Contraction,
        operands: &[Value],
        counters: &[Index],
        guard: Option<TermId>,
    ) -> [TermId; 2] {
        [(&contraction.lhs, operands[0]), (&contraction.rhs, operands[1])].map(
            |(loops, operand)| {
                self.request_at(
                    step,
                    operand,
                    loops.iter().map(|&id| counters[id].clone()).collect(),
                    guard,
                )
            },
        )
    }
}

fn apply(map: &AffineMap, indices: &[Index]) -> Vec<Index> {
    let term =
        |sum: Index, &(axis, coefficient): &(usize, i64)| sum + indices[axis].clone() * coefficient;
    map.0.iter().map(|index| index.terms.iter().fold(index.offset.into(), term)).collect()
}

/// The same row-major element in another shape. Axes that the reshape leaves alone stay apart.
fn reshaped(indices: &[Index], from: &[usize], to: &[usize]) -> Vec<Index> {
    let mut result = Vec::with_capacity(to.len());
    let (mut first, mut count) = (0, 1);
    for (axis, &extent) in from.iter().enumerate() {
        count *= extent;
        let rest = &to[result.len()..];
        if let Some(length) =
            (0..=rest.len()).find(|&n| rest[..n].iter().product::<usize>() == count)
        {
            result.extend(
                Index::ravel(&indices[first..=axis], &from[first..=axis]).unravel(&rest[..length]),
            );
            (first, count) = (axis + 1, 1);
        }
    }
    result.resize(to.len(), 0.into());
    result
}

/// The parts of a concatenation that an index can fall in, each with the index within it.
pub(super) fn reachable_parts(
    graph: &Graph,
    parts: &[Value],
    axis: usize,
    index: &Index,
) -> Vec<(Value, Index)> {
    let mut start = 0;
    let reachable = |&part: &Value| {
        let extent = graph.shape(part)[axis] as i64;
        let within_part = index.clone() - start;
        start += extent;
        (within_part.is_within(extent) != Some(false)).then_some((part, within_part))
    };
    parts.iter().filter_map(reachable).collect()
}

pub(super) fn varies_along(graph: &Graph, value: Value, axis: usize) -> bool {
    graph.shape(value)[axis] > 1 && graph.as_view(value).is_none_or(|(_, map)| map.uses(axis))
}

/// Bounds on a start that is a constant or was clamped, looking `depth` operations back.
fn known_range(graph: &Graph, value: Value, depth: usize) -> Option<(i64, i64)> {
    if let Some(constant) = graph.splat_integer(value) {
        return Some((constant as i64, constant as i64));
    }
    let node = graph.definition(value).filter(|_| depth > 0)?;
    let operand = |index: usize| {
        known_range(graph, node.operands[index], depth - 1).unwrap_or((i64::MIN, i64::MAX))
    };
    let combined = |pick: fn(i64, i64) -> i64| {
        let (x, y) = (operand(0), operand(1));
        (pick(x.0, y.0), pick(x.1, y.1))
    };
    match node.op {
        Op::View(_) => Some(operand(0)),
        Op::Elementwise(Elementwise::Max) => Some(combined(i64::max)),
        Op::Elementwise(Elementwise::Min) => Some(combined(i64::min)),
        _ => None,
    }
}
