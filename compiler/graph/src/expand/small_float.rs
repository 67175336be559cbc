//! The float formats of a byte or less, whose codes are held in `u8`.

use super::formula::Expr;
use crate::ElementType;

/// What a format does with the codes that IEEE 754 would keep for infinities and NaNs.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    Ieee,
    /// The greatest code is NaN, and so is what overflows.
    OneNan,
    /// The code of `-0` is NaN, and so is what overflows.
    NoNegativeZero,
    /// Overflow saturates, and NaN becomes `-0`.
    None,
    /// An exponent alone: no sign, no zero, and the greatest code is NaN.
    PowerOfTwo,
}

#[derive(Clone, Copy)]
pub(super) struct SmallFloat {
    exponent_bits: i64,
    mantissa_bits: i64,
    bias: i64,
    specials: Specials,
}

/// The stored mantissa bits and the exponent bias of `f32` or `f64`.
fn layout(wide: ElementType) -> (i64, i64) {
    if wide == ElementType::F32 { (23, 127) } else { (52, 1023) }
}

fn power_of_two(exponent: i64) -> f64 {
    2f64.powi(exponent as i32)
}

impl SmallFloat {
    pub fn of(element: ElementType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match element {
            ElementType::F4E2M1Fn => (2, 1, 1, Specials::None),
            ElementType::F6E2M3Fn => (2, 3, 1, Specials::None),
            ElementType::F6E3M2Fn => (3, 2, 3, Specials::None),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3Fn => (4, 3, 7, Specials::OneNan),
            ElementType::F8E4M3Fnuz => (4, 3, 8, Specials::NoNegativeZero),
            ElementType::F8E4M3B11Fnuz => (4, 3, 11, Specials::NoNegativeZero),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2Fnuz => (5, 2, 16, Specials::NoNegativeZero),
            ElementType::F8E8M0Fnu => (8, 0, 127, Specials::PowerOfTwo),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    fn sign_position(self) -> i64 {
        self.exponent_bits + self.mantissa_bits
    }

    /// The codes, without a sign, of what overflows and of NaN.
    fn special_codes(self) -> (i64, i64) {
        let sign = 1 << self.sign_position();
        let infinity = sign - (1 << self.mantissa_bits);
        match self.specials {
            Specials::Ieee => (infinity, infinity | 1 << (self.mantissa_bits - 1)),
            Specials::OneNan | Specials::PowerOfTwo => (sign - 1, sign - 1),
            Specials::NoNegativeZero => (sign, sign),
            Specials::None => (sign - 1, sign),
        }
    }

    /// The `f32` that each code stands for.
    pub fn decode(self, code: Expr) -> Expr {
        let (mantissa_bits, bias) = layout(ElementType::F32);
        let (code, (overflow, nan)) = (code.to(ElementType::U32), self.special_codes());
        let size = code & ((1 << self.sign_position()) - 1);
        let normal =
            (size << (mantissa_bits - self.mantissa_bits)) + ((bias - self.bias) << mantissa_bits);
        if self.specials == Specials::PowerOfTwo {
            let bits = normal.max(1 << (mantissa_bits - 1));
            return bits.bitcast(ElementType::F32).unless(code.equals(nan), f64::NAN);
        }
        let unit = power_of_two(1 - self.bias - self.mantissa_bits);
        let subnormal = size.bitcast(ElementType::I32).to(ElementType::F32) * unit;
        let finite =
            normal.bitcast(ElementType::F32).unless(size.below(1 << self.mantissa_bits), subnormal);
        let sign = (code << (31 - self.sign_position())).bitcast(ElementType::F32);
        let unsigned = match self.specials {
            Specials::NoNegativeZero => {
                return finite.times_sign_of(sign).unless(code.equals(nan), f64::NAN);
            }
            Specials::Ieee => finite
                .unless(size.equals(overflow), f64::INFINITY)
                .unless(size.above(overflow), f64::NAN),
            Specials::OneNan => finite.unless(size.equals(nan), f64::NAN),
            Specials::None | Specials::PowerOfTwo => finite,
        };
        unsigned.times_sign_of(sign)
    }

    /// The code nearest to an `f32` or `f64`; of two, the even one.
    pub fn encode(self, x: Expr) -> Expr {
        if self.specials == Specials::PowerOfTwo {
            return self.encode_exponent(x).to(ElementType::U8);
        }
        let ((mantissa_bits, bias), (overflow, nan)) = (layout(x.element()), self.special_codes());
        let (size, dropped) = (x.abs().bits(), mantissa_bits - self.mantissa_bits);
        let rounded = (size + ((1 << (dropped - 1)) - 1) + (size >> dropped & 1)) >> dropped;
        let normal = rounded - ((bias - self.bias) << self.mantissa_bits);
        // The sum's last place is the least subnormal, so the addition does the rounding.
        let shifter = x.like(power_of_two(1 - self.bias + dropped));
        let subnormal = (x.abs() + shifter).bits() - shifter.bits();
        let code = normal.unless(x.abs().below(power_of_two(1 - self.bias)), subnormal);
        let code = code.min(overflow).unless(x.is_nan(), nan);
        let sign = x.bits() >> (x.element().bits() as i64 - 1) << self.sign_position();
        match self.specials {
            Specials::NoNegativeZero => (code | sign).unless(code.equals(0), 0),
            _ => code | sign,
        }
        .to(ElementType::U8)
    }

    /// Halfway between two powers rounds up. This reads only bits, as the least code stands for a
    /// subnormal `f32`.
    fn encode_exponent(self, x: Expr) -> Expr {
        let ((mantissa_bits, bias), (_, nan)) = (layout(x.element()), self.special_codes());
        let (bits, excess) = (x.bits(), bias - self.bias);
        let code = ((bits + (1 << (mantissa_bits - 1))) >> mantissa_bits).max(excess) - excess;
        let is_least = bits.below(3 << (mantissa_bits - 2));
        let has_no_code = bits.equals(0) | bits.above((2 * bias + 1) << mantissa_bits);
        code.min(nan).unless(is_least, 0).unless(has_no_code, nan)
    }
}
