//! Moves a map into the fold whose results it reads, which then never leave their registers.

use ferrule_kernel::{Atom, Index, Symbol};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Machine;
use super::layout::{points, position, result_loops, set_of, step_loops};
use super::library::stays_plain;
use crate::nest::{Dependence, Nest, Role, Store, TermKind};
use crate::registers::use_counts;
use crate::task::{Block, Buffer, Buffers, Task, Use};

/// How many tasks may lie between a fold and its map.
const WINDOW: usize = 24;
const MOST_COST: u32 = 300;

pub fn fuse_epilogues(block: &mut Block, buffers: &Buffers, machine: Machine) {
    let counts = use_counts(block);
    let is_passed_on = |buffer| buffers.is_temporary(buffer) && counts[&buffer] == 2;
    fuse_in(block, buffers, &|fold, fused| stays_plain(fold, fused, is_passed_on, machine));
    let counts = use_counts(block);
    drop_unread(block, &|buffer| buffers.is_temporary(buffer) && counts[&buffer] == 1);
}

/// The stores of a fold that are made at every step, and those that wait for its totals.
pub fn stores_by_time<'a>(nest: &'a Nest, dependence: &Dependence) -> [Vec<&'a Store>; 2] {
    let steps = set_of(&step_loops(nest));
    let is_early = |store: &&Store| dependence.of_index(&store.place.offset) & steps != 0;
    nest.stores.iter().partition::<Vec<_>, _>(is_early).into()
}

fn fuse_in(block: &mut Block, buffers: &Buffers, allows: &impl Fn(&Task, &Nest) -> bool) {
    let tasks = &mut block.tasks;
    tasks.iter_mut().flat_map(Task::blocks_mut).for_each(|inner| fuse_in(inner, buffers, allows));
    let mut at = 0;
    while at < tasks.len() {
        let is_allowed = |(task, _): &(Task, _)| match task {
            Task::Nest(nest) => allows(&tasks[at], nest),
            _ => true,
        };
        match fused_with_reader(&tasks[at..], buffers).filter(is_allowed) {
            Some((task, [kept, removed])) => {
                tasks[at + kept] = task;
                tasks.remove(at + removed);
            }
            None => at += 1,
        }
    }
}

/// Whether one of two tasks writes what the other uses.
pub fn conflicts_with(task: &Task) -> impl Fn(&Task) -> bool {
    let mut is_written = FxHashMap::default();
    task.for_each_use(&mut |buffer, kind| {
        *is_written.entry(buffer).or_default() |= kind == Use::Write
    });
    move |other| {
        let mut found = false;
        other.for_each_use(&mut |buffer, kind| {
            found |= is_written.get(&buffer).is_some_and(|&written| written || kind == Use::Write)
        });
        found
    }
}

/// The first task joined to the first that needs it, with the place to put that and the one to drop.
fn fused_with_reader(tasks: &[Task], buffers: &Buffers) -> Option<(Task, [usize; 2])> {
    let last = match &tasks[0] {
        Task::Group(attention) => attention.body.tasks.last()?,
        task => task,
    };
    let Task::Nest(fold @ Nest { fold: Some(_), .. }) = last else { return None };
    let reader = 1 + tasks[1..].iter().take(WINDOW).position(conflicts_with(&tasks[0]))?;
    let Task::Nest(map) = &tasks[reader] else { return None };
    let must_wait = tasks[1..reader].iter().any(conflicts_with(&tasks[reader]));
    let mut nest = fused(fold, map, buffers)?;
    let mut task = tasks[0].clone();
    match &mut task {
        Task::Group(attention) => *attention.body.tasks.last_mut()? = Task::Nest(nest),
        task => {
            nest.simplify_loops();
            *task = Task::Nest(nest);
        }
    }
    Some((task, if must_wait { [reader, 0] } else { [0, reader] }))
}

/// A fold whose outputs are stores of its totals.
pub fn with_totals(fold: &Nest) -> Option<Nest> {
    let mut nest = fold.clone();
    let folding = nest.fold.as_mut()?;
    let outputs = std::mem::take(&mut folding.outputs).into_iter().zip(folding.initial.clone());
    for (which, (place, initial)) in outputs.enumerate() {
        let value = nest.push(TermKind::Total(which), nest.terms[initial].element);
        nest.stores.push(Store { place, value, guard: None });
    }
    Some(nest)
}

fn fused(fold: &Nest, map: &Nest, buffers: &Buffers) -> Option<Nest> {
    let results = points(fold, &result_loops(fold));
    let is_map = map.fold.is_none() && map.loops.iter().all(|each| each.role == Role::Parallel);
    // One result is better left to scalar code, whose values stay in registers.
    let fits =
        results > 1 && map.points() == results as f64 && fold.cost() + map.cost() <= MOST_COST;
    if !is_map || !fits || map.is_atomic || fold.fold.as_ref()?.is_scan {
        return None;
    }
    let mut nest = with_totals(fold)?;
    let [_, late] = stores_by_time(&nest, &Dependence::new(&nest));
    let mut links = Vec::new();
    for access in map.accesses() {
        let mut uses = nest.accesses().filter(|own| own.place.buffer == access.place.buffer);
        if !uses.any(|own| own.load.is_none() || access.load.is_none()) {
            continue;
        }
        let store = late.iter().filter(|store| store.place.buffer == access.place.buffer);
        let store = store.exactly_one().ok().filter(|store| {
            store.guard.is_none()
                && nest.terms[store.value].element == access.element
                && buffers.bytes(store.place.buffer) == results * access.element.bytes()
        })?;
        links.push((access.load?, store.value, [&access.place.offset, &store.place.offset]));
    }
    let [read, written] = links.iter().map(|link| link.2).all_equal_value().ok()?;
    let counters = counters_reading(map, read, written)?;
    let links: FxHashMap<_, _> = links.into_iter().map(|link| (link.0, link.1)).collect();

    let mut map = map.clone();
    map.reindex(|_, _| counters);
    let shift = nest.append(map);
    nest.tidy(|id| id.checked_sub(shift).and_then(|id| links.get(&id).copied()).unwrap_or(id));
    Some(nest)
}

/// The counters at which a map's offset `read` equals `wanted`, if it meets each element once.
fn counters_reading(map: &Nest, read: &Index, wanted: &Index) -> Option<Vec<Index>> {
    let counted = |(atom, _): &(Atom, i64)| match *atom {
        Atom::Symbol { symbol: Symbol::Loop(id), .. } => Some(id),
        _ => None,
    };
    let by_stride = read.terms().iter().sorted_by_key(|term| -term.1);
    let order: Vec<usize> = by_stride.map(counted).collect::<Option<_>>()?;
    let shape = order.iter().map(|&id| map.loops[id].extent).collect_vec();
    (order.len() == map.loops.len() && position(map, &order) == *read).then(|| {
        let digits = order.iter().zip(wanted.unravel(&shape));
        digits.sorted_by_key(|digit| digit.0).map(|digit| digit.1).collect()
    })
}

fn drop_unread(block: &mut Block, is_unread: &impl Fn(Buffer) -> bool) {
    for task in &mut block.tasks {
        task.blocks_mut().into_iter().for_each(|inner| drop_unread(inner, is_unread));
        if let Task::Nest(nest @ Nest { fold: Some(_), .. }) = task {
            nest.stores.retain(|store| !is_unread(store.place.buffer));
        }
    }
}
