//! The scalar unit's arithmetic.

use super::compute::{Computation, common, either_unit, only, with_carry};
use super::operand::{EXEC, Operand, Place, Words, unknown};
use super::wave::Machine;
use crate::Result;
use crate::lanewise::{Lanewise, signed};

/// The low bits of `field` say where it starts, and those from 16 on how wide it is.
fn extract<const BITS: usize, const SIGNED: bool>(x: u64, field: u64, _: u64) -> u64 {
    let (start, width) = (field as usize % BITS, (field as usize >> 16 & 127).min(BITS));
    let x = if SIGNED {
        (signed(x, BITS) as i64 >> start) as u64
    } else {
        x << (64 - BITS) >> (64 - BITS) >> start
    };
    match width {
        0 => 0,
        _ if SIGNED => signed(x, width),
        _ => x & u64::MAX >> (64 - width),
    }
}

/// Those that set the condition code to whether their result is other than zero.
fn logical(op: &str, ty: &str) -> Option<Lanewise> {
    Some(match (op, ty) {
        ("andn2" | "and_not1", _) => |a, b, _| a & !b,
        ("orn2" | "or_not1", _) => |a, b, _| a | !b,
        ("nand", _) => |a, b, _| !(a & b),
        ("nor", _) => |a, b, _| !(a | b),
        ("bfe", "u32") => extract::<32, false>,
        ("bfe", "i32") => extract::<32, true>,
        ("bfe", "u64") => extract::<64, false>,
        ("bfe", "i64") => extract::<64, true>,
        ("bcnt1_i32", _) => common("popc", ty, false)?,
        ("and" | "or" | "xor" | "xnor" | "not" | "lshl" | "lshr" | "ashr" | "abs", _) => {
            either_unit(op, ty, false)?
        }
        _ => return None,
    })
}

/// Those that leave the condition code alone.
fn quiet(op: &str, ty: &str, flush: bool) -> Option<Lanewise> {
    Some(match (op, ty) {
        ("sext_i32", "i8") => |a, _, _| signed(a, 8),
        ("sext_i32", "i16") => |a, _, _| signed(a, 16),
        ("pack_ll_b32", "b16") => |a, b, _| a & 0xffff | b << 16,
        ("pack_lh_b32", "b16") => |a, b, _| a & 0xffff | b & 0xffff_0000,
        ("pack_hl_b32", "b16") => |a, b, _| a >> 16 & 0xffff | b << 16,
        ("pack_hh_b32", "b16") => |a, b, _| a >> 16 & 0xffff | b & 0xffff_0000,
        ("bitset0", "b32") => |bit, old, _| old & !(1 << (bit & 31)),
        ("bitset1", "b32") => |bit, old, _| old | 1 << (bit & 31),
        ("bitset0", "b64") => |bit, old, _| old & !(1 << (bit & 63)),
        ("bitset1", "b64") => |bit, old, _| old | 1 << (bit & 63),
        ("ff1_i32" | "ctz_i32", "b64") => {
            |a, _, _| if a == 0 { u64::MAX } else { a.trailing_zeros() as u64 }
        }
        ("bfm", "b64") => |width, by, _| ((1 << (width & 63)) - 1) << (by & 63),
        ("flbit_i32", "b64") | ("clz_i32", "u64") => {
            |a, _, _| if a == 0 { u64::MAX } else { a.leading_zeros() as u64 }
        }
        _ => either_unit(op, ty, flush)?,
    })
}

/// The result and the condition code of a sum, a difference or an extremum of 32 bits.
fn with_code(op: &str, ty: &str) -> Option<[Lanewise; 2]> {
    let overflows: Lanewise = match (op, ty) {
        (
            "add" | "addc" | "add_co" | "add_co_ci" | "sub" | "subb" | "sub_co" | "sub_co_ci",
            "u32",
        ) => {
            return Some(with_carry(op));
        }
        ("min", "i32" | "u32") => common("lt", ty, false)?,
        ("max", "i32" | "u32") => common("gt", ty, false)?,
        ("add" | "add_co", "i32") => |a, b, _| (a as i32).overflowing_add(b as i32).1 as u64,
        ("sub" | "sub_co", "i32") => |a, b, _| (a as i32).overflowing_sub(b as i32).1 as u64,
        ("lshl1_add", _) => return Some(shifted_sum::<1>()),
        ("lshl2_add", _) => return Some(shifted_sum::<2>()),
        ("lshl3_add", _) => return Some(shifted_sum::<3>()),
        ("lshl4_add", _) => return Some(shifted_sum::<4>()),
        _ => return None,
    };
    Some([common(&op[..3], ty, false)?, overflows])
}

fn shifted_sum<const BY: usize>() -> [Lanewise; 2] {
    [
        |a, b, _| (a << BY).wrapping_add(b),
        |a, b, _| (((a as u32 as u64) << BY) + b as u32 as u64 > u32::MAX as u64) as u64,
    ]
}

impl Machine {
    pub(super) fn scalar(&self, words: &Words) -> Result<Vec<Computation>> {
        words.allow_modifiers(&[])?;
        let (op, ty) = words.operation();
        let x = words.operands.iter().enumerate().map(|(index, text)| {
            // The second source of these is a word, whatever their type.
            let is_amount = index == 2 && ["bfe", "ashr"].contains(&op);
            self.operand(text, if is_amount { "u32" } else { ty })
        });
        let mut x = x.collect::<Result<Vec<_>>>()?;
        // These have a constant of 16 bits, and their first operand is also a source.
        let short = ["movk", "addk", "mulk", "cmpk"].into_iter().find(|name| op.starts_with(name));
        let op = short.map_or(op.into(), |name| op.replacen(name, &name[..3], 1));
        if let (Some(name), [to, Operand { place: Place::Constant(bits), .. }]) =
            (short, &mut x[..])
        {
            *bits = if ty == "i32" { signed(*bits, 16) } else { *bits };
            let to = *to;
            x.extend(["addk", "mulk"].contains(&name).then_some(to));
        }
        if let Some(comparison) = op.strip_prefix("cmp_") {
            let function = |flush| common(comparison, ty, flush).map(only);
            return Ok(vec![Computation::in_modes(Operand::SCC, &x, function)?]);
        }
        let (&to, sources) = x.split_first().ok_or_else(unknown)?;
        let and = |last: Operand| [sources, &[last]].concat();
        let setting_code = |to, sources: &[Operand], op| {
            let mut computation =
                Computation::new(to, sources, logical(op, ty).ok_or_else(unknown)?)?;
            computation.sets_code = true;
            Ok(computation)
        };
        if let Some(op) = op.strip_suffix("_saveexec") {
            let exec = Operand::new(Place::Scalar(EXEC), to.words);
            return Ok(vec![
                Computation::new(to, &[exec], |a, _, _| a)?,
                setting_code(exec, &and(exec), op)?,
            ]);
        }
        if let Some([result, code]) = with_code(&op, ty) {
            let has_carry = ["addc", "subb", "add_co_ci", "sub_co_ci"].contains(&&op[..]);
            let sources = and(if has_carry { Operand::SCC } else { Operand::ZERO });
            return Ok(vec![
                Computation::new(to, &sources, result)?,
                Computation::new(Operand::SCC, &sources, code)?,
            ]);
        }
        let quietly = |sources: &[Operand]| {
            Computation::in_modes(to, sources, |flush| quiet(&op, ty, flush).map(only))
        };
        Ok(vec![match (&op[..], ty) {
            ("bitcmp0", "b32") => {
                Computation::new(Operand::SCC, &x, |a, bit, _| !a >> (bit & 31) & 1)?
            }
            ("bitcmp1", "b32") => {
                Computation::new(Operand::SCC, &x, |a, bit, _| a >> (bit & 31) & 1)?
            }
            ("bitcmp0", "b64") => {
                Computation::new(Operand::SCC, &x, |a, bit, _| !a >> (bit & 63) & 1)?
            }
            ("bitcmp1", "b64") => {
                Computation::new(Operand::SCC, &x, |a, bit, _| a >> (bit & 63) & 1)?
            }
            ("cselect", _) => quietly(&and(Operand::SCC))?,
            ("fmac" | "bitset0" | "bitset1", _) => quietly(&and(to))?,
            _ if logical(&op, ty).is_some() => setting_code(to, sources, &op)?,
            _ => quietly(sources)?,
        }])
    }
}
