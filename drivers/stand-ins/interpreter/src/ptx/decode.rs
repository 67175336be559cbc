//! Turns an instruction of PTX into the step that performs it.

use super::Loader;
use super::warp::{ALL_LANES, Action, LANES, Row, Step, THREAD_ROW};
use crate::lanewise::{self, Lanewise, signed};
use crate::memory::{Space, check_alignment};
use crate::{Fault, Result, each_lane, fault, require, split_outside_brackets};

pub(super) fn unknown() -> Fault {
    fault!("the instruction is unknown")
}

fn bytes_of(ty: &str) -> Result<usize> {
    let bits = ty.get(1..).and_then(|digits| digits.parse::<usize>().ok());
    bits.filter(|bits| [8, 16, 32, 64].contains(bits)).map(|bits| bits / 8).ok_or_else(unknown)
}

fn is_float(ty: &str) -> bool {
    ty.starts_with('f')
}

/// The function of an instruction that works lane by lane. `name` has no `ftz`.
fn function(name: &[&str], flush: bool) -> Option<Lanewise> {
    Some(match *name {
        ["cvt", "rna", "tf32", "f32"] => |a, _, _| match f32::from_bits(a as u32).is_finite() {
            true => (a as u32 as u64 + 0x1000) & !0x1fff,
            false => a,
        },
        ["cvt", rounding @ ("rni" | "rzi" | "rmi" | "rpi"), to, from] if to == from => {
            lanewise::operation(rounding, to, flush)?
        }
        ["cvt", "rzi", to, from] if !is_float(to) => lanewise::conversion(to, from, flush)?,
        ["cvt", "rn", to, from] if is_float(to) => lanewise::conversion(to, from, flush)?,
        ["cvt", to, from] => lanewise::conversion(to, from, flush)?,
        // It reads and writes only the upper word.
        ["rsqrt", "approx", "f64"] if flush => |a, _, _| {
            let kept = if a & 0x7ff << 52 == 0 { 1 << 63 } else { !0xffff_ffff };
            f64::from_bits(a & kept).sqrt().recip().to_bits() & !0xffff_ffff
        },
        ["shf", "l", "wrap", "b32"] => |a, b, by| (b << 32 | a as u32 as u64) << (by & 31) >> 32,
        ["shf", "r", "wrap", "b32"] => |a, b, by| (b << 32 | a as u32 as u64) >> (by & 31),
        ["prmt", "b32"] => |a, b, picks| {
            let pick = |nibble: u64| {
                let byte = ((b << 32 | a as u32 as u64) >> (8 * (nibble & 7))) as i8;
                (if nibble & 8 == 0 { byte } else { byte >> 7 }) as u8 as u64
            };
            pick(picks) | pick(picks >> 4) << 8 | pick(picks >> 8) << 16 | pick(picks >> 12) << 24
        },
        // Without a rounding, the driver would be free to fuse these.
        ["add" | "sub" | "mul", ty] if is_float(ty) => return None,
        ["setp", op, ty] | [op, ty] | [op, "rn", ty] | [op @ ("rsqrt" | "ex2"), "approx", ty] => {
            lanewise::operation(op, ty, flush)?
        }
        [op, form, ty] => lanewise::operation(&format!("{op}.{form}"), ty, flush)?,
        _ => return None,
    })
}

impl Loader {
    pub(super) fn decode(&mut self, text: &str) -> Result<Step> {
        let (guard, text) = match text.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
            Some((predicate, rest)) => {
                let row = self.row(predicate.trim_start_matches('!'))?;
                (Some((row, u64::from(!predicate.starts_with('!')))), rest)
            }
            None => (None, text),
        };
        let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
        let operands: Vec<String> = split_outside_brackets(operands, &[',']).collect();
        let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
        let parts: Vec<&str> = name.split('.').filter(|&part| part != "ftz").collect();
        let action = self.action(&parts, name.contains(".ftz"), &operands)?;
        let is_together = matches!(action, Action::Collective(_) | Action::Barrier);
        require!(guard.is_none() || !is_together, "only some threads may take it");
        Ok(Step { guard, action })
    }

    fn action(&mut self, name: &[&str], flush: bool, operands: &[&str]) -> Result<Action> {
        Ok(match (name, operands) {
            (["ret" | "exit"], []) => Action::Return,
            (["bar", "sync"], ["0"]) => Action::Barrier,
            (["bra"] | ["bra", "uni"], [label]) => {
                Action::Branch(*self.labels.get(*label).ok_or_else(|| fault!("no such label"))?)
            }
            (["ld", form @ .., ty], [x, address]) => self.access(false, form, ty, address, x)?,
            (["st", form @ .., ty], [address, x]) => self.access(true, form, ty, address, x)?,
            (["atom", form @ .., op, ty], [old, address, rest @ ..]) => {
                let is_known = |word: &&str| ["relaxed", "gpu", "sys", "global"].contains(word);
                require!(form.iter().all(is_known) && form.contains(&"global"), "{}", unknown());
                self.atomic(op, ty, [old, address], rest)?
            }
            (["shfl", "sync", mode @ ("idx" | "bfly"), "b32"], [to, x, lane, "31", "-1"]) => {
                shuffle(*mode == "bfly", [self.row(to)?, self.row(x)?, self.row(lane)?])
            }
            (
                ["ldmatrix", "sync", "aligned", "m8n8", form @ .., "shared", "b16"],
                [to, address],
            ) => self.load_matrices(form, to, address)?,
            (
                ["mma", "sync", "aligned", shape, "row", "col", "f32", left, right, "f32"],
                &[d, a, b, c],
            ) if left == right => self.multiply_matrices(shape, left, [d, a, b, c])?,
            (["mov", ty], [to, from]) if to.starts_with('{') || from.starts_with('{') => {
                regroup(8 * bytes_of(ty)?, self.rows(to)?, self.rows(from)?)
            }
            (_, [to, inputs @ ..]) if (1..=3).contains(&inputs.len()) => {
                let function = function(name, flush).ok_or_else(unknown)?;
                let (to, [a, b, c]) = (self.row(to)?, self.three_rows(inputs)?);
                Action::Plain(Box::new(move |r, mask, _| {
                    each_lane!(lane in mask => r[to + lane] = function(r[a + lane], r[b + lane], r[c + lane]));
                    Ok(())
                }))
            }
            _ => return Err(unknown()),
        })
    }

    fn three_rows(&mut self, operands: &[&str]) -> Result<[Row; 3]> {
        let mut row = |index: usize| self.row(operands.get(index).unwrap_or(&"0"));
        Ok([row(0)?, row(1)?, row(2)?])
    }

    fn access(
        &mut self,
        is_store: bool,
        form: &[&str],
        ty: &str,
        address: &str,
        x: &str,
    ) -> Result<Action> {
        let (rows, (base, offset)): (Box<[Row]>, _) =
            (self.rows(x)?.into(), self.address(address)?);
        let vector = format!("v{}", rows.len());
        let space = match form.strip_suffix(&[&vector[..]]).unwrap_or(form) {
            ["global"] => Space::Global,
            ["global", "nc"] | ["param"] if !is_store => Space::Global,
            ["shared"] => Space::Shared,
            _ => return Err(unknown()),
        };
        let (bytes, is_signed) = (bytes_of(ty)?, ty.starts_with('s'));
        Ok(Action::Plain(Box::new(move |r, mask, spaces| {
            each_lane!(lane in mask => {
                let (start, thread) = (r[base + lane].wrapping_add(offset), r[THREAD_ROW + lane] as u32);
                check_alignment(start, bytes * rows.len())?;
                each_lane!(index in (1 << rows.len()) - 1 => {
                    let (address, x) = (start + (index * bytes) as u64, &mut r[rows[index] + lane]);
                    if is_store {
                        spaces.store(space, thread, address, bytes, *x)?;
                    } else {
                        let bits = spaces.load(space, thread, address, bytes)?;
                        *x = if is_signed { signed(bits, 8 * bytes) } else { bits };
                    }
                });
            });
            Ok(())
        })))
    }

    fn atomic(
        &mut self,
        op: &str,
        ty: &str,
        [old, address]: [&str; 2],
        rest: &[&str],
    ) -> Result<Action> {
        let (function, bytes) =
            (lanewise::operation(op, ty, true).ok_or_else(unknown)?, bytes_of(ty)?);
        let (old, (base, offset)) = (self.row(old)?, self.address(address)?);
        let [a, b, _] = self.three_rows(rest)?;
        Ok(Action::Plain(Box::new(move |r, mask, spaces| {
            each_lane!(lane in mask => {
                let new = |old| function(old, r[a + lane], r[b + lane]);
                r[old + lane] = spaces.update(r[base + lane].wrapping_add(offset), bytes, new)?;
            });
            Ok(())
        })))
    }
}

fn shuffle(is_xor: bool, [to, x, place]: [Row; 3]) -> Action {
    Action::Collective(Box::new(move |r, _, _| {
        let mut moved = [0; LANES];
        each_lane!(lane in ALL_LANES => {
            let source = (r[place + lane] as usize % LANES) ^ if is_xor { lane } else { 0 };
            moved[lane] = r[x + source];
        });
        r[to..to + LANES].copy_from_slice(&moved);
        Ok(())
    }))
}

/// Moves `bits` in all between registers of two sizes, the lowest first.
fn regroup(bits: usize, to: Vec<Row>, from: Vec<Row>) -> Action {
    let (to_bits, from_bits) = (bits / to.len(), bits / from.len());
    let (to, from): (Box<[Row]>, Box<[Row]>) = (to.into(), from.into());
    Action::Plain(Box::new(move |r, mask, _| {
        each_lane!(lane in mask => {
            let mut whole = 0;
            each_lane!(i in (1 << from.len()) - 1 => {
                whole |= (r[from[i] + lane] & u64::MAX >> (64 - from_bits)) << (i * from_bits)
            });
            each_lane!(i in (1 << to.len()) - 1 => r[to[i] + lane] = whole >> (i * to_bits));
        });
        Ok(())
    }))
}
