//! The operands and modifiers of an instruction.

use super::wave::Machine;
use crate::lanewise::{from_half, signed};
use crate::{Fault, Result, fault, parse_integer, require, split_outside_brackets};

/// The scalar registers that have names. The condition code is kept as one more.
pub(super) const VCC: usize = 106;
pub(super) const TRAP_TEMPORARIES: usize = 108;
pub(super) const EXEC: usize = 126;
pub(super) const SCC: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Vector(usize),
    Scalar(usize),
    /// Scalar registers that hold a bit for each lane.
    Mask(usize),
    Constant(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub place: Place,
    /// How many registers it spans.
    pub words: usize,
    /// The first bit of the half of a register that it is.
    pub half: Option<usize>,
    /// Whether it is an `f16` that is read as an `f32`.
    pub widens: bool,
    /// The sign bit, if it is to be cleared, and if it is then to be flipped.
    pub clears: u64,
    pub flips: u64,
}

impl Operand {
    pub const ZERO: Self = Self::new(Place::Constant(0), 1);
    pub const SCC: Self = Self::new(Place::Scalar(SCC), 1);

    pub const fn new(place: Place, words: usize) -> Self {
        Self { place, words, half: None, widens: false, clears: 0, flips: 0 }
    }

    pub fn as_mask(self) -> Self {
        match self.place {
            Place::Scalar(first) => Self { place: Place::Mask(first), ..self },
            _ => self,
        }
    }

    /// The first of its vector registers.
    pub fn vector(self) -> Result<usize> {
        let Place::Vector(first) = self.place else { return Err(unknown()) };
        Ok(first)
    }
}

pub(super) fn unknown() -> Fault {
    fault!("the instruction is unknown")
}

/// The text of an instruction, in parts.
pub(super) struct Words {
    pub name: String,
    pub operands: Vec<String>,
    pub modifiers: Vec<String>,
}

impl Words {
    pub fn new(text: &str) -> Self {
        let (name, rest) = text.split_once(' ').unwrap_or((text, ""));
        let mut operands: Vec<String> = split_outside_brackets(rest, &[',']).collect();
        let last = operands.pop().unwrap_or_default();
        let mut modifiers = split_outside_brackets(&last, &[' ']);
        operands.extend(modifiers.next());
        let name = name.trim_end_matches("_e32").trim_end_matches("_e64");
        // These mark only the generation.
        let name = name.replace("_dual_", "_").replace("_nc_", "_").replace("_num_", "_");
        Self { name, operands, modifiers: modifiers.collect() }
    }

    /// The name between its unit and its type, and the type.
    pub fn operation(&self) -> (&str, &str) {
        let rest = self.name.split_once('_').map_or("", |(_, rest)| rest);
        rest.rsplit_once('_').unwrap_or((rest, ""))
    }

    pub fn modifier(&self, name: &str) -> Option<&str> {
        let mut split =
            self.modifiers.iter().map(|each| each.split_once(':').unwrap_or((each, "")));
        split.find(|(each, _)| *each == name).map(|(_, value)| value)
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        self.modifier(name).map_or(Some(0), parse_integer).ok_or_else(unknown)
    }

    /// An entry of a modifier such as `op_sel:[0,1]`.
    pub fn flag(&self, name: &str, index: usize) -> bool {
        self.modifier(name).and_then(|list| list.as_bytes().get(1 + 2 * index)) == Some(&b'1')
    }

    pub fn allow_modifiers(&self, known: &[&str]) -> Result<()> {
        let is_known = |each: &String| known.contains(&each.split(':').next().unwrap_or(""));
        require!(self.modifiers.iter().all(is_known), "a modifier is unknown");
        Ok(())
    }
}

/// The bits of a type such as `f32`, or of a lane's operand of a type such as `ubyte0`.
pub(super) fn bits_of(ty: &str) -> usize {
    [16, 64].into_iter().find(|bits| ty.ends_with(&bits.to_string())).unwrap_or(32)
}

fn constant(text: &str, ty: &str) -> Option<u64> {
    if !text.contains('.') {
        let is_word = |bits: u64| text.starts_with("0x") && bits >> 32 == 0;
        return parse_integer(text).map(|bits| match ty {
            "f64" if is_word(bits) => bits << 32,
            "i64" if is_word(bits) => signed(bits, 32),
            _ => bits,
        });
    }
    let number: f64 = text.parse().ok()?;
    Some(match bits_of(ty) {
        64 => number.to_bits(),
        16 if ty == "f16" => from_half(number as f32),
        _ => (number as f32).to_bits().into(),
    })
}

/// The first register and the count of `7` or `[4:7]`.
fn range(text: &str) -> Option<(usize, usize)> {
    let (first, last) = text.trim_matches(['[', ']']).split_once(':').unwrap_or((text, text));
    let first = first.parse().ok()?;
    Some((first, last.parse::<usize>().ok()?.checked_sub(first)? + 1))
}

impl Machine {
    pub(super) fn mask_operand(&self, first: usize) -> Operand {
        Operand::new(Place::Mask(first), self.lanes / 32)
    }

    /// `ty` says how to read a constant, and where the sign is.
    pub(super) fn operand(&self, text: &str, ty: &str) -> Result<Operand> {
        let sign = 1 << (bits_of(ty) - 1);
        let inside = |open: &str, close| text.strip_prefix(open)?.strip_suffix(close);
        if let Some(bits) = constant(inside("lit(", ')').unwrap_or(text), ty) {
            return Ok(Operand::new(Place::Constant(bits), 1));
        }
        if let Some(rest) = text.strip_prefix('-').or(inside("neg(", ')')) {
            return Ok(Operand { flips: sign, ..self.operand(rest, ty)? });
        }
        if let Some(rest) = inside("|", '|') {
            return Ok(Operand { clears: sign, ..self.operand(rest, ty)? });
        }
        if let Some((register, half)) = text.split_once('.') {
            let half = Some(if half == "h" { 16 } else { 0 });
            return Ok(Operand { half, ..self.operand(register, ty)? });
        }
        let (place, words) =
            self.register(text).ok_or_else(|| fault!("there is no register {text}"))?;
        Ok(Operand::new(place, words))
    }

    fn register(&self, text: &str) -> Option<(Place, usize)> {
        let (first, words) = match text {
            "null" | "off" => return Some((Place::Constant(0), 0)),
            "vcc" => (VCC, 2),
            "vcc_lo" => (VCC, 1),
            "vcc_hi" => (VCC + 1, 1),
            "m0" => (124, 1),
            "exec" => (EXEC, 2),
            "exec_lo" => (EXEC, 1),
            "exec_hi" => (EXEC + 1, 1),
            "src_scc" => (SCC, 1),
            _ => {
                let (bank, numbers) = text.split_at(text.find(|c: char| !c.is_alphabetic())?);
                let (first, words) = range(numbers)?;
                let vector = |start: usize, end: usize| {
                    (start + first + words <= end).then_some((Place::Vector(start + first), words))
                };
                match bank {
                    "v" => return vector(0, self.first_accumulator.min(self.vector_registers)),
                    "a" => return vector(self.first_accumulator, self.vector_registers),
                    "s" => (first, words),
                    "ttmp" => (TRAP_TEMPORARIES + first, words),
                    _ => return None,
                }
            }
        };
        Some((Place::Scalar(first), words))
    }
}
