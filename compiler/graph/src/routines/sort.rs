//! Stable sorts along the second axis.

use crate::expand::formula::Expr;
use crate::literal::encode_number;
use crate::{Comparison, ElementType, Elementwise};

/// Up to this many of the least keys are found one at a time, by a reduction each.
const FEW: usize = 32;
/// A workgroup can keep a line this long in its shared memory through all the passes.
const BLOCK: usize = 1024;

pub(super) fn sort(x: Expr) -> Expr {
    sorted([x], x.extent(1))[0]
}

pub(super) fn argsort(keys: Expr, keep: usize) -> Expr {
    if keep <= FEW.min(2 * merges(keys)) && keys.element() == ElementType::U32 {
        // Keys with their indices below them are all different.
        let entries = (keys.to(ElementType::U64) << 32) | keys.index(1).to(ElementType::U64);
        return least(entries, keep).to(ElementType::I32);
    }
    sorted([keys, keys.index(1)], keep)[1]
}

/// The first `keep` of each operand, in the order of the first.
fn sorted<const N: usize>(operands: [Expr; N], keep: usize) -> [Expr; N] {
    let (lines, length) = (operands[0].extent(0), operands[0].extent(1));
    if length <= BLOCK {
        return merge_passes(operands, 0).map(|x| x.slice(1, 0, keep));
    }
    let blocks = merge_passes(operands.map(|x| in_blocks(x, BLOCK)), 0);
    if keep <= BLOCK / 4 {
        return sorted(blocks.map(|x| in_lines(x.slice(1, 0, keep), lines)), keep);
    }
    let runs = blocks.map(|x| in_lines(x, lines).slice(1, 0, length));
    merge_passes(runs, BLOCK.ilog2() as usize).map(|x| x.slice(1, 0, keep))
}

/// Each line as lines of `block`, the last of them filled up with what sorts last.
fn in_blocks(x: Expr, block: usize) -> Expr {
    let (element, lines, length) = (x.element(), x.extent(0), x.extent(1));
    let last = match element.is_float() {
        true => encode_number(element, f64::NAN),
        false => Elementwise::Min.identity(element),
    };
    let (last, blocks) = (last.expect("keys are numbers"), length.div_ceil(block));
    let filling = x.build(|b| b.splat(element, last, &[lines, blocks * block - length]));
    x.join(filling, 1).reshape(&[lines * blocks, block])
}

fn in_lines(blocks: Expr, lines: usize) -> Expr {
    blocks.reshape(&[lines, blocks.extent(0) / lines * blocks.extent(1)])
}

/// Sorts lines whose runs of `2^done` are in order.
fn merge_passes<const N: usize>(operands: [Expr; N], done: usize) -> [Expr; N] {
    Expr::repeat(merges(operands[0]) - done, operands, [], |pass, carried, []| {
        let sources = merge(carried[0], pass + done as i64);
        carried.map(|x| x.take(1, sources))
    })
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

/// The `keep` least of entries that are all different: each is the least that exceeds the last.
fn least(entries: Expr, keep: usize) -> Expr {
    if entries.extent(1) > 4 * BLOCK {
        let candidates = least(in_blocks(entries, 2 * BLOCK), keep);
        return least(in_lines(candidates, entries.extent(0)), keep);
    }
    let start = [1, keep].map(|count| entries.slice(1, 0, count).like(0));
    let [_, found] = Expr::repeat(keep, start, [entries], |place, [floor, found], [entries]| {
        let next = entries.unless(entries.below(floor.over(entries)), -1).fold(Elementwise::Min, 1);
        let is_here = found.index(1).equals(place.over(found));
        // Once a block's own entries run out, its filling is found again and again.
        [next.max(next + 1), found.unless(is_here, next.over(found))]
    });
    found
}
