//! Writes the stores of a scatter whose updates run at once.

use ferrule_graph::{ElementType, Elementwise};
use ferrule_kernel::{Binary, Cast};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::points::{Points, from_storage};
use crate::elementwise::{self, storage_scalar};
use crate::emit::{Instance, TermEmitter};
use crate::gpu::scatter::update_path;
use crate::nest::{Store, TermId, TermKind};

impl Points<'_, '_> {
    /// Makes a store that other invocations may be making to the same element.
    pub fn update(&mut self, store: &Store, instance: &mut Instance) {
        let nest = self.nest;
        let path = update_path(nest, store).expect("the nest is atomic");
        let operation = |id: TermId| match &nest.terms[id].kind {
            TermKind::Apply(op, operands) => (*op, operands),
            _ => unreachable!("only the first term of a path is a load"),
        };
        let mut known = FxHashMap::default();
        for &id in path[1..].iter().flat_map(|&id| operation(id).1).filter(|id| !path.contains(id))
        {
            known.insert(id, self.term(id, instance));
        }
        let element = nest.terms[store.value].element;
        let scalar = storage_scalar(element);
        let offset = self.resolve(&store.place.offset, instance);
        let address = self.kernel.address(store.place.buffer, &offset, scalar);
        let guard = store.guard.map(|id| self.term(id, instance)).unwrap_or(self.b().boolean(true));
        let native = native_atomic(operation(path[1]).0, element).filter(|_| path.len() == 2);
        self.when(guard, &[], |this| {
            let b = this.b();
            if let Some((op, &operand)) = native.zip(known.values().next()) {
                let operand = b.cast(Cast::Unsigned, operand, scalar);
                b.atomic(op, address, operand);
                return Vec::new();
            }
            b.atomic_update(address, scalar, |b, old| {
                known.insert(path[0], from_storage(b, old, element));
                for &id in &path[1..] {
                    let (op, operands) = operation(id);
                    let values = operands.iter().map(|id| known[id]).collect_vec();
                    let element = nest.terms[operands[0]].element;
                    known.insert(id, elementwise::emit(b, op, element, &values));
                }
                b.cast(Cast::Unsigned, known[&store.value], scalar)
            });
            Vec::new()
        });
    }
}

fn native_atomic(op: Elementwise, element: ElementType) -> Option<Binary> {
    Some(match (op, element.is_signed()) {
        (Elementwise::Add, _) => Binary::Add,
        _ if element.is_float() => return None,
        (Elementwise::Max, true) => Binary::Max,
        (Elementwise::Max, false) => Binary::UnsignedMax,
        (Elementwise::Min, true) => Binary::Min,
        (Elementwise::Min, false) => Binary::UnsignedMin,
        (Elementwise::And, _) if element.is_integer() => Binary::And,
        (Elementwise::Or, _) if element.is_integer() => Binary::Or,
        _ => return None,
    })
}
