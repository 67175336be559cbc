//! The maths library against `libm` in `f64`, whose own error is below one unit in the last place.

use std::f64::consts::FRAC_PI_2;

use ferrule_kernel::{Expr, Scalar, maths};

use crate::host::Host;
use crate::instructions::{FLOATS, formula_of};

pub struct Function {
    pub name: &'static str,
    pub ours: for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>,
    reference: fn(f64, f64) -> f64,
    /// In units in the last place.
    bound: f64,
}

macro_rules! unary {
    ($name:ident, $reference:expr, $bound:expr) => {
        Function {
            name: stringify!($name),
            ours: |x, _| maths::$name(x),
            reference: |x, _| $reference(x),
            bound: $bound,
        }
    };
}

pub const FUNCTIONS: [Function; 18] = [
    unary!(exp, libm::exp, 4.0),
    unary!(exp2, libm::exp2, 4.0),
    unary!(expm1, libm::expm1, 4.0),
    unary!(log, libm::log, 4.0),
    unary!(log2, libm::log2, 4.0),
    unary!(log1p, libm::log1p, 4.0),
    unary!(logistic, |x: f64| 1.0 / (1.0 + libm::exp(-x)), 4.0),
    unary!(tanh, libm::tanh, 4.0),
    unary!(erf, libm::erf, 4.0),
    unary!(sin, libm::sin, 4.0),
    unary!(cos, libm::cos, 4.0),
    unary!(tan, libm::tan, 4.0),
    unary!(cbrt, libm::cbrt, 4.0),
    unary!(rsqrt, |x: f64| 1.0 / x.sqrt(), 4.0),
    unary!(round_away, libm::round, 0.0),
    Function { name: "pow", ours: maths::pow, reference: f64::powf, bound: 4.0 },
    Function { name: "atan2", ours: maths::atan2, reference: libm::atan2, bound: 4.0 },
    Function { name: "rem", ours: maths::rem, reference: libm::fmod, bound: 0.0 },
];

fn round(scalar: Scalar, number: f64) -> f64 {
    if scalar == Scalar::F32 { (number as f32).into() } else { number }
}

fn least_normal(scalar: Scalar) -> f64 {
    2f64.powi(1 - scalar.exponent_bias() as i32)
}

fn evaluate(
    host: &Host,
    function: &Function,
    scalar: Scalar,
    lanes: usize,
    rows: &[[f64; 2]],
) -> Vec<f64> {
    let is_single = scalar == Scalar::F32;
    let encode = |x: f64| if is_single { (x as f32).to_bits().into() } else { x.to_bits() };
    let decode =
        |x: u64| if is_single { f32::from_bits(x as u32).into() } else { f64::from_bits(x) };
    let columns = [0, 1].map(|i| rows.iter().map(|row| encode(row[i])).collect());
    let results =
        host.map(scalar.lanes(lanes), &columns, formula_of(|x| (function.ours)(x[0], x[1])));
    results.into_iter().map(decode).collect()
}

/// Every pair of special values, then numbers over the whole range and where methods are weak.
fn arguments(scalar: Scalar, count: usize) -> Vec<[f64; 2]> {
    let (least, mut random) = (least_normal(scalar), fastrand::Rng::with_seed(1));
    let special = [0.0, least, 0.5, 1.0, 2.0, 3.0, 1e4, 3.9 / least, f64::INFINITY, f64::NAN];
    let special = || special.into_iter().flat_map(|number| [number, -number]);
    let (reach, mut uniform) = (-least.ln(), move || 2.0 * random.f64() - 1.0);
    let sample = |i: usize| {
        let x = match i % 7 {
            0 => (reach * uniform()).exp().copysign(uniform()),
            1 => (12.0 * uniform()).exp().copysign(uniform()),
            2 => uniform(),
            3 => 6.0 * uniform(),
            4 => 1.02 * reach * uniform(),
            5 => (-16.0 * uniform().abs()).exp().mul_add(uniform(), 1.0),
            _ => (30.0 * uniform().abs()).exp().round() * FRAC_PI_2,
        };
        let y = match i % 4 {
            0 => reach * uniform() / round(scalar, x).abs().ln(),
            1 => (8.0 * uniform()).round(),
            2 => x * 3.0 * uniform(),
            _ => (reach * uniform()).exp(),
        };
        [x, y]
    };
    let rows = special().flat_map(|x| special().map(move |y| [x, y])).chain((0..count).map(sample));
    let is_subnormal = |x: &f64| *x != 0.0 && x.abs() < least;
    rows.map(|row| row.map(|x| round(scalar, x)))
        .filter(|row| !row.iter().any(is_subnormal))
        .collect()
}

fn error_in_last_places(scalar: Scalar, actual: f64, exact: f64) -> f64 {
    let rounded = round(scalar, exact);
    let same_sign = actual.is_sign_negative() == exact.is_sign_negative();
    let is_flushed = actual == 0.0 && exact.abs() < least_normal(scalar);
    if actual.is_nan() && exact.is_nan() || same_sign && (actual == rounded || is_flushed) {
        return 0.0;
    }
    let places =
        libm::scalbn(actual - exact, scalar.mantissa_bits() as i32 + 1 - libm::frexp(exact).1);
    if places.is_nan() || !same_sign || exact == 0.0 { f64::INFINITY } else { places.abs() }
}

#[test]
fn functions_are_within_their_bounds() {
    let mut faults = Vec::new();
    for scalar in FLOATS {
        let samples = [(32, 20_000), (1, 1000), (8, 5000)].into_iter().chain([(1, 1000); 7]);
        for (host, (lanes, count)) in Host::all().iter().zip(samples) {
            let rows = arguments(scalar, count);
            for function in &FUNCTIONS {
                let results = evaluate(host, function, scalar, lanes, &rows);
                let errors = rows.iter().zip(results).map(|(&[x, y], actual)| {
                    (error_in_last_places(scalar, actual, (function.reference)(x, y)), x, y, actual)
                });
                let (error, x, y, actual) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                let name = function.name;
                let report = format!(
                    "{host}: {scalar}x{lanes} {name}({x:e}, {y:e}) = {actual:e}: {error:.2} ULP"
                );
                println!("{report}");
                faults.extend((error > function.bound).then_some(report));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn results_that_people_count_on_are_exact() {
    let mut cases =
        vec![("exp", [0.0; 2], 1.0), ("cos", [1e-9; 2], 1.0), ("sin", [FRAC_PI_2; 2], 1.0)];
    cases.extend([("tanh", [30.0; 2], 1.0), ("erf", [-7.0; 2], -1.0), ("logistic", [0.0; 2], 0.5)]);
    for n in 1..=20 {
        let (whole, power) = (f64::from(n), 2f64.powi(n));
        cases.extend([("exp2", [whole; 2], power), ("log2", [power; 2], whole)]);
        cases.extend([
            ("cbrt", [whole.powi(3); 2], whole),
            ("rsqrt", [power * power; 2], 1.0 / power),
        ]);
        cases.extend([("pow", [2.0, whole], power), ("pow", [whole * whole, 0.5], whole)]);
        cases.extend((0..6).map(|k| ("pow", [-whole, k.into()], (-whole).powi(k))));
        cases.push(("pow", [10.0, (n / 2).into()], 10f64.powi(n / 2)));
    }
    for (host, scalar) in Host::all().iter().flat_map(|host| FLOATS.map(|scalar| (host, scalar))) {
        for function in &FUNCTIONS {
            let own = cases.iter().filter(|case| case.0 == function.name);
            let (rows, expected): (Vec<_>, Vec<_>) = own.map(|case| (case.1, case.2)).unzip();
            if !rows.is_empty() {
                assert_eq!(
                    evaluate(host, function, scalar, 4, &rows),
                    expected,
                    "{} {scalar}",
                    function.name
                );
            }
        }
    }
}
