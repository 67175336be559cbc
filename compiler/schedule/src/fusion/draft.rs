//! A nest under construction, whose terms are named before they are defined.

use std::rc::Rc;

use ferrule_graph::{Dims, ElementType, Elementwise, Graph, Op, Value};
use ferrule_kernel::{Index, Symbol};
use rustc_hash::FxHashMap;

use crate::nest::{LoopSet, Nest, Role, Term, TermId, TermKind, loops_of};
use crate::task::Buffers;

pub type PointId = usize;

/// An element of some tensor, as a function of the nest's counters.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point {
    pub indices: Vec<Index>,
    /// Where this is false, the indices may be out of bounds and the element is not needed.
    pub guard: Option<TermId>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Purpose {
    /// Computes tensors of this shape, element by element.
    Map(Dims),
    Reduction,
    /// A contraction, a scan or a scatter, whose schedule leaves no room for other outputs.
    Exclusive,
}

pub struct Draft {
    pub nest: Nest,
    pub purpose: Purpose,
    /// Roughly how many instructions its terms take so far.
    pub cost: u32,
    /// How many of the values that it has asked for it computes itself.
    pub inlined: usize,
    points: Vec<Rc<Point>>,
    point_ids: FxHashMap<Rc<Point>, PointId>,
    requested: FxHashMap<(Value, PointId), TermId>,
    shared: FxHashMap<Term, TermId>,
    aliases: FxHashMap<TermId, TermId>,
    /// The loops along which each term that is used in an index changes.
    data_loops: FxHashMap<TermId, LoopSet>,
}

impl Draft {
    /// The point whose indices are the counters of the axes that the draft was made with.
    pub const OWN_POINT: PointId = 0;

    pub fn new(purpose: Purpose, axes: impl IntoIterator<Item = (usize, Role)>) -> Self {
        let mut nest = Nest::default();
        let indices = axes.into_iter().map(|(extent, role)| nest.add_loop(extent, role)).collect();
        let mut draft = Self {
            nest,
            purpose,
            cost: 0,
            inlined: 0,
            points: Vec::new(),
            point_ids: FxHashMap::default(),
            requested: FxHashMap::default(),
            shared: FxHashMap::default(),
            aliases: FxHashMap::default(),
            data_loops: FxHashMap::default(),
        };
        draft.point_id(indices, None);
        draft
    }

    pub fn map(shape: &[usize]) -> Self {
        Self::new(Purpose::Map(shape.into()), shape.iter().map(|&extent| (extent, Role::Parallel)))
    }

    pub fn point(&self, id: PointId) -> Rc<Point> {
        self.points[id].clone()
    }

    pub fn point_id(&mut self, indices: Vec<Index>, guard: Option<TermId>) -> PointId {
        // A scalar is always in bounds.
        let guard = guard.filter(|_| !indices.is_empty());
        *self.point_ids.entry(Rc::new(Point { indices, guard })).or_insert_with_key(|point| {
            self.points.push(point.clone());
            self.points.len() - 1
        })
    }

    pub fn loops_of<'a>(&self, indices: impl IntoIterator<Item = &'a Index>) -> LoopSet {
        indices.into_iter().fold(0, |set, index| set | loops_of(index, |id| self.data_loops[&id]))
    }

    /// A term that lies in `0..extent` and changes along `loops`, as an index.
    pub fn as_index(&mut self, term: TermId, extent: usize, loops: LoopSet) -> Index {
        self.data_loops.insert(term, loops);
        Index::symbol(Symbol::Data(term), extent)
    }

    pub fn placeholder(&mut self, element: ElementType) -> TermId {
        self.nest.push(TermKind::Constant(0), element)
    }

    /// The term for a value at a point, and whether it has yet to be defined.
    pub fn term_for(
        &mut self,
        value: Value,
        point: PointId,
        element: ElementType,
    ) -> (TermId, bool) {
        if let Some(&term) = self.requested.get(&(value, point)) {
            return (term, false);
        }
        let term = self.placeholder(element);
        self.requested.insert((value, point), term);
        (term, true)
    }

    /// How many loads it would have if nothing more were inlined.
    pub fn loads(&self) -> usize {
        self.requested.len().saturating_sub(self.inlined)
    }

    pub fn define(&mut self, id: TermId, kind: TermKind) {
        self.nest.terms[id].kind = kind;
        self.cost += self.nest.term_cost(&self.nest.terms[id]).max(1);
    }

    pub fn alias(&mut self, id: TermId, same_as: TermId) {
        self.aliases.insert(id, same_as);
    }

    pub fn element(&self, id: TermId) -> ElementType {
        self.nest.terms[id].element
    }

    pub fn add(&mut self, kind: TermKind, element: ElementType) -> TermId {
        let term = Term { kind, element };
        if let Some(&id) = self.shared.get(&term) {
            return id;
        }
        let id = self.placeholder(element);
        self.define(id, term.kind.clone());
        self.shared.insert(term, id);
        id
    }

    pub fn constant(&mut self, element: ElementType, bits: u64) -> TermId {
        self.add(TermKind::Constant(bits), element)
    }

    pub fn apply(&mut self, op: Elementwise, operands: &[TermId]) -> TermId {
        let element = op.result_element(self.element(operands[operands.len() - 1]));
        self.add(TermKind::Apply(op, operands.into()), element)
    }

    /// The conjunction of two conditions, where none is true.
    pub fn both(&mut self, a: Option<TermId>, b: Option<TermId>) -> Option<TermId> {
        a.into_iter().chain(b).reduce(|a, b| self.apply(Elementwise::And, &[a, b]))
    }

    /// Whether an index lies in `0..extent`, unless it always does.
    pub fn within(&mut self, index: Index, extent: usize) -> Option<TermId> {
        (index.is_within(extent as i64) != Some(true))
            .then(|| self.add(TermKind::Within(index, extent as i64), ElementType::Bool))
    }

    pub fn combine(&mut self, combiner: &Graph, arguments: &[TermId]) -> Vec<TermId> {
        evaluate_combiner(combiner, arguments, |op, element, operands| match op {
            Ok(op) => self.apply(op, operands),
            Err(bits) => self.constant(element, bits),
        })
    }

    pub fn finish(self, buffers: &Buffers) -> Nest {
        let mut nest = self.nest;
        for term in &mut nest.terms {
            if let TermKind::Load { place, guard } = &mut term.kind {
                let count = buffers.bytes(place.buffer) / term.element.bytes();
                guard.take_if(|_| place.offset.is_within(count as i64) == Some(true));
            }
        }
        nest.tidy(|id| {
            std::iter::successors(Some(id), |id| self.aliases.get(id).copied()).last().unwrap_or(id)
        });
        // Folding indices leaves their parts unused.
        nest.tidy(|id| id);
        nest.simplify_loops();
        nest
    }
}

/// Runs a combiner. `evaluate` receives an operation with the type of its last operand, or the
/// bits of a constant with its type.
pub fn evaluate_combiner<T: Copy>(
    combiner: &Graph,
    arguments: &[T],
    mut evaluate: impl FnMut(Result<Elementwise, u64>, ElementType, &[T]) -> T,
) -> Vec<T> {
    let mut values = arguments.to_vec();
    for node in combiner.nodes() {
        let operands: Vec<T> =
            node.operands.iter().map(|operand| values[operand.index()]).collect();
        let element = combiner.ty(*node.operands.last().unwrap_or(&node.results[0])).element;
        values.push(match &node.op {
            &Op::Elementwise(op) => evaluate(Ok(op), element, &operands),
            Op::Constant(literal) => evaluate(Err(literal.bits() as u64), element, &operands),
            op => unreachable!("a combiner holds {op:?}"),
        });
    }
    combiner.results.iter().map(|result| values[result.index()]).collect()
}
