//! Chooses a sharding for every value, by following the rules outwards from the constraints.
//!
//! A value's sharding only ever gains axes, so the first offer along an axis stands. The order of
//! the offers is therefore the whole of the policy:
//!
//! 1. Between tensors of one size, both ways. That ties gradients and optimiser state to weights.
//! 2. Forwards through everything. Activations then follow the batch, not the weights they meet.
//! 3. Both ways through everything.

use rustc_hash::FxHashMap;

use super::Directive;
use super::mesh::{Axes, Axis, AxisSet, Mesh};
use super::rule::Rule;
use super::sharding::{Constraint, Sharding};
use crate::{Dims, Graph, Node, Op, Value};

pub(super) struct Plan {
    pub scope: Scope,
    variables: Vec<Variable>,
    pub parameters: Vec<Sharding>,
    pub results: Vec<Sharding>,
}

/// One use of a graph, with a variable for each of its values.
pub(super) struct Scope {
    first: usize,
    /// For the position of each loop, branch and manual region.
    pub inner: FxHashMap<usize, Vec<Scope>>,
}

impl Scope {
    fn variable(&self, value: Value) -> usize {
        self.first + value.index()
    }
}

impl Plan {
    pub fn sharding(&self, scope: &Scope, value: Value) -> &Sharding {
        &self.variables[scope.variable(value)].constraint.sharding
    }
}

struct Variable {
    constraint: Constraint,
    shape: Dims,
    excluded: AxisSet,
}

enum Link {
    Rule {
        rule: Rule,
        variables: Vec<usize>,
        keeps_size: bool,
    },
    /// A tensor outside a manual region, and its tile along `manual` inside.
    Boundary {
        outer: usize,
        inner: usize,
        manual: Sharding,
        leads_in: bool,
    },
}

struct Propagator<'a> {
    mesh: &'a Mesh,
    variables: Vec<Variable>,
    links: Vec<Link>,
}

pub(super) fn propagate(
    graph: &Graph,
    mesh: &Mesh,
    client_meshes: &[Vec<Axes>],
    parameters: &[Constraint],
    results: &[Constraint],
) -> Plan {
    let mut this = Propagator { mesh, variables: Vec::new(), links: Vec::new() };
    let mut scope = this.open(graph, 0);
    parameters.iter().enumerate().for_each(|(index, given)| this.constrain(index, given));
    this.link_nodes(graph, &mut scope, 0);
    let first_result = this.variables.len();
    for (&result, given) in graph.results.iter().zip(results) {
        let port = this.add_variable(graph.shape(result), 0);
        this.constrain(port, given);
        this.link_alike(&[scope.variable(result)], &[port]);
    }
    this.settle();

    let mut ports = |first: usize, given: &[Constraint]| -> Vec<Sharding> {
        let port = |(variable, given): (&mut Variable, &Constraint)| {
            let chosen = &mut variable.constraint.sharding;
            let spelt =
                client_meshes.iter().map(|axes| chosen.in_whole_axes(axes, &given.sharding));
            let fullest = spelt.max_by_key(|sharding| sharding.axes().len());
            *chosen = fullest.unwrap_or_else(|| given.sharding.clone());
            chosen.clone()
        };
        this.variables[first..].iter_mut().zip(given).map(port).collect()
    };
    let (parameters, results) = (ports(0, parameters), ports(first_result, results));
    Plan { scope, variables: this.variables, parameters, results }
}

impl Propagator<'_> {
    fn add_variable(&mut self, shape: &[usize], excluded: AxisSet) -> usize {
        let constraint = Constraint::uniform(shape.len(), true);
        self.variables.push(Variable { constraint, shape: shape.into(), excluded });
        self.variables.len() - 1
    }

    fn open(&mut self, graph: &Graph, excluded: AxisSet) -> Scope {
        let first = self.variables.len();
        for index in 0..graph.value_count() {
            self.add_variable(graph.shape(Value(index as u32)), excluded);
        }
        Scope { first, inner: FxHashMap::default() }
    }

    fn constrain(&mut self, variable: usize, constraint: &Constraint) {
        for (axis, axes) in constraint.sharding.0.iter().enumerate() {
            self.offer(variable, axis, axes);
        }
        self.variables[variable].constraint.is_open.clone_from(&constraint.is_open);
    }

    /// Cuts an axis further, by as many of `axes` as it can take. Says whether it took any.
    fn offer(&mut self, variable: usize, axis: usize, axes: &[Axis]) -> bool {
        let Variable { constraint, shape, excluded } = &mut self.variables[variable];
        let held = &mut constraint.sharding.0[axis];
        if axes.len() <= held.len() || !constraint.is_open[axis] {
            return false;
        }
        let more = self.mesh.dividing(axes, shape[axis]).strip_prefix(&held[..]).unwrap_or(&[]);
        let more = &more[..more.iter().take_while(|&&axis| *excluded >> axis & 1 == 0).count()];
        held.extend_from_slice(more);
        *excluded |= self.mesh.excluded_by(more);
        !more.is_empty()
    }

    fn link_alike(&mut self, sources: &[usize], targets: &[usize]) {
        let rule = Rule::alike(&self.variables[targets[0]].shape, sources.len(), targets.len());
        let variables = [sources, targets].concat();
        self.links.push(Link::Rule { rule, variables, keeps_size: true });
    }

    fn link_nodes(&mut self, graph: &Graph, scope: &mut Scope, excluded: AxisSet) {
        for (position, node) in graph.nodes().iter().enumerate() {
            let inner = match &node.op {
                Op::While { .. } | Op::Repeat { .. } | Op::Case(_) => {
                    self.link_control_flow(node, scope, excluded)
                }
                Op::Spmd { directive: Directive::Manual { .. }, .. } => {
                    vec![self.link_manual(node, scope, excluded)]
                }
                _ => {
                    self.link_rule(graph, node, scope);
                    continue;
                }
            };
            scope.inner.insert(position, inner);
        }
    }

    fn link_rule(&mut self, graph: &Graph, node: &Node, scope: &Scope) {
        let rule = Rule::of(graph, node);
        let values = node.operands.iter().chain(&node.results);
        let variables: Vec<usize> = values.map(|&value| scope.variable(value)).collect();
        let count = |value| graph.ty(value).element_count();
        let keeps_size = match &node.op {
            Op::Elementwise(_) | Op::Reshape | Op::Spmd { .. } => true,
            Op::View(_) => count(node.operands[0]) == count(node.results[0]),
            _ => false,
        };
        match &node.op {
            Op::Spmd { directive: Directive::Constrain(given), .. } => {
                self.constrain(variables[1], given);
            }
            // Each user makes its own counters and broadcasts. Sharing one ties no two together.
            Op::Iota(_) => self.variables[variables[0]].constraint.is_open.fill(false),
            Op::View(_) if !keeps_size => {
                let source = self.variables[variables[0]].constraint.clone();
                for (axis, factor) in rule.tensors[1].iter().enumerate() {
                    let viewed = rule.tensors[0].iter().position(|f| f.is_some() && f == factor);
                    let may_be_cut =
                        |at: usize| source.is_open[at] || !source.sharding.0[at].is_empty();
                    self.variables[variables[1]].constraint.is_open[axis] =
                        viewed.is_some_and(may_be_cut);
                }
            }
            _ => {}
        }
        if !rule.factors.is_empty() {
            self.links.push(Link::Rule { rule, variables, keeps_size });
        }
    }

    fn link_control_flow(&mut self, node: &Node, outer: &Scope, excluded: AxisSet) -> Vec<Scope> {
        let (regions, is_case) = (node.op.regions(), matches!(node.op, Op::Case(_)));
        let mut scopes: Vec<Scope> = regions.iter().map(|r| self.open(r, excluded)).collect();
        let parameters = |scopes: &[Scope], index: usize| -> Vec<usize> {
            scopes.iter().map(|scope| scope.first + index).collect()
        };
        for (index, &operand) in node.operands[usize::from(is_case)..].iter().enumerate() {
            self.link_alike(&[outer.variable(operand)], &parameters(&scopes, index));
        }
        for (region, scope) in regions.iter().zip(&mut scopes) {
            self.link_nodes(region, scope, excluded);
        }
        let first_yielding = if is_case { 0 } else { regions.len() - 1 };
        for (index, &result) in node.results.iter().enumerate() {
            let yielding = regions.iter().zip(&scopes).skip(first_yielding);
            let yielded: Vec<_> =
                yielding.map(|(r, scope)| scope.variable(r.results[index])).collect();
            let mut targets = if is_case { Vec::new() } else { parameters(&scopes, index) };
            targets.push(outer.variable(result));
            self.link_alike(&yielded, &targets);
        }
        scopes
    }

    fn link_manual(&mut self, node: &Node, outer: &Scope, excluded: AxisSet) -> Scope {
        let Op::Spmd {
            directive: Directive::Manual { axes, operands, results },
            region: Some(body),
        } = &node.op
        else {
            unreachable!("only a manual region comes here")
        };
        let excluded = excluded | self.mesh.excluded_by(axes);
        let mut scope = self.open(body, excluded);
        for (index, (&operand, manual)) in node.operands.iter().zip(operands).enumerate() {
            let (outer, inner) = (outer.variable(operand), scope.first + index);
            self.links.push(Link::Boundary {
                outer,
                inner,
                manual: manual.clone(),
                leads_in: true,
            });
        }
        self.link_nodes(body, &mut scope, excluded);
        for ((&result, &yielded), manual) in node.results.iter().zip(&body.results).zip(results) {
            let (outer, inner) = (outer.variable(result), scope.variable(yielded));
            let is_open = vec![true; manual.0.len()];
            self.constrain(outer, &Constraint { sharding: manual.clone(), is_open });
            self.variables[outer].excluded |= excluded;
            self.links.push(Link::Boundary {
                outer,
                inner,
                manual: manual.clone(),
                leads_in: false,
            });
        }
        scope
    }

    fn settle(&mut self) {
        let links = std::mem::take(&mut self.links);
        let keeps_size = |link: &&Link| !matches!(link, Link::Rule { keeps_size: false, .. });
        let same_size: Vec<&Link> = links.iter().filter(keeps_size).collect();
        let all: Vec<&Link> = links.iter().collect();
        for (links, also_backwards) in [(&same_size, true), (&all, false), (&all, true)] {
            let mut has_changed = true;
            while std::mem::take(&mut has_changed) {
                for link in links {
                    has_changed |= self.follow(link, false);
                }
                for link in links.iter().rev().filter(|_| also_backwards) {
                    has_changed |= self.follow(link, true);
                }
            }
        }
    }

    /// Makes offers to a link's results, or to its operands. Says whether any was taken.
    fn follow(&mut self, link: &Link, backwards: bool) -> bool {
        let held = |variable: usize| &self.variables[variable].constraint.sharding;
        let offers: Vec<(usize, Sharding)> = match link {
            Link::Rule { rule, variables, .. } => {
                let shardings: Vec<&Sharding> = variables.iter().map(|&v| held(v)).collect();
                if shardings.iter().all(|sharding| sharding.0.iter().all(|axes| axes.is_empty())) {
                    return false;
                }
                let assigned = rule.assign(self.mesh, &shardings);
                let takers =
                    (0..variables.len()).filter(|&t| (t < rule.operand_count) == backwards);
                takers.map(|tensor| (variables[tensor], rule.sharding(tensor, &assigned))).collect()
            }
            Link::Boundary { outer, inner, manual, leads_in } if *leads_in == backwards => {
                vec![(*outer, manual.then(held(*inner)))]
            }
            Link::Boundary { outer, inner, manual, .. } => {
                let both = held(*outer).0.iter().zip(&manual.0);
                let free = both.map(|(axes, manual)| axes.strip_prefix(&manual[..]).unwrap_or(&[]));
                vec![(*inner, Sharding(free.map(Into::into).collect()))]
            }
        };
        let mut is_taken = false;
        for (variable, sharding) in offers {
            for (axis, axes) in sharding.0.iter().enumerate() {
                is_taken |= self.offer(variable, axis, axes);
            }
        }
        is_taken
    }
}
