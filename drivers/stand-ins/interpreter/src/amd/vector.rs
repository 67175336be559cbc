//! The vector unit's arithmetic.

use super::compute::{Computation, Function, common, either_unit, only, with_carry};
use super::operand::{EXEC, Operand, Place, VCC, Words, bits_of, unknown};
use super::wave::Machine;
use crate::Result;
use crate::lanewise::{Lanewise, from_half, from_single, half, signed, single};

fn permute(a: u64, b: u64, picks: u64) -> u64 {
    let bytes = a << 32 | b as u32 as u64;
    let pick = |pick: u64| match pick as u8 {
        byte @ ..8 => bytes >> (8 * byte) & 0xff,
        sign @ 8..12 => (bytes >> (16 * (sign - 8) + 15) & 1) * 0xff,
        12 => 0,
        _ => 0xff,
    };
    pick(picks) | pick(picks >> 8) << 8 | pick(picks >> 16) << 16 | pick(picks >> 24) << 24
}

/// Whether a float of `BITS`, with `STORED` bits of significand, is of one of the classes.
fn is_of_class<const BITS: usize, const STORED: usize>(x: u64, classes: u64, _: u64) -> u64 {
    let (size, infinity) = (x << (65 - BITS) >> (65 - BITS), (1 << (BITS - 1)) - (1 << STORED));
    let rank = (size > 0) as u64 + (size >> STORED > 0) as u64 + (size == infinity) as u64;
    let class = match x >> (BITS - 1) & 1 {
        _ if size > infinity => size >> (STORED - 1) & 1,
        0 => 6 + rank,
        _ => 5 - rank,
    };
    classes >> class & 1
}

fn scale(x: f64, exponent: u64) -> f64 {
    let exponent = (exponent as i32).clamp(-3000, 3000);
    x * 2f64.powi(exponent - exponent / 3 * 2) * 2f64.powi(exponent / 3) * 2f64.powi(exponent / 3)
}

fn median<T: PartialOrd + Copy>(x: [T; 3]) -> T {
    let (low, high) = if x[0] < x[1] { (x[0], x[1]) } else { (x[1], x[0]) };
    if x[2] < low {
        low
    } else if x[2] > high {
        high
    } else {
        x[2]
    }
}

/// Adds the four products of bytes, each read with a sign or without.
fn dot<const A_SIGNED: bool, const B_SIGNED: bool>(a: u64, b: u64, sum: u64) -> u64 {
    let byte = |x: u64, is_signed| if is_signed { signed(x, 8) } else { x & 0xff };
    let product = |shift: u32| byte(a >> shift, A_SIGNED).wrapping_mul(byte(b >> shift, B_SIGNED));
    [0, 8, 16, 24].into_iter().map(product).fold(sum, u64::wrapping_add)
}

const LOW_24: u64 = 0xff_ffff;

fn lanewise(op: &str, ty: &str, flush: bool) -> Option<Lanewise> {
    Some(match (op, ty) {
        ("accvgpr_read" | "accvgpr_write" | "accvgpr_mov", _) => |a, _, _| a,
        ("bfe", "u32") => {
            |a, start, width| (a as u32 as u64) >> (start & 31) & ((1 << (width & 31)) - 1)
        }
        ("bfe", "i32") => |a, start, width| match width as usize & 31 {
            0 => 0,
            width => signed((a as i32 >> (start & 31)) as u64, width),
        },
        ("bfi", "b32") => |mask, a, b| mask & a | !mask & b,
        ("alignbit", "b32") => |a, b, by| (a << 32 | b as u32 as u64) >> (by & 31),
        ("alignbyte", "b32") => |a, b, by| (a << 32 | b as u32 as u64) >> (8 * (by & 3)),
        ("dot4_u32", "u8") => dot::<false, false>,
        ("dot4_i32" | "dot4c_i32", "i8") => dot::<true, true>,
        ("perm", "b32") => permute,
        ("bcnt_u32", "b32") => |a, b, _| b.wrapping_add((a as u32).count_ones() as u64),
        ("pack_b32", "f16") => |a, b, _| a & 0xffff | b << 16,
        ("cvt_u32", "u16") => |a, _, _| a & 0xffff,
        ("mul_u32" | "mad_u32", "u24") => |a, b, c| ((a & LOW_24) * (b & LOW_24)).wrapping_add(c),
        ("mul_hi_u32", "u24") => |a, b, _| ((a & LOW_24) * (b & LOW_24)) >> 32,
        ("mul_i32" | "mad_i32", "i24") => {
            |a, b, c| signed(a, 24).wrapping_mul(signed(b, 24)).wrapping_add(c)
        }
        ("mul_hi_i32", "i24") => |a, b, _| signed(a, 24).wrapping_mul(signed(b, 24)) >> 32,
        ("mad_u32", "u16") | ("mad_i32", "i16") => common("mad.wide", ty, flush)?,
        ("mad_legacy", "u16") => common("mad", ty, flush)?,
        ("sad", "u32") => |a, b, c| c.wrapping_add((a as u32).abs_diff(b as u32) as u64),
        ("cvt_f32", "ubyte0") => |a, _, _| (a as u8 as f32).to_bits() as u64,
        ("cvt_f32", "ubyte1") => |a, _, _| ((a >> 8) as u8 as f32).to_bits() as u64,
        ("cvt_f32", "ubyte2") => |a, _, _| ((a >> 16) as u8 as f32).to_bits() as u64,
        ("cvt_f32", "ubyte3") => |a, _, _| ((a >> 24) as u8 as f32).to_bits() as u64,
        ("ldexp", "f32") if flush => {
            |a, e, _| from_single::<true>(scale(single::<true>(a).into(), e) as f32)
        }
        ("ldexp", "f32") => {
            |a, e, _| from_single::<false>(scale(single::<false>(a).into(), e) as f32)
        }
        ("ldexp", "f64") => |a, e, _| scale(f64::from_bits(a), e).to_bits(),
        ("med3", "i32") => |a, b, c| median([a as i32, b as i32, c as i32]) as u64,
        ("med3", "u32") => |a, b, c| median([a as u32, b as u32, c as u32]) as u64,
        ("med3", "f32") => |a, b, c| from_single::<false>(median([a, b, c].map(single::<true>))),
        ("class", "f16") => is_of_class::<16, 10>,
        ("class", "f32") => is_of_class::<32, 23>,
        ("class", "f64") => is_of_class::<64, 52>,
        // The manuals leave the scaling of a division vague, so its last step does it all.
        ("div_fmas", _) => common("fma", ty, flush)?,
        ("div_fixup", "f32") if flush => {
            |_, y, x| from_single::<true>(single::<true>(x) / single::<true>(y))
        }
        ("div_fixup", "f64") => |_, y, x| (f64::from_bits(x) / f64::from_bits(y)).to_bits(),
        ("div_fixup", "f32") => {
            |_, y, x| from_single::<false>(single::<false>(x) / single::<false>(y))
        }
        _ => either_unit(op, ty, flush)?,
    })
}

fn function(op: &str, ty: &str, flush: bool) -> Option<Function> {
    let (first, then) = match (op, ty) {
        ("mad" | "mac" | "madak" | "madmk", "f32") => ("mul", "add"),
        ("xad", _) => ("xor", "add"),
        ("minmax" | "maxmin", _) => op.split_at(3),
        ("minimummaximum" | "maximumminimum", _) => op.split_at(7),
        ("and_or" | "lshl_or" | "lshl_add" | "add_lshl", _) => op.split_once('_')?,
        ("add3" | "or3" | "xor3" | "min3" | "max3" | "minimum3" | "maximum3", _) => {
            (&op[..op.len() - 1], &op[..op.len() - 1])
        }
        ("fma_mix", _) => return common("fma", "f32", flush).map(only),
        ("fma_mixlo" | "fma_mixhi", _) => {
            let then: Lanewise = |a, _, _| from_half(single::<false>(a));
            return Some(Function { first: common("fma", "f32", flush)?, then: Some(then) });
        }
        _ => return lanewise(op, ty, flush).map(only),
    };
    Some(Function { first: common(first, ty, flush)?, then: Some(common(then, ty, flush)?) })
}

/// The same with `clamp`, which keeps a float within 0 and 1, and an integer within its type.
fn clamped(op: &str, ty: &str, flush: bool) -> Option<Function> {
    let then: Lanewise = match (op, ty) {
        ("sub", "u32") => return Some(only(|a, b, _| (a as u32).saturating_sub(b as u32) as u64)),
        ("add", "u32") => return Some(only(|a, b, _| (a as u32).saturating_add(b as u32) as u64)),
        ("sub", "u16") => return Some(only(|a, b, _| (a as u16).saturating_sub(b as u16) as u64)),
        _ if op.starts_with("cvt") => return None,
        (_, "f16") => |a, _, _| if half(a) > 0.0 { from_half(half(a).min(1.0)) } else { 0 },
        (_, "f32") => |a, _, _| {
            if single::<true>(a) > 0.0 { (a as u32).min(1f32.to_bits()) as u64 } else { 0 }
        },
        (_, "f64") => |a, _, _| if f64::from_bits(a) > 0.0 { a.min(1f64.to_bits()) } else { 0 },
        _ => return None,
    };
    Some(Function { first: lanewise(op, ty, flush)?, then: Some(then) })
}

impl Machine {
    fn vector_operands(&self, words: &Words, op: &str, ty: &str) -> Result<Vec<Operand>> {
        let (is_mixed, last) = (op.starts_with("fma_mix"), words.operands.len() - 1);
        let operand = |(index, text): (usize, &String)| {
            let is_word = index == last && (op == "ldexp" || op.ends_with("class"));
            let ty = if is_mixed {
                "f32"
            } else if is_word {
                "u32"
            } else {
                ty
            };
            let mut x = self.operand(text, ty)?;
            // The result's entry comes after those of the sources.
            let entry = index.checked_sub(1).unwrap_or(last);
            x.widens = is_mixed && words.flag("op_sel_hi", entry) && text.contains(['v', 's']);
            if words.flag("op_sel", entry) || x.widens {
                x.half = x.half.or(Some(if words.flag("op_sel", entry) { 16 } else { 0 }));
            }
            Ok(x)
        };
        words.operands.iter().enumerate().map(operand).collect()
    }

    pub(super) fn vector(&self, words: &Words) -> Result<Vec<Computation>> {
        let (op, ty) = words.operation();
        if ty == "iu8" {
            words.allow_modifiers(&["neg_lo"])?;
            let signs = [0, 1].map(|source| usize::from(words.flag("neg_lo", source)));
            let forms: [[Lanewise; 2]; 2] = [
                [dot::<false, false>, dot::<false, true>],
                [dot::<true, false>, dot::<true, true>],
            ];
            let x = self.operands(words, "u32")?;
            return Ok(vec![Computation::new(x[0], &x[1..], forms[signs[0]][signs[1]])?]);
        }
        words.allow_modifiers(&[
            "op_sel",
            "clamp",
            if op.starts_with("fma_mix") { "op_sel_hi" } else { "" },
        ])?;
        let x = self.vector_operands(words, op, ty)?;
        let (mut to, mut sources) = (x[0], x[1..].to_vec());
        let (is_reversed, op) = (
            op.contains("rev") && op != "bfrev",
            if op == "bfrev" { op.into() } else { op.replace("rev", "") },
        );
        let gives_mask =
            op.contains("_co") || ["div_scale", "mad_u64", "mad_i64"].contains(&&op[..]);
        let mask = gives_mask.then(|| sources.remove(0).as_mask());
        if is_reversed {
            sources.swap(0, 1);
        }
        let mut op = &op[..];
        match (op, op.split_once('_')) {
            ("swap", _) => return Ok(vec![moving(to, sources[0])?, moving(sources[0], to)?]),
            ("pk_mov", _) => return move_pair(words, to, &sources),
            ("cndmask", _) => {
                let condition = sources.get(2).map_or(self.mask_operand(VCC), |x| x.as_mask());
                sources = vec![sources[1], sources[0], condition];
            }
            ("fmac" | "mac" | "dot4c_i32", _) => sources.push(to),
            (_, Some(("cmp", comparison))) => (op, to) = (comparison, to.as_mask()),
            (_, Some(("cmpx", comparison))) if !self.gpu.is_cdna() => {
                (op, to, sources) = (comparison, self.mask_operand(EXEC), x);
            }
            _ => {}
        }
        if let Some(mask) = mask {
            words.allow_modifiers(&[])?;
            let [result, flag]: [Lanewise; 2] = match op {
                "div_scale" => [|a, _, _| a, |_, _, _| 0],
                _ if op.starts_with("mad") => {
                    [common("mad.wide", ty, false).ok_or_else(unknown)?, carries_past_64]
                }
                _ => {
                    sources.iter_mut().skip(2).for_each(|carry| *carry = carry.as_mask());
                    with_carry(op)
                }
            };
            return Ok(vec![
                Computation::new(to, &sources, result)?,
                Computation::new(mask, &sources, flag)?,
            ]);
        }
        // A name with two types gives the first.
        let named = op
            .rsplit_once('_')
            .map(|(_, last)| last)
            .filter(|last| last.ends_with(['2', '4', '6']));
        let is_narrow = bits_of(named.unwrap_or(ty)) == 16 && matches!(to.place, Place::Vector(_));
        // CDNA clears the other half, but in the instructions that can choose one.
        let can_choose = op != "mad_legacy" && !op.ends_with('c') && sources.len() == 3;
        if is_narrow && to.half.is_none() && (!self.gpu.is_cdna() || can_choose) {
            to.half = Some(if op == "fma_mixhi" { 16 } else { 0 });
        }
        let function = if words.modifier("clamp").is_some() { clamped } else { function };
        let mut computation = Computation::in_modes(to, &sources, |flush| function(op, ty, flush))?;
        computation.is_narrow = is_narrow;
        Ok(vec![computation])
    }
}

fn carries_past_64(a: u64, b: u64, c: u64) -> u64 {
    (a as u32 as u64 * b as u32 as u64).overflowing_add(c).1 as u64
}

fn moving(to: Operand, from: Operand) -> Result<Computation> {
    Computation::new(to, &[from], |a, _, _| a)
}

/// Takes a word of each source.
fn move_pair(words: &Words, to: Operand, sources: &[Operand]) -> Result<Vec<Computation>> {
    let half = |index: usize| {
        let from = Operand {
            half: Some(if words.flag("op_sel", index) { 32 } else { 0 }),
            ..sources[index]
        };
        moving(Operand::new(Place::Vector(to.vector()? + index), 1), from)
    };
    (0..2).map(half).collect()
}
