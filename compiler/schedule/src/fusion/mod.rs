//! Fusion: turns a graph into loop nests and the tasks between them.
//!
//! It walks the graph backwards. Each nest asks for the elements of the values that it needs, by
//! index expression. When the walk reaches a value it knows every such request, and either
//! computes the value anew for each, or stores it once for them to load.

mod control_flow;
mod draft;
mod inline;
mod policy;
mod roots;

use ferrule_graph::{Graph, Node, Op, Value};
use ferrule_kernel::Index;
use smallvec::SmallVec;

use crate::nest::{Place, Store, TermId, TermKind};
use crate::task::{Block, Buffer, Buffers, Move, Task};
pub use draft::evaluate_combiner;
use draft::{Draft, PointId};
use policy::Policy;

/// The tasks that compute `graph` from `parameters` and move its results to `destinations`.
pub fn fuse(
    graph: &Graph,
    parameters: &[Buffer],
    destinations: &[Buffer],
    buffers: &mut Buffers,
    is_for_gpu: bool,
) -> Block {
    let mut fuser = Fuser {
        graph,
        buffers,
        is_for_gpu,
        policy: Policy::new(graph),
        requests: vec![SmallVec::new(); graph.value_count()],
        stored: vec![None; graph.value_count()],
        first_whole_use: vec![None; graph.value_count()],
        steps: Vec::new(),
        position: graph.nodes().len(),
    };
    parameters.iter().enumerate().for_each(|(index, &buffer)| fuser.stored[index] = Some(buffer));
    let results =
        graph.results.iter().zip(destinations).filter(|(result, _)| graph.ty(**result).bytes() > 0);
    let exits = results
        .map(|(&result, &to)| Move { from: fuser.private_copy_source(result), to })
        .collect();
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        fuser.position = position;
        fuser.visit(node);
    }
    graph.parameters().for_each(|parameter| fuser.load_requests(parameter));

    let finish = |(position, step): (usize, _)| match step {
        Step::Draft(mut draft) => {
            draft.nest.origin =
                graph.nodes().get(position).map(|node| node.origin.clone()).unwrap_or_default();
            Task::Nest(draft.finish(fuser.buffers))
        }
        Step::Task(task) => task,
    };
    Block { tasks: fuser.steps.into_iter().rev().map(finish).collect(), exits }
}

/// An index into [`Fuser::steps`]; a greater one runs earlier.
type StepId = usize;

enum Step {
    Draft(Box<Draft>),
    Task(Task),
}

/// A nest's need for one element of a value, which `term` will hold.
#[derive(Clone, Copy)]
struct Request {
    step: StepId,
    point: PointId,
    term: TermId,
}

struct Fuser<'a> {
    graph: &'a Graph,
    buffers: &'a mut Buffers,
    is_for_gpu: bool,
    policy: Policy,
    requests: Vec<SmallVec<[Request; 2]>>,
    stored: Vec<Option<Buffer>>,
    /// For each value, the earliest step that reads its buffer as a whole.
    first_whole_use: Vec<Option<StepId>>,
    /// Last to run first, each with the position of the node that made it.
    steps: Vec<(usize, Step)>,
    position: usize,
}

impl Fuser<'_> {
    fn visit(&mut self, node: &Node) {
        match &node.op {
            _ if policy::can_inline(self.graph, node) => return self.visit_inlinable(node),
            Op::Constant(_) => {}
            Op::Reduce { axes, combiner } => self.reduce(node, axes, combiner),
            &Op::Scan { axis, reverse, combine } => self.scan(node, axis, reverse, combine),
            Op::Dot(contraction) => self.dot(node, contraction),
            Op::Scatter { addressing, combiner } => {
                self.scatter(node, addressing, combiner.as_ref())
            }
            _ => self.opaque(node),
        }
        node.results.iter().for_each(|&result| self.load_requests(result));
    }

    fn visit_inlinable(&mut self, node: &Node) {
        let value = node.results[0];
        let is_constant = matches!(node.op, Op::Constant(_));
        if is_constant || (self.stored[value.index()].is_none() && self.should_inline(value)) {
            let requests = std::mem::take(&mut self.requests[value.index()]);
            return requests.into_iter().for_each(|request| self.inline(node, request));
        }
        match node.op {
            Op::Concatenate(axis) => self.concatenate(node, axis),
            _ => self.store_inlinable(node),
        }
        self.load_requests(value);
    }

    /// Computes a value into its buffer: in a nest that is there already if one suits.
    fn store_inlinable(&mut self, node: &Node) {
        let value = node.results[0];
        let request = match self.hosting_request(value) {
            Some(host) => self.requests[value.index()].remove(host),
            None => {
                let step =
                    self.sibling(node).unwrap_or_else(|| self.begin_map(self.graph.shape(value)));
                let element = self.graph.ty(value).element;
                Request {
                    step,
                    point: Draft::OWN_POINT,
                    term: self.draft(step).placeholder(element),
                }
            }
        };
        let place = self.place(value, request);
        self.draft(request.step).nest.stores.push(Store {
            place,
            value: request.term,
            guard: None,
        });
        self.inline(node, request);
    }

    fn push(&mut self, step: Step) -> StepId {
        self.steps.push((self.position, step));
        self.steps.len() - 1
    }

    fn begin_map(&mut self, shape: &[usize]) -> StepId {
        self.push(Step::Draft(Box::new(Draft::map(shape))))
    }

    fn draft(&mut self, step: StepId) -> &mut Draft {
        let Step::Draft(draft) = &mut self.steps[step].1 else {
            unreachable!("only nests make requests")
        };
        draft
    }

    fn draft_at(&self, step: StepId) -> Option<&Draft> {
        if let Step::Draft(draft) = &self.steps[step].1 { Some(draft) } else { None }
    }

    /// The term of a nest that holds `value` at one of the nest's points.
    fn request(&mut self, step: StepId, value: Value, point: PointId) -> TermId {
        let element = self.graph.ty(value).element;
        let (term, is_new) = self.draft(step).term_for(value, point, element);
        if is_new {
            self.requests[value.index()].push(Request { step, point, term });
        }
        term
    }

    fn buffer(&mut self, value: Value) -> Buffer {
        *self.stored[value.index()].get_or_insert_with(|| match self.graph.definition(value) {
            Some(Node { op: Op::Constant(literal), .. }) => {
                self.buffers.constant(literal.0.clone())
            }
            _ => self.buffers.temporary(self.graph.ty(value).bytes()),
        })
    }

    /// The buffer of a value, for the step that is pushed next to read as a whole.
    fn whole(&mut self, value: Value) -> Buffer {
        let source = self.graph.before_reshapes(value);
        self.first_whole_use[source.index()] = Some(self.steps.len());
        self.buffer(source)
    }

    /// A buffer that holds `value`, for a copy that will be overwritten. Nothing is gained by
    /// sharing a broadcast, so each copy gets its own, and the copy coalesces away.
    fn private_copy_source(&mut self, value: Value) -> Buffer {
        if !self.is_broadcast(value) {
            let source = self.graph.before_reshapes(value);
            return self.buffer(source);
        }
        let buffer = self.buffers.temporary(self.graph.ty(value).bytes());
        self.fill(buffer, value);
        buffer
    }

    fn is_broadcast(&self, value: Value) -> bool {
        let count = |value| self.graph.ty(value).element_count();
        let value = self.graph.before_reshapes(value);
        self.is_undefined(value)
            || self.graph.splat_bits(value).is_some()
            || self.graph.as_view(value).is_some_and(|(source, _)| count(source) < count(value))
    }

    fn is_undefined(&self, value: Value) -> bool {
        self.graph.definition(value).is_some_and(|node| node.op == Op::Undefined)
    }

    fn fill(&mut self, buffer: Buffer, value: Value) {
        // A store that is never made is enough to start the buffer's life.
        let is_undefined = self.is_undefined(value);
        let shape = if is_undefined { &[] } else { self.graph.shape(value) };
        let step = self.begin_map(shape);
        let value = self.request(step, value, Draft::OWN_POINT);
        let draft = self.draft(step);
        let offset = Index::ravel(&draft.point(Draft::OWN_POINT).indices, shape);
        let guard = is_undefined.then(|| draft.constant(ferrule_graph::ElementType::Bool, 0));
        draft.nest.stores.push(Store { place: Place { buffer, offset }, value, guard });
    }

    /// Gives `to` the value's contents before the steps that are pushed already.
    fn initialize(&mut self, to: Buffer, value: Value) {
        if self.graph.ty(value).bytes() == 0 {
        } else if self.is_broadcast(value) {
            self.fill(to, value);
        } else {
            let from = self.whole(value);
            self.push(Step::Task(Task::Copy(Move { from, to })));
        }
    }

    fn place(&mut self, value: Value, request: Request) -> Place {
        let (buffer, shape) = (self.buffer(value), self.graph.shape(value));
        Place {
            buffer,
            offset: Index::ravel(&self.draft(request.step).point(request.point).indices, shape),
        }
    }

    fn load_requests(&mut self, value: Value) {
        for request in std::mem::take(&mut self.requests[value.index()]) {
            let place = self.place(value, request);
            let draft = self.draft(request.step);
            let guard = draft.point(request.point).guard;
            draft.define(request.term, TermKind::Load { place, guard });
        }
    }
}
