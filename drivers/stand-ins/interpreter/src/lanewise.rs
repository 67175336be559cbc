//! The arithmetic that both vendors have, under PTX's names for it and for its types.
//!
//! An operand lies in the low bits of a `u64`, and the bits above it are arbitrary.

use half::f16;

pub(crate) type Lanewise = fn(u64, u64, u64) -> u64;

/// An `f32` operand.
#[inline(always)]
pub(crate) fn single<const FLUSH: bool>(bits: u64) -> f32 {
    let is_flushed = FLUSH && bits & 0x7f80_0000 == 0;
    f32::from_bits(if is_flushed { bits & 0x8000_0000 } else { bits } as u32)
}

/// An `f32` result.
#[inline(always)]
pub(crate) fn from_single<const FLUSH: bool>(x: f32) -> u64 {
    let bits = x.to_bits() as u64;
    if FLUSH && bits & 0x7f80_0000 == 0 { bits & 0x8000_0000 } else { bits }
}

pub(crate) fn half(bits: u64) -> f32 {
    f16::from_bits(bits as u16).to_f32()
}

pub(crate) fn from_half(x: f32) -> u64 {
    f16::from_f32(x).to_bits().into()
}

/// Extends the sign of the low `width` bits.
#[inline(always)]
pub(crate) fn signed(bits: u64, width: usize) -> u64 {
    ((bits << (64 - width)) as i64 >> (64 - width)) as u64
}

macro_rules! comparison {
    ($name:expr, $read:expr) => {{
        let function: Lanewise = match $name {
            "eq" => |a, b, _| ($read(a) == $read(b)) as u64,
            "ne" => {
                |a, b, _| $read(a).partial_cmp(&$read(b)).is_some_and(|order| order.is_ne()) as u64
            }
            "lt" => |a, b, _| ($read(a) < $read(b)) as u64,
            "le" => |a, b, _| ($read(a) <= $read(b)) as u64,
            "gt" => |a, b, _| ($read(a) > $read(b)) as u64,
            "ge" => |a, b, _| ($read(a) >= $read(b)) as u64,
            "equ" => {
                |a, b, _| $read(a).partial_cmp(&$read(b)).is_none_or(|order| order.is_eq()) as u64
            }
            "neu" => |a, b, _| ($read(a) != $read(b)) as u64,
            "ltu" => |a, b, _| ($read(a) >= $read(b)) as u64 ^ 1,
            "leu" => |a, b, _| ($read(a) > $read(b)) as u64 ^ 1,
            "gtu" => |a, b, _| ($read(a) <= $read(b)) as u64 ^ 1,
            "geu" => |a, b, _| ($read(a) < $read(b)) as u64 ^ 1,
            "num" => |a, b, _| $read(a).partial_cmp(&$read(b)).is_some() as u64,
            "nan" => |a, b, _| $read(a).partial_cmp(&$read(b)).is_none() as u64,
            _ => return None,
        };
        function
    }};
}

macro_rules! integer {
    ($name:expr, $t:ty, $unsigned:ty) => {{
        const BITS: u32 = <$t>::BITS;
        #[inline(always)]
        fn read(bits: u64) -> $t {
            bits as $t
        }
        match $name {
            "add" => |a, b, _| a.wrapping_add(b),
            "sub" => |a, b, _| a.wrapping_sub(b),
            "neg" => |a, _, _| a.wrapping_neg(),
            "abs" => |a, _, _| (read(a) as i128).unsigned_abs() as u64,
            "mul.lo" => |a, b, _| a.wrapping_mul(b),
            "mul.hi" => |a, b, _| ((read(a) as i128).wrapping_mul(read(b) as i128) >> BITS) as u64,
            "mul.wide" => |a, b, _| (read(a) as u64).wrapping_mul(read(b) as u64),
            "mad.lo" => |a, b, c| a.wrapping_mul(b).wrapping_add(c),
            "mad.wide" => |a, b, c| (read(a) as u64).wrapping_mul(read(b) as u64).wrapping_add(c),
            "div" => |a, b, _| read(a).checked_div(read(b)).map_or(crate::UNWRITTEN, |x| x as u64),
            "rem" => |a, b, _| read(a).checked_rem(read(b)).map_or(crate::UNWRITTEN, |x| x as u64),
            "min" => |a, b, _| if read(a) < read(b) { a } else { b },
            "max" => |a, b, _| if read(a) > read(b) { a } else { b },
            "and" => |a, b, _| a & b,
            "or" => |a, b, _| a | b,
            "xor" => |a, b, _| a ^ b,
            "not" => |a, _, _| !a,
            "shl" => |a, b, _| if b as u32 >= BITS { 0 } else { a << b as u32 },
            "shr" => {
                |a, b, _| (read(a) as i128 >> if b as u32 >= BITS { BITS } else { b as u32 }) as u64
            }
            "popc" => |a, _, _| read(a).count_ones() as u64,
            "clz" => |a, _, _| read(a).leading_zeros() as u64,
            "brev" => |a, _, _| read(a).reverse_bits() as u64,
            "bfe" => |a, start, length| match (start as u8 as u32, length as u8 as u32) {
                (_, 0) => 0,
                (start, length) => {
                    let spare = BITS.saturating_sub(length);
                    (((read(a) as i128 >> start.min(BITS)) as $t) << spare >> spare) as u64
                }
            },
            "cas" => |old, expected, new| {
                if old as $unsigned == expected as $unsigned { new } else { old }
            },
            name => comparison!(name, read),
        }
    }};
}

/// `$read` gives the type that computes, and `$write` rounds from it.
macro_rules! float {
    ($name:expr, $read:expr, $write:expr) => {
        match $name {
            "add" => |a, b, _| $write($read(a) + $read(b)),
            "sub" => |a, b, _| $write($read(a) - $read(b)),
            "mul" => |a, b, _| $write($read(a) * $read(b)),
            "div" => |a, b, _| $write($read(a) / $read(b)),
            "fma" => |a, b, c| $write($read(a).mul_add($read(b), $read(c))),
            "neg" => |a, _, _| $write(-$read(a)),
            "abs" => |a, _, _| $write($read(a).abs()),
            "copysign" => |a, b, _| $write($read(b).copysign($read(a))),
            "rcp" => |a, _, _| $write($read(a).recip()),
            "sqrt" => |a, _, _| $write($read(a).sqrt()),
            "rsqrt" => |a, _, _| $write(f64::from($read(a)).sqrt().recip() as _),
            "rni" => |a, _, _| $write($read(a).round_ties_even()),
            "rzi" => |a, _, _| $write($read(a).trunc()),
            "rmi" => |a, _, _| $write($read(a).floor()),
            "rpi" => |a, _, _| $write($read(a).ceil()),
            "min" => {
                |a, b, _| $write(extremum::<false, false>($read(a).into(), $read(b).into()) as _)
            }
            "max" => {
                |a, b, _| $write(extremum::<true, false>($read(a).into(), $read(b).into()) as _)
            }
            "min.NaN" => {
                |a, b, _| $write(extremum::<false, true>($read(a).into(), $read(b).into()) as _)
            }
            "max.NaN" => {
                |a, b, _| $write(extremum::<true, true>($read(a).into(), $read(b).into()) as _)
            }
            name => comparison!(name, $read),
        }
    };
}

/// A negative zero is below a positive one.
fn extremum<const GREATEST: bool, const SPREADS_NAN: bool>(a: f64, b: f64) -> f64 {
    let takes_first = match (a.is_nan(), b.is_nan()) {
        (false, false) => (a > b || a == b && b.is_sign_negative()) == GREATEST,
        (is_nan, _) => is_nan == SPREADS_NAN,
    };
    if takes_first { a } else { b }
}

/// Errs by up to one and a half units in the last place, as hardware may, unless `x` is whole.
fn rough_exp2(x: u64, _: u64, _: u64) -> u64 {
    let (exponent, noise) = (single::<true>(x), (x as u32).wrapping_mul(0x9e37_79b9) >> 30);
    let power = f64::from(exponent).exp2() as f32;
    let errs = exponent.fract() != 0.0 && power.is_normal() && power != 1.0;
    from_single::<true>(match noise {
        0 if errs => power.next_up(),
        1 if errs => power.next_down(),
        _ => power,
    })
}

/// An operation or a comparison. `flush` takes `f32` denormals as zero.
pub(crate) fn operation(name: &str, ty: &str, flush: bool) -> Option<Lanewise> {
    Some(match ty {
        _ if name == "mov" => |a, _, _| a,
        _ if name == "selp" => |a, b, condition| if condition & 1 != 0 { a } else { b },
        "s16" => integer!(name, i16, u16),
        "s32" => integer!(name, i32, u32),
        "s64" => integer!(name, i64, u64),
        "u16" | "b16" => integer!(name, u16, u16),
        "u32" | "b32" | "pred" => integer!(name, u32, u32),
        "u64" | "b64" => integer!(name, u64, u64),
        "f16" => float!(name, half, from_half),
        "f32" if flush && name == "ex2" => rough_exp2,
        "f32" if flush => float!(name, single::<true>, from_single::<true>),
        "f32" => float!(name, single::<false>, from_single::<false>),
        "f64" => float!(name, f64::from_bits, f64::to_bits),
        _ => return None,
    })
}

macro_rules! conversion {
    ($to:expr, $flush:expr, $read:expr) => {
        match $to {
            "s8" => |a, _, _| $read(a) as i8 as u64,
            "u8" => |a, _, _| $read(a) as u8 as u64,
            "s16" => |a, _, _| $read(a) as i16 as u64,
            "u16" => |a, _, _| $read(a) as u16 as u64,
            "s32" => |a, _, _| $read(a) as i32 as u64,
            "u32" => |a, _, _| $read(a) as u32 as u64,
            "s64" => |a, _, _| $read(a) as i64 as u64,
            "u64" => |a, _, _| $read(a) as u64,
            "f16" => |a, _, _| from_half($read(a) as f32),
            "f32" if $flush => |a, _, _| from_single::<true>($read(a) as f32),
            "f32" => |a, _, _| from_single::<false>($read(a) as f32),
            "f64" => |a, _, _| ($read(a) as f64).to_bits(),
            _ => return None,
        }
    };
}

/// Rounds to the nearest float, or towards zero and within the range of an integer.
#[allow(clippy::unnecessary_cast, clippy::redundant_closure_call)]
pub(crate) fn conversion(to: &str, from: &str, flush: bool) -> Option<Lanewise> {
    Some(match from {
        "s8" => conversion!(to, flush, |a| a as i8),
        "u8" => conversion!(to, flush, |a| a as u8),
        "s16" => conversion!(to, flush, |a| a as i16),
        "u16" => conversion!(to, flush, |a| a as u16),
        "s32" => conversion!(to, flush, |a| a as i32),
        "u32" => conversion!(to, flush, |a| a as u32),
        "s64" => conversion!(to, flush, |a| a as i64),
        "u64" => conversion!(to, flush, |a: u64| a),
        "f16" => conversion!(to, flush, half),
        "f32" if flush => conversion!(to, true, single::<true>),
        "f32" => conversion!(to, false, single::<false>),
        "f64" if to != "f16" => conversion!(to, flush, f64::from_bits),
        _ => return None,
    })
}
