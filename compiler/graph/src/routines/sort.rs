//! Stable sorts along the second axis.

use crate::expand::formula::Expr;
use crate::{Comparison, ElementType, Elementwise};

/// Up to this many of the least keys are found one at a time, by a reduction each.
const FEW: usize = 32;

pub(super) fn sort(x: Expr) -> Expr {
    let [sorted] = Expr::repeat(merges(x), [x], [], |pass, [x], []| [x.take(1, merge(x, pass))]);
    sorted
}

pub(super) fn argsort(keys: Expr, keep: usize) -> Expr {
    if keep <= FEW.min(2 * merges(keys)) && keys.element() == ElementType::U32 {
        return select_least(keys, keep);
    }
    let [_, indices] =
        Expr::repeat(merges(keys), [keys, keys.index(1)], [], |pass, carried, []| {
            let sources = merge(carried[0], pass);
            carried.map(|x| x.take(1, sources))
        });
    indices.slice(1, 0, keep)
}

fn merges(x: Expr) -> usize {
    x.extent(1).next_power_of_two().ilog2() as usize
}

/// Where each element comes from when neighbouring sorted runs of `2^pass` are merged. Each finds
/// by bisection how many of those before it come from the first run.
fn merge<'a>(keys: Expr<'a>, pass: Expr<'a>) -> Expr<'a> {
    let (here, length) = (keys.index(1), keys.extent(1) as i64);
    let width = (pass.like(1) << pass).over(here);
    let before = here & (width + (width - 1));
    let first = here - before;
    let first_length = width.min(here.like(length) - first);
    let second = first + first_length;
    let second_length = width.min(here.like(length) - second);
    let goes_first = |of_first: Expr<'a>, of_second: Expr<'a>| {
        let (x, y) = (keys.take(1, first + of_first), keys.take(1, second + of_second));
        let in_order = x.compare(Comparison::Le, y);
        if keys.element().is_float() { in_order | y.is_nan() } else { in_order }
    };
    let most = before.min(first_length);
    let taken = (0..merges(keys)).rev().fold((before - second_length).max(0), |taken, bit| {
        let more = taken + (1 << bit);
        let exists = (most - taken).compare(Comparison::Ge, 1 << bit);
        taken.unless(exists & goes_first(more - 1, before - more), more)
    });
    let rest = before - taken;
    let is_from_first =
        taken.below(first_length) & (!rest.below(second_length) | goes_first(taken, rest));
    (second + rest).unless(is_from_first, first + taken)
}

/// Keys with their indices below them are all different, so each is the least that exceeds the last.
fn select_least(keys: Expr, keep: usize) -> Expr {
    let floor = keys.slice(1, 0, 1).to(ElementType::U64).like(0);
    let start = [floor, keys.index(1).slice(1, 0, keep)];
    let [_, indices] = Expr::repeat(keep, start, [keys], |place, [floor, indices], [keys]| {
        let entries = (keys.to(ElementType::U64) << 32) | keys.index(1).to(ElementType::U64);
        let least =
            entries.unless(entries.below(floor.over(entries)), -1).fold(Elementwise::Min, 1);
        let is_here = indices.index(1).equals(place.over(indices));
        [least + 1, indices.unless(is_here, least.to(ElementType::I32).over(indices))]
    });
    indices
}
