//! Recognises `softmax(f(q·k))·v`, which one kernel computes a block of keys at a time, rescaling
//! its sums as the maximum grows. The scores never reach memory.
//!
//! The kernel's body is the two products. The first has `f` as its epilogue, and stores to a token
//! buffer from which the second loads its left factor.

use ferrule_graph::{ElementType, Elementwise};
use ferrule_kernel::Index;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Machine;
use super::epilogue::{conflicts_with, with_totals};
use super::group::{Kind, Launch};
use super::layout::{hidden_trips, points, position, result_loops, step_loops};
use super::product::Product;
use crate::group::Group;
use crate::nest::{Dependence, Nest, Place, Role, Store, TermId, TermKind};
use crate::registers::use_counts;
use crate::task::{Block, Buffer, Buffers, Task};
use crate::tiling::Tiling;

/// The keys of a block, and the invocations that share a row of it.
pub const KEYS: usize = 32;
pub const TEAM: usize = 8;
const INVOCATIONS: usize = 128;
const MOST_FEATURES: usize = 128;
const SHARED_BYTES: usize = 32 << 10;
/// How many tasks may lie between the two products.
const WINDOW: usize = 16;
/// Stand for a row's maximum and its sum, beside the scores' own total.
const MAXIMUM: TermKind = TermKind::Total(1);
const SUM: TermKind = TermKind::Total(2);

/// The queries of a workgroup, given the features of a value.
pub fn queries(features: usize) -> usize {
    if features > 64 { 32 } else { 64 }
}

/// The second product, with the side that loads `weights` as its rows.
pub fn mixing(nest: &Nest, weights: Buffer) -> Option<(Product, &Place)> {
    let mut product = Product::of(nest, &Dependence::new(nest))?;
    let (side, place) = (0..2).find_map(|side| {
        match &nest.terms[unrounded(nest, product.sides[side].factor)].kind {
            TermKind::Load { place, guard: None } if place.buffer == weights => Some((side, place)),
            _ => None,
        }
    })?;
    product.sides.swap(0, side);
    Some((product, place))
}

pub fn fuse_attention(block: &mut Block, buffers: &mut Buffers, machine: Machine) {
    let counts = use_counts(block);
    if machine.workgroup_near(INVOCATIONS) == INVOCATIONS && machine.shared_bytes >= SHARED_BYTES {
        fuse_in(block, &counts, buffers, machine);
    }
}

fn fuse_in(
    block: &mut Block,
    counts: &FxHashMap<Buffer, usize>,
    buffers: &mut Buffers,
    machine: Machine,
) {
    let tasks = &mut block.tasks;
    tasks
        .iter_mut()
        .flat_map(Task::blocks_mut)
        .for_each(|inner| fuse_in(inner, counts, buffers, machine));
    let mut at = 0;
    while at < tasks.len() {
        let found = members(&tasks[at..], counts, buffers).and_then(|members| {
            let group =
                kernel(&members.iter().map(|member| member.1).collect_vec(), buffers, machine)?;
            Some((members.iter().map(|member| at + member.0).collect_vec(), group))
        });
        match found {
            Some((places, group)) => {
                tasks[places[places.len() - 1]] = Task::Group(group);
                places.into_iter().rev().skip(1).for_each(|place| drop(tasks.remove(place)));
            }
            None => at += 1,
        }
    }
}

/// A first product and the nests that follow from it up to a second, if nothing else needs what
/// passes between them and all can wait for the last.
fn members<'a>(
    tasks: &'a [Task],
    counts: &FxHashMap<Buffer, usize>,
    buffers: &Buffers,
) -> Option<Vec<(usize, &'a Nest)>> {
    let is_product = |nest| Product::of(nest, &Dependence::new(nest)).is_some();
    let (mut members, mut passed) = (Vec::new(), FxHashSet::default());
    for (at, task) in tasks.iter().enumerate().take(WINDOW) {
        let mut follows = at == 0;
        task.for_each_use(&mut |buffer, _| follows |= passed.contains(&buffer));
        if !follows {
            let is_free = !members.iter().map(|&(at, _)| &tasks[at]).any(conflicts_with(task));
            is_free.then_some(())?;
            continue;
        }
        let Task::Nest(nest) = task else { return None };
        members.push((at, nest));
        match (at, is_product(nest)) {
            (0, false) => return None,
            (1.., true) => {
                let accesses = members.iter().flat_map(|member| member.1.accesses());
                let here = accesses.counts_by(|access| access.place.buffer);
                let is_private = |buffer: &Buffer| {
                    buffers.is_temporary(*buffer) && counts[buffer] == here[buffer]
                };
                let links = nest.accesses().filter(|access| passed.contains(&access.place.buffer));
                return (links.count() == 1 && passed.iter().all(is_private)).then_some(members);
            }
            _ => passed.extend(
                nest.accesses()
                    .filter(|access| access.load.is_none())
                    .map(|access| access.place.buffer),
            ),
        }
    }
    None
}

fn kernel(nests: &[&Nest], buffers: &mut Buffers, machine: Machine) -> Option<Group> {
    let &[first, ref middle @ .., last] = nests else { return None };
    let scoring = Product::of(first, &Dependence::new(first))?;
    let axes = [&scoring.batch[..], &scoring.sides[0].loops, &scoring.sides[1].loops];
    let [batch, rows, keys] = axes.map(|loops| points(first, loops));
    let at = position(first, &axes.concat());
    let mut scores = with_totals(first)?;
    let mut inputs = Vec::new();
    for nest in middle {
        join(&mut scores, nest, &at, [batch * rows, keys], &mut inputs)?;
    }
    let stored = |place: &Place| {
        scores.stores.iter().find(|store| store.place == *place).map(|store| store.value)
    };
    let (logit, weight) = inputs.iter().filter_map(stored).collect_tuple()?;
    let (mixing, link) = scores.stores.iter().find_map(|store| mixing(last, store.place.buffer))?;
    let probability = stored(&Place { buffer: link.buffer, offset: at.clone() })?;

    let own_axes = [&mixing.batch[..], &mixing.sides[0].loops, &mixing.depth];
    let features = points(last, &mixing.sides[1].loops);
    let tiles = batch * rows.div_ceil(queries(features));
    let steps = points(first, &scoring.depth) + KEYS;
    let trips = keys.div_ceil(KEYS) as f64
        * (3.0 * steps as f64 + 64.0 * (hidden_trips(&scores) + hidden_trips(last)));
    let suits = is_softmax(&scores, logit, weight, probability)
        && [scoring.element, mixing.element, scores.terms[logit].element] == [ElementType::F32; 3]
        && own_axes.map(|loops| points(last, loops)) == [batch, rows, keys]
        && link.offset == position(last, &own_axes.concat())
        && features <= MOST_FEATURES
        // Few tiles leave the device idle, which only a short run can afford.
        && (4 * tiles >= machine.units || keys <= 4 * KEYS)
        && rows >= 16
        && machine.allows_trips(trips);
    suits.then_some(())?;

    let (old, token) = (link.buffer, buffers.temporary(Machine::ACCESS_BYTES));
    scores.stores =
        vec![Store { place: Place { buffer: token, offset: at }, value: logit, guard: None }];
    scores.tidy(|id| id);
    let mut body =
        Block { tasks: vec![Task::Nest(scores), Task::Nest(last.clone())], exits: Vec::new() };
    body.rename(&mut |buffer| if buffer == old { token } else { buffer });
    let work = (first.points() + last.points()) / (machine.units as f64 * Machine::THROUGHPUT);
    let launch = Launch {
        kind: Kind::Attention,
        invocations: INVOCATIONS,
        spare_bytes: 0,
        is_too_long: false,
    };
    let nanoseconds = (Machine::LAUNCH + work) as u64;
    Some(Group { body, tiling: Tiling::even(tiles), nanoseconds, launch: Some(launch) })
}

/// Adds a nest over the scores, or over their rows, to the epilogue that makes the score `at`.
/// A fold's input is stored to a place of its own, which is added to `inputs`.
fn join(
    scores: &mut Nest,
    nest: &Nest,
    at: &Index,
    [rows, keys]: [usize; 2],
    inputs: &mut Vec<Place>,
) -> Option<()> {
    let (results, steps) = (result_loops(nest), step_loops(nest));
    let row = at.div(keys as i64);
    let positions = match [points(nest, &results), points(nest, &steps)] {
        _ if nest.loops_with(Role::Ordered).next().is_some() => return None,
        counts if counts == [rows * keys, 1] && nest.fold.is_none() => [at.clone(), 0.into()],
        counts if counts == [rows, 1] && nest.fold.is_none() => [row, 0.into()],
        counts if counts == [rows, keys] => [row, at.modulo(keys as i64)],
        _ => return None,
    };
    let mut counters = vec![Index::default(); nest.loops.len()];
    for (loops, position) in [results, steps].iter().zip(positions) {
        let digits = position.unravel(&loops.iter().map(|&id| nest.loops[id].extent).collect_vec());
        loops.iter().zip(digits).for_each(|(&id, digit)| counters[id] = digit);
    }
    let mut map = nest.clone();
    if let Some(fold) = map.fold.take() {
        let (op, total) =
            [(Elementwise::Max, MAXIMUM), (Elementwise::Add, SUM)].get(inputs.len())?.clone();
        let is_plain = !fold.is_scan
            && fold.combiner.as_monoid() == Some(op)
            && is_identity(nest, op, fold.initial[0]);
        is_plain.then_some(())?;
        let (output, total) = (fold.outputs[0].clone(), map.push(total, ElementType::F32));
        let place = Place { buffer: output.buffer, offset: (-1).into() };
        map.stores.push(Store { place: place.clone(), value: fold.inputs[0], guard: None });
        map.stores.push(Store { place: output, value: total, guard: None });
        inputs.push(place);
    }
    map.reindex(|_, _| counters);
    let mut links = FxHashMap::default();
    for access in map.accesses() {
        let earlier =
            scores.stores.iter().filter(|store| store.place.buffer == access.place.buffer);
        if earlier.clone().next().is_some() {
            let store = earlier.filter(|store| store.place == *access.place).exactly_one().ok()?;
            (store.guard.is_none() && scores.terms[store.value].element == access.element)
                .then_some(())?;
            links.insert(scores.terms.len() + access.load?, store.value);
        }
    }
    scores.append(map);
    scores.tidy(|id| links.get(&id).copied().unwrap_or(id));
    Some(())
}

fn is_identity(nest: &Nest, op: Elementwise, id: TermId) -> bool {
    op.identity(ElementType::F32)
        .is_some_and(|bits| nest.terms[id].kind == TermKind::Constant(bits as u64))
}

/// A term, or the one that conversions between floats made it from.
fn unrounded(nest: &Nest, id: TermId) -> TermId {
    match &nest.terms[id].kind {
        TermKind::Apply(Elementwise::Convert(to), from)
            if to.is_float() && nest.terms[from[0]].element.is_float() =>
        {
            unrounded(nest, from[0])
        }
        _ => id,
    }
}

/// Whether `weight = exp(logit - maximum)` and `probability = weight / sum`.
fn is_softmax(nest: &Nest, logit: TermId, weight: TermId, probability: TermId) -> bool {
    let operands = |id: TermId, wanted| match &nest.terms[id].kind {
        TermKind::Apply(op, operands) if *op == wanted => &operands[..],
        _ => &[],
    };
    let is_maximum = |id: TermId| {
        let rest = operands(id, Elementwise::Max)
            .iter()
            .filter(|&&id| !is_identity(nest, Elementwise::Max, id));
        nest.terms[rest.exactly_one().map_or(id, |&only| only)].kind == MAXIMUM
    };
    let &[shifted] = operands(weight, Elementwise::Exp) else { return false };
    matches!(*operands(shifted, Elementwise::Sub), [x, y] if x == logit && is_maximum(y))
        && matches!(*operands(unrounded(nest, probability), Elementwise::Div), [x, y] if x == weight && nest.terms[y].kind == SUM)
}
