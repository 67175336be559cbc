//! Reads MLIR bytecode in the builtin, VHLO and Shardy dialects.
//!
//! Operations and types are decoded at once; attributes and locations only when asked for. It
//! knows how they are encoded, and not what any operation means.

mod attribute;
mod cursor;
mod operation;
mod properties;
mod sharding;
mod types;

use std::cell::OnceCell;

use ferrule_graph::Literal;
use smallvec::SmallVec;

pub(crate) use attribute::{Attribute, Attributes, Decoded};
use cursor::Cursor;
pub(crate) use operation::{Operation, Region, ValueId};
pub(crate) use sharding::{AxisReference, MeshAttribute, MeshReference, ShardingAttribute};
pub(crate) use types::Type;

use crate::error::{Result, ensure, unsupported};

/// How deeply regions and calls together may nest, and likewise tuples and dictionaries.
pub(crate) const MAX_NESTING: usize = 256;

/// The version of the bytecode format that introduced each feature.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const NEWEST: u64 = 6;
}

mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPERATIONS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

pub(crate) struct Module<'m> {
    strings: Vec<&'m [u8]>,
    names: Vec<OperationName<'m>>,
    attributes: Vec<Entry<'m>>,
    types: Vec<Type>,
    properties: Vec<Cursor<'m>>,
    /// The index in `types` of each value's type.
    value_types: Vec<usize>,
    /// Each tensor attribute's elements once decoded, so that all its uses share one copy.
    literals: Vec<OnceCell<Literal>>,
    /// The `builtin.module` operation.
    pub root: Operation,
}

pub(crate) struct OperationName<'m> {
    pub dialect: &'m str,
    /// Such as `gather_v2`.
    pub versioned: &'m str,
    /// Such as `gather`.
    pub base: &'m str,
    properties: &'static [&'static str],
}

/// An attribute or a type, still encoded.
#[derive(Clone, Copy)]
struct Entry<'m> {
    encoding: Encoding,
    data: Cursor<'m>,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Builtin,
    Vhlo,
    Sdy,
    /// Assembly text, or another dialect's own encoding.
    Opaque,
}

impl<'m> Module<'m> {
    pub fn read(file: &'m [u8]) -> Result<Self> {
        const MAGIC: &[u8] = b"ML\xefR";
        ensure!(
            file.starts_with(MAGIC) || MAGIC.starts_with(file),
            "the program is not MLIR bytecode: it starts with \"{}\"",
            file[..file.len().min(16)].escape_ascii()
        );
        let mut cursor = Cursor::new(file);
        cursor.bytes(MAGIC.len())?;
        let version = cursor.varint()?;
        if version > since::NEWEST {
            return Err(unsupported!("MLIR bytecode version {version} is not supported"));
        }
        let _producer = cursor.null_terminated()?;
        let sections = cursor.sections()?;

        let strings = read_strings(sections(section::STRINGS)?)?;
        let (dialects, names) = read_dialects(sections(section::DIALECTS)?, &strings, version)?;
        let (attributes, types) =
            read_entries(sections(section::ENTRY_SIZES)?, sections(section::ENTRIES)?, &dialects)?;
        let types = types::decode_all(&types)?;
        let properties = match version {
            since::PROPERTIES.. => sections(section::PROPERTIES)?
                .list(|cursor| cursor.index().and_then(|size| cursor.take(size)))?,
            _ => Vec::new(),
        };
        let literals = vec![OnceCell::new(); attributes.len()];
        let (root, value_types) = (Operation::default(), Vec::new());
        let mut module =
            Self { strings, names, attributes, types, properties, value_types, literals, root };
        module.read_operations(sections(section::OPERATIONS)?, version)?;
        Ok(module)
    }

    pub fn name(&self, operation: &Operation) -> &OperationName<'m> {
        &self.names[operation.name]
    }

    pub fn value_count(&self) -> usize {
        self.value_types.len()
    }

    pub fn type_of(&self, value: ValueId) -> &Type {
        &self.types[self.value_types[value]]
    }
}

/// The sizes come last string first, and each counts a terminating zero.
fn read_strings(mut cursor: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let sizes: Vec<usize> = cursor.list(Cursor::index)?;
    sizes.iter().rev().map(|&size| Ok(&cursor.bytes(size)?[..size.saturating_sub(1)])).collect()
}

fn read_dialects<'m>(
    mut cursor: Cursor<'m>,
    strings: &[&'m [u8]],
    version: u64,
) -> Result<(Vec<&'m str>, Vec<OperationName<'m>>)> {
    let name = |cursor: &mut Cursor, has_flag| {
        let (index, flag) = cursor.flagged_if(has_flag)?;
        let name = str::from_utf8(cursor.look_up(strings, index, "string")?);
        Ok((name.map_err(|_| cursor.error("a name is not UTF-8"))?, flag))
    };
    let dialects: Vec<&str> = cursor.list(|cursor| {
        let (dialect, has_version) = name(cursor, version >= since::DIALECT_VERSIONS)?;
        if has_version {
            cursor.section()?;
        }
        Ok(dialect)
    })?;
    if version >= since::OPTIONAL_LOCATIONS {
        let _name_count = cursor.varint()?;
    }
    let mut names = Vec::new();
    while !cursor.is_empty() {
        let index = cursor.index()?;
        let dialect = *cursor.look_up(&dialects, index, "dialect")?;
        for _ in 0..cursor.varint()? {
            let (versioned, _is_registered) = name(&mut cursor, version >= since::PROPERTIES)?;
            let split = versioned.rsplit_once("_v").filter(|_| dialect == "vhlo");
            let base = split.map_or(versioned, |(base, _)| base);
            let properties = properties::names(dialect, versioned);
            names.push(OperationName { dialect, versioned, base, properties });
        }
    }
    Ok((dialects, names))
}

/// Splits the attributes' and the types' data.
fn read_entries<'m>(
    mut sizes: Cursor<'m>,
    mut data: Cursor<'m>,
    dialects: &[&str],
) -> Result<(Vec<Entry<'m>>, Vec<Entry<'m>>)> {
    let (attribute_count, type_count) = (sizes.index()?, sizes.index()?);
    let mut entries = Vec::new();
    while !sizes.is_empty() {
        let index = sizes.index()?;
        let own_encoding = match *sizes.look_up(dialects, index, "dialect")? {
            "builtin" => Encoding::Builtin,
            "vhlo" => Encoding::Vhlo,
            "sdy" => Encoding::Sdy,
            _ => Encoding::Opaque,
        };
        for _ in 0..sizes.varint()? {
            let (size, is_encoded) = sizes.flagged()?;
            let encoding = if is_encoded { own_encoding } else { Encoding::Opaque };
            entries.push(Entry { encoding, data: data.take(size)? });
        }
    }
    if attribute_count.checked_add(type_count) != Some(entries.len()) {
        return Err(sizes.error("the attributes and types are miscounted"));
    }
    let types = entries.split_off(attribute_count);
    Ok((entries, types))
}

type Indices = SmallVec<[usize; 3]>;
