//! Index algebra: integer expressions over symbols with known ranges.
//!
//! Division rounds down, and remainders are never negative. Expressions are kept as sums of atoms,
//! so equal addresses compare equal and a stride is a coefficient.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use num_integer::Integer;
use smallvec::{SmallVec, smallvec};

use crate::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symbol {
    /// The counter of a loop that is not yet scheduled.
    Loop(usize),
    /// Something that the loops compute, by its number there.
    Data(usize),
    /// An integer of a kernel, scalar or vector.
    Value(Value),
    /// A vector lane's number.
    Lane,
}

/// The dividend of `Div` and `Mod` is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// Lies in `0..extent`.
    Symbol {
        symbol: Symbol,
        extent: i64,
    },
    Div(Arc<Index>, i64),
    Mod(Arc<Index>, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    /// Atoms in order, each with a coefficient that is not zero.
    terms: SmallVec<[(Atom, i64); 3]>,
    constant: i64,
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Symbol { extent, .. } | Self::Mod(_, extent) => (0, extent - 1),
            Self::Div(dividend, divisor) => {
                let (low, high) = dividend.range();
                (low / divisor, high / divisor)
            }
        }
    }

    pub fn any_symbol(&self, test: &mut impl FnMut(Symbol) -> bool) -> bool {
        match self {
            Self::Symbol { symbol, .. } => test(*symbol),
            Self::Div(dividend, _) | Self::Mod(dividend, _) => dividend.any_symbol(test),
        }
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: smallvec![(atom, 1)], constant: 0 }
    }
}

impl Index {
    /// A symbol that lies in `0..extent`.
    pub fn symbol(symbol: Symbol, extent: usize) -> Self {
        if extent <= 1 { 0.into() } else { Atom::Symbol { symbol, extent: extent as i64 }.into() }
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn constant(&self) -> i64 {
        self.constant
    }

    /// The least and the greatest value.
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold(
            (self.constant, self.constant),
            |(low, high), (atom, coefficient)| {
                let (from, to) = atom.range();
                let (from, to) =
                    (from.saturating_mul(*coefficient), to.saturating_mul(*coefficient));
                (low.saturating_add(from.min(to)), high.saturating_add(from.max(to)))
            },
        )
    }

    /// Whether the value lies in `0..extent`, if its range settles that.
    pub fn is_within(&self, extent: i64) -> Option<bool> {
        let (low, high) = self.range();
        if high < 0 || low >= extent {
            Some(false)
        } else {
            (low >= 0 && high < extent).then_some(true)
        }
    }

    pub fn any_symbol(&self, test: &mut impl FnMut(Symbol) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_symbol(test))
    }

    pub fn for_each_symbol(&self, mut visit: impl FnMut(Symbol)) {
        self.any_symbol(&mut |symbol| {
            visit(symbol);
            false
        });
    }

    pub fn uses(&self, symbol: Symbol) -> bool {
        self.any_symbol(&mut |other| other == symbol)
    }

    /// How much the value grows with a symbol, unless that is divided.
    pub fn stride(&self, symbol: Symbol) -> Option<i64> {
        let mut stride = 0;
        for (atom, coefficient) in &self.terms {
            match atom {
                Atom::Symbol { symbol: other, .. } if *other == symbol => stride = *coefficient,
                _ if atom.any_symbol(&mut |other| other == symbol) => return None,
                _ => {}
            }
        }
        Some(stride)
    }

    /// The terms that pass a test, and the rest with the constant.
    pub fn partition(&self, mut test: impl FnMut(&Atom, i64) -> bool) -> (Self, Self) {
        let (passed, rest) = self.terms.iter().cloned().partition(|(atom, c)| test(atom, *c));
        (Self { terms: passed, constant: 0 }, Self { terms: rest, constant: self.constant })
    }

    /// Replaces each symbol for which `replacement`, given it and its extent, has an expression.
    pub fn substitute(&self, replacement: &mut impl FnMut(Symbol, usize) -> Option<Self>) -> Self {
        let replace = |sum: Self, (atom, coefficient): &(Atom, i64)| {
            let replaced = match atom {
                Atom::Symbol { symbol, extent } => {
                    replacement(*symbol, *extent as usize).unwrap_or_else(|| atom.clone().into())
                }
                Atom::Div(dividend, divisor) => dividend.substitute(replacement).div(*divisor),
                Atom::Mod(dividend, divisor) => dividend.substitute(replacement).modulo(*divisor),
            };
            sum + replaced * *coefficient
        };
        self.terms.iter().fold(self.constant.into(), replace).recombined()
    }

    /// `(q, r)` such that this is `q × divisor + r`, with the least value of `r` in `0..divisor`.
    fn split(&self, divisor: i64) -> (Self, Self) {
        let (mut quotient, mut rest) = self.partition(|_, coefficient| coefficient % divisor == 0);
        quotient.terms.iter_mut().for_each(|term| term.1 /= divisor);
        quotient.constant = rest.range().0.div_euclid(divisor);
        rest.constant -= quotient.constant * divisor;
        (quotient, rest)
    }

    /// `(factor, high, low)` such that this is `high × factor + low`, with `low` in `0..factor`,
    /// for a proper factor of `divisor`.
    fn split_at_factor(&self, divisor: i64) -> Option<(i64, Self, Self)> {
        let by_size = self.terms.iter().map(|term| term.1.abs()).sorted().rev();
        let factors = by_size.scan(divisor, |factor, coefficient| {
            *factor = factor.gcd(&coefficient);
            Some(*factor)
        });
        factors.filter(|&factor| factor > 1).find_map(|factor| {
            let (high, low) = self.split(factor);
            (low.range().1 < factor).then_some((factor, high, low))
        })
    }

    pub fn div(&self, divisor: i64) -> Self {
        let (quotient, rest) = self.split(divisor);
        if rest.range().1 < divisor {
            return quotient;
        }
        quotient
            + match (rest.split_at_factor(divisor), &rest.terms[..]) {
                (Some((factor, high, _)), _) => high.div(divisor / factor),
                (_, [(Atom::Div(inner, first), 1)]) => {
                    (Self::clone(inner) + rest.constant * first).div(first * divisor)
                }
                _ => Atom::Div(Arc::new(rest), divisor).into(),
            }
    }

    pub fn modulo(&self, divisor: i64) -> Self {
        let (_, rest) = self.split(divisor);
        if rest.range().1 < divisor {
            return rest;
        }
        match (rest.split_at_factor(divisor), &rest.terms[..]) {
            (Some((factor, high, low)), _) => high.modulo(divisor / factor) * factor + low,
            (_, [(Atom::Mod(inner, first), 1)]) if first % divisor == 0 => {
                (Self::clone(inner) + rest.constant).modulo(divisor)
            }
            _ => Atom::Mod(Arc::new(rest), divisor).into(),
        }
    }

    /// Turns `x / n × n + x % n` back into `x`.
    fn recombined(self) -> Self {
        let simpler = self.terms.iter().find_map(|(atom, coefficient)| {
            let Atom::Mod(dividend, divisor) = atom else { return None };
            let zero = Self::clone(dividend)
                - dividend.div(*divisor) * *divisor
                - Self::from(atom.clone());
            Some(self.clone() + zero * *coefficient)
                .filter(|s| s.divisions() + 1 < self.divisions())
        });
        simpler.map_or(self, Self::recombined)
    }

    /// How many divisions and remainders it takes to evaluate.
    pub fn divisions(&self) -> usize {
        let count = |(atom, _): &(Atom, i64)| match atom {
            Atom::Symbol { .. } => 0,
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) => 1 + dividend.divisions(),
        };
        self.terms.iter().map(count).sum()
    }

    /// The row-major position of `indices` in `shape`.
    pub fn ravel(indices: &[Self], shape: &[usize]) -> Self {
        let append =
            |sum: Self, (index, &extent): (&Self, &usize)| sum * extent as i64 + index.clone();
        indices.iter().zip(shape).fold(0.into(), append).recombined()
    }

    /// The indices of this row-major position in `shape`.
    pub fn unravel(&self, shape: &[usize]) -> Vec<Self> {
        let strides = ferrule_program::row_major_strides(shape);
        let digit = |axis: usize| match self.div(strides[axis] as i64) {
            _ if shape[axis] == 1 => 0.into(),
            leading if shape[..axis].iter().all(|&extent| extent == 1) => leading,
            digit => digit.modulo(shape[axis] as i64),
        };
        (0..shape.len()).map(digit).collect()
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        let other = other.into();
        self.constant += other.constant;
        if other.terms.is_empty() {
            return self;
        }
        let merged = self.terms.into_iter().merge_join_by(other.terms, |a, b| a.0.cmp(&b.0));
        let terms = merged.map(|pair: EitherOrBoth<_>| pair.reduce(|a, b| (a.0, a.1 + b.1)));
        Self { terms: terms.filter(|term| term.1 != 0).collect(), constant: self.constant }
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + other.into() * -1
    }
}

impl Mul<i64> for Index {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 *= factor);
        self.terms.retain(|term| term.1 != 0);
        self.constant *= factor;
        self
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(atom, coefficient): &(Atom, i64)| {
            let atom = match atom {
                Atom::Symbol { symbol: Symbol::Loop(id), .. } => format!("i{id}"),
                Atom::Symbol { symbol: Symbol::Data(id), .. } => format!("t{id}"),
                Atom::Symbol { symbol: Symbol::Value(value), .. } => format!("%{}", value.0),
                Atom::Symbol { symbol: Symbol::Lane, .. } => "lane".into(),
                Atom::Div(dividend, divisor) => format!("(({dividend}) / {divisor})"),
                Atom::Mod(dividend, divisor) => format!("(({dividend}) % {divisor})"),
            };
            if *coefficient == 1 { atom } else { format!("{coefficient}*{atom}") }
        };
        let constant =
            (self.constant != 0 || self.terms.is_empty()).then(|| self.constant.to_string());
        write!(f, "{}", self.terms.iter().map(term).chain(constant).format(" + "))
    }
}
