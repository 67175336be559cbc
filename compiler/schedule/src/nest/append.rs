//! Joins two nests that have the same loops.

use ferrule_kernel::{Index, Symbol};

use super::{Nest, TermId};

impl Nest {
    /// Adds the terms and the stores of a nest with no fold. Gives the new id of its first term.
    pub fn append(&mut self, mut other: Nest) -> TermId {
        let shift = self.terms.len();
        for index in other.indices_mut() {
            *index = index.substitute(&mut |symbol, extent| match symbol {
                Symbol::Data(id) => Some(Index::symbol(Symbol::Data(id + shift), extent)),
                _ => None,
            });
        }
        let operands = other.terms.iter_mut().flat_map(|term| term.kind.operands_mut());
        let stored = other.stores.iter_mut();
        let stored = stored.flat_map(|store| store.guard.iter_mut().chain([&mut store.value]));
        operands.chain(stored).for_each(|id| *id += shift);
        self.terms.extend(other.terms);
        self.stores.extend(other.stores);
        shift
    }
}
