//! Fourier transforms of any rank, as one pass along each axis.

#[cfg(target_arch = "x86_64")]
mod butterflies;
#[cfg(target_arch = "x86_64")]
mod lanes;
mod lines;
mod pass;
#[cfg(target_arch = "x86_64")]
mod vector;

use ferrule_program::{ElementType, FftKind};

use crate::Body;
use crate::scratch::Scratch;
use pass::{Axis, Pass};

/// The type of a complex number's parts.
trait Real: rustfft::FftNum + bytemuck::Pod {
    fn of(number: f64) -> Self;
}

impl Real for f32 {
    fn of(number: f64) -> Self {
        number as Self
    }
}

impl Real for f64 {
    fn of(number: f64) -> Self {
        number
    }
}

/// The items that a batch is run as. A large signal goes through all its passes while it is in the
/// cache; small ones are taken together, for more lines to a pass.
pub fn items(batch: usize, lengths: &[usize]) -> usize {
    let large = lengths.len() > 1 && lengths.iter().product::<usize>() >= 1024;
    if large { batch } else { batch.min(1) }
}

pub fn prepare(
    kind: FftKind,
    complex: ElementType,
    batch: usize,
    lengths: &[usize],
) -> Option<Body> {
    let signals = batch / items(batch, lengths).max(1);
    match complex {
        _ if lengths.is_empty() => None,
        _ if signals == 0 || lengths.contains(&0) => Some(Box::new(|_, _| {})),
        ElementType::C64 => Some(prepare_for::<f32>(kind, signals, lengths)),
        ElementType::C128 => Some(prepare_for::<f64>(kind, signals, lengths)),
        _ => None,
    }
}

fn prepare_for<T: Real>(kind: FftKind, signals: usize, lengths: &[usize]) -> Body {
    let last = lengths.len() - 1;
    let mut bins = lengths.to_vec();
    if matches!(kind, FftKind::Rfft | FftKind::Irfft) {
        bins[last] = lengths[last] / 2 + 1;
    }
    let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let complex_kind = if inverse { FftKind::Ifft } else { FftKind::Fft };
    let pass = |axis: usize| {
        Pass::<T>::new(Axis {
            kind: if axis == last { kind } else { complex_kind },
            outer: signals * bins[..axis].iter().product::<usize>(),
            length: lengths[axis],
            inner: bins[axis + 1..].iter().product(),
            scale: if inverse { (lengths[axis] as f64).recip() } else { 1.0 },
        })
    };
    let (last, others): (_, Vec<_>) = (pass(last), (0..last).map(pass).collect());
    match kind {
        FftKind::Irfft if !others.is_empty() => Box::new(move |item, workers| {
            let mut source = Some(item.operand::<T>(0));
            let mut spectrum = Scratch::new(item.operand::<T>(0).len());
            others.iter().for_each(|pass| pass.run(source.take(), &mut spectrum, workers));
            last.run(Some(&spectrum), item.result(0), workers);
        }),
        _ => Box::new(move |item, workers| {
            let result = item.result(0);
            last.run(Some(item.operand(0)), result, workers);
            others.iter().for_each(|pass| pass.run(None, result, workers));
        }),
    }
}
