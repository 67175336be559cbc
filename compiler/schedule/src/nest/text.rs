//! Prints nests, for dumps and tests.

use std::fmt;

use itertools::Itertools;

use super::{Nest, Place, TermId, TermKind};

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.buffer, self.offset)
    }
}

fn terms(ids: &[TermId]) -> String {
    ids.iter().map(|id| format!("t{id}")).join(", ")
}

fn guarded(guard: Option<TermId>) -> String {
    guard.map(|id| format!(" if t{id}")).unwrap_or_default()
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loops = self.loops.iter().enumerate().map(|(id, each)| {
            let vector = if self.vector_loop == Some(id) { " vector" } else { "" };
            format!("i{id} < {} {:?}{vector}", each.extent, each.role).to_lowercase()
        });
        writeln!(f, "nest ({})", loops.format(", "))?;
        for (id, term) in self.terms.iter().enumerate() {
            write!(f, "  t{id}: {} = ", term.element)?;
            match &term.kind {
                TermKind::Constant(bits) => writeln!(f, "{bits:#x}"),
                TermKind::Total(which) => writeln!(f, "total {which}"),
                TermKind::Index(index) => writeln!(f, "{index}"),
                TermKind::Within(index, extent) => writeln!(f, "0 <= {index} < {extent}"),
                TermKind::Load { place, guard } => writeln!(f, "{place}{}", guarded(*guard)),
                TermKind::Apply(op, operands) => writeln!(f, "{op:?} {}", terms(operands)),
            }?;
        }
        for store in &self.stores {
            writeln!(f, "  {} = t{}{}", store.place, store.value, guarded(store.guard))?;
        }
        self.fold.iter().try_for_each(|fold| {
            let verb = if fold.is_scan { "scan" } else { "fold" };
            let (inputs, initial) = (terms(&fold.inputs), terms(&fold.initial));
            writeln!(f, "  {} = {verb} {inputs} from {initial}", fold.outputs.iter().format(", "))
        })
    }
}
