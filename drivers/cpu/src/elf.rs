//! Links one kernel's relocatable ELF object at a given address.

use std::error::Error;

use ferrule_program::{ALIGNMENT, CPU_KERNEL_SYMBOL, Format};
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags,
    RelocationTarget, SectionFlags, SectionIndex, elf,
};

use crate::relocation::relocate;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The least page size, and so the most alignment that code memory can promise.
const MOST_ALIGNMENT: usize = 4096;

/// An object whose code and constants have been laid out one after another.
pub struct Image<'data> {
    file: ElfFile64<'data, LittleEndian>,
    format: Format,
    offsets: Vec<(SectionIndex, usize)>,
    pub bytes: usize,
    pub alignment: usize,
}

impl<'data> Image<'data> {
    pub fn parse(object: &'data [u8], format: Format) -> Result<Self> {
        let file = ElfFile64::parse(object)?;
        let architecture = match format {
            Format::ElfX86_64 => Architecture::X86_64,
            Format::ElfAarch64 => Architecture::Aarch64,
            _ => Architecture::Unknown,
        };
        if (file.kind(), file.architecture()) != (ObjectKind::Relocatable, architecture) {
            return Err(format!("it is not a relocatable {format} object").into());
        }
        if let Some(symbol) = file.symbols().find(ObjectSymbol::is_undefined) {
            return Err(format!("symbol {:?} is undefined", symbol.name()?).into());
        }
        let (mut offsets, mut bytes, mut alignment) = (Vec::new(), 0_usize, ALIGNMENT);
        for section in file.sections().filter(is_needed) {
            let section_alignment = section.align().max(1) as usize;
            if has_flag(&section, elf::SHF_WRITE) || section_alignment > MOST_ALIGNMENT {
                return Err(
                    format!("section {} is writable or overaligned", section.name()?).into()
                );
            }
            let offset = bytes.next_multiple_of(section_alignment);
            offsets.push((section.index(), offset));
            bytes = offset + section.data()?.len();
            alignment = alignment.max(section_alignment);
        }
        Ok(Self { file, format, offsets, bytes, alignment })
    }

    /// Fills `memory`, where the code will run, and gives the offset of the entry point.
    pub fn link(&self, memory: &mut [u8]) -> Result<usize> {
        let base = memory.as_ptr().addr() as u64;
        for &(index, start) in &self.offsets {
            let section = self.file.section_by_index(index)?;
            let data = section.data()?;
            let contents = &mut memory[start..][..data.len()];
            contents.copy_from_slice(data);
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err("a relocation has no symbol".into());
                };
                let target = base + self.offset_of(&self.file.symbol_by_index(symbol)?)? as u64;
                let target = target.wrapping_add_signed(relocation.addend());
                let word = contents.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut);
                let word = word.ok_or("a relocation lies outside its section")?;
                let place = base + start as u64 + offset;
                *word = relocate(self.format, r_type, u32::from_le_bytes(*word), place, target)?
                    .to_le_bytes();
            }
        }
        let entry = self.file.symbol_by_name(CPU_KERNEL_SYMBOL);
        self.offset_of(&entry.ok_or(format!("symbol {CPU_KERNEL_SYMBOL:?} is absent"))?)
    }

    fn offset_of(&self, symbol: &impl ObjectSymbol<'data>) -> Result<usize> {
        let section = self.offsets.iter().find(|(index, _)| Some(*index) == symbol.section_index());
        let offset = section.and_then(|(_, start)| start.checked_add(symbol.address() as usize));
        match offset.filter(|&offset| offset <= self.bytes) {
            Some(offset) => Ok(offset),
            None => Err(format!("symbol {:?} is outside the code", symbol.name()?).into()),
        }
    }
}

/// Nothing unwinds through a kernel, so its frame tables are left out.
fn is_needed(section: &ElfSection64<'_, '_, LittleEndian>) -> bool {
    has_flag(section, elf::SHF_ALLOC) && section.size() > 0 && section.name() != Ok(".eh_frame")
}

fn has_flag(section: &ElfSection64<'_, '_, LittleEndian>, flag: u32) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(flag) != 0)
}
