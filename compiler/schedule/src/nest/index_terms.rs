//! Folds integer arithmetic on a nest's counters into index expressions.
//!
//! Their ranges are known, so they run in narrow lanes or not at all, and a gather that they
//! address becomes a plain load.

use ferrule_graph::{Comparison, ElementType, Elementwise};
use ferrule_kernel::Index;

use super::{Term, TermKind};

/// Products and sums of numbers this small cannot overflow an index.
const LARGEST: i64 = 1 << 31;

pub(super) fn as_index(term: &Term) -> Option<Index> {
    let unused = 64 - term.element.bits();
    match term.kind {
        _ if !term.element.is_integer() => None,
        TermKind::Index(ref index) => Some(index.clone()),
        TermKind::Constant(bits) if term.element.is_signed() => {
            Some(((bits << unused) as i64 >> unused).into())
        }
        TermKind::Constant(bits) => i64::try_from(bits).ok().map(Index::from),
        _ => None,
    }
}

/// An equal and cheaper form of a term whose operands are among `terms`.
pub(super) fn simplify(term: &Term, terms: &[Term]) -> Option<TermKind> {
    let TermKind::Apply(op, operands) = &term.kind else { return None };
    let small = |&id: &usize| {
        as_index(&terms[id]).filter(|index| -LARGEST < index.range().0 && index.range().1 < LARGEST)
    };
    let (x, y) = match (op, &operands[..]) {
        (Elementwise::Select, &[condition, if_true, if_false]) => {
            let chosen = match [condition, if_true, if_false].map(|id| &terms[id].kind) {
                [TermKind::Constant(0), ..] => if_false,
                [TermKind::Constant(_), ..] => if_true,
                [_, TermKind::Constant(1), TermKind::Constant(0)]
                    if term.element == ElementType::Bool =>
                {
                    condition
                }
                _ => return None,
            };
            return Some(terms[chosen].kind.clone());
        }
        (_, [x]) => (small(x)?, Index::default()),
        (_, [x, y]) => (small(x)?, small(y)?),
        _ => return None,
    };
    if let Elementwise::Compare(comparison) = op {
        return compare(*comparison, x - y);
    }
    let bits = term.element.bits();
    let result = arithmetic(*op, x, y, bits as i64).filter(|_| term.element.is_integer())?;
    let (low, high) = result.range();
    let least = if term.element.is_signed() { -(1i128 << (bits - 1)) } else { 0 };
    (least <= low.into() && i128::from(high) < least + (1 << bits)).then(|| match result.terms() {
        [] => TermKind::Constant(low as u64 & u64::MAX >> (64 - bits)),
        _ => TermKind::Index(result),
    })
}

fn arithmetic(op: Elementwise, x: Index, y: Index, bits: i64) -> Option<Index> {
    use Elementwise::*;
    let is_natural = x.range().0 >= 0;
    let (least, most) = (x.clone() - y.clone()).range();
    Some(match (op, y.terms().is_empty().then_some(y.constant())) {
        (Convert(_), _) => x,
        (Neg, _) => x * -1,
        (Add, _) => x + y,
        (Sub, _) => x - y,
        (Max, _) if least >= 0 => x,
        (Max, _) if most <= 0 => y,
        (Min, _) if most <= 0 => x,
        (Min, _) if least >= 0 => y,
        (Mul, Some(factor)) => x * factor,
        (ShiftLeft, Some(shift @ 0..31)) if shift < bits => x * (1 << shift),
        (ShiftRightLogical | ShiftRightArithmetic, Some(shift @ 0..)) if is_natural => {
            x.div(1 << shift.min(31))
        }
        (Div, Some(divisor @ 1..)) if is_natural => x.div(divisor),
        (Rem, Some(divisor @ 1..)) if is_natural => x.modulo(divisor),
        _ => return None,
    })
}

/// Compares a difference with zero.
fn compare(comparison: Comparison, difference: Index) -> Option<TermKind> {
    let not_negative = match comparison {
        Comparison::Eq | Comparison::Ge => difference,
        Comparison::Gt => difference - 1,
        Comparison::Le => difference * -1,
        Comparison::Lt => difference * -1 - 1,
        Comparison::Ne => {
            return difference.is_within(1).map(|equal| TermKind::Constant((!equal).into()));
        }
    };
    let extent = if comparison == Comparison::Eq { 1 } else { not_negative.range().1.max(0) + 1 };
    Some(match not_negative.is_within(extent) {
        Some(holds) => TermKind::Constant(holds.into()),
        None => TermKind::Within(not_negative, extent),
    })
}
