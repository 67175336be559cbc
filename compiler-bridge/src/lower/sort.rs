//! Sorting and top-k. Every sort is stable.
//!
//! A comparator that orders by keys becomes unsigned words, which fuse with their producers, and a
//! routine that ranks them. Any other is applied to whole tensors by a sorting network.

use ferrule_graph::{
    Builder, Comparison, Dims, ElementType, Elementwise, Literal, Op, TensorType, Value,
};
use ferrule_program::Routine;

use super::bits::{total_order_key, with};
use super::closure::load;
use super::comparator::{self, Key};
use super::{Closure, check_axes, common_shape, other_axes};
use crate::error::{Result, ensure, unsupported};

/// The first `keep` elements along `axis`, once the operands are sorted together.
pub(crate) fn sort(
    b: &mut Builder,
    operands: &[Value],
    axis: usize,
    keep: usize,
    comparator: &Closure,
) -> Result<Vec<Value>> {
    let lines = Lines::new(common_shape(b, operands)?, axis, keep)?;
    let pairs: Vec<Value> = operands.iter().flat_map(|&x| [x, x]).collect();
    let scalars: Vec<_> = pairs.iter().map(|&x| TensorType::scalar(b.element(x))).collect();
    ensure!(
        comparator.argument_types() == scalars
            && comparator.result_types() == [TensorType::scalar(ElementType::Bool)],
        "the comparator does not take pairs of the operands' elements and give a boolean"
    );
    let indices = match (comparator::keys(comparator).as_deref(), operands) {
        (Some([key]), &[x]) if keep == lines.length() && is_natural(comparator, key) => {
            return Ok(vec![lines.sort(b, x)]);
        }
        (Some(keys), _) => {
            let values: Vec<Value> = keys.iter().map(|key| key.value).collect();
            let compute =
                Closure::new(comparator.graph.extract(&values), comparator.captures.clone());
            let computed = compute.map(b, &pairs)?.into_iter().zip(keys);
            let fields = computed.flat_map(|(x, key)| fields(b, x, key.descending)).collect();
            lines.rank(b, fields)
        }
        (None, _) => {
            let indices = network(b, operands, axis, comparator)?;
            b.slice(indices, axis, 0, keep)
        }
    };
    Ok(operands.iter().map(|&x| lines.take(b, x, indices)).collect())
}

/// The `k` greatest, or least, along the last axis in the total order, and their indices.
pub(crate) fn top_k(b: &mut Builder, x: Value, k: usize, greatest: bool) -> Result<Vec<Value>> {
    let lines = Lines::new(b.dims(x), b.ty(x).rank().saturating_sub(1), k)?;
    let key = if b.element(x).is_float() { total_order_key(b, x) } else { x };
    let fields = fields(b, key, greatest);
    let indices = lines.rank(b, fields);
    Ok(vec![lines.take(b, x, indices), indices])
}

/// Whether a key orders its only operand as [`Routine::Sort`] does.
fn is_natural(comparator: &Closure, key: &Key) -> bool {
    let element = comparator.argument_types()[0].element;
    let is_float = matches!(element, ElementType::F32 | ElementType::F64);
    let is_itself = || comparator::computes(comparator, key.value, |_, x| x[0]);
    let is_canonical = || comparator::computes(comparator, key.value, |b, x| float_key(b, x[0]));
    !key.descending
        && (is_float && is_canonical() || (is_float || element.is_integer()) && is_itself())
}

/// An integer that orders as a float does, with all zeros equal, and all NaNs equal and last.
/// It is spelt as JAX spells it, so that JAX's comparators are recognised.
fn float_key(b: &mut Builder, x: Value) -> Value {
    // Not all of the narrower floats have a zero and a NaN.
    let x = if b.element(x).bits() < 16 { b.convert(x, ElementType::F32) } else { x };
    let (zero, nan) = (b.full_like(x, 0.0), b.full_like(x, f64::NAN));
    let (is_zero, is_nan) = (b.compare(Comparison::Eq, x, zero), b.compare(Comparison::Ne, x, x));
    let canonical = b.select(is_zero, zero, x);
    let canonical = b.select(is_nan, nan, canonical);
    total_order_key(b, canonical)
}

/// Unsigned integers that use only their low `bits`, and sort in ascending order.
#[derive(Clone, Copy)]
struct Field {
    value: Value,
    bits: usize,
}

fn word_type(bits: usize, signed: bool) -> ElementType {
    match (bits, signed) {
        (..=32, false) => ElementType::U32,
        (..=32, true) => ElementType::I32,
        (_, false) => ElementType::U64,
        (_, true) => ElementType::I64,
    }
}

/// The fields that order as a key does, most significant first.
fn fields(b: &mut Builder, key: Value, descending: bool) -> Vec<Field> {
    if b.element(key).is_complex() {
        let parts = [Elementwise::Real, Elementwise::Imag].map(|part| b.unary(part, key));
        return parts.map(|part| fields(b, part, descending)).concat();
    }
    let key = if b.element(key).is_float() { float_key(b, key) } else { key };
    let (bits, signed) = (b.element(key).bits(), b.element(key).is_signed());
    let word = b.convert(key, word_type(bits, signed));
    let word = b.bitcast(word, word_type(bits, false));
    let value = if signed { with(b, Elementwise::Add, word, 1 << (bits - 1)) } else { word };
    let value = if descending { with(b, Elementwise::Xor, value, (1 << bits) - 1) } else { value };
    vec![Field { value, bits }]
}

/// Joins neighbouring fields into as few words as hold them.
fn pack(b: &mut Builder, fields: Vec<Field>) -> Vec<Field> {
    let mut words: Vec<Field> = Vec::new();
    for low in fields {
        match words.last_mut().filter(|high| high.bits + low.bits <= 64) {
            Some(high) => {
                high.bits += low.bits;
                let word = word_type(high.bits, false);
                let [upper, lower] = [high.value, low.value].map(|x| b.convert(x, word));
                let upper = with(b, Elementwise::ShiftLeft, upper, low.bits as i128);
                high.value = b.binary(Elementwise::Or, upper, lower);
            }
            None => words.push(low),
        }
    }
    words
}

/// The lines of a tensor along one axis, each to be sorted and cut to `keep` elements.
struct Lines {
    shape: Dims,
    axis: usize,
    keep: usize,
}

impl Lines {
    fn new(shape: Dims, axis: usize, keep: usize) -> Result<Self> {
        check_axes(&[axis], shape.len())?;
        ensure!(keep <= shape[axis], "there are not {keep} elements along axis {axis}");
        if i32::try_from(shape[axis]).is_err() {
            return Err(unsupported!("2^31 or more elements cannot be sorted together"));
        }
        Ok(Self { shape, axis, keep })
    }

    fn length(&self) -> usize {
        self.shape[self.axis]
    }

    fn batch(&self) -> usize {
        other_axes(&[self.axis], self.shape.len()).iter().map(|&axis| self.shape[axis]).product()
    }

    /// Runs a routine on each line.
    fn call(&self, b: &mut Builder, routine: Routine, x: Value) -> Value {
        let mut axes = other_axes(&[self.axis], self.shape.len());
        let mut ty = routine.result_types().remove(0);
        ty.shape = axes.iter().map(|&axis| self.shape[axis]).chain([ty.shape[1]]).collect();
        axes.push(self.axis);
        let mut shape = self.shape.clone();
        shape[self.axis] = ty.shape[axes.len() - 1];
        let rows = b.transpose(x, &axes);
        let rows = b.add_one(Op::Routine(routine), &[rows], ty);
        b.broadcast(rows, &axes, &shape)
    }

    fn sort(&self, b: &mut Builder, x: Value) -> Value {
        let own = b.element(x);
        let element = if own.is_float() { own } else { word_type(own.bits(), own.is_signed()) };
        let routine = Routine::Sort { element, batch: self.batch(), length: self.length() };
        let wide = b.convert(x, element);
        let sorted = self.call(b, routine, wide);
        b.convert(sorted, own)
    }

    /// The indices in order. A stable sort by each word in turn, from the least significant.
    fn rank(&self, b: &mut Builder, fields: Vec<Field>) -> Value {
        let (batch, length) = (self.batch(), self.length());
        let mut indices = b.iota(ElementType::I32, self.axis, &self.shape);
        for (position, word) in pack(b, fields).into_iter().enumerate().rev() {
            let keep = if position == 0 { self.keep } else { length };
            let routine = Routine::Argsort { key: b.element(word.value), batch, length, keep };
            let arranged = self.take(b, word.value, indices);
            let moves = self.call(b, routine, arranged);
            indices = self.take(b, indices, moves);
        }
        indices
    }

    /// A gather, unless either side merely counts along the axis.
    fn take(&self, b: &mut Builder, x: Value, indices: Value) -> Value {
        let element = b.element(x);
        if indices == b.iota(ElementType::I32, self.axis, &self.shape) {
            x
        } else if element.is_integer() && x == b.iota(element, self.axis, &self.shape) {
            b.convert(indices, element)
        } else {
            b.take_along(x, indices, self.axis)
        }
    }
}

/// The indices in order, by a bitonic network. Its every exchange moves the lesser element down, so
/// those with a partner past the end can be left out.
fn network(
    b: &mut Builder,
    operands: &[Value],
    axis: usize,
    comparator: &Closure,
) -> Result<Value> {
    use Elementwise::{And, Max, Min, Not, Or, Xor};
    let shape = b.dims(operands[0]);
    let merges = 0..shape[axis].next_power_of_two().ilog2();
    let steps =
        |top: u32| [(2u32 << top) - 1].into_iter().chain((0..top).rev().map(|bit| 1 << bit));
    let masks: Vec<u8> = merges.flat_map(steps).flat_map(u32::to_le_bytes).collect();
    let count = masks.len() / 4;
    let masks = b.constant(Literal(masks.into()), TensorType::new(ElementType::I32, &[count]));
    let start = [b.iota(ElementType::I32, axis, &shape)];
    let read = [&[masks], operands].concat();
    let sorted =
        comparator.repeat(b, count, &start, &read, |b, comparator, step, indices, read| {
            let (here, mask) = (b.iota(ElementType::I32, axis, &shape), load(b, read[0], step));
            let mask = b.broadcast(mask, &[], &shape);
            let partner = b.binary(Xor, here, mask);
            let exists =
                with(b, Elementwise::Compare(Comparison::Lt), partner, shape[axis] as i128);
            let partner = b.select(exists, partner, here);
            // Both partners ask the same question, so even a faulty comparator loses no element.
            let [low, high] = [Min, Max].map(|end| {
                let position = b.binary(end, here, partner);
                b.take_along(indices[0], position, axis)
            });
            let mut precedes = |pair: [Value; 2]| {
                let elements = read[1..].iter().flat_map(|&x| pair.map(|index| (x, index)));
                let elements: Vec<_> =
                    elements.map(|(x, index)| b.take_along(x, index, axis)).collect();
                comparator.map(b, &elements).map(|results| results[0])
            };
            let (inverted, ordered) = (precedes([high, low])?, precedes([low, high])?);
            let (tied, was_earlier) = (b.unary(Not, ordered), b.compare(Comparison::Lt, high, low));
            let restores = b.binary(And, tied, was_earlier);
            let (swaps, other) =
                (b.binary(Or, inverted, restores), b.take_along(indices[0], partner, axis));
            Ok(vec![b.select(swaps, other, indices[0])])
        })?;
    Ok(sorted[0])
}
