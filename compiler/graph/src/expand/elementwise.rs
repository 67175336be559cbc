//! Sends each elementwise operation to the expansion for its types.

use smallvec::smallvec;

use super::complex::{self, Complex};
use super::formula::Expr;
use super::{Parts, narrow};
use crate::{ElementType, Elementwise};

/// `element` is the original type of the last operand.
pub(super) fn expand<'a>(
    op: Elementwise,
    element: ElementType,
    operands: &[&[Expr<'a>]],
) -> Parts<'a> {
    let first = operands[0];
    match op {
        Elementwise::Convert(to) => convert(first, element, to),
        Elementwise::Select => {
            operands[1].iter().zip(operands[2]).map(|(&x, y)| y.unless(first[0], x)).collect()
        }
        Elementwise::Complex => smallvec![first[0], operands[1][0]],
        Elementwise::Real => smallvec![first[0]],
        Elementwise::Imag if element.is_complex() => smallvec![first[1]],
        Elementwise::Imag => {
            let zero = narrow::widen(first[0], element).like(0);
            smallvec![narrow::convert(zero, zero.element(), element)]
        }
        _ if element.is_complex() => {
            let operands: Vec<_> = operands.iter().map(|parts| Complex::of(parts)).collect();
            complex::apply(op, &operands)
        }
        _ => {
            let operands: Vec<_> = operands.iter().map(|parts| parts[0]).collect();
            smallvec![narrow::apply(op, element, &operands)]
        }
    }
}

fn convert<'a>(parts: &[Expr<'a>], from: ElementType, to: ElementType) -> Parts<'a> {
    let part = |index: usize| narrow::convert(parts[index], from.component(), to.component());
    match (from.is_complex(), to.is_complex()) {
        (true, true) => smallvec![part(0), part(1)],
        (false, true) => smallvec![part(0), part(0).like(0.0)],
        (true, false) if to == ElementType::Bool => smallvec![part(0) | part(1)],
        (_, false) => smallvec![part(0)],
    }
}
