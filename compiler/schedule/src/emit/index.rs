//! Evaluates index expressions whose symbols are kernel values.

use ferrule_kernel::{Atom, Binary, Builder, Cast, Index, Predicate, Scalar, Symbol, Value};
use itertools::Itertools;

pub fn is_vector(b: &Builder, atom: &Atom) -> bool {
    atom.any_symbol(&mut |symbol| match symbol {
        Symbol::Value(value) => b.ty(value).lanes > 1,
        _ => symbol == Symbol::Lane,
    })
}

/// Whether an index and all its dividends are sure to fit in 32 bits.
pub fn is_narrow(index: &Index) -> bool {
    let (low, high) = index.range();
    let atom_fits = |(atom, _): &(Atom, i64)| match atom {
        Atom::Symbol { .. } => true,
        Atom::Div(dividend, _) | Atom::Mod(dividend, _) => is_narrow(dividend),
    };
    i32::try_from(low).is_ok() && i32::try_from(high).is_ok() && index.terms().iter().all(atom_fits)
}

/// An `i64` if the index is the same in all lanes; else a vector, of `i32` if that is enough.
pub fn evaluate(b: &mut Builder, index: &Index, lanes: usize) -> Value {
    let varies = index.terms().iter().any(|(atom, _)| is_vector(b, atom));
    evaluate_as(b, index, if varies && is_narrow(index) { Scalar::I32 } else { Scalar::I64 }, lanes)
}

/// The products of an index, those that can leave the most loops first.
fn products(b: &mut Builder, index: &Index, scalar: Scalar, lanes: usize) -> Vec<Value> {
    let product = |(atom, coefficient): &(Atom, i64)| {
        let value = match atom {
            Atom::Symbol { symbol: Symbol::Lane, .. } => b.lane_index(scalar.lanes(lanes)),
            Atom::Symbol { symbol: Symbol::Value(value), .. } => {
                b.cast(Cast::Unsigned, *value, scalar)
            }
            Atom::Symbol { symbol, .. } => unreachable!("{symbol:?} has no value"),
            Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => {
                let op = if matches!(atom, Atom::Div(..)) {
                    Binary::UnsignedDiv
                } else {
                    Binary::UnsignedRem
                };
                let dividend = evaluate_as(b, dividend, scalar, lanes);
                b.binary_integer(op, dividend, *divisor)
            }
        };
        b.binary_integer(Binary::Mul, value, *coefficient)
    };
    let products = index.terms().iter().map(product).collect_vec();
    products
        .into_iter()
        .sorted_by_key(|&product| (b.ty(product).lanes > 1, b.depth(product)))
        .collect()
}

pub fn evaluate_as(b: &mut Builder, index: &Index, scalar: Scalar, lanes: usize) -> Value {
    let constant = b.integer(scalar.lanes(1), index.constant());
    products(b, index, scalar, lanes).into_iter().fold(constant, |sum, product| b.add(sum, product))
}

/// The address of an element, for an index that is the same in all lanes. The constant comes last,
/// so that neighbouring accesses share the rest.
pub fn address(b: &mut Builder, base: Value, index: &Index, element_bytes: usize) -> Value {
    let bytes = index.clone() * element_bytes as i64;
    let constant = b.index(bytes.constant());
    products(b, &bytes, Scalar::I64, 1)
        .into_iter()
        .chain([constant])
        .fold(base, |address, part| b.offset(address, part))
}

/// Whether an index lies in `0..extent`.
pub fn within(b: &mut Builder, index: &Index, extent: i64, lanes: usize) -> Value {
    if let Some(known) = index.is_within(extent) {
        return b.boolean(known);
    }
    let value = evaluate(b, index, lanes);
    let limit = b.integer(b.ty(value), extent.min(index.range().1 + 1));
    b.compare(Predicate::UnsignedLt, value, limit)
}
