//! The collectives that programs ask for, as movements of bytes and ordinary operations.
//!
//! Every member of a group combines the same values in the same order, so all get the same bits.

use ferrule_program::{Collective, Groups, HostCall};
use itertools::Itertools;

use crate::{
    Addressing, AffineIndex, AffineMap, Builder, Dims, ElementType, Literal, Padding, Region,
    TensorType, Value, Values,
};

/// Up to this much from all members together, one exchange of everything beats two of a share each.
const SMALL_BYTES: usize = 64 << 10;

/// Up to this many members are combined by a chain of operations, which fuses into its users.
const FEW_MEMBERS: usize = 8;

impl Builder {
    fn exchange(&mut self, collective: Collective, x: Value, shape: &[usize]) -> Value {
        let ty = TensorType::new(self.element(x), shape);
        self.host(HostCall::Collective(collective), false, &[x], &[ty])[0]
    }

    /// The entry of a table for the device whose number is `device`, as an `i32` scalar.
    pub fn by_device(&mut self, device: Value, table: &[u32]) -> Value {
        let bytes = table.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        let table =
            self.constant(Literal(bytes), TensorType::new(ElementType::I32, &[table.len()]));
        let map = AffineMap(vec![AffineIndex::constant(0)]);
        self.gather(table, Addressing { map, axes: [0][..].into() }, &[device], &[])
    }

    /// `chosen` on the devices that are marked, and `other` on the rest.
    pub fn select_by_device(
        &mut self,
        device: Value,
        marks: impl Iterator<Item = bool>,
        [chosen, other]: [Value; 2],
    ) -> Value {
        let mark = self.by_device(device, &marks.map(u32::from).collect_vec());
        let mark = self.convert(mark, ElementType::Bool);
        let marks = self.broadcast(mark, &[], &self.dims(chosen));
        self.select(marks, chosen, other)
    }

    /// For each device, `x` of the device that `sources` names.
    pub fn permute(&mut self, x: Value, sources: &[u32]) -> Value {
        if sources.iter().copied().eq(0..sources.len() as u32) {
            return x;
        }
        self.exchange(Collective::Permute(sources.into()), x, &self.dims(x))
    }

    /// Every member's `x`, along a new first axis.
    pub fn stack_members(&mut self, x: Value, groups: &Groups) -> Value {
        let shape = [&[groups[0].len()], self.shape(x)].concat();
        if groups[0].len() == 1 {
            return self.reshape(x, &shape);
        }
        self.exchange(Collective::AllGather(groups.clone()), x, &shape)
    }

    /// Cuts `axis` into a share for each member, and stacks this device's share of every member's.
    fn stack_shares(&mut self, x: Value, axis: usize, groups: &Groups) -> Value {
        let (members, mut shape) = (groups[0].len(), self.dims(x));
        shape[axis] /= members;
        let mut map = AffineMap::from_axes(1..=shape.len());
        map.0[axis].terms.insert(0, (0, shape[axis] as i64));
        shape.insert(0, members);
        let shares = self.view(x, map, &shape);
        if members == 1 {
            return shares;
        }
        self.exchange(Collective::AllToAll(groups.clone()), shares, &shape)
    }

    /// Lays the layers of a stack end to end along one of their axes.
    fn join_layers(&mut self, stack: Value, axis: usize) -> Value {
        let mut order: Dims = (1..self.ty(stack).rank()).collect();
        order.insert(axis, 0);
        let mut shape = self.dims(stack);
        let layers = shape.remove(0);
        shape[axis] *= layers;
        let beside = self.transpose(stack, &order);
        self.reshape(beside, &shape)
    }

    fn combine_layers(&mut self, stacks: &[Value], combiner: &Region) -> Values {
        let (mut shape, element) = (self.dims(stacks[0]), self.element(stacks[0]));
        let layers = shape.remove(0);
        let identity = combiner.as_monoid().and_then(|op| op.identity(element));
        if let Some(identity) = identity.filter(|_| layers > FEW_MEMBERS) {
            let identity = self.splat(element, identity, &[]);
            return self.reduce(stacks, &[identity], &[0], combiner.clone());
        }
        let layer = |b: &mut Self, index: usize| -> Values {
            let mut map = AffineMap::identity(shape.len());
            map.0.insert(0, AffineIndex::constant(index as i64));
            stacks.iter().map(|&stack| b.view(stack, map.clone(), &shape)).collect()
        };
        (1..layers).fold(layer(self, 0), |so_far, index| {
            let arguments = [so_far, layer(self, index)].concat();
            self.apply_combiner(combiner, &arguments).into()
        })
    }

    pub fn all_gather(&mut self, x: Value, axis: usize, groups: &Groups) -> Value {
        let stack = self.stack_members(x, groups);
        self.join_layers(stack, axis)
    }

    /// The size of a group divides the extent of `split`.
    pub fn all_to_all(&mut self, x: Value, split: usize, join: usize, groups: &Groups) -> Value {
        let stack = self.stack_shares(x, split, groups);
        self.join_layers(stack, join)
    }

    /// The size of a group divides the extent of `axis`.
    pub fn reduce_scatter(
        &mut self,
        xs: &[Value],
        axis: usize,
        groups: &Groups,
        combiner: &Region,
    ) -> Values {
        let stacks = xs.iter().map(|&x| self.stack_shares(x, axis, groups)).collect_vec();
        self.combine_layers(&stacks, combiner)
    }

    pub(super) fn all_reduce(
        &mut self,
        xs: &[Value],
        groups: &Groups,
        combiner: &Region,
    ) -> Values {
        let (members, ty) = (groups[0].len(), self.ty(xs[0]).clone());
        if members <= 2 || ty.bytes() * members <= SMALL_BYTES {
            let stacks = xs.iter().map(|&x| self.stack_members(x, groups)).collect_vec();
            return self.combine_layers(&stacks, combiner);
        }
        let count = ty.element_count();
        let high = (count.next_multiple_of(members) - count) as i64;
        let pad = |&x: &Value| {
            let (flat, zero) = (self.reshape(x, &[count]), self.splat(self.element(x), 0, &[]));
            self.pad(flat, zero, &[Padding { high, ..Padding::default() }])
        };
        let padded = xs.iter().map(pad).collect_vec();
        let shares = self.reduce_scatter(&padded, 0, groups, combiner);
        let join = |share| {
            let all = self.all_gather(share, 0, groups);
            let flat = self.slice(all, 0, 0, count);
            self.reshape(flat, &ty.shape)
        };
        shares.into_iter().map(join).collect()
    }
}
