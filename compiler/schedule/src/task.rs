//! A program as tasks on buffers: the form between fusion and the plan.

use std::fmt;
use std::sync::Arc;

use ferrule_program::{HostCall, Routine, Storage, TensorType};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::group::Group;
use crate::nest::Nest;

/// Untyped memory whose place is not yet chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer(pub usize);

#[derive(Default)]
pub struct Buffers {
    sizes: Vec<usize>,
    homes: Vec<Storage>,
    /// The results that hold a donated parameter at first.
    pub donated: FxHashSet<Buffer>,
    pub constants: Vec<Arc<[u8]>>,
}

impl Buffers {
    pub fn add(&mut self, bytes: usize, home: Storage) -> Buffer {
        self.sizes.push(bytes);
        self.homes.push(home);
        Buffer(self.sizes.len() - 1)
    }

    pub fn temporary(&mut self, bytes: usize) -> Buffer {
        self.add(bytes, Storage::Arena)
    }

    pub fn constant(&mut self, data: Arc<[u8]>) -> Buffer {
        let buffer = self.add(data.len(), Storage::Constant(self.constants.len()));
        self.constants.push(data);
        buffer
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    pub fn bytes(&self, buffer: Buffer) -> usize {
        self.sizes[buffer.0]
    }

    pub fn home(&self, buffer: Buffer) -> Storage {
        self.homes[buffer.0]
    }

    /// Whether nothing is in a buffer before a task writes it.
    pub fn starts_empty(&self, buffer: Buffer) -> bool {
        matches!(self.home(buffer), Storage::Arena | Storage::Result(_))
            && !self.donated.contains(&buffer)
    }

    pub fn is_temporary(&self, buffer: Buffer) -> bool {
        self.home(buffer) == Storage::Arena
    }
}

/// A copy of a whole buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Move {
    pub from: Buffer,
    pub to: Buffer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub tasks: Vec<Task>,
    /// Made all at once after the tasks, until coalescing removes them or turns them into tasks.
    /// The block may overwrite their destinations earlier.
    pub exits: Vec<Move>,
}

/// The variants that [`ferrule_program::Step`] also has mean the same here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Nest(Nest),
    /// Tasks that run as one kernel.
    Group(Group),
    Copy(Move),
    /// A buffer that is swapped with itself only starts its life there.
    Swap(Buffer, Buffer),
    Routine {
        routine: Routine,
        operands: Vec<Buffer>,
        results: Vec<Buffer>,
    },
    Host {
        call: HostCall,
        operands: Vec<(Buffer, TensorType)>,
        results: Vec<(Buffer, TensorType)>,
    },
    Repeat {
        count: u64,
        body: Block,
    },
    /// The condition's one exit leaves the predicate.
    While {
        condition: Block,
        predicate: Buffer,
        body: Block,
    },
    Case {
        index: Buffer,
        branches: Vec<Block>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

impl Task {
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Group(Group { body, .. }) | Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Case { branches, .. } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::Group(Group { body, .. }) | Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Swap(a, b) if a == b)
    }

    /// How often its blocks run, with a guess where that is not known.
    pub fn trips(&self) -> f64 {
        match self {
            Self::Repeat { count, .. } => *count as f64,
            Self::While { .. } => 32.0,
            _ => 1.0,
        }
    }

    /// Visits every use of a buffer, those of inner blocks too.
    pub fn for_each_use(&self, visit: &mut impl FnMut(Buffer, Use)) {
        self.for_each_own_use(visit);
        self.blocks().into_iter().for_each(|block| block.for_each_use(visit));
    }

    pub fn for_each_own_use(&self, visit: &mut impl FnMut(Buffer, Use)) {
        match self {
            Self::Nest(nest) => nest.accesses().for_each(|access| {
                visit(
                    access.place.buffer,
                    if access.load.is_some() { Use::Read } else { Use::Write },
                );
            }),
            Self::Copy(Move { from, to }) => {
                visit(*from, Use::Read);
                visit(*to, Use::Write);
            }
            Self::Swap(a, b) => [a, b].into_iter().for_each(|&buffer| visit(buffer, Use::Write)),
            Self::Routine { operands, results, .. } => {
                operands.iter().for_each(|&buffer| visit(buffer, Use::Read));
                results.iter().for_each(|&buffer| visit(buffer, Use::Write));
            }
            Self::Host { operands, results, .. } => {
                operands.iter().for_each(|operand| visit(operand.0, Use::Read));
                results.iter().for_each(|result| visit(result.0, Use::Write));
            }
            Self::While { predicate: buffer, .. } | Self::Case { index: buffer, .. } => {
                visit(*buffer, Use::Read)
            }
            Self::Group(_) | Self::Repeat { .. } => {}
        }
    }

    pub fn rename(&mut self, new: &mut impl FnMut(Buffer) -> Buffer) {
        let buffers: Vec<&mut Buffer> = match self {
            Self::Nest(nest) => nest.places_mut().map(|place| &mut place.buffer).collect(),
            Self::Copy(Move { from: a, to: b }) | Self::Swap(a, b) => vec![a, b],
            Self::Routine { operands, results, .. } => operands.iter_mut().chain(results).collect(),
            Self::Host { operands, results, .. } => {
                operands.iter_mut().chain(results).map(|typed| &mut typed.0).collect()
            }
            Self::While { predicate: buffer, .. } | Self::Case { index: buffer, .. } => {
                vec![buffer]
            }
            Self::Group(_) | Self::Repeat { .. } => Vec::new(),
        };
        buffers.into_iter().for_each(|buffer| *buffer = new(*buffer));
        self.blocks_mut().into_iter().for_each(|block| block.rename(new));
    }
}

impl Block {
    pub fn for_each_use(&self, visit: &mut impl FnMut(Buffer, Use)) {
        self.tasks.iter().for_each(|task| task.for_each_use(visit));
        self.exits.iter().for_each(|&exit| Task::Copy(exit).for_each_own_use(visit));
    }

    /// Every task, those of inner blocks too.
    pub fn all_tasks(&self) -> impl Iterator<Item = &Task> {
        let mut pending: Vec<&Task> = self.tasks.iter().rev().collect();
        std::iter::from_fn(move || {
            let task = pending.pop()?;
            pending.extend(task.blocks().into_iter().flat_map(|block| &block.tasks).rev());
            Some(task)
        })
    }

    pub fn rename(&mut self, new: &mut impl FnMut(Buffer) -> Buffer) {
        self.tasks.iter_mut().for_each(|task| task.rename(new));
        self.exits
            .iter_mut()
            .for_each(|exit| *exit = Move { from: new(exit.from), to: new(exit.to) });
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for task in &self.tasks {
            match task {
                Task::Nest(nest) => write!(f, "{nest}"),
                Task::Group(group) => {
                    writeln!(f, "kernel {}, {} ns", group.tiling, group.nanoseconds)
                }
                Task::Copy(Move { from, to }) => writeln!(f, "{to} = copy {from}"),
                Task::Swap(a, b) => writeln!(f, "swap {a}, {b}"),
                Task::Routine { routine, operands, results } => {
                    writeln!(
                        f,
                        "{} = {routine:?} {}",
                        results.iter().format(", "),
                        operands.iter().format(", ")
                    )
                }
                Task::Host { call, .. } => writeln!(f, "host {call:?}"),
                Task::Repeat { count, .. } => writeln!(f, "repeat {count}"),
                Task::While { predicate, .. } => writeln!(f, "while {predicate}"),
                Task::Case { index, .. } => writeln!(f, "case {index}"),
            }?;
            for block in task.blocks() {
                let indented = block.to_string().lines().map(|line| format!("  {line}\n")).join("");
                write!(f, "{{\n{indented}}}\n")?;
            }
        }
        self.exits.iter().try_for_each(|Move { from, to }| writeln!(f, "exit {to} = {from}"))
    }
}
