//! Links LLVM's object for an AMD GPU into the shared object that ROCm loads.
//!
//! The object stands alone and refers to itself only by distance, so linking is laying out its
//! notes, data and code as `ld.lld -shared` would, and filling those distances in.

use object::elf::*;
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::ElfFile64;
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SectionKind, U16, U32, U64,
};

use crate::Error;

const PAGE: usize = 0x1000;

const R_AMDGPU_REL64: u32 = 5;
const R_AMDGPU_REL32_LO: u32 = 10;
const R_AMDGPU_REL32_HI: u32 = 11;

/// The sections of the result, in order, after the null one.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Note = 1,
    DynamicSymbols,
    Hash,
    DynamicNames,
    Data,
    Text,
    Dynamic,
    Symbols,
    Names,
    SectionNames,
}

use Part::*;

/// The name, type, flags, alignment, linked section and size of entry of each part.
type Description = (&'static str, u32, u32, usize, Option<Part>, usize);

const SYMBOL_BYTES: usize = size_of::<Sym64<LE>>();
const DESCRIPTIONS: [Description; 10] = [
    (".note", SHT_NOTE, SHF_ALLOC, 4, None, 0),
    (".dynsym", SHT_DYNSYM, SHF_ALLOC, 8, Some(DynamicNames), SYMBOL_BYTES),
    (".hash", SHT_HASH, SHF_ALLOC, 4, Some(DynamicSymbols), 4),
    (".dynstr", SHT_STRTAB, SHF_ALLOC, 1, None, 0),
    (".rodata", SHT_PROGBITS, SHF_ALLOC, 64, None, 0),
    (".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, 256, None, 0),
    (".dynamic", SHT_DYNAMIC, SHF_ALLOC | SHF_WRITE, 8, Some(DynamicNames), 16),
    (".symtab", SHT_SYMTAB, 0, 8, Some(Names), SYMBOL_BYTES),
    (".strtab", SHT_STRTAB, 0, 1, None, 0),
    (".shstrtab", SHT_STRTAB, 0, 1, None, 0),
];

/// The type, flags, and first and last part of each segment. The first also holds the headers.
const SEGMENTS: [(u32, u32, Part, Part); 5] = [
    (PT_LOAD, PF_R, Note, Data),
    (PT_LOAD, PF_R | PF_X, Text, Text),
    (PT_LOAD, PF_R | PF_W, Dynamic, Dynamic),
    (PT_DYNAMIC, PF_R | PF_W, Dynamic, Dynamic),
    (PT_NOTE, PF_R, Note, Note),
];

const HEADER_BYTES: usize = size_of::<FileHeader64<LE>>();
const DYNAMIC_TAGS: [u32; 6] = [DT_SYMTAB, DT_SYMENT, DT_STRTAB, DT_STRSZ, DT_HASH, DT_NULL];

#[derive(Default)]
struct Linker {
    /// These two are indexed by [`Part`].
    contents: [Vec<u8>; 11],
    offsets: [usize; 11],
    /// Where in which part each loaded section of the input lies.
    places: Vec<(SectionIndex, Part, usize)>,
}

fn unlinkable(what: impl std::fmt::Display) -> Error {
    Error::Llvm(format!("its object for AMD cannot be linked: {what}"))
}

pub(super) fn link(object: &[u8]) -> Result<Vec<u8>, Error> {
    let input = ElfFile64::<LE>::parse(object).map_err(unlinkable)?;
    let mut linker = Linker::default();
    linker.gather(&input)?;
    // The tables have their sizes whatever the addresses, so they are written before and after.
    linker.write_tables(&input)?;
    linker.lay_out();
    linker.write_tables(&input)?;
    linker.relocate(&input)?;
    Ok(linker.finish(*input.elf_header()))
}

impl Linker {
    fn gather(&mut self, input: &ElfFile64<LE>) -> Result<(), Error> {
        for section in input.sections() {
            let part = match section.kind() {
                SectionKind::Note => Note,
                SectionKind::ReadOnlyData | SectionKind::ReadOnlyString => Data,
                SectionKind::Text => Text,
                _ => continue,
            };
            let contents = &mut self.contents[part as usize];
            contents.resize(contents.len().next_multiple_of(section.align().max(1) as usize), 0);
            self.places.push((section.index(), part, contents.len()));
            contents.extend(section.data().map_err(unlinkable)?);
        }
        let names = DESCRIPTIONS.iter().flat_map(|(name, ..)| name.bytes().chain([0]));
        self.contents[SectionNames as usize] = [0].into_iter().chain(names).collect();
        Ok(())
    }

    fn lay_out(&mut self) {
        let mut end = HEADER_BYTES + SEGMENTS.len() * size_of::<ProgramHeader64<LE>>();
        for (index, (_, _, _, alignment, ..)) in (1..).zip(DESCRIPTIONS) {
            self.offsets[index] = end.next_multiple_of(alignment);
            end = self.offsets[index] + self.contents[index].len();
        }
    }

    /// Each segment starts a page further on in memory than in the file, so that none shares one.
    fn address(&self, index: usize) -> usize {
        match index.saturating_sub(Data as usize) {
            segment @ ..3 => self.offsets[index] + segment * PAGE,
            _ => 0,
        }
    }

    /// The part that holds a symbol, and its address.
    fn locate<'a>(&self, symbol: &impl ObjectSymbol<'a>) -> Result<(Part, u64), Error> {
        let found = self.places.iter().find(|place| Some(place.0) == symbol.section_index());
        let &(_, part, start) = found
            .ok_or_else(|| unlinkable(format!("it needs {}", symbol.name().unwrap_or("?"))))?;
        Ok((part, (self.address(part as usize) + start) as u64 + symbol.address()))
    }

    fn write_tables(&mut self, input: &ElfFile64<LE>) -> Result<(), Error> {
        let (mut symbols, mut names) = (vec![Sym64::<LE>::default()], vec![0]);
        for symbol in input.symbols().filter(ObjectSymbol::is_global) {
            let (part, address) = self.locate(&symbol)?;
            symbols.push(Sym64 {
                st_name: U32::new(LE, names.len() as u32),
                st_shndx: U16::new(LE, part as u16),
                st_value: U64::new(LE, address),
                ..*symbol.elf_symbol()
            });
            names.extend(symbol.name_bytes().map_err(unlinkable)?.iter().chain(&[0]));
        }
        // One bucket, whose chain runs from the last symbol to the first.
        let count = symbols.len() as u32;
        let hash = [1, count, count - 1].into_iter().chain((0..count).map(|i| i.saturating_sub(1)));
        let [at_symbols, at_names, at_hash] =
            [DynamicSymbols, DynamicNames, Hash].map(|part| self.address(part as usize));
        let values = [at_symbols, SYMBOL_BYTES, at_names, names.len(), at_hash, 0];
        let dynamic =
            DYNAMIC_TAGS.into_iter().zip(values).flat_map(|(tag, x)| [tag.into(), x as u64]);
        self.contents[Hash as usize] = hash.flat_map(u32::to_le_bytes).collect();
        self.contents[Dynamic as usize] = dynamic.flat_map(u64::to_le_bytes).collect();
        for [table, strings] in [[DynamicSymbols, DynamicNames], [Symbols, Names]] {
            self.contents[table as usize] = bytes_of_slice(&symbols).to_vec();
            self.contents[strings as usize] = names.clone();
        }
        Ok(())
    }

    fn relocate(&mut self, input: &ElfFile64<LE>) -> Result<(), Error> {
        for &(index, part, start) in &self.places {
            for (at, relocation) in input.section_by_index(index).map_err(unlinkable)?.relocations()
            {
                let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err(unlinkable("a relocation has no symbol"));
                };
                let (_, target) =
                    self.locate(&input.symbol_by_index(symbol).map_err(unlinkable)?)?;
                let at = start + at as usize;
                let from = (self.address(part as usize) + at) as i64;
                let distance = (target as i64 + relocation.addend() - from).to_le_bytes();
                let bytes = match r_type {
                    R_AMDGPU_REL64 => &distance[..],
                    R_AMDGPU_REL32_LO => &distance[..4],
                    R_AMDGPU_REL32_HI => &distance[4..],
                    _ => return Err(unlinkable(format!("it has a relocation of type {r_type}"))),
                };
                self.contents[part as usize][at..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn segment(&self, number: usize) -> ProgramHeader64<LE> {
        let (kind, flags, first, last) = SEGMENTS[number];
        let (first, last) = (first as usize, last as usize);
        let [offset, address] =
            if number == 0 { [0, 0] } else { [self.offsets[first], self.address(first)] };
        let bytes = long(self.offsets[last] + self.contents[last].len() - offset);
        ProgramHeader64 {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, flags),
            p_offset: long(offset),
            p_vaddr: long(address),
            p_paddr: long(address),
            p_filesz: bytes,
            p_memsz: bytes,
            p_align: long(if kind == PT_LOAD { PAGE } else { DESCRIPTIONS[first - 1].3 }),
        }
    }

    fn section(&self, index: usize) -> SectionHeader64<LE> {
        let (_, kind, flags, alignment, link, entry_bytes) = DESCRIPTIONS[index - 1];
        let earlier = DESCRIPTIONS[..index - 1].iter().map(|(name, ..)| name.len() as u32 + 1);
        SectionHeader64 {
            sh_name: U32::new(LE, 1 + earlier.sum::<u32>()),
            sh_type: U32::new(LE, kind),
            sh_flags: long(flags as usize),
            sh_addr: long(self.address(index)),
            sh_offset: long(self.offsets[index]),
            sh_size: long(self.contents[index].len()),
            sh_link: U32::new(LE, link.map_or(0, |part| part as u32)),
            // The first symbol that is not local.
            sh_info: U32::new(LE, matches!(kind, SHT_SYMTAB | SHT_DYNSYM).into()),
            sh_addralign: long(alignment),
            sh_entsize: long(entry_bytes),
        }
    }

    /// `header` is the input's, which names the processor and the version of the code object.
    fn finish(&self, mut header: FileHeader64<LE>) -> Vec<u8> {
        let mut file = vec![0; HEADER_BYTES];
        (0..SEGMENTS.len()).for_each(|number| file.extend(bytes_of(&self.segment(number))));
        for (contents, &offset) in self.contents.iter().zip(&self.offsets).skip(1) {
            file.resize(offset, 0);
            file.extend(contents);
        }
        let table = file.len().next_multiple_of(8);
        file.resize(table + size_of::<SectionHeader64<LE>>(), 0);
        (1..self.contents.len()).for_each(|index| file.extend(bytes_of(&self.section(index))));
        header.e_type.set(LE, ET_DYN);
        header.e_phoff = long(HEADER_BYTES);
        header.e_phentsize.set(LE, size_of::<ProgramHeader64<LE>>() as u16);
        header.e_phnum.set(LE, SEGMENTS.len() as u16);
        header.e_shoff = long(table);
        header.e_shnum.set(LE, self.contents.len() as u16);
        header.e_shstrndx.set(LE, SectionNames as u16);
        file[..HEADER_BYTES].copy_from_slice(bytes_of(&header));
        file
    }
}

fn long(number: usize) -> U64<LE> {
    U64::new(LE, number as u64)
}
