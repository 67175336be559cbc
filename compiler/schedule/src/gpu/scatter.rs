//! Frees a scatter from taking its updates one by one.

use ferrule_graph::{Comparison, ElementType, Elementwise};
use ferrule_kernel::Symbol;
use itertools::Itertools;
use num_integer::Integer;

use super::Machine;
use super::layout::{points, position, set_of};
use crate::nest::{Dependence, Nest, Place, Role, Store, TermId, TermKind};
use crate::task::Buffers;

/// So few updates take less time in order than the launches that would replace them.
const FEW_UPDATES: usize = 16;

/// The nests to run in place of one that may have ordered loops.
pub fn unorder(nest: Nest, buffers: &mut Buffers, machine: Machine) -> Vec<Nest> {
    let updates = points(&nest, &nest.loops_with(Role::Ordered).collect_vec());
    if updates <= FEW_UPDATES {
        return vec![nest];
    }
    let is_atomic = |store: &Store| {
        (machine.has_wide_atomics || nest.terms[store.value].element.bits() < 64)
            && update_path(&nest, store).is_some()
    };
    if nest.stores.iter().all(is_atomic) {
        vec![in_parallel(nest, true)]
    } else if !reads_targets(&nest).contains(&true) && i32::try_from(updates).is_ok() {
        last_one_wins(nest, buffers)
    } else {
        vec![nest]
    }
}

fn in_parallel(mut nest: Nest, is_atomic: bool) -> Nest {
    nest.loops.iter_mut().for_each(|each| each.role = Role::Parallel);
    nest.is_atomic = is_atomic;
    nest.tidy(|id| id);
    nest
}

/// For each term, whether it depends on a buffer that the nest writes.
fn reads_targets(nest: &Nest) -> Vec<bool> {
    let mut reads: Vec<bool> = Vec::new();
    for term in &nest.terms {
        let is_indirect = term.kind.index().is_some_and(|index| {
            index.any_symbol(&mut |symbol| matches!(symbol, Symbol::Data(id) if reads[id]))
        });
        let is_direct = match &term.kind {
            TermKind::Load { place, guard } => {
                nest.stores.iter().any(|store| store.place.buffer == place.buffer)
                    || guard.is_some_and(|id| reads[id])
            }
            TermKind::Apply(_, operands) => operands.iter().any(|&id| reads[id]),
            _ => false,
        };
        reads.push(is_direct || is_indirect);
    }
    reads
}

/// The terms from the load of a store's old value to its new one, if updates can come in any order:
/// one operation that commutes, and any conversions between floats around it.
pub fn update_path(nest: &Nest, store: &Store) -> Option<Vec<TermId>> {
    use Elementwise::*;
    let reads = reads_targets(nest);
    let (mut path, mut combinations) = (vec![store.value], 0);
    loop {
        let term = &nest.terms[path[0]];
        let (op, operands) = match &term.kind {
            TermKind::Load { place, .. } => {
                return (*place == store.place && combinations == 1).then_some(path);
            }
            TermKind::Apply(op, operands) => (op, operands),
            _ => return None,
        };
        let old = *operands.iter().filter(|&&id| reads[id]).exactly_one().ok()?;
        match op {
            Convert(_) if term.element.is_float() && nest.terms[old].element.is_float() => {}
            Add | Mul | Max | Min | And | Or | Xor => combinations += 1,
            Sub if old == operands[0] => combinations += 1,
            _ => return None,
        }
        path.insert(0, old);
    }
}

/// Each update claims its place with its number, and only the greatest is then stored.
fn last_one_wins(mut nest: Nest, buffers: &mut Buffers) -> Vec<Nest> {
    let Store { place, value, guard } = nest.stores[0].clone();
    let ordered = nest.loops_with(Role::Ordered).collect_vec();

    // Whole rows win or lose together, so they share one claim.
    let dependence = Dependence::new(&nest);
    let mut steering = guard.map_or(0, |id| dependence.of_term(id)) | set_of(&ordered);
    place.offset.for_each_symbol(|symbol| {
        steering |= if let Symbol::Data(id) = symbol { dependence.of_term(id) } else { 0 }
    });
    let is_claiming = |&id: &usize| steering >> id & 1 == 1 || nest.loops[id].role == Role::Window;
    let claiming = (0..nest.loops.len()).filter(is_claiming).collect_vec();
    let offset = place.offset.substitute(&mut |symbol, _| match symbol {
        Symbol::Loop(id) if !claiming.contains(&id) => Some(0.into()),
        _ => None,
    });
    let period = offset.terms().iter().fold(0, |period, term| term.1.gcd(&period)).max(1);
    let count = buffers.bytes(place.buffer) / nest.terms[value].element.bytes();
    let buffer = buffers.temporary(4 * count.div_ceil(period as usize));
    let place = Place { buffer, offset: offset.div(period) };

    let number = nest.push(TermKind::Index(position(&nest, &ordered)), ElementType::I32);
    let zero = nest.push(TermKind::Constant(0), ElementType::I32);
    let claim = nest.push(TermKind::Load { place: place.clone(), guard: None }, ElementType::I32);
    let updating = |op, operand| {
        let mut update = nest.clone();
        let value = update.push(TermKind::Apply(op, [claim, operand][..].into()), ElementType::I32);
        update.stores = vec![Store { place: place.clone(), value, guard }];
        update.tidy(|id| id);
        update.reorder(&claiming);
        in_parallel(update, true)
    };
    let claims = [updating(Elementwise::And, zero), updating(Elementwise::Max, number)];
    let mut apply = |op, x, y| nest.push(TermKind::Apply(op, [x, y][..].into()), ElementType::Bool);
    let wins = apply(Elementwise::Compare(Comparison::Eq), claim, number);
    let wins = guard.map_or(wins, |guard| apply(Elementwise::And, guard, wins));
    nest.stores.iter_mut().for_each(|store| store.guard = Some(wins));
    claims.into_iter().chain([in_parallel(nest, false)]).collect()
}
