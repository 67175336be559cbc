//! `LiteralProto`: the elements of constants.

use ferrule_graph::{Builder, ElementType, Literal, TensorType, Value};
use prost::bytes::{Buf, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint};

use super::proto::{Shape, decode, messages};
use super::shape::literal_field;
use crate::error::{Result, ensure, invalid};
use crate::import::layout;
use crate::lower::shape;

messages! {
    Header {
        1 => shape: Shape as (message, required),
        10 => members: Vec<Bytes> as (bytes = "bytes", repeated),
    }
}

/// A constant for each tensor in a literal of the expected shape.
pub(super) fn constants(b: &mut Builder, literal: &Bytes, expected: &Shape) -> Result<Vec<Value>> {
    let Header { shape, members } = decode(literal)?;
    if expected.is_tuple() {
        ensure!(members.len() == expected.members.len(), "the literal is not such a tuple");
        let members = members.iter().zip(&expected.members);
        let values = members.map(|(member, expected)| constants(b, member, expected));
        return Ok(values.collect::<Result<Vec<_>>>()?.concat());
    }
    let (ty, order) = (shape.tensor()?, shape.order()?);
    let stored = layout::stored(&ty, order.as_ref());
    let value = shape::constant(b, &stored, elements(literal.clone(), &ty)?);
    Ok(vec![order.map_or(value, |axes| b.broadcast(value, &axes, &ty.shape))])
}

/// Each type has a field of its own, where a packed list of floats is as it lies in memory.
fn elements(mut literal: Bytes, ty: &TensorType) -> Result<Literal> {
    use ElementType::*;
    let malformed = |error| invalid!("the literal is malformed: {error}");
    let (element, mut data) = (ty.element, Vec::new());
    while literal.has_remaining() {
        let (field, wire_type) = decode_key(&mut literal).map_err(malformed)?;
        ensure!(wire_type == WireType::LengthDelimited, "the literal's elements are not packed");
        let length = decode_varint(&mut literal).map_err(malformed)? as usize;
        ensure!(length <= literal.len(), "the literal is truncated");
        let mut part = literal.split_to(length);
        if field != literal_field(element) {
            continue;
        }
        match element {
            I32 | I64 | U32 | U64 => {
                while part.has_remaining() {
                    let integer = decode_varint(&mut part).map_err(malformed)?;
                    data.extend_from_slice(&integer.to_le_bytes()[..element.bytes()]);
                }
            }
            _ if element.bits() < 8 => {
                data.extend(part.iter().map(|byte| byte & ((1 << element.bits()) - 1)));
            }
            _ => data.extend_from_slice(&part),
        }
    }
    ensure!(data.len() == ty.bytes(), "a constant of type {ty} has {} bytes", data.len());
    Ok(Literal(data.into()))
}
