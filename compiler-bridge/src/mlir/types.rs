//! Builtin and VHLO types.

use ferrule_graph::{ElementType, TensorType};
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Cursor, Encoding, Entry, MAX_NESTING, Module};
use crate::error::{Result, unsupported};
use crate::lower::checked_shape;

/// The most tensors and inner tuples that one tuple may hold.
const MAX_TUPLE_SIZE: usize = 1 << 20;

pub(crate) enum Type {
    Element(ElementType),
    /// A tensor or a buffer with a static shape, or a token.
    Tensor(TensorType),
    /// A tuple or a future, with the indices of its members.
    Tuple(Vec<usize>),
    /// A type that no value in a graph can have, in words.
    Other(String),
}

pub(super) fn decode_all(entries: &[Entry]) -> Result<Vec<Type>> {
    entries.iter().map(|&entry| decode(entry, entries)).collect()
}

fn decode(entry: Entry, entries: &[Entry]) -> Result<Type> {
    use Encoding::{Builtin, Opaque, Vhlo};
    if let Some(element) = element(entry, entries)? {
        return Ok(Type::Element(element));
    }
    let Entry { encoding, mut data } = entry;
    let code = if encoding == Opaque { 0 } else { data.varint()? };
    Ok(match (encoding, code) {
        (Vhlo, 20 | 41) | (Builtin, 13) => tensor(data, entries)?,
        (Vhlo, 21) | (Builtin, 14) => {
            let _bounds = data.varint()?;
            tensor(data, entries)?
        }
        (Vhlo, 22) => Type::Tensor(TensorType::scalar(ElementType::Token)),
        (Vhlo, 23 | 42) | (Builtin, 15) => Type::Tuple(data.list(|data| {
            let index = data.index()?;
            data.look_up(entries, index, "type").map(|_| index)
        })?),
        (Vhlo, 25) | (Builtin, 18) => Type::Other("an unranked tensor".into()),
        _ => Type::Other(describe_unknown(entry)?),
    })
}

fn tensor(mut data: Cursor, entries: &[Entry]) -> Result<Type> {
    let extents: SmallVec<[i64; 4]> = data.list(Cursor::signed)?;
    let index = data.index()?;
    let entry = *data.look_up(entries, index, "type")?;
    let Some(element) = element(entry, entries)? else {
        return Ok(Type::Other(format!("a tensor of {}", describe_unknown(entry)?)));
    };
    if let Ok(shape) = checked_shape(extents.iter().map(|&extent| extent.into())) {
        return Ok(Type::Tensor(TensorType { element, shape }));
    }
    let shape = extents.iter().map(|&n| if n < 0 { "?".into() } else { n.to_string() }).join(",");
    let fault = if shape.contains('?') { "dynamic" } else { "too large" };
    Ok(Type::Other(format!("{element}[{shape}] ({fault})")))
}

fn describe_unknown(Entry { encoding, mut data }: Entry) -> Result<String> {
    if matches!(encoding, Encoding::Sdy | Encoding::Opaque) {
        return Ok("another dialect's type".into());
    }
    Ok(match (encoding, data.varint()?) {
        (Encoding::Vhlo, 24 | 30) => "quantised integers".into(),
        (Encoding::Vhlo, code) => format!("VHLO's type {code}"),
        (_, code) => format!("MLIR's builtin type {code}"),
    })
}

fn element(entry: Entry, entries: &[Entry]) -> Result<Option<ElementType>> {
    let Entry { encoding, mut data } = entry;
    if encoding == Encoding::Opaque {
        return Ok(None);
    }
    let ((Encoding::Vhlo, 1) | (Encoding::Builtin, 9)) = (encoding, data.varint()?) else {
        return real_element(entry);
    };
    let component = data.index()?;
    Ok(match real_element(*data.look_up(entries, component, "type")?)? {
        Some(ElementType::F32) => Some(ElementType::C64),
        Some(ElementType::F64) => Some(ElementType::C128),
        _ => None,
    })
}

fn real_element(Entry { encoding, mut data }: Entry) -> Result<Option<ElementType>> {
    use ElementType::*;
    #[rustfmt::skip]
    const VHLO: &[(u64, ElementType)] = &[
        (0, Bool), (2, Bf16), (3, F16), (4, F32), (5, F64), (6, F8E4M3Fn), (7, F8E5M2), (9, I64),
        (10, I4), (11, I8), (12, I16), (13, I32), (14, I64), (15, U4), (16, U8), (17, U16),
        (18, U32), (19, U64), (27, F8E4M3Fnuz), (28, F8E5M2Fnuz), (29, F8E4M3B11Fnuz), (31, I2),
        (32, U2), (35, F8E4M3), (36, F8E3M4), (37, F4E2M1Fn), (38, F6E2M3Fn), (39, F6E3M2Fn),
        (40, F8E8M0Fnu),
    ];
    const BUILTIN: &[(u64, ElementType)] = &[(1, I64), (3, Bf16), (4, F16), (5, F32), (6, F64)];
    let table = match encoding {
        Encoding::Vhlo => VHLO,
        Encoding::Builtin => BUILTIN,
        Encoding::Sdy | Encoding::Opaque => return Ok(None),
    };
    let code = data.varint()?;
    if (encoding, code) == (Encoding::Builtin, 0) {
        let width_and_sign = data.index()?;
        let integers = match width_and_sign & 3 {
            2 => [U1, U2, U4, U8, U16, U32, U64],
            _ => [Bool, I2, I4, I8, I16, I32, I64],
        };
        return Ok(integers.into_iter().find(|integer| integer.bits() == width_and_sign >> 2));
    }
    Ok(table.iter().find(|row| row.0 == code).map(|row| row.1))
}

impl Module<'_> {
    pub fn members(&self, ty: &Type) -> impl Iterator<Item = &Type> {
        let members = if let Type::Tuple(members) = ty { &members[..] } else { &[] };
        members.iter().map(|&index| &self.types[index])
    }

    /// The tensors of each type in turn, with tuples flattened.
    pub fn leaves<'t>(&self, types: impl IntoIterator<Item = &'t Type>) -> Result<Vec<TensorType>> {
        let (mut leaves, mut budget) = (Vec::new(), MAX_TUPLE_SIZE);
        types.into_iter().try_for_each(|ty| self.flatten(ty, &mut leaves, 0, &mut budget))?;
        Ok(leaves)
    }

    /// How many tensors a value of this type flattens to.
    pub fn leaf_count(&self, ty: &Type) -> Result<usize> {
        Ok(if let Type::Tuple(_) = ty { self.leaves([ty])?.len() } else { 1 })
    }

    fn flatten(
        &self,
        ty: &Type,
        leaves: &mut Vec<TensorType>,
        depth: usize,
        budget: &mut usize,
    ) -> Result<()> {
        match ty {
            Type::Tensor(tensor) => leaves.push(tensor.clone()),
            Type::Tuple(members) if depth == MAX_NESTING || members.len() > *budget => {
                return Err(unsupported!(
                    "a tuple nests more than {MAX_NESTING} deep or has more than {MAX_TUPLE_SIZE} \
                     members"
                ));
            }
            Type::Tuple(members) => {
                *budget -= members.len();
                for member in self.members(ty) {
                    self.flatten(member, leaves, depth + 1, budget)?;
                }
            }
            other => return Err(unsupported!("a value is {other}, which is not supported")),
        }
        Ok(())
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Element(element) => write!(f, "a bare {element}"),
            Self::Tensor(tensor) => write!(f, "{tensor}"),
            Self::Tuple(members) => write!(f, "a tuple of {}", members.len()),
            Self::Other(description) => f.write_str(description),
        }
    }
}
