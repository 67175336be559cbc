//! One method for each instruction. A scalar operand beside a vector one is splatted.

use smallvec::SmallVec;

use crate::{Binary, Builder, Cast, Op, Predicate, Scalar, Type, Unary, Value};

impl Builder {
    /// The low bits of `bits` in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.pure(Op::Constant(bits & ty.scalar.ones()), &[], ty)
    }

    pub fn integer(&mut self, ty: Type, integer: i64) -> Value {
        self.constant(ty, integer as u64)
    }

    /// An `i64` scalar.
    pub fn index(&mut self, index: i64) -> Value {
        self.integer(Scalar::I64.lanes(1), index)
    }

    pub fn boolean(&mut self, value: bool) -> Value {
        self.constant(Scalar::Bool.lanes(1), value.into())
    }

    /// An `f32` or `f64` constant.
    pub fn float(&mut self, ty: Type, number: f64) -> Value {
        match ty.scalar {
            Scalar::F32 => self.constant(ty, (number as f32).to_bits().into()),
            _ => self.constant(ty, number.to_bits()),
        }
    }

    pub fn lane_index(&mut self, ty: Type) -> Value {
        if ty.lanes == 1 { self.constant(ty, 0) } else { self.pure(Op::LaneIndex, &[], ty) }
    }

    pub fn binding(&mut self, index: usize) -> Value {
        self.pure(Op::Binding(index), &[], Scalar::Pointer.lanes(1))
    }

    pub fn push_constant(&mut self, index: usize) -> Value {
        self.pure(Op::PushConstant(index), &[], Scalar::I64.lanes(1))
    }

    pub fn scratch(&mut self) -> Value {
        self.pure(Op::Scratch, &[], Scalar::Pointer.lanes(1))
    }

    pub fn workgroup(&mut self) -> Value {
        self.pure(Op::Workgroup, &[], Scalar::I64.lanes(1))
    }

    pub fn table(&mut self, words: impl IntoIterator<Item = u64>) -> Value {
        self.pure(Op::Table(words.into_iter().collect()), &[], Scalar::Pointer.lanes(1))
    }

    /// A scalar in every lane; a value that has that many lanes already is kept.
    pub fn splat(&mut self, x: Value, lanes: usize) -> Value {
        let ty = self.ty(x).scalar.lanes(lanes);
        match self.constant_bits(x) {
            _ if self.ty(x) == ty => x,
            Some(bits) => self.constant(ty, bits),
            None => self.pure(Op::Splat, &[x], ty),
        }
    }

    /// An instruction that works lane by lane, and gives `scalar` in each.
    pub(crate) fn lanewise(&mut self, op: Op, operands: &[Value], scalar: Scalar) -> Value {
        let lanes = operands.iter().map(|&x| self.ty(x).lanes).max().unwrap_or(1);
        if let Some(folded) = self.fold(&op, operands, scalar.lanes(lanes)) {
            return self.splat(folded, lanes);
        }
        let uniform = operands.iter().all(|&x| self.is_uniform(x));
        let mut operands: SmallVec<[Value; 3]> = operands
            .iter()
            .map(|&x| if uniform { self.first_lane(x) } else { self.splat(x, lanes) })
            .collect();
        if crate::fold::commutes(&op, self.ty(operands[0]).scalar) {
            operands[..2].sort_by_key(|&x| (self.constant_bits(x).is_some(), x));
        }
        let result = self.pure(op, &operands, scalar.lanes(if uniform { 1 } else { lanes }));
        self.splat(result, lanes)
    }

    /// Whether all lanes are known to be equal.
    pub fn is_uniform(&self, x: Value) -> bool {
        self.ty(x).lanes == 1 || self.splat_of(x).is_some() || self.constant_bits(x).is_some()
    }

    pub fn first_lane(&mut self, x: Value) -> Value {
        let ty = self.ty(x).scalar.lanes(1);
        match (self.constant_bits(x), self.splat_of(x)) {
            _ if self.ty(x) == ty => x,
            (Some(bits), _) => self.constant(ty, bits),
            (_, Some(scalar)) => scalar,
            _ => self.pure(Op::Shuffle([0].into()), &[x, x], ty),
        }
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.lanewise(Op::Unary(op), &[x], self.ty(x).scalar)
    }

    pub fn binary(&mut self, op: Binary, x: Value, y: Value) -> Value {
        self.lanewise(Op::Binary(op), &[x, y], self.ty(x).scalar)
    }

    pub fn add(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::Add, x, y)
    }

    pub fn sub(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::Sub, x, y)
    }

    pub fn mul(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::Mul, x, y)
    }

    pub fn and(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::And, x, y)
    }

    pub fn or(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::Or, x, y)
    }

    pub fn xor(&mut self, x: Value, y: Value) -> Value {
        self.binary(Binary::Xor, x, y)
    }

    pub fn not(&mut self, x: Value) -> Value {
        self.binary_integer(Binary::Xor, x, -1)
    }

    /// An operation whose second operand is a constant.
    pub fn binary_integer(&mut self, op: Binary, x: Value, integer: i64) -> Value {
        let y = self.integer(self.ty(x), integer);
        self.binary(op, x, y)
    }

    pub fn compare(&mut self, predicate: Predicate, x: Value, y: Value) -> Value {
        self.lanewise(Op::Compare(predicate), &[x, y], Scalar::Bool)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.lanewise(Op::Select, &[condition, if_true, if_false], self.ty(if_true).scalar)
    }

    pub fn fma(&mut self, x: Value, y: Value, addend: Value) -> Value {
        self.lanewise(Op::Fma, &[x, y, addend], self.ty(x).scalar)
    }

    /// [`Op::PairFma`] or [`Op::QuadFma`].
    pub fn packed_fma(&mut self, op: Op, x: Value, y: Value, addend: Value) -> Value {
        let ty = self.ty(addend);
        let [x, y] = [x, y].map(|factor| self.splat(factor, ty.lanes));
        self.pure(op, &[x, y, addend], ty)
    }

    /// Casts each lane.
    pub fn cast(&mut self, cast: Cast, x: Value, to: Scalar) -> Value {
        if self.ty(x).scalar == to { x } else { self.lanewise(Op::Cast(cast), &[x], to) }
    }

    /// The same bits as another type, which may have another number of lanes.
    pub fn reinterpret(&mut self, x: Value, to: Type) -> Value {
        if self.ty(x).lanes == to.lanes {
            self.cast(Cast::Bits, x, to.scalar)
        } else {
            self.pure(Op::Cast(Cast::Bits), &[x], to)
        }
    }

    pub fn shuffle(&mut self, x: Value, y: Value, picks: impl IntoIterator<Item = usize>) -> Value {
        let picks: std::sync::Arc<[u16]> = picks.into_iter().map(|pick| pick as u16).collect();
        let ty = self.ty(x).scalar.lanes(picks.len());
        let lanes = self.ty(x).lanes;
        let lane = |pick: &u16| usize::from(*pick) % lanes;
        let source = |pick: &u16| if usize::from(*pick) < lanes { x } else { y };
        let only = source(&picks[0]);
        if picks.iter().any(|pick| source(pick) != only) {
            self.pure(Op::Shuffle(picks), &[x, y], ty)
        } else if self.is_uniform(only) {
            let scalar = self.first_lane(only);
            self.splat(scalar, ty.lanes)
        } else if picks.iter().map(lane).eq(0..lanes) {
            only
        } else {
            let picks = picks.iter().map(|pick| lane(pick) as u16).collect();
            self.pure(Op::Shuffle(picks), &[only, only], ty)
        }
    }

    pub fn extract(&mut self, x: Value, lane: Value) -> Value {
        if self.is_uniform(x) {
            return self.first_lane(x);
        }
        self.pure(Op::Extract, &[x, lane], self.ty(x).scalar.lanes(1))
    }

    pub fn any(&mut self, x: Value) -> Value {
        if self.is_uniform(x) {
            self.first_lane(x)
        } else {
            self.pure(Op::Any, &[x], Scalar::Bool.lanes(1))
        }
    }

    pub fn offset(&mut self, pointer: Value, bytes: Value) -> Value {
        match self.constant_bits(bytes) {
            Some(0) => pointer,
            _ => self.pure(Op::Offset, &[pointer, bytes], self.ty(pointer)),
        }
    }

    pub fn pin(&mut self, x: Value) -> Value {
        self.ordered(Op::Pin, &[x], &[self.ty(x)])[0]
    }

    fn with_mask(&mut self, operands: &[Value], mask: Option<Value>, lanes: usize) -> Vec<Value> {
        let mask = mask.filter(|&mask| self.constant_bits(mask) != Some(1));
        operands.iter().copied().chain(mask.map(|mask| self.splat(mask, lanes))).collect()
    }

    fn masks_all(&self, mask: Option<Value>) -> bool {
        mask.is_some_and(|mask| self.constant_bits(mask) == Some(0))
    }

    fn read(&mut self, op: Op, operands: &[Value], ty: Type, invariant: bool) -> Value {
        if invariant { self.pure(op, operands, ty) } else { self.ordered(op, operands, &[ty])[0] }
    }

    pub fn load(
        &mut self,
        ty: Type,
        address: Value,
        mask: Option<Value>,
        invariant: bool,
    ) -> Value {
        if self.masks_all(mask) {
            return self.constant(ty, 0);
        }
        let operands = self.with_mask(&[address], mask, ty.lanes);
        self.read(Op::Load { invariant }, &operands, ty, invariant)
    }

    pub fn gather(
        &mut self,
        scalar: Scalar,
        [address, offsets]: [Value; 2],
        mask: Option<Value>,
        invariant: bool,
    ) -> Value {
        let ty = scalar.lanes(self.ty(offsets).lanes);
        let operands = self.with_mask(&[address, offsets], mask, ty.lanes);
        self.read(Op::Gather { invariant }, &operands, ty, invariant)
    }

    pub fn store(&mut self, address: Value, value: Value, mask: Option<Value>) {
        if self.masks_all(mask) {
            return;
        }
        let operands = self.with_mask(&[address, value], mask, self.ty(value).lanes);
        self.ordered(Op::Store, &operands, &[]);
    }

    pub fn scatter(&mut self, [address, offsets]: [Value; 2], value: Value, mask: Option<Value>) {
        let operands = self.with_mask(&[address, offsets, value], mask, self.ty(value).lanes);
        self.ordered(Op::Scatter, &operands, &[]);
    }
}
