//! Cuts accesses into those that a GPU can make.

use ferrule_program::GpuFlag;
use itertools::Itertools;
use smallvec::smallvec;

use super::float::Floats;
use super::legalize::{Lanes, Legalizer, carrier, compute_lane, is_narrow};
use crate::{Binary, Cast, Expr, GpuOp, Op, Scalar, Type, Value};

const WORD: Type = Type { scalar: Scalar::I32, lanes: 1 };

/// Where a narrow scalar lies in the aligned word around it.
#[derive(Clone, Copy)]
struct Field {
    word_address: Value,
    shift: Value,
    ones: i64,
}

impl Field {
    fn read(self, word: Expr) -> Expr {
        (word >> word.build(|_| self.shift)) & self.ones
    }

    fn replace<'a>(self, word: Expr<'a>, with: Expr<'a>) -> Expr<'a> {
        word ^ ((self.read(word) ^ with) << word.build(|_| self.shift))
    }
}

impl Legalizer<'_> {
    pub fn offset(&mut self, address: Value, bytes: Value) -> Value {
        let moved = self.b.offset(address, bytes);
        if let Some(&[table, before]) = self.table_places.get(&address) {
            self.table_places.insert(moved, [table, self.b.add(before, bytes)]);
        }
        moved
    }

    fn element_address(&mut self, address: Value, scalar: Scalar, element: Value) -> Value {
        let element = self.b.cast(Cast::Signed, element, Scalar::I64);
        let bytes = self.b.binary_integer(Binary::Mul, element, scalar.bits() as i64 / 8);
        self.offset(address, bytes)
    }

    fn field(&mut self, address: Value, scalar: Scalar) -> Field {
        let bits = self.b.cast(Cast::Bits, address, Scalar::I64);
        let byte = self.formula(&[bits], |x| x[0].to(Scalar::I32) & 3);
        // Masking all 64 bits instead crashes lavapipe at subgroups of 16.
        let back = self.formula(&[byte], |x| -x[0].to(Scalar::I64));
        let word_address = self.b.offset(address, back);
        let shift = self.formula(&[byte], |x| x[0] << 3);
        Field { word_address, shift, ones: scalar.ones() as i64 }
    }

    fn has_storage(&self, narrow: Scalar) -> bool {
        self.features.has(if narrow == Scalar::I8 { GpuFlag::Storage8 } else { GpuFlag::Storage16 })
    }

    /// What `access` gives if the mask is set, and otherwise zeros.
    fn guarded(&mut self, mask: Option<Value>, access: impl FnOnce(&mut Self) -> Lanes) -> Lanes {
        let Some(mask) = mask.filter(|&mask| self.b.constant_bits(mask) != Some(1)) else {
            return access(self);
        };
        self.b.begin_if(mask);
        let loaded = access(self);
        self.b.begin_else(&loaded);
        let zeros: Lanes = loaded.iter().map(|&x| self.b.constant(self.b.ty(x), 0)).collect();
        self.b.end_if(&zeros).into()
    }

    /// Calls `access` with the address and the lanes of each widest aligned part of a vector whose
    /// lanes are masked alike.
    fn in_parts(
        &mut self,
        ty: Type,
        address: Value,
        mask: Option<&Value>,
        mut access: impl FnMut(&mut Self, Value, std::ops::Range<usize>) -> Lanes,
    ) -> Lanes {
        let (masks, bytes) = (mask.map(|&mask| self.lanes(mask)), ty.scalar.bits() / 8);
        let mut step = (self.alignments.bytes(address) / bytes).clamp(1, ty.lanes);
        while step > 1
            && (step * bytes < 4
                || masks.iter().flat_map(|m| m.chunks(step)).any(|m| !m.iter().all_equal()))
        {
            step /= 2;
        }
        let part = |first: usize| {
            let element = self.b.index(first as i64);
            let address = self.element_address(self.scalar(address), ty.scalar, element);
            self.guarded(masks.as_ref().map(|masks| masks[first]), |this| {
                access(this, address, first..first + step)
            })
        };
        (0..ty.lanes).step_by(step).flat_map(part).collect()
    }

    /// One scalar, or a vector of whole words that is aligned to its size.
    fn read(&mut self, ty: Type, address: Value, invariant: bool) -> Lanes {
        if let Some(&[table, bytes]) = self.table_places.get(&address) {
            let index = self.formula(&[bytes], |x| x[0].to(Scalar::I32) >> 3);
            let word =
                self.b.pure(Op::Gpu(GpuOp::TableLoad), &[table, index], Scalar::I64.lanes(1));
            let shifted = self.formula(&[word, bytes], |x| x[0] >> ((x[1] & 7) << 3));
            return smallvec![self.regroup(&[shifted], Scalar::I64, ty.scalar)[0]];
        }
        if !is_narrow(ty.scalar) {
            let vector = self.b.load(ty, address, None, invariant);
            (0..ty.lanes).map(|lane| self.b.shuffle(vector, vector, [lane])).collect()
        } else if ty.lanes > 1 {
            let words =
                self.read(Scalar::I32.lanes(ty.lanes * ty.scalar.bits() / 32), address, invariant);
            self.regroup(&words, Scalar::I32, ty.scalar)
        } else if self.has_storage(ty.scalar) {
            self.b.ordered(Op::Gpu(GpuOp::NarrowLoad(ty.scalar.bits())), &[address], &[WORD]).into()
        } else {
            let field = self.field(address, ty.scalar);
            let word = self.b.load(WORD, field.word_address, None, invariant);
            smallvec![self.formula(&[word], |x| field.read(x[0]))]
        }
    }

    /// The counterpart of [`Self::read`].
    fn write(&mut self, scalar: Scalar, address: Value, lanes: &[Value]) -> Lanes {
        match *lanes {
            [x] if !is_narrow(scalar) => self.b.store(address, x, None),
            [x] if self.has_storage(scalar) => {
                self.b.ordered(Op::Gpu(GpuOp::NarrowStore(scalar.bits())), &[address, x], &[]);
            }
            [x] => self.update(scalar, address, x, |_, new| new),
            _ if is_narrow(scalar) => {
                let words = self.regroup(lanes, scalar, Scalar::I32);
                self.write(Scalar::I32, address, &words);
            }
            _ => {
                let vector = self.b.pure(Op::Gpu(GpuOp::Pack), lanes, scalar.lanes(lanes.len()));
                self.b.store(address, vector, None);
            }
        }
        Lanes::new()
    }

    pub fn load(&mut self, ty: Type, operands: &[Value], invariant: bool) -> Lanes {
        self.in_parts(ty, operands[0], operands.get(1), |this, address, lanes| {
            this.read(ty.scalar.lanes(lanes.len()), address, invariant)
        })
    }

    pub fn store(&mut self, operands: &[Value]) {
        let (ty, values) = (self.kernel.ty(operands[1]), self.lanes(operands[1]));
        self.in_parts(ty, operands[0], operands.get(2), |this, address, lanes| {
            this.write(ty.scalar, address, &values[lanes])
        });
    }

    /// Calls `access` with the address and the number of each lane. `place` is an address and offsets.
    fn by_lane(
        &mut self,
        scalar: Scalar,
        place: &[Value],
        mask: Option<&Value>,
        mut access: impl FnMut(&mut Self, Value, usize) -> Lanes,
    ) -> Lanes {
        let (masks, offsets) = (mask.map(|&mask| self.lanes(mask)), self.lanes(place[1]));
        let one = |lane: usize| {
            let address = self.element_address(self.scalar(place[0]), scalar, offsets[lane]);
            self.guarded(masks.as_ref().map(|masks| masks[lane]), |this| {
                access(this, address, lane)
            })
        };
        (0..offsets.len()).flat_map(one).collect()
    }

    pub fn gather(&mut self, scalar: Scalar, operands: &[Value], invariant: bool) -> Lanes {
        self.by_lane(scalar, operands, operands.get(2), |this, address, _| {
            this.read(scalar.lanes(1), address, invariant)
        })
    }

    pub fn scatter(&mut self, operands: &[Value]) {
        let (scalar, values) = (self.kernel.ty(operands[2]).scalar, self.lanes(operands[2]));
        self.by_lane(scalar, operands, operands.get(3), |this, address, lane| {
            this.write(scalar, address, &[values[lane]])
        });
    }

    /// Replaces a scalar in memory with what `combine` makes of its carrier and `x`, in one step.
    fn update(
        &mut self,
        scalar: Scalar,
        address: Value,
        x: Value,
        combine: impl for<'a> FnOnce(Expr<'a>, Expr<'a>) -> Expr<'a>,
    ) {
        let field = is_narrow(scalar).then(|| self.field(address, scalar));
        let address = field.map_or(address, |field| field.word_address);
        self.b.atomic_update(address, carrier(scalar), |b, old| {
            b.formula(&[old, x], |x| match field {
                Some(field) => field.replace(x[0], combine(field.read(x[0]), x[1])).value,
                None => combine(x[0], x[1]).value,
            })
        });
    }

    pub fn atomic(&mut self, op: Binary, operands: &[Value]) {
        use Binary::*;
        let (address, x) = (self.scalar(operands[0]), self.scalar(operands[1]));
        let (scalar, floats) = (self.kernel.ty(operands[1]).scalar, Floats(self.features));
        let is_native = match scalar {
            Scalar::I32 | Scalar::I64 => {
                matches!(op, Add | Max | Min | UnsignedMax | UnsignedMin | And | Or | Xor)
            }
            Scalar::F32 => op == Add && self.features.has(GpuFlag::Float32AtomicAdd),
            Scalar::F64 => op == Add && self.features.has(GpuFlag::WholeArithmetic),
            _ => false,
        };
        if is_native {
            return self.b.atomic(op, address, x);
        }
        self.update(scalar, address, x, |old, x| {
            compute_lane(floats, &Op::Binary(op), scalar, scalar, &[old, x])
        });
    }

    pub fn compare_exchange(&mut self, scalar: Scalar, operands: &[Value]) -> Value {
        let [address, expected, new] = [0, 1, 2].map(|i| self.scalar(operands[i]));
        if !is_narrow(scalar) {
            return self.b.compare_exchange(address, expected, new);
        }
        let field = self.field(address, scalar);
        let guess = self.b.load(WORD, field.word_address, None, false);
        self.formula(&[guess, expected, new], |x| {
            // A change to the word's other bytes is no reason to fail.
            let [found] = Expr::repeat([x[0]], |[guess]| {
                let [old, new] = [x[1], x[2]].map(|with| field.replace(guess, with));
                let found =
                    guess.build(|b| b.compare_exchange(field.word_address, old.value, new.value));
                (found.differs(old) & field.read(found).equals(x[1]), [found])
            });
            field.read(found)
        })
    }
}
