//! Copies a graph and its regions onto tiles, and keeps track of how each value lies.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Directive;
use super::mesh::{Axes, Axis, Mesh};
use super::propagate::{Plan, Scope};
use super::reshard::{Local, Tile};
use super::rule::Rule;
use super::sharding::Sharding;
use crate::{Builder, ElementType, Graph, Node, Op, TensorType, Value, Values};

pub(super) fn number_type() -> TensorType {
    TensorType::scalar(ElementType::I32)
}

pub(super) fn split(graph: &Graph, mesh: &Mesh, plan: &Plan) -> Graph {
    let context = Context { mesh, plan, graph, scope: &plan.scope, manual: &[] };
    context.build(&plan.parameters, &plan.results)
}

/// A graph over whole tensors, and where it stands.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub mesh: &'a Mesh,
    plan: &'a Plan,
    pub graph: &'a Graph,
    scope: &'a Scope,
    /// The axes of the manual regions around it.
    pub manual: &'a [Axis],
}

impl<'a> Context<'a> {
    /// The graph on tiles, whose last parameter is the device's number.
    fn build(self, parameters: &[Sharding], results: &[Sharding]) -> Graph {
        let types = parameters.iter().zip(self.graph.parameter_types());
        let types = types.map(|(sharding, ty)| sharding.tile(self.mesh, ty));
        let mut b = Builder::new(types.chain([number_type()]).collect());
        let arguments = b.parameters().zip(parameters.iter().cloned());
        let arguments = arguments.map(|(value, sharding)| Tile { value, sharding }).collect();
        let local = Local { b: &mut b, mesh: self.mesh, device: Value(parameters.len() as u32) };
        let results = self.copy(local, arguments, results);
        b.finish(&results)
    }

    fn copy(self, local: Local, arguments: Vec<Tile>, results: &[Sharding]) -> Vec<Value> {
        let mut tiles: Vec<_> = arguments.into_iter().map(|tile| vec![tile]).collect();
        tiles.resize(self.graph.value_count(), Vec::new());
        let mut splitter = Splitter {
            context: self,
            local,
            tiles,
            summands: FxHashMap::default(),
            use_counts: self.graph.use_counts(),
        };
        for (position, node) in self.graph.nodes().iter().enumerate() {
            if !is_made_on_demand(self.graph, node) {
                let tiles = splitter.node(position, node);
                node.results
                    .iter()
                    .zip(tiles)
                    .for_each(|(r, tile)| splitter.tiles[r.index()].push(tile));
            }
        }
        splitter.fetch_all(&self.graph.results, results).to_vec()
    }

    pub fn chosen(self, value: Value) -> &'a Sharding {
        self.plan.sharding(self.scope, value)
    }

    fn all_chosen(self, values: impl IntoIterator<Item = Value>) -> Vec<Sharding> {
        values.into_iter().map(|value| self.chosen(value).clone()).collect()
    }
}

/// Whether it is cheaper to make a value as each user wants it than to move it.
pub(super) fn is_made_on_demand(graph: &Graph, node: &Node) -> bool {
    let count = |value| graph.ty(value).element_count();
    match node.op {
        Op::Iota(_) => true,
        Op::View(_) => count(node.results[0]) >= count(node.operands[0]),
        _ => false,
    }
}

pub(super) struct Splitter<'a, 'b> {
    pub context: Context<'a>,
    pub local: Local<'b>,
    /// For each value, the ways in which the device has it so far.
    pub tiles: Vec<Vec<Tile>>,
    /// For the sums that have one user, the device's part and the mesh axes it is summed along.
    pub summands: FxHashMap<Value, (Tile, Axes)>,
    pub use_counts: Vec<u32>,
}

impl Splitter<'_, '_> {
    pub fn fetch(&mut self, value: Value, sharding: &Sharding) -> Value {
        let Context { graph, mesh, .. } = self.context;
        let tiles = &self.tiles[value.index()];
        if let Some(tile) = tiles.iter().find(|tile| tile.sharding == *sharding) {
            return tile.value;
        }
        let source = match graph.definition(value).filter(|node| is_made_on_demand(graph, node)) {
            Some(node) => {
                let rule = Rule::of(graph, node);
                let wholes = node.operands.iter().map(|&x| Sharding::whole(graph.ty(x).rank()));
                let wholes = wholes.collect_vec();
                let assigned = rule.assign(mesh, &wholes.iter().chain([sharding]).collect_vec());
                self.apply(node, &rule, &assigned).remove(0)
            }
            None => {
                let holds_it = |tile: &&Tile| {
                    sharding
                        .0
                        .iter()
                        .zip(&tile.sharding.0)
                        .all(|(wanted, held)| wanted.starts_with(held))
                };
                tiles.iter().find(holds_it).unwrap_or(&tiles[0]).clone()
            }
        };
        let fetched = self.local.reshard(source, sharding);
        self.tiles[value.index()].push(Tile { value: fetched, sharding: sharding.clone() });
        fetched
    }

    pub fn fetch_all(&mut self, values: &[Value], shardings: &[Sharding]) -> Values {
        values.iter().zip(shardings).map(|(&value, sharding)| self.fetch(value, sharding)).collect()
    }

    fn node(&mut self, position: usize, node: &Node) -> Vec<Tile> {
        let context = self.context;
        match (&node.op, context.scope.inner.get(&position)) {
            (
                Op::Spmd { directive: Directive::Manual { axes, operands, results }, .. },
                Some(scopes),
            ) => {
                let manual = [context.manual, axes].concat();
                let inner = Context {
                    graph: node.op.regions()[0],
                    scope: &scopes[0],
                    manual: &manual,
                    ..context
                };
                self.manual(node, inner, operands, results)
            }
            (_, Some(scopes)) => self.control_flow(node, scopes),
            (Op::Spmd { directive: Directive::Constrain(_), .. }, _) => {
                let sharding = context.chosen(node.results[0]).clone();
                vec![Tile { value: self.fetch(node.operands[0], &sharding), sharding }]
            }
            _ => {
                let rule = Rule::of(context.graph, node);
                let values = node.operands.iter().chain(&node.results);
                let shardings = values.map(|&value| context.chosen(value)).collect_vec();
                self.apply(node, &rule, &rule.assign(context.mesh, &shardings))
            }
        }
    }

    fn manual(
        &mut self,
        node: &Node,
        inner: Context,
        operands: &[Sharding],
        results: &[Sharding],
    ) -> Vec<Tile> {
        let free = inner.all_chosen(inner.graph.parameters());
        let arguments = node.operands.iter().zip(operands).zip(free).map(|((&x, manual), free)| {
            Tile { value: self.fetch(x, &manual.then(&free)), sharding: free }
        });
        let (arguments, free) =
            (arguments.collect(), inner.all_chosen(inner.graph.results.clone()));
        let local = Local { b: self.local.b, ..self.local };
        let yielded = inner.copy(local, arguments, &free).into_iter().zip(results).zip(&free);
        yielded.map(|((value, manual), free)| Tile { value, sharding: manual.then(free) }).collect()
    }

    fn control_flow(&mut self, node: &Node, scopes: &[Scope]) -> Vec<Tile> {
        let (context, regions) = (self.context, node.op.regions());
        let inner =
            |index: usize| Context { graph: regions[index], scope: &scopes[index], ..context };
        let last = inner(regions.len() - 1);
        let parameters = last.all_chosen(last.graph.parameters());
        let (results, selector) = match node.op {
            Op::Case(_) => (context.all_chosen(node.results.clone()), vec![Sharding::whole(0)]),
            _ => (parameters[..node.results.len()].to_vec(), Vec::new()),
        };
        let mut operands = self.fetch_all(&node.operands, &[selector, parameters.clone()].concat());
        operands.push(self.local.device);
        let mut indices = 0..;
        let op = node.op.map_regions(|_| match (indices.next().unwrap_or(0), &node.op) {
            (0, Op::While { .. }) => inner(0).build(&parameters, &[Sharding::whole(0)]),
            (index, _) => inner(index).build(&parameters, &results),
        });
        let values = self.local.b.add(op, &operands, &self.tile_types(node, &results));
        values.into_iter().zip(results).map(|(value, sharding)| Tile { value, sharding }).collect()
    }

    pub fn tile_types(&self, node: &Node, shardings: &[Sharding]) -> Vec<TensorType> {
        let Context { graph, mesh, .. } = self.context;
        node.results.iter().zip(shardings).map(|(&r, s)| s.tile(mesh, graph.ty(r))).collect()
    }
}
