//! Puts moves that happen all at once into an order.

use rustc_hash::FxHashMap;

use crate::task::{Buffer, Buffers, Move, Task};

/// Below this size a copy costs little, and keeps a loop fit to be one kernel.
const SWAP_BYTES: usize = 8192;

/// `is_owned` tells the buffers whose contents are dead once they have been moved.
pub(super) fn sequence(
    mut pending: Vec<Move>,
    buffers: &mut Buffers,
    is_owned: impl Fn(Buffer) -> bool,
) -> Vec<Task> {
    // A buffer that is its own destination stays a source: it must keep its contents.
    let mut readers = FxHashMap::<Buffer, usize>::default();
    pending.iter().for_each(|each| *readers.entry(each.from).or_default() += 1);
    pending.retain(|each| each.from != each.to);
    let mut tasks = Vec::new();
    let mut spares = Vec::new();
    while !pending.is_empty() {
        let is_unread = |each: &Move| readers.get(&each.to).is_none_or(|&count| count == 0);
        let ready = pending.iter().position(is_unread);
        let Move { from, to } = pending.remove(ready.unwrap_or(0));
        let left = readers.get_mut(&from).expect("sources are counted");
        *left -= 1;
        let is_dead = *left == 0 && (spares.contains(&from) || is_owned(from));
        let swaps = is_dead
            && buffers.bytes(to) > SWAP_BYTES
            && buffers.is_temporary(from)
            && buffers.is_temporary(to);
        if ready.is_none() {
            // Only cycles are left, so the destination's old value needs somewhere to wait.
            let waiting = if swaps { from } else { buffers.temporary(buffers.bytes(to)) };
            tasks.extend((!swaps).then_some(Task::Copy(Move { from: to, to: waiting })));
            spares.push(waiting);
            pending.iter_mut().filter(|each| each.from == to).for_each(|each| each.from = waiting);
            let count = readers.remove(&to).unwrap_or(0);
            readers.insert(waiting, count);
            pending.retain(|each| each.from != each.to);
        }
        tasks.push(if swaps { Task::Swap(from, to) } else { Task::Copy(Move { from, to }) });
    }
    tasks
}
