//! Merges what the members of a team hold: by shuffles within a subgroup, and through shared memory
//! beyond one.

use ferrule_graph::Region;
use ferrule_kernel::{Binary, Cast, Predicate, Scalar, Value};
use itertools::Itertools;

use super::points::Points;
use crate::emit::TermEmitter;
use crate::gpu::layout::Layout;

/// A round through shared memory merges up to `2^ROUND_BITS` members.
const ROUND_BITS: u32 = 3;

impl Points<'_, '_> {
    /// The team's total, which every member gets; and `prefix` with the values of the members
    /// before this one merged in. The whole workgroup must get here together.
    pub(super) fn across_team(
        &mut self,
        merge: Option<&Region>,
        layout: Layout,
        mut total: Vec<Value>,
        mut prefix: Option<Vec<Value>>,
    ) -> (Vec<Value>, Option<Vec<Value>>) {
        let Some(merge) = merge else { return (total, prefix) };
        let mut bit = if layout.is_team_dense { 0 } else { layout.teams.ilog2() };
        let end = bit + layout.team.ilog2();
        let invocation = self.b().invocation();
        while bit < end {
            let is_near = 1 << bit < self.kernel.machine.subgroup;
            let bits = if is_near { 1 } else { (end - bit).min(ROUND_BITS) };
            let own = self.b().binary_integer(Binary::And, invocation, ((1 << bits) - 1) << bit);
            let parts = match is_near {
                true => vec![
                    total.iter().map(|&x| self.b().subgroup_shuffle_xor(x, 1 << bit)).collect(),
                ],
                false => self.through_shared_memory(&total, own, bit, bits),
            };
            for (place, part) in parts.iter().enumerate().take((1 << bits) - 1) {
                let Some(prefix) = &mut prefix else { break };
                let place = self.b().integer(Scalar::I32.lanes(1), (place as i64) << bit);
                let is_earlier = self.b().compare(Predicate::Lt, place, own);
                let longer = self.combine(merge, prefix, part);
                for (old, new) in prefix.iter_mut().zip(longer) {
                    *old = self.b().select(is_earlier, new, *old);
                }
            }
            let all = is_near.then_some(total).into_iter().chain(parts);
            total = all.reduce(|x, y| self.combine(merge, &x, &y)).expect("a team has members");
            bit += bits;
        }
        (total, prefix)
    }

    /// The values of each invocation whose number differs only in `bits` bits from `bit` up, where
    /// this one has `own`.
    fn through_shared_memory(
        &mut self,
        values: &[Value],
        own: Value,
        bit: u32,
        bits: u32,
    ) -> Vec<Vec<Value>> {
        let kernel = &mut *self.kernel;
        let b = &mut kernel.b;
        let invocation = b.invocation();
        let first = b.sub(invocation, own);
        let mut used = Vec::new();
        // Others may still be reading what the last round left.
        b.barrier();
        let mut stage = |&value: &Value| {
            let scalar = b.ty(value).scalar;
            let word = if scalar.bits() == 64 { Scalar::I64 } else { Scalar::I32 };
            let key = (word, used.iter().filter(|&&other| other == word).count());
            used.push(word);
            let array = *kernel
                .staging
                .entry(key)
                .or_insert_with(|| b.shared_array(word, kernel.invocations));
            let raw = b.cast(Cast::Bits, value, scalar.as_integer());
            let raw = b.cast(Cast::Unsigned, raw, word);
            b.shared_store(array, invocation, raw);
            (array, scalar)
        };
        let arrays = values.iter().map(&mut stage).collect_vec();
        b.barrier();
        let part = |place: i64| {
            let index = b.binary_integer(Binary::Add, first, place << bit);
            let load = |&(array, scalar): &(usize, Scalar)| {
                let raw = b.shared_load(array, index, 1);
                if scalar == Scalar::Bool {
                    let zero = b.integer(b.ty(raw), 0);
                    return b.compare(Predicate::Ne, raw, zero);
                }
                let raw = b.cast(Cast::Unsigned, raw, scalar.as_integer());
                b.cast(Cast::Bits, raw, scalar)
            };
            arrays.iter().map(load).collect()
        };
        (0..1 << bits).map(part).collect()
    }
}
