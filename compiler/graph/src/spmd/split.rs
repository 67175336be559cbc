//! Rewrites each operation for the tiles that a device holds.

use std::sync::Arc;

use ferrule_program::{HostCall, Routine};
use itertools::Itertools;

use super::mesh::{Axes, Mesh};
use super::propagate::{Plan, Scope};
use super::reshard::{Local, Tile};
use super::rule::Rule;
use super::sharding::Sharding;
use super::{Directive, indexing};
use crate::{
    Builder, ElementType, Elementwise, Graph, Node, Op, Region, TensorType, Value, Values,
};

pub(super) fn number_type() -> TensorType {
    TensorType::scalar(ElementType::I32)
}

pub(super) fn split(graph: &Graph, mesh: &Mesh, plan: &Plan) -> Graph {
    let context = Context { mesh, plan, graph, scope: &plan.scope, manual: &[] };
    context.build(&plan.parameters, &plan.results)
}

/// A graph over whole tensors, and where it stands.
#[derive(Clone, Copy)]
struct Context<'a> {
    mesh: &'a Mesh,
    plan: &'a Plan,
    graph: &'a Graph,
    scope: &'a Scope,
    /// The axes of the manual regions around it.
    manual: &'a [u8],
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
        let mut splitter = Splitter { context: self, local, tiles };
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

    fn chosen(self, value: Value) -> &'a Sharding {
        self.plan.sharding(self.scope, value)
    }

    fn all_chosen(self, values: impl IntoIterator<Item = Value>) -> Vec<Sharding> {
        values.into_iter().map(|value| self.chosen(value).clone()).collect()
    }
}

/// Whether it is cheaper to make a value as each user wants it than to move it.
fn is_made_on_demand(graph: &Graph, node: &Node) -> bool {
    let count = |value| graph.ty(value).element_count();
    match node.op {
        Op::Iota(_) => true,
        Op::View(_) => count(node.results[0]) >= count(node.operands[0]),
        _ => false,
    }
}

struct Splitter<'a, 'b> {
    context: Context<'a>,
    local: Local<'b>,
    /// For each value, the ways in which the device has it so far.
    tiles: Vec<Vec<Tile>>,
}

impl Splitter<'_, '_> {
    fn fetch(&mut self, value: Value, sharding: &Sharding) -> Value {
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

    fn fetch_all(&mut self, values: &[Value], shardings: &[Sharding]) -> Values {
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

    fn tile_types(&self, node: &Node, shardings: &[Sharding]) -> Vec<TensorType> {
        let Context { graph, mesh, .. } = self.context;
        node.results.iter().zip(shardings).map(|(&r, s)| s.tile(mesh, graph.ty(r))).collect()
    }

    /// Does an operation with its factors cut as `assigned`.
    fn apply(&mut self, node: &Node, rule: &Rule, assigned: &[Axes]) -> Vec<Tile> {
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
                let identity = indexing::identity(op, element).expect("the rule asks for one");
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
                let combiner = op.regions().first().map(|&combiner| combiner.clone());
                complete(
                    self,
                    parts,
                    &combiner.unwrap_or_else(|| Graph::combiner(Elementwise::Add, element)),
                )
            }
        }
    }

    /// Does an operation once among the devices that hold the same values, and tells the others.
    fn on_one_device(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Values {
        let Local { b, mesh, device } = &mut self.local;
        let places = mesh.positions(self.context.manual);
        let mut firsts = rustc_hash::FxHashMap::default();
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
