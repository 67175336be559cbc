//! Removes copies by giving their two buffers the same memory.
//!
//! Fusion writes each buffer once, and copies whatever is then updated. Here a copy of a dead
//! value becomes an update in place, and a block's results are written straight to where they go.

use rustc_hash::{FxHashMap, FxHashSet};

use super::moves::sequence;
use super::order::write_carries_late;
use crate::task::{Block, Buffer, Buffers, Move, Task, Use};

pub fn coalesce(block: &mut Block, buffers: &mut Buffers) {
    let mut classes = Classes::default();
    coalesce_block(block, buffers, &mut classes);
    block.rename(&mut |buffer| classes.find(buffer));
}

#[derive(Default)]
struct Classes {
    merged_into: FxHashMap<Buffer, Buffer>,
    /// The classes whose memory is exchanged at run time, which only the arena's can be.
    swapped: FxHashSet<Buffer>,
}

impl Classes {
    fn find(&self, mut buffer: Buffer) -> Buffer {
        while let Some(&next) = self.merged_into.get(&buffer) {
            buffer = next;
        }
        buffer
    }
}

/// When a block's tasks touch a class of buffers.
#[derive(Clone, Copy, Default)]
struct Span {
    first_write: Option<usize>,
    last_use: Option<usize>,
    is_destination: bool,
}

impl Span {
    /// Whether nothing outside the block needs the contents.
    fn is_owned(self) -> bool {
        self.first_write.is_some() || self.is_destination
    }
}

struct Coalescer<'a> {
    buffers: &'a Buffers,
    classes: &'a mut Classes,
    spans: FxHashMap<Buffer, Span>,
}

fn coalesce_block(block: &mut Block, buffers: &mut Buffers, classes: &mut Classes) {
    for inner in block.tasks.iter_mut().flat_map(Task::blocks_mut) {
        write_carries_late(inner);
        coalesce_block(inner, buffers, classes);
    }
    let mut spans = FxHashMap::<Buffer, Span>::default();
    for (time, task) in block.tasks.iter().enumerate() {
        task.for_each_use(&mut |buffer, kind| {
            let span = spans.entry(classes.find(buffer)).or_default();
            span.last_use = Some(time);
            span.first_write = span.first_write.or((kind == Use::Write).then_some(time));
        });
    }
    for exit in &block.exits {
        spans.entry(exit.from).or_default().last_use = Some(block.tasks.len());
        spans.entry(exit.to).or_default().is_destination = true;
    }

    let mut coalescer = Coalescer { buffers, classes, spans };
    for (time, task) in block.tasks.iter().enumerate() {
        if let &Task::Copy(Move { from, to }) = task {
            coalescer.take_over(from, to, time);
        }
    }
    let unplaced: Vec<&Move> = block
        .exits
        .iter()
        .filter(|exit| !coalescer.write_into(exit.from, exit.to, &block.tasks))
        .collect();
    // A carry that cannot be written over its own old value may fit over another's.
    for exit in unplaced {
        block.exits.iter().any(|other| {
            coalescer.is_free_and_alike(exit, other)
                && coalescer.write_into(exit.from, other.to, &block.tasks)
        });
    }

    let spans = coalescer.spans;
    let resolved = |exit: Move| Move { from: classes.find(exit.from), to: classes.find(exit.to) };
    block.tasks.retain(
        |task| !matches!(task, &Task::Copy(copy) if resolved(copy).from == resolved(copy).to),
    );
    let moves = sequence(block.exits.drain(..).map(resolved).collect(), buffers, |buffer| {
        spans[&buffer].is_owned()
    });
    for task in &moves {
        if let &Task::Swap(a, b) = task {
            classes.swapped.extend([a, b]);
        }
    }
    block.tasks.extend(moves);
}

impl Coalescer<'_> {
    fn span(&self, buffer: Buffer) -> (Buffer, Span) {
        let class = self.classes.find(buffer);
        (class, self.spans[&class])
    }

    /// Gives `class` the memory of `host`, if the two may share it.
    fn merge(&mut self, class: Buffer, host: Buffer) -> bool {
        let is_swapped = self.classes.swapped.contains(&class);
        if is_swapped && !self.buffers.is_temporary(host) {
            return false;
        }
        self.classes.swapped.extend(is_swapped.then_some(host));
        self.classes.merged_into.insert(class, host);
        let last_use = self.spans[&class].last_use;
        self.spans.entry(host).and_modify(|span| span.last_use = span.last_use.max(last_use));
        true
    }

    /// Lets `to` continue in the memory of `from`, if the block owns that and is done with it.
    fn take_over(&mut self, from: Buffer, to: Buffer, time: usize) {
        let (host, span) = self.span(from);
        if span.is_owned() && span.last_use == Some(time) {
            self.merge(to, host);
        }
    }

    /// Has `value` computed in the memory of `destination`, if the old contents are dead by then.
    fn write_into(&mut self, value: Buffer, destination: Buffer, tasks: &[Task]) -> bool {
        let ((class, span), (host, host_span)) = (self.span(value), self.span(destination));
        let Some(written) = span.first_write.filter(|_| !span.is_destination) else {
            return class == host;
        };
        let is_dead = match (host_span.last_use, &tasks[written]) {
            (Some(last), Task::Nest(nest)) if last == written => {
                let classes = &*self.classes;
                let is_of = |class| move |buffer| classes.find(buffer) == class;
                nest.loops.is_empty() || nest.overwrites_in_step(is_of(class), is_of(host))
            }
            (last, _) => last < Some(written),
        };
        is_dead && self.merge(class, host)
    }

    /// Whether moving `exit` through the destination of `other` could end in an exchange.
    fn is_free_and_alike(&self, exit: &Move, other: &Move) -> bool {
        self.classes.find(other.from) == exit.to
            && self.buffers.bytes(other.to) == self.buffers.bytes(exit.to)
            && self.buffers.is_temporary(other.to)
    }
}
