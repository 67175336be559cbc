//! Keeps constant vectors in memory, out of LLVM's sight.
//!
//! LLVM holds such a vector as a list of lanes, and revisits each lane at each use in search of
//! simplifications that it never finds. That is a quarter of the time to compile a polynomial, and
//! more for a transposition.

use std::cell::Cell;

use ferrule_kernel::{Instruction, Kernel, Op, Scalar, Type, Value};
use ferrule_program::ALIGNMENT;
use rustc_hash::FxHashMap;

use crate::avx512;
use crate::function::{Function, Label, Operand};

struct Entry {
    ty: Type,
    offset: usize,
    /// The latest load, which serves the rest of its block.
    loaded: Cell<Option<(Label, Operand)>>,
}

/// Holds float constants, and the picks of shuffles that need them in a register.
pub(crate) struct Pool {
    entries: Vec<Entry>,
    /// By the result of the constant or the shuffle.
    positions: FxHashMap<Value, usize>,
    data: Option<Operand>,
}

/// The vector that an instruction keeps in the pool.
fn pooled(
    kernel: &Kernel,
    instruction: &Instruction,
    has_avx512: bool,
) -> Option<(Type, Vec<u64>)> {
    let ty = kernel.ty(*instruction.results.first()?);
    match (&instruction.op, &instruction.operands[..]) {
        // LLVM makes good use of knowing a zero.
        (&Op::Constant(bits @ 1..), _) if ty.lanes > 1 && ty.scalar.is_float() => {
            Some((ty, vec![bits; ty.lanes]))
        }
        (Op::Shuffle(picks), &[x, y])
            if has_avx512 && x != y && kernel.ty(x) == ty && avx512::is_permutation(ty, picks) =>
        {
            Some((
                ty.scalar.as_integer().lanes(ty.lanes),
                picks.iter().map(|&pick| pick.into()).collect(),
            ))
        }
        _ => None,
    }
}

impl Pool {
    pub fn new(kernel: &Kernel, f: &Function, has_avx512: bool) -> Self {
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        let (mut positions, mut known) = (FxHashMap::default(), FxHashMap::default());
        kernel.body.walk(&mut |instruction| {
            let Some(vector) = pooled(kernel, instruction, has_avx512) else { return };
            let position = *known.entry(vector).or_insert_with_key(|&(ty, ref lanes)| {
                let size = ty.scalar.bits() / 8;
                let offset = bytes.len().next_multiple_of(size * ty.lanes);
                bytes.resize(offset, 0);
                lanes.iter().for_each(|lane| bytes.extend_from_slice(&lane.to_le_bytes()[..size]));
                entries.push(Entry { ty, offset, loaded: Cell::new(None) });
                entries.len() - 1
            });
            positions.insert(instruction.results[0], position);
        });
        Self { entries, positions, data: (!bytes.is_empty()).then(|| f.data(&bytes, ALIGNMENT)) }
    }

    pub fn contains(&self, value: Value) -> bool {
        self.positions.contains_key(&value)
    }

    /// The vector that was pooled for a value, if any, in the block that is being written.
    pub fn load(&self, f: &Function, value: Value) -> Option<Operand> {
        let entry = &self.entries[*self.positions.get(&value)?];
        if let Some((_, loaded)) = entry.loaded.get().filter(|(label, _)| *label == f.here()) {
            return Some(loaded);
        }
        let address = f.element_address(Scalar::I8, self.data?, f.integer(64, entry.offset as u64));
        let loaded = f.load_data(entry.ty, address);
        entry.loaded.set(Some((f.here(), loaded)));
        Some(loaded)
    }
}
