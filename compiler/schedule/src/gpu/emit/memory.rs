//! Evaluates indices, in 32 bits where they fit, and moves values to and from buffers.

use ferrule_kernel::{Binary, Cast, Index, Predicate, Scalar, Type, Value};

use super::Emitter;
use crate::emit::index;
use crate::kernel::Home;
use crate::task::Buffer;

impl Emitter<'_> {
    pub fn evaluate(&mut self, index: &Index) -> Value {
        let scalar = if index::is_narrow(index) { Scalar::I32 } else { Scalar::I64 };
        // The constant comes last, so that neighbouring points share the rest.
        let rest = index::evaluate_as(&mut self.b, &(index.clone() - index.constant()), scalar, 1);
        self.b.binary_integer(Binary::Add, rest, index.constant())
    }

    /// An index into a shared array.
    pub fn word(&mut self, index: &Index) -> Value {
        let value = self.evaluate(index);
        self.b.cast(Cast::Signed, value, Scalar::I32)
    }

    /// Whether an index lies in `0..extent`.
    pub fn within(&mut self, index: &Index, extent: usize) -> Value {
        if let Some(known) = index.is_within(extent as i64) {
            return self.b.boolean(known);
        }
        let value = self.evaluate(index);
        let limit = self.b.integer(self.b.ty(value), (extent as i64).min(index.range().1 + 1));
        self.b.compare(Predicate::UnsignedLt, value, limit)
    }

    pub fn address(&mut self, buffer: Buffer, offset: &Index, scalar: Scalar) -> Value {
        let Home::Binding(binding) = self.spec.buffers[buffer.0].home else {
            unreachable!("{buffer} has no address")
        };
        let bytes = scalar.bits() as i64 / 8;
        let moving = self.evaluate(&(offset.clone() - offset.constant()));
        let b = &mut self.b;
        let moving = b.cast(Cast::Signed, moving, Scalar::I64);
        let parts =
            [b.binary_integer(Binary::Mul, moving, bytes), b.index(offset.constant() * bytes)];
        let base = b.binding(binding);
        parts.into_iter().fold(base, |address, part| b.offset(address, part))
    }

    /// A shared array holds only this tile's rows.
    fn shared_index(&mut self, buffer: Buffer, offset: &Index, scalar: Scalar) -> Value {
        let share = self.spec.group.tiling.share(self.spec.buffers[buffer.0].bytes);
        let first = self.workgroup.clone() * (share * 8 / scalar.bits()) as i64;
        self.word(&(offset.clone() - first).substitute(&mut |_, _| None))
    }

    pub fn read(
        &mut self,
        buffer: Buffer,
        offset: &Index,
        ty: Type,
        guard: Option<Value>,
    ) -> Value {
        let Some(&(array, scalar)) = self.arrays.get(&buffer) else {
            let address = self.address(buffer, offset, ty.scalar);
            return self.b.load(ty, address, guard, !self.written.contains(&buffer));
        };
        let index = self.shared_index(buffer, offset, scalar);
        let (guard, zero) = (guard.unwrap_or(self.b.boolean(true)), self.b.constant(ty, 0));
        let load = |this: &mut Self| {
            let value = this.b.shared_load(array, index, ty.lanes);
            vec![this.b.cast(Cast::Bits, value, ty.scalar)]
        };
        self.when(guard, &[zero], load)[0]
    }

    pub fn write(&mut self, buffer: Buffer, offset: &Index, value: Value, guard: Option<Value>) {
        let Some(&(array, scalar)) = self.arrays.get(&buffer) else {
            let address = self.address(buffer, offset, self.b.ty(value).scalar);
            return self.b.store(address, value, guard);
        };
        let index = self.shared_index(buffer, offset, scalar);
        let (guard, value) =
            (guard.unwrap_or(self.b.boolean(true)), self.b.cast(Cast::Bits, value, scalar));
        self.when(guard, &[], |this| {
            this.b.shared_store(array, index, value);
            Vec::new()
        });
    }
}
