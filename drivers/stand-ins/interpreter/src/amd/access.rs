//! Loads, stores and atomics. Only scalar loads and atomics need to be aligned.

use super::compute::common;
use super::operand::{Operand, Place, Words, unknown};
use super::wave::{Machine, ROW, Step, VECTORS, WORK, Wave};
use crate::lanewise::signed;
use crate::memory::{Space, Spaces, check_alignment};
use crate::{Result, each_lane, require};

/// These only steer caches, or ask an atomic for the old value.
const HINTS: [&str; 9] = ["offset", "glc", "slc", "dlc", "sc0", "sc1", "nt", "th", "scope"];

/// What one lane moves.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    is_signed: bool,
    /// The first bit of the half of a register that it uses.
    half: Option<usize>,
}

impl Size {
    fn of(name: &str) -> Result<Self> {
        let half = name.contains("_d16").then_some(if name.contains("_hi") { 16 } else { 0 });
        let name = name.replace("_d16", "").replace("_hi", "");
        let ty = name.rsplit('_').next().unwrap_or("");
        let bytes = match ty {
            "byte" | "ubyte" | "sbyte" => Some(1),
            "short" | "ushort" | "sshort" => Some(2),
            "dword" => Some(4),
            _ => match ty.strip_prefix("dwordx") {
                Some(count) => count.parse().ok().map(|count: usize| 4 * count),
                None => ty.get(1..).and_then(|bits| bits.parse().ok()).map(|bits: usize| bits / 8),
            },
        };
        let is_signed = ty.starts_with('i') || ["sbyte", "sshort"].contains(&ty);
        Ok(Self { bytes: bytes.ok_or_else(unknown)?, is_signed, half })
    }

    /// A mask with a bit for each word.
    fn words(self) -> u64 {
        (1 << self.bytes.div_ceil(4)) - 1
    }

    fn extend(self, bits: u64) -> u64 {
        if self.is_signed { signed(bits, 8 * self.bytes) } else { bits }
    }
}

/// A lane's address is the sum of all three.
#[derive(Clone, Copy)]
struct Address {
    each: Operand,
    base: Operand,
    offset: u64,
}

impl Address {
    fn of(&self, wave: &Wave, lane: usize) -> u64 {
        wave.read(&self.each, lane).wrapping_add(wave.read(&self.base, 0)).wrapping_add(self.offset)
    }
}

/// Between memory and the vector registers from `first` on. With no space, it is to or from spills.
struct Transfer {
    space: Option<Space>,
    is_store: bool,
    size: Size,
    first: usize,
    address: Address,
}

impl Transfer {
    fn word(
        &self,
        wave: &mut Wave,
        spaces: &mut Spaces,
        [lane, word]: [usize; 2],
        address: u64,
    ) -> Result<()> {
        let bytes = if self.size.bytes < 4 { self.size.bytes } else { 4 };
        let cell = &mut wave.cells[VECTORS + (self.first + word) * ROW + lane];
        let Some(space) = self.space else {
            let slot = address as u32 as usize / 4 * ROW + lane;
            require!(
                bytes == 4 && address & 3 == 0 && slot < wave.private.len(),
                "a spill is out of place"
            );
            if self.is_store {
                wave.private[slot] = *cell
            } else {
                *cell = wave.private[slot]
            }
            return Ok(());
        };
        let address = if space == Space::Shared { address as u32 as u64 } else { address };
        if self.is_store {
            return spaces.store(
                space,
                wave.number,
                address,
                bytes,
                *cell >> self.size.half.unwrap_or(0),
            );
        }
        let bits = self.size.extend(spaces.load(space, wave.number, address, bytes)?);
        *cell = match self.size.half {
            Some(shift) => *cell & !(0xffff << shift) | (bits & 0xffff) << shift,
            None => bits,
        };
        Ok(())
    }
}

/// There are one or two. All addresses are read before any register is written.
fn transferring(transfers: Vec<Transfer>) -> Step {
    let transfers: Box<[Transfer]> = transfers.into();
    Step::Effect(Box::new(move |wave, spaces| {
        let (all, mut starts) = ((1 << transfers.len()) - 1, [0; 2]);
        each_lane!(lane in wave.active() => {
            each_lane!(i in all => starts[i] = transfers[i].address.of(wave, lane));
            each_lane!(i in all => each_lane!(word in transfers[i].size.words() => {
                transfers[i].word(wave, spaces, [lane, word], starts[i].wrapping_add(4 * word as u64))?
            }));
        });
        Ok(())
    }))
}

impl Machine {
    pub(super) fn operands(&self, words: &Words, ty: &str) -> Result<Vec<Operand>> {
        words.operands.iter().map(|text| self.operand(text, ty)).collect()
    }

    pub(super) fn scalar_load(&self, words: &Words) -> Result<Step> {
        words.allow_modifiers(&HINTS)?;
        let [Operand { place: Place::Scalar(first), .. }, base, each] =
            self.operands(words, "u32")?[..]
        else {
            return Err(unknown());
        };
        let (size, address) =
            (Size::of(&words.name)?, Address { each, base, offset: words.number("offset")? });
        Ok(Step::Effect(Box::new(move |wave, spaces| {
            let (start, bytes) = (address.of(wave, 0), size.bytes.min(4));
            check_alignment(start, bytes)?;
            each_lane!(word in size.words() => {
                let bits = spaces.load(Space::Global, 0, start + 4 * word as u64, bytes)?;
                wave.cells[first + word] = size.extend(bits);
            });
            Ok(())
        })))
    }

    /// A load or a store of device memory, or of spills.
    pub(super) fn vector_access(&self, words: &Words) -> Result<Step> {
        words.allow_modifiers(&HINTS)?;
        let (is_store, mut offset) = (words.name.contains("_store_"), words.number("offset")?);
        let (data, each, base) = match self.operands(words, "u32")?[..] {
            // The last operand of a buffer's access counts the bytes of the whole wave.
            [data, each, _, Operand { place: Place::Constant(bytes), .. }] => {
                offset += bytes / self.lanes as u64;
                (data, each, Operand::ZERO)
            }
            [each, data, base] if is_store => (data, each, base),
            [data, each, base] => (data, each, base),
            _ => return Err(unknown()),
        };
        let space = words.name.starts_with("global").then_some(Space::Global);
        let (size, address) = (Size::of(&words.name)?, Address { each, base, offset });
        Ok(transferring(vec![Transfer { space, is_store, size, first: data.vector()?, address }]))
    }

    pub(super) fn shared_access(&self, words: &Words) -> Result<Step> {
        words.allow_modifiers(&["offset", "offset0", "offset1"])?;
        let (name, x) = (&words.name, self.operands(words, "u32")?);
        let (size, is_store) = (Size::of(name)?, name.contains("write") || name.contains("store"));
        let transfer = |first, offset| {
            let address = Address { each: x[usize::from(!is_store)], base: Operand::ZERO, offset };
            Transfer { space: Some(Space::Shared), is_store, size, first, address }
        };
        let data = x[usize::from(is_store)].vector()?;
        if !["read2", "write2", "2addr"].iter().any(|part| name.contains(part)) {
            return Ok(transferring(vec![transfer(data, words.number("offset")?)]));
        }
        let second = if is_store { x[2].vector()? } else { data + size.bytes / 4 };
        let unit = size.bytes as u64
            * if name.contains("st64") || name.contains("stride64") { 64 } else { 1 };
        let offsets = [words.number("offset0")? * unit, words.number("offset1")? * unit];
        Ok(transferring(vec![transfer(data, offsets[0]), transfer(second, offsets[1])]))
    }

    pub(super) fn atomic(&self, words: &Words, name: &str) -> Result<Step> {
        words.allow_modifiers(&HINTS)?;
        let (op, ty) = name.split_once('_').unwrap_or((name, "32"));
        let bits = if ty == "x2" || ty.ends_with("64") { 64 } else { 32 };
        let (op, kind) = match op {
            "cmpswap" => ("cas", "b"),
            "smin" | "smax" => (&op[1..], "i"),
            "umin" | "umax" => (&op[1..], "u"),
            _ => (op, if ty.starts_with(['f', 'i']) { &ty[..1] } else { "u" }),
        };
        let function = common(op, &format!("{kind}{bits}"), true).ok_or_else(unknown)?;
        let (old, each, data, base) = match self.operands(words, "u32")?[..] {
            [old, each, data, base] => (old, each, data.vector()?, base),
            [each, data, base] => (Operand::ZERO, each, data.vector()?, base),
            _ => return Err(unknown()),
        };
        let part = |index: usize| Operand::new(Place::Vector(data + index * bits / 32), bits / 32);
        // The value to compare with follows the one to store.
        let (a, b) = (part(usize::from(op == "cas")), part(0));
        let address = Address { each, base, offset: words.number("offset")? };
        Ok(Step::Effect(Box::new(move |wave, spaces| {
            each_lane!(lane in wave.active() => {
                let new = |old| function(old, wave.read(&a, lane), wave.read(&b, lane));
                wave.cells[WORK + lane] = spaces.update(address.of(wave, lane), bits / 8, new)?;
            });
            wave.write(&old, WORK, wave.active());
            Ok(())
        })))
    }
}
