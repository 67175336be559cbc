use ferrule_program::{ElementType, FftKind, Routine};

use crate::{Number, assert_close, random, run};

/// The transform of the trailing axes, by its definition.
fn naive(signal: &[Number], lengths: &[usize], inverse: bool) -> Vec<Number> {
    let (sign, mut inner) = (if inverse { 1.0 } else { -1.0 }, 1);
    lengths.iter().rev().fold(signal.to_vec(), |x, &n| {
        let scale = if inverse { 1.0 / n as f64 } else { 1.0 };
        let angle = |k| sign * std::f64::consts::TAU * k as f64 / n as f64;
        let roots: Vec<_> = (0..n).map(|k| Number::from_polar(scale, angle(k))).collect();
        let point = |index: usize| {
            let k = index / inner % n;
            (0..n).map(|j| x[index - k * inner + j * inner] * roots[j * k % n]).sum()
        };
        let transformed = (0..x.len()).map(point).collect();
        inner *= n;
        transformed
    })
}

fn for_each_case(check: impl Fn(&dyn Fn(FftKind) -> Routine, ElementType, usize, &[usize])) {
    let lines = [1, 2, 3, 4, 6, 16, 30, 32, 97, 100, 128].map(|n| vec![n]);
    let grids = [vec![7, 9], vec![64, 48], vec![45, 1], vec![22, 40], vec![3, 8, 18]];
    for complex in [ElementType::C64, ElementType::C128] {
        for lengths in lines.iter().chain(&grids) {
            for batch in [0, 1, if lengths.len() == 1 { 19 } else { 2 }] {
                let routine =
                    |kind| Routine::Fft { kind, complex, batch, lengths: lengths[..].into() };
                check(&routine, complex, batch * lengths.iter().product::<usize>(), lengths);
            }
        }
    }
}

#[test]
fn complex_transforms_match_their_definition() {
    for_each_case(|routine, complex, count, lengths| {
        let signal = random(&mut fastrand::Rng::with_seed(1), complex, count);
        for (routine, inverse) in [(routine(FftKind::Fft), false), (routine(FftKind::Ifft), true)] {
            let expected = naive(&signal, lengths, inverse);
            assert_close(&routine, &run(&routine, &[&signal])[0], &expected, 16.0);
        }
    });
}

#[test]
fn real_transform_gives_half_the_spectrum() {
    for_each_case(|routine, complex, count, lengths| {
        let (routine, n) = (routine(FftKind::Rfft), lengths[lengths.len() - 1]);
        let signal = random(&mut fastrand::Rng::with_seed(2), complex.component(), count);
        let whole = naive(&signal, lengths, false);
        let half: Vec<_> = whole.chunks(n).flat_map(|row| &row[..=n / 2]).copied().collect();
        assert_close(&routine, &run(&routine, &[&signal])[0], &half, 16.0);
    });
}

#[test]
fn inverse_real_transform_ignores_what_no_real_signal_has() {
    for_each_case(|routine, complex, count, lengths| {
        let (routine, n) = (routine(FftKind::Irfft), lengths[lengths.len() - 1]);
        let half = random(&mut fastrand::Rng::with_seed(3), complex, count / n * (n / 2 + 1));
        // A bin with a mirror image counts twice towards the real part.
        let weighted = |row: &[Number], k: usize| match row.get(k) {
            Some(&bin) if k == 0 || 2 * k == n => bin,
            bin => bin.map_or(Number::ZERO, |bin| bin * 2.0),
        };
        let rows = half.chunks(n / 2 + 1);
        let whole: Vec<_> = rows.flat_map(|row| (0..n).map(move |k| weighted(row, k))).collect();
        let signal: Vec<Number> =
            naive(&whole, lengths, true).iter().map(|x| x.re.into()).collect();
        assert_close(&routine, &run(&routine, &[&half])[0], &signal, 16.0);
    });
}
