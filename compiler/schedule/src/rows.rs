//! Finds the rows that stay apart through all the trips of a kernel's loops.

use itertools::Itertools;

use crate::nest::{Dependence, Nest};
use crate::registers::{is_uniform, needs_memory};
use crate::task::{Buffer, Buffers};
use crate::tiling::{Touch, finest_rows, leading_loops, periodic_rows, touches};

/// How one nest divides into rows.
pub struct Rows {
    pub touches: Vec<Touch>,
    /// For each access, its buffer and the length of the parts of that which its rows divide.
    periods: Vec<(Buffer, usize)>,
    rows: usize,
    is_uniform: bool,
    is_repeated: bool,
    /// The buffers that it keeps out of registers.
    in_memory: Vec<Buffer>,
}

impl Rows {
    pub fn new(nest: &Nest, dependence: &Dependence, is_repeated: bool, buffers: &Buffers) -> Self {
        let mut touches = touches(nest, dependence, buffers);
        touches.iter_mut().for_each(|touch| touch.local_rows = 0);
        let mut periods = Vec::new();
        for access in nest.accesses() {
            let buffer = access.place.buffer;
            let (period, rows) = periodic_rows(nest, access, buffers.bytes(buffer));
            let own = touches.iter_mut().filter(|touch| touch.buffer == buffer);
            own.for_each(|touch| touch.local_rows = num_integer::gcd(touch.local_rows, rows));
            periods.push((buffer, period));
        }
        Self {
            touches,
            periods,
            rows: leading_loops(nest).map(|each| each.1).product(),
            is_uniform: is_uniform(nest),
            is_repeated,
            in_memory: needs_memory(nest, |buffer| buffers.bytes(buffer)).collect(),
        }
    }
}

/// The most rows that some nests can be cut into together. Every workgroup computes all that is in
/// registers, so that sets no limit.
pub fn most_rows(steps: &[&Rows]) -> usize {
    let in_memory: rustc_hash::FxHashSet<Buffer> =
        steps.iter().flat_map(|step| step.in_memory.iter().copied()).collect();
    let is_in_memory = |touch: &&Touch| in_memory.contains(&touch.buffer);
    let dividing = steps.iter().filter(|step| {
        !step.is_uniform || step.touches.iter().filter(is_in_memory).any(|touch| touch.is_write)
    });
    // A nest in a loop shares its buffers with its own earlier trips.
    let again = steps.iter().filter(|step| step.is_repeated);
    let touches = steps.iter().chain(again).flat_map(|step| &step.touches).filter(is_in_memory);
    let touches = touches.collect_vec();
    let periods = steps.iter().flat_map(|step| step.periods.iter().copied()).into_group_map();
    let counts = touches.iter().counts_by(|touch| touch.buffer);
    let agrees = |touch: &&Touch| {
        !touch.is_write || counts[&touch.buffer] == 1 || periods[&touch.buffer].iter().all_equal()
    };
    match touches.iter().all(agrees) {
        true => finest_rows(dividing.map(|step| step.rows), touches.into_iter()).max(1),
        false => 1,
    }
}
