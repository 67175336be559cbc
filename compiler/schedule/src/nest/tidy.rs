//! Puts a nest's terms in order.

use ferrule_kernel::{Index, Symbol};
use rustc_hash::FxHashMap;

use super::index_terms::{as_index, simplify};
use super::{Nest, Term, TermId};

impl Nest {
    /// Drops unused terms, merges equal ones and puts the rest in order. Before this, a term may
    /// use a later one, and `resolve` says which term another stands for.
    pub fn tidy(&mut self, resolve: impl Fn(TermId) -> TermId) {
        let old = std::mem::take(&mut self.terms);
        let mut tidier = Tidier {
            new_ids: vec![None; old.len()],
            old,
            resolve,
            shared: FxHashMap::default(),
            terms: Vec::new(),
        };
        for store in &mut self.stores {
            tidier.index(&mut store.place.offset);
            store.guard.iter_mut().chain([&mut store.value]).for_each(|id| *id = tidier.term(*id));
        }
        if let Some(fold) = &mut self.fold {
            fold.inputs.iter_mut().chain(&mut fold.initial).for_each(|id| *id = tidier.term(*id));
        }
        self.terms = tidier.terms;
    }
}

struct Tidier<Resolve> {
    old: Vec<Term>,
    resolve: Resolve,
    new_ids: Vec<Option<TermId>>,
    shared: FxHashMap<Term, TermId>,
    terms: Vec<Term>,
}

impl<Resolve: Fn(TermId) -> TermId> Tidier<Resolve> {
    fn term(&mut self, id: TermId) -> TermId {
        let id = (self.resolve)(id);
        if let Some(new) = self.new_ids[id] {
            return new;
        }
        let mut term = self.old[id].clone();
        term.kind.operands_mut().iter_mut().for_each(|operand| *operand = self.term(*operand));
        term.kind.index_mut().into_iter().for_each(|index| self.index(index));
        if let Some(simpler) = simplify(&term, &self.terms) {
            term.kind = simpler;
        }
        let new = *self.shared.entry(term).or_insert_with_key(|term| {
            self.terms.push(term.clone());
            self.terms.len() - 1
        });
        self.new_ids[id] = Some(new);
        new
    }

    fn index(&mut self, index: &mut Index) {
        if index.any_symbol(&mut |symbol| matches!(symbol, Symbol::Data(_))) {
            *index = index.substitute(&mut |symbol, extent| match symbol {
                Symbol::Data(id) => {
                    let id = self.term(id);
                    let known = as_index(&self.terms[id])
                        .filter(|index| index.is_within(extent as i64) == Some(true));
                    Some(known.unwrap_or_else(|| Index::symbol(Symbol::Data(id), extent)))
                }
                _ => None,
            });
        }
    }
}
