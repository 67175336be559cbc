//! Recognises a comparator that orders by keys, each computed from one side alone.

use ferrule_graph::{Builder, Comparison, Elementwise, Graph, Op, Value};

use super::Closure;

/// One level of a lexicographic order.
pub(super) struct Key {
    /// A value of the comparator's graph.
    pub value: Value,
    pub descending: bool,
}

/// The keys, most significant first. The arguments come in pairs, a left and a right element.
pub(super) fn keys(comparator: &Closure) -> Option<Vec<Key>> {
    let graph = &*comparator.graph;
    let (mut keys, mut order) = (Vec::new(), graph.results[0]);
    while let Some((decider, tie_break)) = split(graph, order) {
        keys.push(key(comparator, decider)?);
        order = tie_break;
    }
    keys.push(key(comparator, order)?);
    Some(keys)
}

fn operation(graph: &Graph, value: Value) -> Option<(Elementwise, &[Value])> {
    let node = graph.definition(value)?;
    let Op::Elementwise(op) = node.op else { return None };
    Some((op, &node.operands))
}

/// Reads `order` as "`decider`, or if its operands are equal, `tie_break`", and gives the two.
fn split(graph: &Graph, order: Value) -> Option<(Value, Value)> {
    use Comparison::{Eq, Gt, Lt, Ne};
    use Elementwise::{And, Compare, Or, Select};
    let tests_tie = |test: Value, comparison: Comparison, decider: Value| {
        let (Some((Compare(Lt | Gt), &[a, b])), Some((op, operands))) =
            (operation(graph, decider), operation(graph, test))
        else {
            return false;
        };
        op == Compare(comparison) && (operands == [a, b] || operands == [b, a])
    };
    match operation(graph, order)? {
        (Select, &[test, rest, decider]) if tests_tie(test, Eq, decider) => Some((decider, rest)),
        (Select, &[test, decider, rest]) if tests_tie(test, Ne, decider) => Some((decider, rest)),
        (Or, &[a, b]) => {
            [(a, b), (b, a)].into_iter().find_map(|(decider, both)| match operation(graph, both)? {
                (And, &[test, rest]) if tests_tie(test, Eq, decider) => Some((decider, rest)),
                (And, &[rest, test]) if tests_tie(test, Eq, decider) => Some((decider, rest)),
                _ => None,
            })
        }
        _ => None,
    }
}

fn key(comparator: &Closure, decider: Value) -> Option<Key> {
    let graph = &*comparator.graph;
    let (first, second) = match operation(graph, decider)? {
        (Elementwise::Compare(Comparison::Lt), &[a, b]) => (a, b),
        (Elementwise::Compare(Comparison::Gt), &[a, b]) => (b, a),
        _ => return None,
    };
    let reads_only = |value: Value, side: usize| {
        let live = graph.live_values(&[value]);
        let mut arguments = live[..comparator.argument_types().len()].iter().enumerate();
        arguments.all(|(argument, &is_read)| !is_read || argument % 2 == side)
    };
    let side = (0..2).find(|&side| reads_only(first, side) && reads_only(second, 1 - side))?;
    let is_second = |b: &mut Builder, both: &[Value]| b.inline(&graph.extract(&[second]), both)[0];
    computes(comparator, first, is_second).then_some(Key { value: first, descending: side == 1 })
}

/// Whether `value` is what `expected` builds, when both sides of each pair are the same element.
pub(super) fn computes(
    comparator: &Closure,
    value: Value,
    expected: impl FnOnce(&mut Builder, &[Value]) -> Value,
) -> bool {
    let mut b = Builder::new(comparator.graph.parameter_types().to_vec());
    let mut both: Vec<Value> = b.parameters().collect();
    both[..comparator.argument_types().len()].chunks_mut(2).for_each(|pair| pair[1] = pair[0]);
    // The builder shares equal expressions.
    b.inline(&comparator.graph.extract(&[value]), &both)[0] == expected(&mut b, &both)
}
