//! Rewrites the nests that would leave most of a GPU idle.

use super::{Machine, plain_product, scatter, split};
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
