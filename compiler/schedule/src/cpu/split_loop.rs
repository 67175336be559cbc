//! Shares out the rows of a batch outside its loop, so that threads never meet inside it.

use ferrule_graph::ElementType;
use itertools::Itertools;

use super::Machine;
use super::group::MOST_LOOP_CODE;
use super::tiling::{FORK_NANOSECONDS, Profile, best_tiling, divisors, time};
use crate::group::{Family, Group, code, copying_nest};
use crate::nest::{Dependence, Nest};
use crate::registers::{is_uniform, nests, separate_carried_scalars};
use crate::rows::{Rows, most_rows};
use crate::task::{Block, Buffer, Buffers, Move, Task};
use crate::tiling::Tiling;

/// Less than this in all is not worth looking into.
const LEAST_NANOSECONDS: f64 = 20_000.0;

/// A cache line that two threads write passes between them on each trip.
const SHARED_LINE_NANOSECONDS: f64 = 100.0;

pub fn split_loops(block: &mut Block, buffers: &mut Buffers, machine: Machine) {
    if split_within(block, buffers, machine) {
        separate_carried_scalars(block, buffers);
    }
}

/// Says whether it split any.
fn split_within(block: &mut Block, buffers: &Buffers, machine: Machine) -> bool {
    let mut any = false;
    let serial = |tasks: &[Task]| {
        let nanoseconds =
            tasks.iter().map(|task| present_time(task, buffers, machine)).sum::<f64>() as u64;
        let body = Block { tasks: tasks.to_vec(), exits: Vec::new() };
        (!tasks.is_empty()).then_some(Group {
            body,
            tiling: Tiling::WHOLE,
            nanoseconds,
            launch: None,
        })
    };
    for mut task in std::mem::take(&mut block.tasks) {
        // A loop may be in a kernel already, among other small work.
        let candidates = match &task {
            Task::Group(group) => &group.body.tasks[..],
            other => std::slice::from_ref(other),
        };
        let found = candidates
            .iter()
            .enumerate()
            .find_map(|(at, each)| Some((at, split(each, buffers, machine)?)));
        if let Some((at, group)) = found {
            let groups = [serial(&candidates[..at]), Some(group), serial(&candidates[at + 1..])];
            block.tasks.extend(groups.into_iter().flatten().map(Task::Group));
            any = true;
            continue;
        }
        if !matches!(task, Task::Group(_)) {
            task.blocks_mut()
                .into_iter()
                .for_each(|inner| any |= split_within(inner, buffers, machine));
        }
        block.tasks.push(task);
    }
    any
}

fn split(task: &Task, buffers: &Buffers, machine: Machine) -> Option<Group> {
    if !matches!(task, Task::Repeat { .. }) || code(task) > MOST_LOOP_CODE {
        return None;
    }
    let body = Block { tasks: ungrouped(task, buffers, machine)?, exits: Vec::new() };
    let rows = nests(&body)
        .map(|nest| Rows::new(nest, &Dependence::new(nest), true, buffers))
        .collect_vec();
    let rows = Some(most_rows(&rows.iter().collect_vec())).filter(|&rows| rows > 1)?;
    let present =
        Some(present_time(task, buffers, machine)).filter(|&time| time > LEAST_NANOSECONDS)?;

    let mut stretches = Vec::new();
    profile(&body, 1.0, buffers, machine, &mut stretches);
    let time_of = |tiling: Tiling| {
        let each = |(runs, profiles): &(f64, Vec<Profile>)| {
            let shares_a_line = profiles.iter().any(|profile| profile.writes_across_lines(tiling));
            let contention = if shares_a_line { SHARED_LINE_NANOSECONDS } else { 0.0 };
            Some(runs * (time(&profiles.iter().collect_vec(), tiling, machine)? + contention))
        };
        Some((tiling, stretches.iter().map(each).sum::<Option<f64>>()? + FORK_NANOSECONDS))
    };
    let tilings = divisors(rows).into_iter().filter(|&tiles| tiles > 1).map(Tiling::even);
    let (tiling, best) = tilings.filter_map(time_of).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let nanoseconds = (best * machine.concurrency.min(tiling.tiles()) as f64) as u64;
    (best < present).then_some(Group { body, tiling, nanoseconds, launch: None })
}

/// A task as nests and counted loops, if it can be.
fn ungrouped(task: &Task, buffers: &Buffers, machine: Machine) -> Option<Vec<Task>> {
    let inside = |block: &Block| {
        block
            .tasks
            .iter()
            .map(|inner| ungrouped(inner, buffers, machine))
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat())
    };
    Some(vec![match task {
        Task::Nest(_) => task.clone(),
        Task::Group(group) => return inside(&group.body),
        &Task::Copy(copy) => copying_nest(copy, buffers, machine),
        &Task::Swap(a, b) => machine.copying(exchange(Move { from: a, to: b }, buffers)?),
        &Task::Repeat { count, ref body } => {
            Task::Repeat { count, body: Block { tasks: inside(body)?, exits: Vec::new() } }
        }
        _ => return None,
    }])
}

fn exchange(Move { from, to }: Move, buffers: &Buffers) -> Option<Nest> {
    let words = Some(buffers.bytes(to)).filter(|bytes| bytes.is_multiple_of(4))? / 4;
    let copy = |from: Buffer, to| Nest::copy(from, to, ElementType::U32, words);
    let mut both = copy(from, to);
    both.append(copy(to, from));
    Some(both)
}

/// Adds the nests of each block, with how often they run.
fn profile(
    block: &Block,
    runs: f64,
    buffers: &Buffers,
    machine: Machine,
    stretches: &mut Vec<(f64, Vec<Profile>)>,
) {
    let mut own = Vec::new();
    for task in &block.tasks {
        match task {
            Task::Nest(nest) => {
                own.extend((!is_uniform(nest)).then(|| Profile::new(nest, buffers, machine)))
            }
            _ => task
                .blocks()
                .into_iter()
                .for_each(|inner| profile(inner, runs * task.trips(), buffers, machine, stretches)),
        }
    }
    stretches.push((runs, own));
}

fn present_time(task: &Task, buffers: &Buffers, machine: Machine) -> f64 {
    match task {
        Task::Nest(nest) => Profile::new(nest, buffers, machine).nanoseconds,
        Task::Group(group) if group.tiling == Tiling::WHOLE => group.nanoseconds as f64,
        Task::Group(group) => {
            let profiles =
                nests(&group.body).map(|nest| Profile::new(nest, buffers, machine)).collect_vec();
            best_tiling(&profiles.iter().collect_vec(), machine).1
        }
        _ => {
            task.trips()
                * task
                    .blocks()
                    .iter()
                    .flat_map(|block| &block.tasks)
                    .map(|inner| present_time(inner, buffers, machine))
                    .sum::<f64>()
        }
    }
}
