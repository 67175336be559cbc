//! Arithmetic instructions, scalar or vector, as computations that all read before any writes.

use super::operand::{Operand, Place, SCC, unknown};
use super::wave::{ROW, Step, VECTORS, WORK, Wave};
use crate::lanewise::{self, Lanewise};
use crate::{Result, each_lane};

/// `first(a, b, c)`, or else `then(first(a, b, c), c)`.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub first: Lanewise,
    pub then: Option<Lanewise>,
}

pub(super) fn only(first: Lanewise) -> Function {
    Function { first, then: None }
}

/// An operation that PTX has too, on one of AMD's types.
pub(super) fn common(name: &str, ty: &str, flush: bool) -> Option<Lanewise> {
    let name = match (name, ty.starts_with('f')) {
        ("lg", _) => "ne",
        ("neq", _) => "neu",
        ("nlg", _) => "equ",
        ("nlt", _) => "geu",
        ("nle", _) => "gtu",
        ("ngt", _) => "leu",
        ("nge", _) => "ltu",
        ("o", _) => "num",
        ("u", _) => "nan",
        ("floor", _) => "rmi",
        ("ceil", _) => "rpi",
        ("trunc", _) => "rzi",
        ("rndne", _) => "rni",
        ("exp", _) => return lanewise::operation("ex2", ty, true),
        ("rsq", _) => "rsqrt",
        ("minimum", _) => "min.NaN",
        ("maximum", _) => "max.NaN",
        ("rcp_iflag", _) => "rcp",
        ("mul" | "mul_lo", false) => "mul.lo",
        ("mul_hi", _) => "mul.hi",
        ("mad", false) => "mad.lo",
        ("bfrev", _) => "brev",
        ("cndmask" | "cselect", _) => "selp",
        ("lshl" | "lshr" | "ashr", _) => return shift(name, ty),
        ("bfe", _) => return None,
        _ => name,
    };
    lanewise::operation(name, &ty.replace('i', "s"), flush)
}

/// The amount wraps around.
fn shift(name: &str, ty: &str) -> Option<Lanewise> {
    Some(match (name, &ty[1..]) {
        ("lshl", "16") => |a, by, _| a << (by & 15),
        ("lshl", "32") => |a, by, _| a << (by & 31),
        ("lshl", "64") => |a, by, _| a << (by & 63),
        ("lshr", "16") => |a, by, _| (a as u16 >> (by & 15)) as u64,
        ("lshr", "32") => |a, by, _| (a as u32 >> (by & 31)) as u64,
        ("lshr", "64") => |a, by, _| a >> (by & 63),
        ("ashr", "16") => |a, by, _| (a as i16 >> (by & 15)) as u64,
        ("ashr", "32") => |a, by, _| (a as i32 >> (by & 31)) as u64,
        ("ashr", "64") => |a, by, _| (a as i64 >> (by & 63)) as u64,
        _ => return None,
    })
}

/// What scalar and vector units do alike. `op` is the name between the unit and the type.
pub(super) fn either_unit(op: &str, ty: &str, flush: bool) -> Option<Lanewise> {
    Some(match (op, ty) {
        ("xnor", _) => |a, b, _| !(a ^ b),
        ("bfm", "b32") => |width, by, _| ((1 << (width & 31)) - 1) << (by & 31),
        ("ffbh" | "clz_i32", "u32") | ("flbit_i32", "b32") => {
            |a, _, _| if a as u32 == 0 { u64::MAX } else { (a as u32).leading_zeros() as u64 }
        }
        ("ffbl" | "ctz_i32" | "ff1_i32", "b32") => {
            |a, _, _| if a as u32 == 0 { u64::MAX } else { a.trailing_zeros() as u64 }
        }
        ("ffbh" | "cls" | "flbit", "i32") => |a, _, _| match a as i32 ^ (a as i32 >> 31) {
            0 => u64::MAX,
            differences => differences.leading_zeros() as u64,
        },
        ("cvt_hi_f32", "f16") => |a, _, _| lanewise::half(a >> 16).to_bits() as u64,
        ("fmac" | "fmaak" | "fmamk", _) => common("fma", ty, flush)?,
        _ => match op.strip_prefix("cvt_") {
            Some(to) => lanewise::conversion(&to.replace('i', "s"), &ty.replace('i', "s"), flush)?,
            None => common(op, ty, flush)?,
        },
    })
}

/// The results of a sum or a difference of 32 bits that takes a carry, and gives one.
pub(super) fn with_carry(op: &str) -> [Lanewise; 2] {
    if op.starts_with("add") {
        [
            |a, b, c| a.wrapping_add(b).wrapping_add(c),
            |a, b, c| (a as u32 as u64 + b as u32 as u64 + c) >> 32,
        ]
    } else {
        [
            |a, b, c| a.wrapping_sub(b).wrapping_sub(c),
            |a, b, c| ((a as u32 as u64) < b as u32 as u64 + c) as u64,
        ]
    }
}

pub(super) struct Computation {
    /// With `f32` denormals kept, and flushed.
    functions: [Function; 2],
    sources: [Operand; 3],
    to: Operand,
    /// Whether the condition code is set to whether the result is other than zero.
    pub sets_code: bool,
    /// Whether all bits of the result above the lowest 16 are cleared.
    pub is_narrow: bool,
}

impl Computation {
    /// `function` takes whether denormals are flushed.
    pub fn in_modes(
        to: Operand,
        sources: &[Operand],
        function: impl Fn(bool) -> Option<Function>,
    ) -> Result<Self> {
        let functions = function(false).zip(function(true)).filter(|_| sources.len() <= 3);
        Ok(Self {
            functions: functions.ok_or_else(unknown)?.into(),
            sources: std::array::from_fn(|i| sources.get(i).copied().unwrap_or(Operand::ZERO)),
            to,
            sets_code: false,
            is_narrow: false,
        })
    }

    pub fn new(to: Operand, sources: &[Operand], function: Lanewise) -> Result<Self> {
        Self::in_modes(to, sources, |_| Some(only(function)))
    }

    /// Leaves the result in the cells from `row` on.
    fn evaluate(&self, wave: &mut Wave, lanes: u64, row: usize) {
        let (a, a_step) = locate(wave, &self.sources[0], lanes, WORK);
        let (b, b_step) = locate(wave, &self.sources[1], lanes, WORK + ROW);
        let (c, c_step) = locate(wave, &self.sources[2], lanes, WORK + 2 * ROW);
        let (Function { first, then }, r) =
            (self.functions[wave.flushes as usize], &mut *wave.cells);
        each_lane!(i in lanes => r[row + i] = first(r[a + i * a_step], r[b + i * b_step], r[c + i * c_step]));
        if let Some(then) = then {
            each_lane!(i in lanes => r[row + i] = then(r[row + i], r[c + i * c_step], 0));
        }
        if self.is_narrow {
            each_lane!(i in lanes => r[row + i] &= 0xffff);
        }
    }
}

/// The cell of an operand's first lane, and the step between lanes. It may be put at `spare`.
fn locate(wave: &mut Wave, x: &Operand, lanes: u64, spare: usize) -> (usize, usize) {
    let is_plain = x.words == 1 && x.half.is_none() && x.clears | x.flips == 0;
    match x.place {
        Place::Vector(first) if is_plain => (VECTORS + first * ROW, 1),
        Place::Vector(_) | Place::Mask(_) => {
            each_lane!(lane in lanes => wave.cells[spare + lane] = wave.read(x, lane));
            (spare, 1)
        }
        _ => {
            wave.cells[spare] = wave.read(x, 0);
            (spare, 0)
        }
    }
}

pub(super) fn step(is_scalar: bool, computations: Vec<Computation>) -> Step {
    let computations: Box<[Computation]> = computations.into();
    Step::Effect(Box::new(move |wave, _| {
        let (lanes, all) =
            (if is_scalar { 1 } else { wave.active() }, (1 << computations.len()) - 1);
        each_lane!(i in all => computations[i].evaluate(wave, lanes, WORK + (3 + i) * ROW));
        each_lane!(i in all => {
            let (computation, row) = (&computations[i], WORK + (3 + i) * ROW);
            wave.write(&computation.to, row, lanes);
            if computation.sets_code {
                let bits = wave.cells[row];
                wave.cells[SCC] = (if computation.to.words > 1 { bits } else { bits << 32 } != 0) as u64;
            }
        });
        Ok(())
    }))
}
