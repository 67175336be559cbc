//! Fourier transforms, as Stockham's stages of one small matrix product each.
//!
//! A signal is a real tensor `[2, outer, length, inner]` that holds the real parts, then the
//! imaginary ones, and is transformed along `length`.

use std::f64::consts::TAU;

use ferrule_program::FftKind;

use crate::expand::formula::Expr;
use crate::literal::encode_number;
use crate::{Contraction, Dims, Elementwise, Literal, TensorType};

/// At this radix a stage's arithmetic takes about as long as its memory traffic.
const RADIX: usize = 32;
/// A larger prime length goes by Bluestein's method.
const LARGEST_MATRIX: usize = 128;

pub(super) fn transform<'a>(kind: FftKind, lengths: &[usize], x: Expr<'a>) -> Expr<'a> {
    let part_shape = [&[1], &x.dims()[..]].concat();
    let mut signal = x.real().reshape(&part_shape).join(x.imaginary().reshape(&part_shape), 0);
    let is_inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let (last, length) = (lengths.len() + 1, lengths[lengths.len() - 1]);
    let bins = length / 2 + 1;
    let mut axes: Dims = (2..=last).collect();
    if !is_inverse {
        axes.reverse();
    }
    for axis in axes {
        if kind == FftKind::Irfft && axis == last {
            signal =
                signal.join(conjugate(signal.slice(last, 1, length - bins).reverse(&[last])), last);
        }
        let shape = signal.dims();
        let [outer, inner] =
            [&shape[1..axis], &shape[axis + 1..]].map(|axes| axes.iter().product());
        let lines = signal.reshape(&[2, outer, shape[axis], inner]);
        signal = along_lines(lines, if is_inverse { 1.0 } else { -1.0 }).reshape(&shape);
        if kind == FftKind::Rfft && axis == last {
            signal = signal.slice(last, 0, bins);
        }
    }
    if is_inverse {
        signal = signal / lengths.iter().product::<usize>() as f64;
    }
    let [real, imaginary] = [0, 1].map(|part| signal.slice(0, part, 1));
    if kind == FftKind::Irfft { real } else { real.binary(Elementwise::Complex, imaginary) }
}

fn conjugate(signal: Expr) -> Expr {
    signal.unless(signal.index(0).equals(1), -signal)
}

fn multiply<'a>(signal: Expr<'a>, factors: Expr<'a>) -> Expr<'a> {
    let [real, imaginary] = [0, 1].map(|part| factors.slice(0, part, 1).over(signal));
    signal * real + conjugate(signal).reverse(&[0]) * imaginary
}

fn constant<'a>(like: Expr<'a>, shape: &[usize], numbers: impl Iterator<Item = f64>) -> Expr<'a> {
    let element = like.element();
    let bytes = |number| {
        let bits = encode_number(element, number).expect("signals are f32 or f64");
        bits.to_le_bytes().into_iter().take(element.bytes())
    };
    like.build(|b| {
        b.constant(Literal(numbers.flat_map(bytes).collect()), TensorType::new(element, shape))
    })
}

/// The real and imaginary part of `exp(sign × 2πi × power / order)`, exact on the axes.
fn root(power: usize, order: usize, sign: f64) -> [f64; 2] {
    let quarters = 4 * (power % order);
    let (sin, cos) = (TAU / 4.0 * (quarters % order) as f64 / order as f64).sin_cos();
    let [real, imaginary] = [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters / order];
    [real, sign * imaginary]
}

/// A signal of `shape`, from the number at each row-major position.
fn table<'a>(like: Expr<'a>, shape: &[usize], number: impl Fn(usize) -> [f64; 2]) -> Expr<'a> {
    let numbers: Vec<[f64; 2]> = (0..shape.iter().product()).map(number).collect();
    let parts = [0, 1].into_iter().flat_map(|part| numbers.iter().map(move |number| number[part]));
    constant(like, &[&[2], shape].concat(), parts)
}

/// The least factor that leaves as few stages as any, or else any prime one that a matrix can take.
fn radix(length: usize) -> Option<usize> {
    let stages = (length - 1).ilog(RADIX) + 1;
    let divides = |radix: &usize| length.is_multiple_of(*radix);
    let even = (2..=RADIX).filter(divides).find(|radix| radix.saturating_pow(stages) >= length);
    even.or((2..=RADIX).rfind(divides)).or((RADIX..=LARGEST_MATRIX).find(divides))
}

fn along_lines(signal: Expr, sign: f64) -> Expr {
    let [outer, length, inner] = [1, 2, 3].map(|axis| signal.extent(axis));
    if length == 1 {
        return signal;
    }
    let Some(radix) = radix(length) else { return by_convolution(signal, sign) };
    let rest = length / radix;
    let entries = itertools::iproduct!(0..2, 0..radix, 0..2, 0..radix).map(|(to, k, from, j)| {
        let [real, imaginary] = root(k * j, radix, sign);
        [[real, -imaginary], [imaginary, real]][to][from]
    });
    let matrix = constant(signal, &[2, radix, 2, radix], entries);
    let split = signal.reshape(&[2, outer, radix, rest, inner]);
    let (lhs, rhs) = ([0, 3, 5, 6][..].into(), [5, 1, 6, 2, 4][..].into());
    let loops = Contraction { lhs, rhs, factors: crate::Factors::Full };
    let mut mixed = split.build(|b| b.dot(matrix.value, split.value, loops, 5));
    if rest > 1 {
        let twiddle = |at| root(at / radix * (at % radix), length, sign);
        mixed = multiply(mixed, table(signal, &[1, rest, radix, 1], twiddle));
    }
    along_lines(mixed.reshape(&[2, outer, rest, radix * inner]), sign).reshape(&signal.dims())
}

/// Bluestein's method: `jk = (j² + k² - (k - j)²) / 2` makes the transform a convolution.
fn by_convolution(signal: Expr, sign: f64) -> Expr {
    let length = signal.extent(2);
    let padded = (2 * length - 1).next_power_of_two();
    let chirp = table(signal, &[1, length, 1], |j| root(j * j, 2 * length, sign));
    let filter = table(signal, &[1, padded, 1], |j| match j.min(padded - j) {
        distance if distance < length => {
            root(distance * distance, 2 * length, -sign).map(|part| part / padded as f64)
        }
        _ => [0.0; 2],
    });
    let zeros = signal.slice(2, 0, 1).like(0.0).stretch(&[
        2,
        signal.extent(1),
        padded - length,
        signal.extent(3),
    ]);
    let spectrum = along_lines(multiply(signal, chirp).join(zeros, 2), -1.0);
    let convolved = along_lines(multiply(spectrum, along_lines(filter, -1.0)), 1.0);
    multiply(convolved.slice(2, 0, length), chirp)
}
