//! Functions that HLO has as instructions and StableHLO does not, written with those that it has.

use std::cell::RefCell;
use std::f64::consts::LN_2;

use ferrule_graph::{Builder, ElementType, Elementwise, Expr, Value};

use super::bits::integer_of_width;
use crate::error::{Result, ensure, unsupported};
use Elementwise::{Atan2, Exp, Expm1, Log, Log1p, Sqrt};

#[derive(Clone, Copy)]
pub(crate) struct Derived(for<'a> fn(Expr<'a>) -> Expr<'a>);

/// From here on, 1 is lost beside a square even in `f64`.
const LARGE: f64 = 1e9;

impl Derived {
    pub fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "acos" => |x| other_leg(x).binary(Atan2, x),
            "asin" => |x| x.binary(Atan2, other_leg(x)),
            "acosh" => |x| {
                let near = ((x - 1.0) + ((x - 1.0) * (x + 1.0)).unary(Sqrt)).unary(Log1p);
                near.unless(x.above(LARGE), x.unary(Log) + LN_2).unless(x.below(1.0), f64::NAN)
            },
            "asinh" => |x| {
                let a = x.abs();
                let near = (a + a * a / ((a * a + 1.0).unary(Sqrt) + 1.0)).unary(Log1p);
                near.unless(a.above(LARGE), a.unary(Log) + LN_2).times_sign_of(x)
            },
            "atanh" => |x| {
                let a = x.abs();
                ((a * 2.0 / (-a + 1.0)).unary(Log1p) * 0.5).times_sign_of(x)
            },
            "cosh" => |x| {
                let half = half_exponential(x.abs());
                half + x.like(0.25) / half
            },
            "sinh" => |x| {
                let (a, grown) = (x.abs(), x.abs().unary(Expm1));
                let near = (grown + grown / (grown + 1.0)) * 0.5;
                near.unless(a.above(30.0), half_exponential(a)).times_sign_of(x)
            },
            _ => return None,
        }))
    }
}

/// The square root of `1 - x²`.
fn other_leg(x: Expr) -> Expr {
    ((-x + 1.0) * (x + 1.0)).unary(Sqrt)
}

/// Finite wherever `exp(x) / 2` is.
fn half_exponential(x: Expr) -> Expr {
    let is_large = x.above(30.0);
    let root = x.unless(is_large, x * 0.5).unary(Exp);
    (root * 0.5).unless(is_large, root * 0.5 * root)
}

fn with_formulas(b: &mut Builder, write: impl FnOnce(&RefCell<Builder>) -> Value) -> Value {
    let shared = RefCell::new(std::mem::replace(b, Builder::new(Vec::new())));
    let value = write(&shared);
    *b = shared.into_inner();
    value
}

pub(crate) fn apply(b: &mut Builder, function: Derived, x: Value) -> Result<Value> {
    let element = b.element(x);
    if !element.is_float() {
        return Err(unsupported!("it is supported only on real floats"));
    }
    let wide = if element.bits() < 32 { ElementType::F32 } else { element };
    Ok(with_formulas(b, |b| function.0(Expr::new(b, x).to(wide)).to(element).value))
}

/// The high half of the product of two integers.
pub(crate) fn multiply_high(b: &mut Builder, [x, y]: [Value; 2]) -> Result<Value> {
    let element = b.element(x);
    ensure!(element.is_integer() && b.ty(x) == b.ty(y), "it needs integers of one type");
    Ok(with_formulas(b, |b| {
        let ([x, y], bits) = ([x, y].map(|x| Expr::new(b, x)), element.bits());
        if let Some(wide) = integer_of_width((2 * bits).max(8), element.is_signed()) {
            return ((x.to(wide) * y.to(wide)) >> bits as i64).to(element).value;
        }
        const LOW: i64 = 0xffff_ffff;
        let middle = (x >> 32) * (y & LOW) + (((x & LOW) * (y & LOW)) >> 32);
        let other = (x & LOW) * (y >> 32) + (middle & LOW);
        let high = (x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32);
        // A negative factor was read as 2^64 too large.
        let signed = high - (x >> 63) * y - (y >> 63) * x;
        if element.is_signed() { signed.value } else { high.value }
    }))
}
