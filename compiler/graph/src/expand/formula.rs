//! Writes elementwise operations with Rust's operators, so that formulas read as formulas.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use crate::{Builder, Comparison, ElementType, Elementwise, Value};

/// A value with its builder. `>>` reads integers as unsigned.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    builder: &'a RefCell<Builder>,
    pub value: Value,
}

/// An operand: an [`Expr`], or a number that takes the type of the one beside it.
pub trait Term {
    fn beside(self, other: Expr) -> Value;
}

impl Term for Expr<'_> {
    fn beside(self, _: Expr) -> Value {
        self.value
    }
}

impl Term for f64 {
    fn beside(self, other: Expr) -> Value {
        other.builder.borrow_mut().full_like(other.value, self)
    }
}

impl Term for i64 {
    fn beside(self, other: Expr) -> Value {
        other.builder.borrow_mut().integer_like(other.value, self.into())
    }
}

impl<'a> Expr<'a> {
    pub fn new(builder: &'a RefCell<Builder>, value: Value) -> Self {
        Self { builder, value }
    }

    pub fn with_builder<R>(self, action: impl FnOnce(&mut Builder) -> R) -> R {
        action(&mut self.builder.borrow_mut())
    }

    /// Another value of the same builder.
    pub fn build(self, make: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: self.with_builder(make), ..self }
    }

    pub fn element(self) -> ElementType {
        self.builder.borrow().element(self.value)
    }

    pub fn extent(self, axis: usize) -> usize {
        self.builder.borrow().shape(self.value)[axis]
    }

    pub fn is_constant_zero(self) -> bool {
        self.builder.borrow().splat_bits(self.value) == Some(0)
    }

    /// A term as a value of this one's type.
    pub fn like(self, term: impl Term) -> Self {
        Self { value: term.beside(self), ..self }
    }

    pub fn apply(op: Elementwise, operands: &[Self]) -> Self {
        let values: Vec<Value> = operands.iter().map(|x| x.value).collect();
        operands[0].build(|b| b.elementwise(op, &values))
    }

    pub fn unary(self, op: Elementwise) -> Self {
        Self::apply(op, &[self])
    }

    pub fn binary(self, op: Elementwise, other: impl Term) -> Self {
        Self::apply(op, &[self, self.like(other)])
    }

    pub fn compare(self, comparison: Comparison, other: impl Term) -> Self {
        self.binary(Elementwise::Compare(comparison), other)
    }

    pub fn equals(self, other: impl Term) -> Self {
        self.compare(Comparison::Eq, other)
    }

    pub fn below(self, other: impl Term) -> Self {
        self.compare(Comparison::Lt, other)
    }

    pub fn above(self, other: impl Term) -> Self {
        self.compare(Comparison::Gt, other)
    }

    pub fn is_nan(self) -> Self {
        self.compare(Comparison::Ne, self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equals(f64::INFINITY)
    }

    /// This value, with `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Term) -> Self {
        Self::apply(Elementwise::Select, &[condition, self.like(other), self])
    }

    pub fn fma(self, factor: impl Term, addend: impl Term) -> Self {
        Self::apply(Elementwise::Fma, &[self, self.like(factor), self.like(addend)])
    }

    pub fn abs(self) -> Self {
        self.unary(Elementwise::Abs)
    }

    pub fn max(self, other: impl Term) -> Self {
        self.binary(Elementwise::Max, other)
    }

    pub fn min(self, other: impl Term) -> Self {
        self.binary(Elementwise::Min, other)
    }

    pub fn to(self, element: ElementType) -> Self {
        self.build(|b| b.convert(self.value, element))
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        self.build(|b| b.bitcast(self.value, element))
    }

    /// The bits of a real number, as an unsigned integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.element().unsigned_of_same_size().expect("a real number"))
    }

    /// A float, negated where the sign bit of `other` is set.
    pub fn times_sign_of(self, other: Self) -> Self {
        let sign = other.bits() & (1 << (self.element().bits() - 1));
        (self.bits() ^ sign).bitcast(self.element())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Term> $name<T> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Elementwise::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Elementwise::Neg)
    }
}

impl Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Elementwise::Not)
    }
}
