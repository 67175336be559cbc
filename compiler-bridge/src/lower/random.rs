//! Random numbers. The bit generators give the same bits as XLA's on the CPU.

use std::f64::consts::TAU;

use ferrule_graph::{Builder, Comparison, Dims, ElementType, Elementwise, TensorType, Value};
use ferrule_program::Routine;

use super::bits::{integer_of_width, with};
use super::check_types;
use crate::error::{Result, ensure, invalid};
use ElementType::{F32, F64, U32, U64};
use Elementwise::{Add, Mul, Sub, Xor};

#[derive(Clone, Copy)]
pub(crate) enum Algorithm {
    Threefry,
    Philox,
}

/// Gives the next state and the bits. The state is a 64-bit key, then a counter.
pub(crate) fn generate_bits(
    b: &mut Builder,
    algorithm: Algorithm,
    state: Value,
    ty: &TensorType,
) -> Result<Vec<Value>> {
    let (&[length @ 2..=3], U64) = (b.shape(state), b.element(state)) else {
        return Err(invalid!("the state is not two or three 64-bit words"));
    };
    let unsigned = integer_of_width(ty.element.bits(), false);
    let unsigned = unsigned.filter(|_| ty.element.is_integer() || ty.element.is_float());
    let unsigned = unsigned.ok_or_else(|| invalid!("{} cannot hold random bits", ty.element))?;
    // In a state of two words, Philox takes the key for the high half of its counter.
    let [key, low, high] = [0, 1, 2 % length].map(|index| {
        let word = b.slice(state, 0, index, 1);
        b.reshape(word, &[])
    });
    let (bits, blocks) = match algorithm {
        Algorithm::Threefry => threefry(b, key, low, ty),
        Algorithm::Philox => philox(b, key, [low, high], ty),
    };
    let blocks = b.splat(U64, blocks as u128, &[]);
    let [low, high] = advance(b, [low, high], blocks);
    let next = [key, low, high].map(|word| b.reshape(word, &[1]));
    let bits = b.convert(bits, unsigned);
    Ok(vec![b.concatenate(&next[..length], 0), b.bitcast(bits, ty.element)])
}

/// The low and the high half.
fn split(b: &mut Builder, x: Value) -> [Value; 2] {
    [x, with(b, Elementwise::ShiftRightLogical, x, 32)].map(|half| b.convert(half, U32))
}

fn join(b: &mut Builder, halves: [Value; 2]) -> Value {
    let [low, high] = halves.map(|half| b.convert(half, U64));
    let high = with(b, Elementwise::ShiftLeft, high, 32);
    b.binary(Elementwise::Or, low, high)
}

/// A 128-bit scalar plus each of some 64-bit amounts.
fn advance(b: &mut Builder, counter: [Value; 2], amounts: Value) -> [Value; 2] {
    let shape = b.dims(amounts);
    let [low, high] = counter.map(|word| b.broadcast(word, &[], &shape));
    let sum = b.binary(Add, low, amounts);
    let carry = b.compare(Comparison::Lt, sum, low);
    let carry = b.convert(carry, U64);
    [sum, b.binary(Add, high, carry)]
}

/// Takes runs of `run` elements from each vector in turn, and cuts the whole down to `shape`, of
/// which only the part from `axis` on may be short.
fn interleave(
    b: &mut Builder,
    vectors: &[Value],
    run: usize,
    shape: &[usize],
    axis: usize,
) -> Value {
    let runs = b.shape(vectors[0])[0] / run;
    let columns: Vec<_> = vectors.iter().map(|&x| b.reshape(x, &[runs, 1, run])).collect();
    let all = b.concatenate(&columns, 1);
    let (outer, inner): (usize, usize) =
        (shape[..axis].iter().product(), shape[axis..].iter().product());
    let rows = b.reshape(all, &[outer, runs * run * vectors.len() / outer.max(1)]);
    let rows = if outer == 0 { rows } else { b.slice(rows, 1, 0, inner) };
    b.reshape(rows, shape)
}

/// Gives 64-bit words if `ty` needs them, else 32-bit ones; and the number of blocks used.
fn threefry(b: &mut Builder, key: Value, counter: Value, ty: &TensorType) -> (Value, usize) {
    let mut blocks = |count: usize| {
        let offsets = b.iota(U64, 0, &[count]);
        let [counters, _] = advance(b, [counter; 2], offsets);
        let key = split(b, key).map(|half| b.broadcast(half, &[], &[count]));
        let operands = [key, split(b, counters)].concat();
        [0, 1].map(|word| b.elementwise(Elementwise::Threefry(word), &operands))
    };
    if ty.element.bits() == 64 {
        let words = blocks(ty.element_count());
        let words = join(b, words);
        return (b.reshape(words, &ty.shape), ty.element_count());
    }
    // A block's two words are neighbours along the first even axis, or else the first longest.
    let mut halved: Dims = if ty.rank() == 0 { [1][..].into() } else { ty.shape.clone() };
    let longest = (0..halved.len()).rev().max_by_key(|&axis| halved[axis]);
    let axis = halved.iter().position(|extent| extent % 2 == 0).or(longest).unwrap_or(0);
    halved[axis] = halved[axis].div_ceil(2);
    let (count, run) = (halved.iter().product(), halved[axis + 1..].iter().product::<usize>());
    let words = blocks(count);
    (interleave(b, &words, run.max(1), &ty.shape, axis), count)
}

/// As [`threefry`], by Philox-4x32 with 10 rounds.
fn philox(b: &mut Builder, key: Value, counter: [Value; 2], ty: &TensorType) -> (Value, usize) {
    const MULTIPLIERS: [i128; 2] = [0xd251_1f53, 0xcd9e_8d57];
    const KEY_STEPS: [i128; 2] = [0x9e37_79b9, 0xbb67_ae85];
    let is_wide = ty.element.bits() == 64;
    let count = ty.element_count().div_ceil(if is_wide { 2 } else { 4 });
    let offsets = b.iota(U64, 0, &[count]);
    let mut x = advance(b, counter, offsets).map(|word| split(b, word));
    let key = split(b, key);
    for round in 0..10 {
        let products = [0, 1].map(|pair| {
            let wide = b.convert(x[pair][0], U64);
            let product = with(b, Mul, wide, MULTIPLIERS[pair]);
            split(b, product)
        });
        x = [0, 1].map(|pair| {
            let [low, high] = products[1 - pair];
            let key = with(b, Add, key[pair], round * KEY_STEPS[pair]);
            let (key, mixed) = (b.broadcast(key, &[], &[count]), b.binary(Xor, high, x[pair][1]));
            [b.binary(Xor, mixed, key), low]
        });
    }
    let words = if is_wide { x.map(|pair| join(b, pair)).to_vec() } else { x.concat() };
    (interleave(b, &words, 1, &ty.shape, 0), count)
}

/// 64 bits for each element, from a key that is new each time the program gets here.
fn fresh_bits(b: &mut Builder, shape: &[usize]) -> Value {
    let key = b.routine(Routine::Nonce, &[])[0];
    let (key, counter) = (b.reshape(key, &[]), b.splat(U64, 0, &[]));
    threefry(b, key, counter, &TensorType::new(U64, shape)).0
}

/// Multiples of `2^-bits` in `[0, 1)`.
fn fractions(b: &mut Builder, bits: usize, shape: &[usize]) -> Value {
    let words = fresh_bits(b, shape);
    let leading = with(b, Elementwise::ShiftRightLogical, words, 64 - bits as i128);
    let whole = b.convert(leading, if bits > 24 { F64 } else { F32 });
    let scale = b.full_like(whole, 0.5f64.powi(bits as i32));
    b.binary(Mul, whole, scale)
}

fn broadcast_parameters(b: &mut Builder, pair: [Value; 2], ty: &TensorType) -> Result<[Value; 2]> {
    check_types(b, &pair, &vec![TensorType::scalar(ty.element); 2], "the parameters")?;
    Ok(pair.map(|x| b.broadcast(x, &[], &ty.shape)))
}

/// The bits of the float in which numbers of this type are drawn.
fn precision(element: ElementType) -> Result<usize> {
    ensure!(element.is_float(), "numbers of type {element} cannot be drawn");
    Ok(if element == F64 { 53 } else { 24 })
}

/// Numbers from the first bound up to, but not including, the second.
pub(crate) fn uniform(b: &mut Builder, bounds: [Value; 2], ty: &TensorType) -> Result<Value> {
    let bounds = broadcast_parameters(b, bounds, ty)?;
    let (draws, fit) = match ty.element.is_integer() || ty.element == ElementType::Bool {
        true => (fresh_bits(b, &ty.shape), Elementwise::Rem),
        false => (fractions(b, precision(ty.element)?, &ty.shape), Mul),
    };
    let [low, high] = bounds.map(|bound| b.convert(bound, b.element(draws)));
    let width = b.binary(Sub, high, low);
    let offsets = b.binary(fit, draws, width);
    let numbers = b.binary(Add, low, offsets);
    let numbers = b.convert(numbers, ty.element);
    // Rounding may reach the upper bound.
    let inside = b.compare(Comparison::Lt, numbers, bounds[1]);
    Ok(b.select(inside, numbers, bounds[0]))
}

/// Numbers with a mean and a standard deviation, by the Box-Muller transform.
pub(crate) fn normal(b: &mut Builder, moments: [Value; 2], ty: &TensorType) -> Result<Value> {
    let (moments, bits) = (broadcast_parameters(b, moments, ty)?, precision(ty.element)?);
    let [u, v] = [(); 2].map(|()| fractions(b, bits, &ty.shape));
    let [mean, deviation] = moments.map(|moment| b.convert(moment, b.element(u)));
    let mut scaled = |x: Value, factor: f64, op: Elementwise| {
        let factor = b.full_like(x, factor);
        let product = b.binary(Mul, x, factor);
        b.unary(op, product)
    };
    let logarithm = scaled(u, -1.0, Elementwise::Log1p);
    let (radius, cosine) =
        (scaled(logarithm, -2.0, Elementwise::Sqrt), scaled(v, TAU, Elementwise::Cos));
    let standard = b.binary(Mul, radius, cosine);
    let numbers = b.elementwise(Elementwise::Fma, &[standard, deviation, mean]);
    Ok(b.convert(numbers, ty.element))
}
