//! What only GPU kernels have. Each *invocation* of a one-dimensional workgroup runs the kernel.
//!
//! Bindings are aligned to 16 bytes, and a vector is moved in one access where its offset is
//! provably a multiple of its size. There is no scratch memory.

mod alignment;
mod float;
mod integer;
mod legalize;
mod memory;
mod shared;

pub use legalize::Unsupported;

use crate::{Binary, Builder, Cast, Op, Predicate, Scalar, Type, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workgroup {
    /// Zero in a CPU kernel. A multiple of the target's subgroup size, if it has one.
    pub invocations: usize,
    /// The arrays that its invocations share. Their first contents are arbitrary.
    pub shared: Vec<SharedArray>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedArray {
    /// Any integer or float. One narrower than 32 bits may take as much room as those.
    pub scalar: Scalar,
    pub length: usize,
}

/// Shared arrays are named by their place in [`Workgroup::shared`], and indexed by an `i32` count
/// of elements, which must be in bounds.
///
/// Shuffles and tiles need a target with a subgroup size. Each run of that many invocations is then
/// a subgroup, and all of a subgroup must reach such an instruction together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum GpuOp {
    /// The invocation's number in its workgroup, an `i32`.
    Invocation,
    /// [`Op::Fma`], but rounded once or twice as is fastest. For sums of products, where a device
    /// that does not fuse should not pay for it.
    MultiplyAdd,
    /// `2^x` of an `f32`, on a target that has it. It is exact where `x` is whole.
    Exp2,
    /// Waits for the whole workgroup, whose earlier writes to any memory can then be read.
    Barrier,
    /// Operands: the index of the first lane.
    SharedLoad(usize),
    /// Operands: the index of the first lane, and the value.
    SharedStore(usize),

    /// Operands: a value, and an `i32`. Gives the value that the invocation at that place in the
    /// subgroup has.
    SubgroupShuffle,
    /// The same, from the invocation whose place differs from this one's in the `i32`'s bits.
    SubgroupShuffleXor,

    /// Operands: an address and a scalar. Combines memory with it in one step, and gives nothing.
    /// Atomics order no other access; those on 64 bits need a target that has them.
    Atomic(Binary),
    /// Operands: an address, the integer expected there, and the one to replace it. Gives what was
    /// there.
    CompareExchange,

    /// Operands: the index of a tile's first element, and the `i32` step between its rows, both
    /// multiples of 16 bytes. The array holds `f32` for sums. For factors it holds `f16`, or where
    /// the target allows, `bf16` as `i16` or TF32 as `f32`.
    TileLoad(usize),
    /// Operands: the same, and a sum.
    TileStore(usize),
    /// Operands: a left and a right factor of one type, and a sum to add their product to.
    TileMultiply,

    /// Makes a vector of its operands.
    Pack,

    /// The legaliser writes the rest. Operands: a [`Op::Table`], and the `i32` number of one of its words.
    TableLoad,
    /// Operands: an address. Gives so many bits from there, below zeros in an `i32`.
    NarrowLoad(usize),
    /// Operands: an address, and an `i32` of which so many low bits are stored.
    NarrowStore(usize),
}

impl GpuOp {
    /// Whether it matters even if no result is used.
    pub(crate) fn has_effect(self) -> bool {
        use GpuOp::*;
        matches!(
            self,
            Barrier | SharedStore(_) | Atomic(_) | CompareExchange | TileStore(_) | NarrowStore(_)
        )
    }

    pub fn spans_subgroup(self) -> bool {
        use GpuOp::*;
        matches!(
            self,
            SubgroupShuffle | SubgroupShuffleXor | TileLoad(_) | TileStore(_) | TileMultiply
        )
    }
}

impl Builder {
    /// A builder of a GPU kernel.
    pub fn for_workgroup(invocations: usize) -> Self {
        let mut builder = Self::default();
        builder.workgroup.invocations = invocations;
        builder
    }

    pub fn is_for_gpu(&self) -> bool {
        self.workgroup.invocations > 0
    }

    pub fn shared_array(&mut self, scalar: Scalar, length: usize) -> usize {
        self.workgroup.shared.push(SharedArray { scalar, length });
        self.workgroup.shared.len() - 1
    }

    fn gpu_value(&mut self, op: GpuOp, operands: &[Value], ty: Type) -> Value {
        self.ordered(Op::Gpu(op), operands, &[ty])[0]
    }

    fn gpu_effect(&mut self, op: GpuOp, operands: &[Value]) {
        self.ordered(Op::Gpu(op), operands, &[]);
    }

    pub fn invocation(&mut self) -> Value {
        self.pure(Op::Gpu(GpuOp::Invocation), &[], Scalar::I32.lanes(1))
    }

    pub fn multiply_add(&mut self, x: Value, y: Value, addend: Value) -> Value {
        self.lanewise(Op::Gpu(GpuOp::MultiplyAdd), &[x, y, addend], self.ty(x).scalar)
    }

    /// A vector of some scalars.
    pub fn pack(&mut self, lanes: &[Value]) -> Value {
        self.pure(Op::Gpu(GpuOp::Pack), lanes, self.ty(lanes[0]).scalar.lanes(lanes.len()))
    }

    pub(crate) fn exp2(&mut self, x: Value) -> Value {
        self.lanewise(Op::Gpu(GpuOp::Exp2), &[x], Scalar::F32)
    }

    pub fn barrier(&mut self) {
        self.gpu_effect(GpuOp::Barrier, &[]);
    }

    pub fn shared_load(&mut self, array: usize, index: Value, lanes: usize) -> Value {
        let ty = self.workgroup.shared[array].scalar.lanes(lanes);
        self.gpu_value(GpuOp::SharedLoad(array), &[index], ty)
    }

    pub fn shared_store(&mut self, array: usize, index: Value, value: Value) {
        self.gpu_effect(GpuOp::SharedStore(array), &[index, value]);
    }

    pub fn subgroup_shuffle(&mut self, x: Value, place: Value) -> Value {
        self.gpu_value(GpuOp::SubgroupShuffle, &[x, place], self.ty(x))
    }

    pub fn subgroup_shuffle_xor(&mut self, x: Value, bits: usize) -> Value {
        let bits = self.constant(Scalar::I32.lanes(1), bits as u64);
        self.gpu_value(GpuOp::SubgroupShuffleXor, &[x, bits], self.ty(x))
    }

    pub fn atomic(&mut self, op: Binary, address: Value, x: Value) {
        self.gpu_effect(GpuOp::Atomic(op), &[address, x]);
    }

    pub fn compare_exchange(&mut self, address: Value, expected: Value, new: Value) -> Value {
        self.gpu_value(GpuOp::CompareExchange, &[address, expected, new], self.ty(new))
    }

    /// Replaces a scalar in memory with what `update` makes of it, trying until no other
    /// invocation has come between.
    pub fn atomic_update(
        &mut self,
        address: Value,
        scalar: Scalar,
        update: impl FnOnce(&mut Self, Value) -> Value,
    ) {
        let guess = self.load(scalar.as_integer().lanes(1), address, None, false);
        let expected = self.begin_loop(&[guess])[0];
        let old = self.cast(Cast::Bits, expected, scalar);
        let new = update(self, old);
        let new = self.cast(Cast::Bits, new, scalar.as_integer());
        let found = self.compare_exchange(address, expected, new);
        let again = self.compare(Predicate::Ne, found, expected);
        self.end_loop(again, &[found]);
    }

    /// `tile` is one of the three tile scalars. A sum of zeros is a [`Builder::constant`].
    pub fn tile_load(&mut self, tile: Scalar, array: usize, index: Value, step: Value) -> Value {
        self.gpu_value(GpuOp::TileLoad(array), &[index, step], tile.lanes(1))
    }

    pub fn tile_store(&mut self, array: usize, index: Value, step: Value, sum: Value) {
        self.gpu_effect(GpuOp::TileStore(array), &[index, step, sum]);
    }

    pub fn tile_multiply(&mut self, left: Value, right: Value, sum: Value) -> Value {
        self.gpu_value(GpuOp::TileMultiply, &[left, right, sum], self.ty(sum))
    }
}
