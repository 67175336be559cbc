//! Operations on each element by itself.

use ferrule_graph::{Builder, Comparison, ElementType, Elementwise, Value};

use crate::Error;
use crate::error::{Result, ensure};

/// Also takes the arithmetic on booleans and the parts of real numbers that the graph IR leaves out.
pub(crate) fn apply(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Result<Value> {
    use Elementwise::*;
    let op = match (op, operands) {
        (Add | Max, &[x, _]) if b.element(x) == ElementType::Bool => Or,
        (Mul | Min, &[x, _]) if b.element(x) == ElementType::Bool => And,
        (Real, &[x]) if b.element(x).is_float() => return Ok(x),
        (Imag, &[x]) if b.element(x).is_float() => return Ok(b.full_like(x, 0.0)),
        (Convert(to), &[x]) if b.element(x) == to => return Ok(x),
        _ => op,
    };
    op.check_operands(b, operands).map_err(Error::Invalid)?;
    Ok(b.elementwise(op, operands))
}

pub(crate) fn convert(b: &mut Builder, x: Value, to: ElementType) -> Result<Value> {
    apply(b, Elementwise::Convert(to), &[x])
}

/// Converts each value to the matching type.
pub(crate) fn convert_each(
    b: &mut Builder,
    values: &[Value],
    to: &[ElementType],
) -> Result<Vec<Value>> {
    ensure!(values.len() == to.len(), "{} values stand for {}", values.len(), to.len());
    values.iter().zip(to).map(|(&value, &to)| convert(b, value, to)).collect()
}

/// A scalar stands for a tensor of the shape of `like`.
fn stretch(b: &mut Builder, x: Value, like: Value) -> Value {
    let shape = b.dims(like);
    if b.shape(x).is_empty() && !shape.is_empty() { b.broadcast(x, &[], &shape) } else { x }
}

pub(crate) fn select(b: &mut Builder, [condition, x, y]: [Value; 3]) -> Result<Value> {
    let condition = stretch(b, condition, x);
    apply(b, Elementwise::Select, &[condition, x, y])
}

pub(crate) fn clamp(b: &mut Builder, [low, x, high]: [Value; 3]) -> Result<Value> {
    let (low, high) = (stretch(b, low, x), stretch(b, high, x));
    let raised = apply(b, Elementwise::Max, &[x, low])?;
    apply(b, Elementwise::Min, &[raised, high])
}

pub(crate) fn is_finite(b: &mut Builder, x: Value) -> Result<Value> {
    ensure!(b.element(x).is_float(), "the operand is not a float");
    // Most of the narrower floats have no infinity to compare with.
    let x = if b.element(x).bits() < 16 { b.convert(x, ElementType::F32) } else { x };
    let (magnitude, infinity) = (b.unary(Elementwise::Abs, x), b.full_like(x, f64::INFINITY));
    Ok(b.compare(Comparison::Lt, magnitude, infinity))
}

pub(crate) fn threefry(b: &mut Builder, words: [Value; 4]) -> Result<Vec<Value>> {
    (0..2).map(|word| apply(b, Elementwise::Threefry(word), &words)).collect()
}
