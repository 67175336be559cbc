//! Turns grouped tasks into a plan: kernels, slots and steps.

use ferrule_program::{Binding, Dispatch, Plan, Region, Slot, Step};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::group::Group;
use crate::kernel::{Home, KernelBuffer, KernelSpec};
use crate::memory::{Arena, lay_out};
use crate::registers::nests;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};
use crate::tiling::periodic_rows;

/// A loop of unknown length is taken to be long, so that no driver makes the host wait for it.
const UNBOUNDED_NANOSECONDS: u64 = 1_000_000;

/// `scratch_limit` is the most that a workgroup may keep of one buffer.
pub fn plan(block: &Block, buffers: &Buffers, scratch_limit: usize) -> (Plan, Vec<KernelSpec>) {
    let is_private = private_buffers(block, buffers, scratch_limit);
    let in_arena = |buffer: Buffer| buffers.is_temporary(buffer) && !is_private[buffer.0];
    let arena = lay_out(block, |buffer| in_arena(buffer).then(|| buffers.bytes(buffer)));
    let mut planner = Planner {
        buffers,
        is_private: &is_private,
        arena: &arena,
        slots: FxHashMap::default(),
        regions: Vec::new(),
        kernels: FxHashMap::default(),
    };
    let steps = planner.steps(block, 1.0);
    let kernels = planner
        .kernels
        .into_iter()
        .sorted_by_key(|kernel| kernel.1)
        .map(|kernel| kernel.0)
        .collect();
    (Plan { slots: planner.regions, arena_bytes: arena.bytes, steps }, kernels)
}

/// The buffers that pass only between the tasks of one kernel.
pub fn private_buffers(block: &Block, buffers: &Buffers, scratch_limit: usize) -> Vec<bool> {
    let users = |tasks: &mut dyn Iterator<Item = &Task>| {
        let mut counts = FxHashMap::<Buffer, usize>::default();
        for task in tasks {
            let mut used = Vec::new();
            task.for_each_own_use(&mut |buffer, _| used.push(buffer));
            used.into_iter().unique().for_each(|buffer| *counts.entry(buffer).or_default() += 1);
        }
        counts
    };
    let everywhere = users(&mut block.all_tasks());
    let mut is_private = vec![false; buffers.count()];
    for task in block.all_tasks() {
        let Task::Group(group @ Group { body, tiling, .. }) = task else { continue };
        for (buffer, count) in users(&mut body.all_tasks()) {
            // Tiling keeps rows apart only in the buffers that two tasks share.
            let is_divided = count > 1 || tiling.tiles() == 1;
            let fits = tiling.share(buffers.bytes(buffer)) <= scratch_limit;
            is_private[buffer.0] =
                count == everywhere[&buffer] && buffers.is_temporary(buffer) && is_divided && fits;
        }
        // A tile's share of a scan's stacked outputs is not in one piece.
        for nest in nests(body)
            .filter(|_| tiling.tiles() > 1 && (group.has_blocks() || group.launch.is_some()))
        {
            for access in nest.accesses() {
                let bytes = buffers.bytes(access.place.buffer);
                is_private[access.place.buffer.0] &= periodic_rows(nest, access, bytes).0 == bytes;
            }
        }
        crate::gpu::keep_what_fits(group, buffers, &mut is_private);
    }
    is_private
}

struct Planner<'a> {
    buffers: &'a Buffers,
    is_private: &'a [bool],
    arena: &'a Arena,
    slots: FxHashMap<Buffer, Slot>,
    regions: Vec<Region>,
    kernels: FxHashMap<KernelSpec, usize>,
}

impl Planner<'_> {
    fn slot(&mut self, buffer: Buffer) -> Slot {
        *self.slots.entry(buffer).or_insert_with(|| {
            let offset = self.arena.offsets.get(&buffer).copied().unwrap_or(0);
            self.regions.push(Region {
                storage: self.buffers.home(buffer),
                offset,
                bytes: self.buffers.bytes(buffer),
            });
            Slot(self.regions.len() as u32 - 1)
        })
    }

    fn steps(&mut self, block: &Block, runs: f64) -> Vec<Step> {
        block
            .tasks
            .iter()
            .filter(|task| !task.is_idle())
            .map(|task| self.step(task, runs * task.trips()))
            .collect()
    }

    fn step(&mut self, task: &Task, runs: f64) -> Step {
        match task {
            Task::Nest(_) => unreachable!("every nest is in a group"),
            Task::Group(group) => Step::Dispatch(self.dispatch(group, runs)),
            &Task::Copy(Move { from, to }) => {
                Step::Copy { from: self.slot(from), to: self.slot(to) }
            }
            &Task::Swap(a, b) => Step::Swap(self.slot(a), self.slot(b)),
            Task::Routine { routine, operands, results } => {
                let [operands, results] = [operands, results]
                    .map(|list| list.iter().map(|&buffer| self.slot(buffer)).collect());
                Step::Routine { routine: routine.clone(), operands, results }
            }
            Task::Host { call, operands, results } => {
                let [operands, results] = [operands, results].map(|list| {
                    list.iter().map(|(buffer, ty)| (self.slot(*buffer), ty.clone())).collect()
                });
                Step::Host { call: call.clone(), operands, results }
            }
            Task::Repeat { count, body } => {
                Step::Repeat { count: *count, body: self.steps(body, runs) }
            }
            Task::While { condition, predicate, body } => Step::While {
                condition: self.steps(condition, runs),
                predicate: self.slot(*predicate),
                body: self.steps(body, runs),
            },
            Task::Case { index, branches } => Step::Case {
                index: self.slot(*index),
                branches: branches.iter().map(|branch| self.steps(branch, runs)).collect(),
            },
        }
    }

    fn dispatch(&mut self, group: &Group, runs: f64) -> Dispatch {
        let share = |buffer: Buffer| {
            self.is_private[buffer.0].then(|| group.tiling.share(self.buffers.bytes(buffer)))
        };
        let scratch = lay_out(&group.body, share);
        let mut numbers = FxHashMap::default();
        let mut buffers: Vec<KernelBuffer> = Vec::new();
        let mut bindings: Vec<Binding> = Vec::new();
        group.body.for_each_use(&mut |buffer, kind| {
            let number = *numbers.entry(buffer).or_insert_with(|| {
                let home = scratch
                    .offsets
                    .get(&buffer)
                    .map_or(Home::Binding(bindings.len()), |&offset| Home::Scratch(offset));
                if let Home::Binding(_) = home {
                    bindings.push(Binding { slot: self.slot(buffer), written: false });
                }
                buffers.push(KernelBuffer { bytes: self.buffers.bytes(buffer), home });
                buffers.len() - 1
            });
            if let Home::Binding(index) = buffers[number].home {
                bindings[index].written |= kind == Use::Write;
            }
        });
        let mut spec = KernelSpec {
            group: group.clone(),
            buffers,
            runs: (runs as u64).clamp(1, 1 << 20).next_power_of_two(),
        };
        spec.group.body.rename(&mut |buffer| Buffer(numbers[&buffer]));
        let is_unbounded = group.body.all_tasks().any(|task| matches!(task, Task::While { .. }));
        let next = self.kernels.len();
        let origins = group.body.all_tasks().filter_map(|task| match task {
            Task::Nest(nest) => nest.origin.0.as_deref(),
            _ => None,
        });
        Dispatch {
            kernel: *self.kernels.entry(spec).or_insert(next),
            workgroups: [group.tiling.tiles() as u32, 1, 1],
            bindings,
            constants: Vec::new(),
            scratch_bytes: if group.launch.is_some() { 0 } else { scratch.bytes },
            nanoseconds: group.nanoseconds.max(if is_unbounded {
                UNBOUNDED_NANOSECONDS
            } else {
                0
            }),
            origin: origins.unique().take(4).join(" + "),
        }
    }
}
