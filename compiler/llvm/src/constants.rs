//! Keeps vectors of float constants in memory, out of LLVM's sight.
//!
//! LLVM holds such a vector as a list of lanes, and revisits each lane at each use in search of
//! simplifications that it never finds. That is a quarter of the time to compile a polynomial.

use std::cell::Cell;

use ferrule_kernel::{Kernel, Op, Scalar, Type, Value};
use ferrule_program::ALIGNMENT;
use rustc_hash::FxHashMap;

use crate::function::{Function, Label, Operand};

struct Entry {
    offset: usize,
    /// The latest load, which serves the rest of its block.
    loaded: Cell<Option<(Label, Operand)>>,
}

pub(crate) struct FloatVectors {
    entries: FxHashMap<Value, Entry>,
    data: Option<Operand>,
}

impl FloatVectors {
    pub fn new(kernel: &Kernel, f: &Function) -> Self {
        let (mut bytes, mut entries) = (Vec::new(), FxHashMap::default());
        kernel.body.walk(&mut |instruction| {
            // LLVM makes good use of knowing a zero.
            let Op::Constant(bits @ 1..) = instruction.op else { return };
            let Type { scalar, lanes } = kernel.ty(instruction.results[0]);
            if lanes > 1 && scalar.is_float() {
                let vector = bits.to_le_bytes()[..scalar.bits() / 8].repeat(lanes);
                let offset = bytes.len().next_multiple_of(vector.len());
                bytes.resize(offset, 0);
                bytes.extend(vector);
                entries.insert(instruction.results[0], Entry { offset, loaded: Cell::new(None) });
            }
        });
        Self { entries, data: (!bytes.is_empty()).then(|| f.data(&bytes, ALIGNMENT)) }
    }

    pub fn contains(&self, value: Value) -> bool {
        self.entries.contains_key(&value)
    }

    /// One of the vectors, in the block that is being written.
    pub fn load(&self, f: &Function, value: Value, ty: Type) -> Operand {
        let (entry, data) =
            (self.entries.get(&value).zip(self.data)).expect("a value is defined before its uses");
        if let Some((_, loaded)) = entry.loaded.get().filter(|(label, _)| *label == f.here()) {
            return loaded;
        }
        let address = f.element_address(Scalar::I8, data, f.integer(64, entry.offset as u64));
        let loaded = f.load_data(ty, address);
        entry.loaded.set(Some((f.here(), loaded)));
        loaded
    }
}
