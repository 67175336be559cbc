//! The primitive encodings of MLIR bytecode.

use crate::Error;
use crate::error::{Result, invalid};

/// A position in one part of the file. No read goes past that part's end.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'m> {
    /// The file up to the end of this part, since alignment counts from the file's start.
    file: &'m [u8],
    position: usize,
    part: &'static str,
}

const SECTION_NAMES: [&str; 9] = [
    "string section",
    "dialect section",
    "attribute section",
    "attribute offset section",
    "operation section",
    "resource section",
    "resource offset section",
    "dialect version section",
    "property section",
];

impl<'m> Cursor<'m> {
    pub fn new(file: &'m [u8]) -> Self {
        Self { file, position: 0, part: "file" }
    }

    #[cold]
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        invalid!("malformed MLIR bytecode at byte {}, in the {}: {cause}", self.position, self.part)
    }

    pub fn rest(&self) -> &'m [u8] {
        &self.file[self.position..]
    }

    pub fn is_empty(&self) -> bool {
        self.rest().is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'m [u8]> {
        let rest = self.rest();
        let truncated = || format!("truncated, with {} of {count} bytes left", rest.len());
        let bytes = rest.get(..count).ok_or_else(|| self.error(truncated()))?;
        self.position += count;
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        if first & 1 == 1 {
            return Ok(u64::from(first >> 1));
        }
        let following = first.trailing_zeros();
        let high = little_endian(self.bytes(following as usize)?);
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (following + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        Ok(self.varint()? as usize)
    }

    /// An index with a flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        let both = self.index()?;
        Ok((both >> 1, both & 1 == 1))
    }

    /// An index with a flag if this version of the format has one there, else with `false`.
    pub fn flagged_if(&mut self, has_flag: bool) -> Result<(usize, bool)> {
        if has_flag { self.flagged() } else { Ok((self.index()?, false)) }
    }

    /// The entry of a table that an index names.
    pub fn look_up<'t, T>(&self, table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
        let missing = || format!("there is no {what} {index}, only {}", table.len());
        table.get(index).ok_or_else(|| self.error(missing()))
    }

    /// A count, then as many items. The list grows as they are read, so a false count is harmless.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        (0..self.varint()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<&'m [u8]> {
        let size = self.index()?;
        self.bytes(size)
    }

    pub fn null_terminated(&mut self) -> Result<&'m [u8]> {
        let length = self.rest().iter().take_while(|&&byte| byte != 0).count();
        Ok(&self.bytes(length + 1)?[..length])
    }

    /// Steps over `size` bytes, and gives a cursor for them.
    pub fn take(&mut self, size: usize) -> Result<Self> {
        let position = self.position;
        self.bytes(size)?;
        Ok(Self { file: &self.file[..self.position], position, part: self.part })
    }

    /// A section's identifier and contents.
    pub fn section(&mut self) -> Result<(usize, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let header = self.byte()?;
        let id = usize::from(header & !IS_ALIGNED);
        let part = *self.look_up(&SECTION_NAMES, id, "section")?;
        let size = self.index()?;
        if header & IS_ALIGNED != 0 {
            let alignment = self.index()?;
            if !alignment.is_power_of_two() {
                return Err(self.error(format!("an alignment of {alignment}")));
            }
            self.bytes(self.position.wrapping_neg() & (alignment - 1))?;
        }
        let contents = Self { part, ..*self }.take(size)?;
        self.position += size;
        Ok((id, contents))
    }

    /// The sections that fill the rest of the file, by identifier.
    pub fn sections(mut self) -> Result<impl Fn(usize) -> Result<Self>> {
        let mut sections = [None; SECTION_NAMES.len()];
        while !self.is_empty() {
            let (id, contents) = self.section()?;
            sections[id] = Some(contents);
        }
        let missing = move |id| self.error(format!("truncated, with no {}", SECTION_NAMES[id]));
        Ok(move |id: usize| sections[id].ok_or_else(|| missing(id)))
    }
}

/// Up to eight bytes as a number.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
