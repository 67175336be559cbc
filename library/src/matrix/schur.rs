//! The Schur decomposition, by the implicitly shifted QR algorithm. `faer` keeps its own private.

use faer::c64;

use super::dense::{column_major, transpose};
use super::reflector::{annihilate, reflect_right};
use super::spectral::{convert, normalize, scale_by};
use super::{Scalar, hessenberg, qr};
use crate::scratch::Scratch;
use crate::{Body, Serial, Workers};

pub fn prepare<T: Scalar>(order: usize, with_vectors: bool) -> Body {
    Box::new(move |item, workers| {
        let mut form = column_major::<T, T::Wide>(item.operand(0), order);
        match decompose(&mut form, order, workers) {
            Some(vectors) => {
                transpose::<_, T>(&form, order, item.result(0));
                if with_vectors {
                    transpose::<_, T>(&vectors, order, item.result(1));
                }
            }
            None => (0..=usize::from(with_vectors)).for_each(|i| item.result(i).fill(T::NAN)),
        }
    })
}

/// Leaves the Schur form in a column-major matrix, and gives the vectors.
fn decompose<T: Scalar>(form: &mut [T], order: usize, workers: &dyn Workers) -> Option<Scratch<T>> {
    let magnitude = normalize(form)?;
    let mut work = Scratch::new(order);
    hessenberg::reduce(form, order, &mut work[1..]);
    let mut vectors = qr::product(form, order, 1, &work[1..], workers);
    for (index, column) in form.chunks_exact_mut(order).enumerate() {
        column[order.min(index + 2)..].fill(T::ZERO);
    }
    Iteration { form, vectors: &mut vectors, order, work: &mut work }.converge()?;
    scale_by(form, magnitude);
    Some(vectors)
}

/// The complex Schur form and its vectors. A real matrix's eigenvalues are exactly real or in
/// conjugate pairs, the one with the positive imaginary part first.
pub fn triangularize<T: Scalar>(matrix: &mut [T], order: usize) -> Option<[Scratch<c64>; 2]> {
    let basis = decompose(matrix, order, &Serial)?;
    let [mut form, mut vectors, mut work] = [matrix.len(), matrix.len(), order].map(Scratch::new);
    convert(matrix, &mut form);
    convert(&basis, &mut vectors);
    let mut complex =
        Iteration::<c64> { form: &mut form, vectors: &mut vectors, order, work: &mut work };
    for top in 0..order - 1 {
        let [a, b, c, _] = complex.block(top);
        if c != c64::ZERO {
            let im = c64::new(0.0, b.re.abs().sqrt() * c.re.abs().sqrt());
            complex.turn_first_axis(top, [b, im]);
            complex.set(top, top, a + im);
            complex.set(top + 1, top, c64::ZERO);
            complex.set(top + 1, top + 1, a - im);
        }
    }
    Some([form, vectors])
}

struct Iteration<'a, T> {
    form: &'a mut [T],
    vectors: &'a mut [T],
    order: usize,
    work: &'a mut [T],
}

impl<T: Scalar> Iteration<'_, T> {
    fn get(&self, row: usize, column: usize) -> T {
        self.form[column * self.order + row]
    }

    fn set(&mut self, row: usize, column: usize, value: T) {
        self.form[column * self.order + row] = value;
    }

    /// The 2 by 2 block at `top`, row by row.
    fn block(&self, top: usize) -> [T; 4] {
        [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| self.get(top + row, top + column))
    }

    fn converge(&mut self) -> Option<()> {
        let (mut end, mut sweeps) = (self.order, 0);
        while end > 0 {
            let start = self.deflate(end);
            match end - start {
                1 => {}
                2 if T::IS_REAL => self.standardize(start),
                _ if sweeps > 30 * self.order.max(10) => return None,
                _ => {
                    sweeps += 1;
                    self.sweep(start, end, self.shift(end, sweeps % 10 == 0));
                    continue;
                }
            }
            (end, sweeps) = (start, 0);
        }
        Some(())
    }

    /// Where the last block before `end` without a negligible subdiagonal entry starts.
    fn deflate(&mut self, end: usize) -> usize {
        let splits = |&row: &usize| {
            let [a, _, c, d] = self.block(row - 1);
            let neighbours = a.size() + d.size();
            let reference = if neighbours == 0.0 { 1.0 } else { neighbours };
            c.size() <= (f64::EPSILON * reference).max(1e-150)
        };
        let Some(start) = (1..end).rev().find(splits) else { return 0 };
        self.set(start, start - 1, T::ZERO);
        start
    }

    /// The trailing block's eigenvalue that is nearer its last entry; or, to break a cycle, not.
    fn shift(&self, end: usize, exceptional: bool) -> c64 {
        let [a, b, c, d] = self.block(end - 2).map(Scalar::cast::<c64>);
        if exceptional {
            return d + c64::new(0.75, 0.66) * c.size();
        }
        let half = (a - d) * 0.5;
        let root = (half * half + b * c).sqrt();
        d + if (half * root.conj()).re < 0.0 { half + root } else { half - root }
    }

    /// Chases a bulge down the block. A real matrix takes the shift and its conjugate at once.
    fn sweep(&mut self, start: usize, end: usize, shift: c64) {
        let [a, b, c, d] = self.block(start);
        let gap = a - shift.cast::<T>();
        let (mut bulge, size) = if T::IS_REAL {
            let first = gap * gap + T::of(shift.im * shift.im) + b * c;
            ([first, c * (gap + d - shift.cast::<T>()), c * self.get(start + 2, start + 1)], 3)
        } else {
            ([gap, c, T::ZERO], 2)
        };
        for top in start..end - 1 {
            let bulge = &mut bulge[..size.min(end - top)];
            if top > start {
                bulge.copy_from_slice(&self.form[(top - 1) * self.order + top..][..bulge.len()]);
            }
            let scale = annihilate(bulge);
            if top > start {
                self.set(top, top - 1, bulge[0]);
                (1..bulge.len()).for_each(|row| self.set(top + row, top - 1, T::ZERO));
            }
            self.reflect(top, &bulge[1..], scale, end.min(top + size + 1));
        }
    }

    /// A similarity by one short reflector, whose columns are zero from row `height` on.
    fn reflect(&mut self, top: usize, tail: &[T], scale: T, height: usize) {
        let order = self.order;
        let form = &mut self.form[top * order..];
        for column in form.chunks_exact_mut(order) {
            let pairs = tail.iter().zip(&column[top + 1..]);
            let sum = pairs.fold(column[top], |sum, (&v, &x)| sum + v.conjugate() * x);
            let amount = scale.conjugate() * sum;
            column[top] -= amount;
            tail.iter().zip(&mut column[top + 1..]).for_each(|(&v, x)| *x -= amount * v);
        }
        reflect_right(tail, scale, form, order, &mut self.work[..height]);
        reflect_right(tail, scale, &mut self.vectors[top * order..], order, self.work);
    }

    /// Makes a real 2 by 2 block triangular or, if its eigenvalues are complex, its diagonal equal.
    fn standardize(&mut self, top: usize) {
        let [a, b, c, d] = self.block(top).map(Scalar::re);
        if a != d && (a - d) * (a - d) / 4.0 + b * c < 0.0 {
            let angle = ((d - a) / (b + c)).atan() / 2.0;
            self.turn_first_axis(top, [angle.cos(), angle.sin()].map(T::of));
            self.set(top + 1, top + 1, self.get(top, top));
        }
        let [a, b, c, d] = self.block(top).map(Scalar::re);
        let half = (a - d) / 2.0;
        let discriminant = half * half + b * c;
        if discriminant >= 0.0 {
            self.turn_first_axis(top, [half + discriminant.sqrt().copysign(half), c].map(T::of));
            self.set(top + 1, top, T::ZERO);
        }
    }

    fn turn_first_axis(&mut self, top: usize, mut direction: [T; 2]) {
        let scale = annihilate(&mut direction);
        self.reflect(top, &direction[1..], scale, top + 2);
    }
}
