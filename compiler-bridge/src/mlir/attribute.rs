//! Builtin and VHLO attributes and locations, decoded one level at a time.

use std::borrow::Cow;

use ferrule_graph::{Dims, ElementType, Literal, Origin, TensorType};
use smallvec::SmallVec;

use super::{Cursor, Encoding, Entry, Module, Operation, Type};
use crate::Error;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::{MAX_RANK, integers_of};

#[derive(Clone, Copy)]
pub(crate) struct Attribute<'m> {
    pub(super) module: &'m Module<'m>,
    pub(super) index: usize,
    /// What errors call it.
    pub(super) name: &'m str,
}

pub(crate) enum Decoded<'m> {
    Array(Vec<Attribute<'m>>),
    Dictionary(Attributes<'m>),
    String(&'m [u8]),
    /// A boolean, an integer or a float, as bits.
    Scalar(ElementType, u64),
    /// The number of a case.
    Enum(u64),
    /// The literal holds either every element or the one that they all equal.
    Tensor(&'m TensorType, Literal),
    /// A result that shares an operand's memory. The paths lead into tuples.
    Alias {
        result_path: Dims,
        operand: usize,
        operand_path: Dims,
    },
    Other,
}

/// An operation's attributes, or a dictionary.
#[derive(Default)]
pub(crate) struct Attributes<'m>(SmallVec<[Attribute<'m>; 4]>);

impl<'m> Attributes<'m> {
    pub fn find(&self, name: &str) -> Option<Attribute<'m>> {
        self.iter().find(|attribute| attribute.name == name)
    }

    pub fn get(&self, name: &str) -> Result<Attribute<'m>> {
        self.find(name).ok_or_else(|| invalid!("the attribute {name} is missing"))
    }

    pub fn iter(&self) -> impl Iterator<Item = Attribute<'m>> {
        self.0.iter().copied()
    }
}

impl<'m> Module<'m> {
    /// An operation's own attributes, then those that its client added.
    pub fn attributes(&'m self, operation: &Operation) -> Result<Attributes<'m>> {
        let mut attributes = Attributes::default();
        let name = self.name(operation);
        if let Some(mut data) = operation.properties.map(|index| self.properties[index]) {
            for &name in name.properties {
                attributes.0.push(Attribute { module: self, index: data.index()?, name });
            }
            if name.dialect == "vhlo" && !data.is_empty() {
                return Err(unsupported!("this version of the operation is not supported"));
            }
            if (name.dialect, name.base) == ("builtin", "module")
                && let (index, true) = data.flagged()?
            {
                attributes.0.push(Attribute { module: self, index, name: "sym_name" });
            }
        }
        if let Some(index) = operation.dictionary {
            let dictionary = Attribute { module: self, index, name: "dictionary" };
            attributes.0.extend(dictionary.dictionary()?.0);
        }
        Ok(attributes)
    }

    /// The name in an operation's location. JAX may wrap it in one that ends with a colon.
    pub fn origin(&'m self, operation: &Operation) -> Option<Origin> {
        let named = |index| {
            let location = Attribute { module: self, index, name: "location" };
            let ((Encoding::Builtin, 14), mut data) = location.open().ok()? else { return None };
            Some((location.child(&mut data).ok()?.text().ok()?, data.index().ok()?))
        };
        let (name, inner) = named(operation.location)?;
        Some(Origin::new(&if name.ends_with(':') { named(inner)?.0 } else { name }))
    }

    /// The innermost `file:line` that an operation came from, if its location has one.
    pub fn source_line(&'m self, operation: &Operation) -> Option<String> {
        // Locations can form a cycle in a corrupt file.
        const MAX_STEPS: usize = 1000;
        let mut pending = vec![operation.location];
        for _ in 0..MAX_STEPS {
            let Entry { encoding, mut data } = *self.attributes.get(pending.pop()?)?;
            let code = data.varint().ok().filter(|_| encoding == Encoding::Builtin)?;
            let fields: Vec<_> = std::iter::from_fn(|| data.index().ok()).take(8).collect();
            match (code, &fields[..]) {
                (11, &[index, line, _]) | (22, &[index, _, line, ..]) => {
                    let file = Attribute { module: self, index, name: "file" }.text().ok()?;
                    return Some(format!("{file}:{line}"));
                }
                (10, &[callee, caller]) => pending.extend([caller, callee]),
                (12 | 13, [count, fused @ ..]) => pending.extend(fused.iter().take(*count).rev()),
                (14, &[_name, named]) => pending.push(named),
                _ => {}
            }
        }
        None
    }
}

impl<'m> Attribute<'m> {
    pub fn name(self) -> &'m str {
        self.name
    }

    /// The encoding with the code of the attribute's kind, and the data after that code.
    pub(super) fn open(self) -> Result<((Encoding, u64), Cursor<'m>)> {
        let missing = || invalid!("{} is attribute {}, which is missing", self.name, self.index);
        let entry = self.module.attributes.get(self.index).ok_or_else(missing)?;
        let Entry { encoding, mut data } = *entry;
        let code = if encoding == Encoding::Opaque { 0 } else { data.varint()? };
        Ok(((encoding, code), data))
    }

    pub(super) fn child(self, data: &mut Cursor) -> Result<Self> {
        Ok(Self { index: data.index()?, ..self })
    }

    fn read_type(self, data: &mut Cursor) -> Result<&'m Type> {
        let index = data.index()?;
        data.look_up(&self.module.types, index, "type")
    }

    pub(super) fn is_not(self, expected: &str) -> Error {
        invalid!("the attribute {} is not {expected}", self.name)
    }

    pub fn decode(self) -> Result<Decoded<'m>> {
        use Encoding::{Builtin, Vhlo};
        let (kind, mut data) = self.open()?;
        Ok(match kind {
            (Vhlo, 1) | (Builtin, 0) => Decoded::Array(data.list(|data| self.child(data))?),
            (Vhlo, 6) | (Builtin, 1) => Decoded::Dictionary(Attributes(data.list(|data| {
                let name = str::from_utf8(self.child(data)?.string()?);
                let name = name.map_err(|_| data.error("a name is not UTF-8"))?;
                Ok(Self { name, ..self.child(data)? })
            })?)),
            (Vhlo, 14) | (Builtin, 2 | 3) => Decoded::String(self.string()?),
            (Vhlo, 2) => Decoded::Scalar(ElementType::Bool, (data.varint()? != 0).into()),
            (Vhlo | Builtin, 8 | 9) => match *self.read_type(&mut data)? {
                Type::Element(ty) if ty.is_complex() => Decoded::Other,
                Type::Element(ty) if ty.bits() <= 8 => Decoded::Scalar(ty, data.byte()?.into()),
                Type::Element(ty) => Decoded::Scalar(ty, data.signed()? as u64),
                _ => Decoded::Other,
            },
            (Vhlo, 3..=5 | 7 | 11..=13 | 16) => Decoded::Enum(data.varint()?),
            (Vhlo, 15) | (Builtin, 18) => match self.read_type(&mut data)? {
                Type::Tensor(ty) => {
                    let shared = &self.module.literals[self.index];
                    let literal =
                        shared.get().cloned().map_or_else(|| elements(ty, data.blob()?), Ok)?;
                    Decoded::Tensor(ty, shared.get_or_init(|| literal).clone())
                }
                _ => Decoded::Other,
            },
            (Vhlo, 10) => {
                let index = |data: &mut Cursor| data.signed().map(|index| index as usize);
                let (result_path, operand) = (data.list(index)?, index(&mut data)?);
                Decoded::Alias { result_path, operand, operand_path: data.list(index)? }
            }
            _ => Decoded::Other,
        })
    }

    pub fn string(self) -> Result<&'m [u8]> {
        let ((Encoding::Vhlo, 14) | (Encoding::Builtin, 2 | 3), mut data) = self.open()? else {
            return Err(self.is_not("a string"));
        };
        let index = data.index()?;
        data.look_up(&self.module.strings, index, "string").copied()
    }

    pub fn text(self) -> Result<Cow<'m, str>> {
        self.string().map(String::from_utf8_lossy)
    }

    pub fn array(self) -> Result<Vec<Self>> {
        let Decoded::Array(items) = self.decode()? else { return Err(self.is_not("an array")) };
        Ok(items)
    }

    pub fn dictionary(self) -> Result<Attributes<'m>> {
        match self.decode()? {
            Decoded::Dictionary(entries) => Ok(entries),
            _ => Err(self.is_not("a dictionary")),
        }
    }

    /// The entry of `cases` that an enumeration's number picks.
    pub fn case<T: Copy>(self, cases: &[T]) -> Result<T> {
        match self.decode()? {
            Decoded::Enum(number) if number < cases.len() as u64 => Ok(cases[number as usize]),
            _ => Err(self.is_not("one of its known cases")),
        }
    }

    /// An integer, or a boolean as 0 or 1.
    pub fn integer(self) -> Result<i64> {
        let integers = match self.decode()? {
            Decoded::Scalar(ty, bits) => integers_of(ty, &Literal::from_bits(ty, bits.into()), 1),
            _ => None,
        };
        integers.map(|integers| integers[0]).ok_or_else(|| self.is_not("an integer"))
    }

    pub fn boolean(self) -> Result<bool> {
        Ok(self.integer()? != 0)
    }

    /// An integer that is not negative.
    pub fn size(self) -> Result<usize> {
        self.integer()?.try_into().map_err(|_| self.is_not("zero or more"))
    }

    pub fn float(self) -> Result<f64> {
        match self.decode()? {
            Decoded::Scalar(ElementType::F32, bits) => Ok(f32::from_bits(bits as u32).into()),
            Decoded::Scalar(ElementType::F64, bits) => Ok(f64::from_bits(bits)),
            _ => Err(self.is_not("an f32 or an f64")),
        }
    }

    /// The type, and either every element or the one that they all equal.
    pub fn tensor(self) -> Result<(&'m TensorType, Literal)> {
        match self.decode()? {
            Decoded::Tensor(ty, literal) => Ok((ty, literal)),
            _ => Err(self.is_not("a tensor")),
        }
    }

    /// The elements of a tensor that has one or two integers or booleans for each of some axes.
    pub fn integers(self) -> Result<Vec<i64>> {
        self.integers_up_to(2 * MAX_RANK)
    }

    pub(super) fn integers_up_to(self, most: usize) -> Result<Vec<i64>> {
        let (ty, literal) = self.tensor()?;
        let count = Some(ty.element_count()).filter(|&count| count <= most);
        let integers = count.and_then(|count| integers_of(ty.element, &literal, count));
        integers.ok_or_else(|| self.is_not("a short list of integers"))
    }

    /// [`Self::integers`], none of them negative.
    pub fn dims(self) -> Result<Dims> {
        let size = |n: i64| n.try_into().map_err(|_| self.is_not("free of negative numbers"));
        self.integers()?.into_iter().map(size).collect()
    }
}

/// Unpacks booleans, and clears the unused bits of the other types that are narrower than a byte.
fn elements(ty: &TensorType, data: &[u8]) -> Result<Literal> {
    let (element, count) = (ty.element, ty.element_count());
    if element == ElementType::Bool {
        // Some writers give each boolean a byte.
        if data.len() == count || data == [0xff] || data == [0] {
            return Ok(Literal(data.iter().map(|&byte| u8::from(byte != 0)).collect()));
        } else if data.len() == count.div_ceil(8) {
            return Ok(Literal((0..count).map(|i| data[i / 8] >> (i % 8) & 1).collect()));
        }
    }
    let fits = data.len() == ty.bytes() || data.len() == element.bytes();
    ensure!(fits, "a constant of type {ty} has {} bytes", data.len());
    Ok(Literal(match element.bits() {
        bits @ ..8 => data.iter().map(|byte| byte & ((1 << bits) - 1)).collect(),
        _ => data.into(),
    }))
}
