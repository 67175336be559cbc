//! Convolves a dilated input without multiplying its holes.
//!
//! Every `period`th output meets the input at the same taps of the kernel, so each such *phase* is
//! a plain convolution with those taps.

use ferrule_graph::{AffineIndex, AffineMap, Builder, ElementType, Padding, TensorType, Value};

use super::contraction::{Convolution, convolution};
use super::shape;
use super::window::WindowAxis;
use crate::error::Result;

/// Each phase is a kernel to compile, which takes this many products to repay.
const LEAST_PRODUCTS: f64 = 2e6;
const MOST_PHASES: usize = 16;

fn period(w: &WindowAxis) -> usize {
    if (w.stride, w.dilation) == (1, 1) { w.padding.interior.saturating_add(1) } else { 1 }
}

/// The spatial axis, counted among them, to cut into phases. `shape` is the result's.
pub(super) fn dilated_axis(c: &Convolution, kernel: &[usize], shape: &[usize]) -> Option<usize> {
    let count = |shape: &[usize]| shape.iter().map(|&extent| extent as f64).product::<f64>();
    let phases = c.window.iter().map(period).fold(1, usize::saturating_mul);
    let products = count(shape) * count(kernel) / kernel[c.kernel.batch] as f64;
    let pays = phases <= MOST_PHASES && products >= LEAST_PRODUCTS * phases as f64;
    c.window.iter().position(|w| pays && period(w) > 1)
}

pub(super) fn by_phases(
    b: &mut Builder,
    [input, kernel]: [Value; 2],
    (c, spatial): (&Convolution, usize),
    element: ElementType,
    shape: &[usize],
) -> Result<Value> {
    let [from, tap, to] = [&c.input, &c.kernel, &c.output].map(|axes| axes.spatial[spatial]);
    let (window, extent) = (c.window[spatial], b.shape(input)[from] as i64);
    let (period, places) = (period(&window), shape[to].div_ceil(period(&window)));
    let phase = |phase: i64| {
        let first_tap = (window.padding.low - phase).rem_euclid(period as i64);
        let size = window.size.saturating_sub(first_tap as usize).div_ceil(period);
        let low = (window.padding.low - phase - first_tap) / period as i64;
        (first_tap, size, low, (places + size) as i64 - 1 - extent - low)
    };
    let phases: Vec<_> = (0..period as i64).map(phase).collect();

    // One padded input serves them all.
    let mut padding = vec![Padding::default(); shape.len()];
    let widest = &mut padding[from];
    for &(_, _, low, high) in &phases {
        (widest.low, widest.high) = (widest.low.max(low), widest.high.max(high));
    }
    let zero = b.full(b.element(input), 0.0, &[]);
    let input = shape::pad(b, input, zero, &padding)?;
    let kernel = if c.reversed.contains(&spatial) { b.reverse(kernel, &[tap]) } else { kernel };

    let mut part_shape = shape.to_vec();
    part_shape.splice(to..=to, [places, 1]);
    let mut parts = Vec::new();
    for (first_tap, size, low, high) in phases {
        if size == 0 {
            parts.push(shape::zeros(b, &TensorType::new(element, &part_shape)));
            continue;
        }
        let (mut taps, mut taps_shape) = (AffineMap::identity(shape.len()), b.dims(kernel));
        (taps.0[tap], taps_shape[tap]) =
            (AffineIndex::strided(tap, first_tap, period as i64), size);
        let taps = b.view(kernel, taps, &taps_shape);
        let mut plain = c.clone();
        plain.reversed.retain(|axis| *axis != spatial);
        let padding =
            Padding { low: low - padding[from].low, high: high - padding[from].high, interior: 0 };
        plain.window[spatial] = WindowAxis { size, padding, ..WindowAxis::POINT };
        let part = convolution(b, [input, taps], &plain, element)?;
        parts.push(b.reshape(part, &part_shape));
    }
    let interleaved = b.concatenate(&parts, to + 1);
    part_shape.splice(to..=to + 1, [places * period]);
    let whole = b.reshape(interleaved, &part_shape);
    Ok(b.slice(whole, to, 0, shape[to]))
}
