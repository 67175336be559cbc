//! Writes instructions with Rust's operators, so that formulas read as formulas.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use crate::{Binary, Builder, Cast, Predicate, Scalar, Type, Unary, Value};

/// A value with its builder. `/` and comparisons read integers as signed, and `>>` as unsigned.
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
        other.build(|b| b.float(b.ty(other.value), self)).value
    }
}

impl Term for i64 {
    fn beside(self, other: Expr) -> Value {
        other.build(|b| b.integer(b.ty(other.value), self)).value
    }
}

impl Builder {
    /// Runs `write` on its operands as [`Expr`]s, of which there is at least one.
    pub fn formula<R>(&mut self, operands: &[Value], write: impl FnOnce(&[Expr]) -> R) -> R {
        let builder = RefCell::new(std::mem::take(self));
        let operands: Vec<_> =
            operands.iter().map(|&value| Expr { builder: &builder, value }).collect();
        let result = write(&operands);
        *self = builder.into_inner();
        result
    }
}

impl Expr<'_> {
    pub fn with_builder<R>(self, action: impl FnOnce(&mut Builder) -> R) -> R {
        action(&mut self.builder.borrow_mut())
    }

    /// Another value of the same builder.
    pub fn build(self, make: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: self.with_builder(make), ..self }
    }

    pub fn ty(self) -> Type {
        self.with_builder(|b| b.ty(self.value))
    }

    pub fn scalar(self) -> Scalar {
        self.ty().scalar
    }

    pub fn constant_bits(self) -> Option<u64> {
        self.with_builder(|b| b.constant_bits(self.value))
    }

    pub fn constant_float(self) -> Option<f64> {
        self.with_builder(|b| b.constant_float(self.value))
    }

    /// A term as a value of this one's type.
    pub fn like(self, term: impl Term) -> Self {
        Self { value: term.beside(self), ..self }
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Term) -> Self {
        let other = other.beside(self);
        self.build(|b| b.binary(op, self.value, other))
    }

    pub fn compare(self, predicate: Predicate, other: impl Term) -> Self {
        let other = other.beside(self);
        self.build(|b| b.compare(predicate, self.value, other))
    }

    pub fn equals(self, other: impl Term) -> Self {
        self.compare(Predicate::Eq, other)
    }

    pub fn differs(self, other: impl Term) -> Self {
        self.compare(Predicate::Ne, other)
    }

    pub fn below(self, other: impl Term) -> Self {
        self.compare(Predicate::Lt, other)
    }

    pub fn above(self, other: impl Term) -> Self {
        self.like(other).below(self)
    }

    /// This value, with `other` in the lanes where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Term) -> Self {
        let other = other.beside(self);
        self.build(|b| b.select(condition.value, other, self.value))
    }

    /// `self × factor + addend`, rounded once.
    pub fn fma(self, factor: impl Term, addend: impl Term) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        self.build(|b| b.fma(self.value, factor, addend))
    }

    /// Keeps a NaN.
    pub fn at_most(self, limit: impl Term) -> Self {
        self.like(limit).binary(Binary::Min, self)
    }

    /// Keeps a NaN.
    pub fn at_least(self, limit: impl Term) -> Self {
        self.like(limit).binary(Binary::Max, self)
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    /// `self × 2^exponent`, within the limits of [`Binary::Scale`].
    pub fn scale(self, exponent: Self) -> Self {
        self.binary(Binary::Scale, exponent)
    }

    pub fn cast(self, cast: Cast, to: Scalar) -> Self {
        self.build(|b| b.cast(cast, self.value, to))
    }

    /// The same number as another type, with integers as signed.
    pub fn to(self, to: Scalar) -> Self {
        self.cast(Cast::Signed, to)
    }

    pub fn bits(self) -> Self {
        self.cast(Cast::Bits, self.scalar().as_integer())
    }

    /// The float whose bits this integer holds.
    pub fn as_float(self) -> Self {
        let float = if self.scalar() == Scalar::I32 { Scalar::F32 } else { Scalar::F64 };
        self.cast(Cast::Bits, float)
    }

    /// A float, negated where the top bit of `other`, which is as wide, is set.
    pub fn times_sign_of(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & (1 << (self.scalar().bits() - 1)))).as_float()
    }

    pub fn any(self) -> Self {
        self.build(|b| b.any(self.value))
    }

    /// A loop from `initial`, all of which have their final types. `step` gives whether to run
    /// again, and the next values.
    pub fn repeat<const N: usize>(
        initial: [Self; N],
        step: impl FnOnce([Self; N]) -> (Self, [Self; N]),
    ) -> [Self; N] {
        let [anchor, ..] = initial[..] else { unreachable!("a loop carries something") };
        let carried = anchor.with_builder(|b| b.begin_loop(&initial.map(|x| x.value)));
        let (again, next) = step(anchor.adopt(&carried));
        anchor.adopt(&anchor.with_builder(|b| b.end_loop(again.value, &next.map(|x| x.value))))
    }

    /// What `rare` computes if this scalar holds, and otherwise `usual`.
    pub fn branch<const N: usize>(
        self,
        rare: impl FnOnce() -> [Self; N],
        usual: [Self; N],
    ) -> [Self; N] {
        self.with_builder(|b| b.begin_if(self.value));
        let results = rare().map(|x| x.value);
        self.with_builder(|b| b.begin_else(&results));
        self.adopt(&self.with_builder(|b| b.end_if(&usual.map(|x| x.value))))
    }

    /// [`Builder::function`].
    pub fn function<const N: usize>(
        name: &'static str,
        operands: &[Self],
        body: impl for<'b> FnOnce(&[Expr<'b>]) -> [Expr<'b>; N],
    ) -> [Self; N] {
        let values: Vec<Value> = operands.iter().map(|x| x.value).collect();
        let build = |b: &mut Builder| b.formula(&values, |x| body(x).map(|y| y.value).to_vec());
        operands[0].adopt(&operands[0].with_builder(|b| b.function(name, &values, build)))
    }

    fn adopt<const N: usize>(self, values: &[Value]) -> [Self; N] {
        std::array::from_fn(|i| Self { value: values[i], ..self })
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Term> $name<T> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'a> $name<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.like(self).binary(Binary::$op, other)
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
        if self.scalar().is_float() { self.unary(Unary::Neg) } else { self.like(0) - self }
    }
}

impl Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
