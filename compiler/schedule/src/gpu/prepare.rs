//! Rewrites the nests that would leave most of a GPU idle.

use super::{Machine, plain_product, scatter, split};
use crate::nest::TermKind;
use crate::task::{Block, Buffers, Task};

pub fn prepare(block: &mut Block, buffers: &mut Buffers, machine: Machine) {
    for mut task in std::mem::take(&mut block.tasks) {
        let Task::Nest(nest) = task else {
            if !matches!(task, Task::Group(_)) {
                task.blocks_mut().into_iter().for_each(|inner| prepare(inner, buffers, machine));
            }
            block.tasks.push(task);
            continue;
        };
        let nests = match nest.fold {
            Some(_) if plain_product(&nest, machine).is_some() => vec![nest],
            Some(_) => split::split(nest, buffers, machine),
            None => scatter::unorder(nest, buffers, machine),
        };
        block.tasks.extend(nests.into_iter().map(Task::Nest));
    }
}

/// A store that is never made only starts its buffer's life. Swapping the buffer with itself does
/// that with no launch.
pub fn drop_idle_stores(block: &mut Block, buffers: &Buffers) {
    for mut task in std::mem::take(&mut block.tasks) {
        task.blocks_mut().into_iter().for_each(|inner| drop_idle_stores(inner, buffers));
        if let Task::Nest(nest) = &mut task
            && nest.loops.is_empty()
            && nest.fold.is_none()
        {
            let is_never = |id: usize| nest.terms[id].kind == TermKind::Constant(0);
            let idle = nest.stores.extract_if(.., |store| store.guard.is_some_and(is_never));
            let born =
                idle.map(|store| store.place.buffer).filter(|&buffer| buffers.is_temporary(buffer));
            block.tasks.extend(born.map(|buffer| Task::Swap(buffer, buffer)));
            if nest.stores.is_empty() {
                continue;
            }
        }
        block.tasks.push(task);
    }
}
