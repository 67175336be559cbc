//! Machine code must agree with the builder's folding, which is written apart from it.

use ferrule_kernel::{Binary, Builder, Cast, Expr, Predicate, Scalar, Unary};

use crate::host::{Formula, Host};

pub const INTEGERS: [Scalar; 4] = [Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64];
pub const FLOATS: [Scalar; 2] = [Scalar::F32, Scalar::F64];

/// Visits a formula of two operands for each lanewise instruction that takes `scalar`.
pub fn for_each_instruction(scalar: Scalar, mut visit: impl FnMut(&str, &dyn Formula)) {
    use Binary::*;
    let mut check = |name: String, formula: &dyn for<'a> Fn(Expr<'a>, Expr<'a>) -> Expr<'a>| {
        visit(&format!("{name} {scalar}"), &formula_of(|x| formula(x[0], x[1])));
    };
    let (mut unary, mut binary) = (vec![], vec![Add, Sub, Mul, Max, Min]);
    let mut predicates = vec![Predicate::Eq, Predicate::Ne, Predicate::Lt, Predicate::Le];
    if scalar.is_float() {
        unary.extend([Unary::Neg, Unary::Abs, Unary::Sqrt, Unary::Floor, Unary::Ceil]);
        unary.extend([Unary::Truncate, Unary::RoundEven]);
        binary.extend([Div, Maximum, Minimum]);
    } else {
        unary.extend([Unary::PopCount, Unary::LeadingZeros]);
        binary.extend([UnsignedMax, UnsignedMin, And, Or, Xor, UnsignedMulHigh]);
        predicates.extend([Predicate::UnsignedLt, Predicate::UnsignedLe]);
        for op in [ShiftLeft, ShiftRightLogical, ShiftRightArithmetic, RotateLeft] {
            check(op.to_string(), &|x, y| x.binary(op, y & (scalar.bits() as i64 - 1)));
        }
        for op in [Div, UnsignedDiv, Rem, UnsignedRem] {
            check(op.to_string(), &|x, y| x.binary(op, y >> 1 | 1));
        }
    }
    unary.into_iter().for_each(|op| check(op.to_string(), &|x, _| x.unary(op)));
    binary.into_iter().for_each(|op| check(op.to_string(), &|x, y| x.binary(op, y)));
    for op in predicates {
        check(op.to_string(), &|x, y| x.like(3).unless(x.compare(op, y), y));
    }
    for to in INTEGERS.into_iter().chain(FLOATS) {
        for cast in [Cast::Signed, Cast::Unsigned] {
            check(format!("{cast} to {to}"), &|x, _| {
                let may_not_fit = scalar.is_float() && !to.is_float();
                if may_not_fit { x.abs().binary(Min, 100.5) } else { x }.cast(cast, to)
            });
        }
    }
}

pub fn formula_of<F: for<'a> Fn(&[Expr<'a>]) -> Expr<'a>>(formula: F) -> F {
    formula
}

fn edge_cases(scalar: Scalar) -> Vec<u64> {
    let numbers = [0.0, 0.5, 1.0, 2.5, 3.5, 1e10, 1.2e-38, 3e38, f64::INFINITY, f64::NAN];
    let numbers = numbers.into_iter().flat_map(|number| [number, -number]);
    let top = scalar.ones() / 2;
    match scalar {
        Scalar::F32 => numbers.map(|number| (number as f32).to_bits().into()).collect(),
        Scalar::F64 => numbers.map(f64::to_bits).collect(),
        _ => vec![0, 1, 2, 7, 100, top / 3, top, top + 1, scalar.ones() - 5, scalar.ones()],
    }
}

#[test]
fn lanewise_instructions_agree_with_folding() {
    for (host, lanes) in Host::all().iter().zip([64, 1, 16, 1, 4, 1, 2, 1, 1, 2]) {
        for scalar in INTEGERS.into_iter().chain(FLOATS) {
            let cases = edge_cases(scalar);
            let pairs = cases.iter().flat_map(|&x| cases.iter().map(move |&y| (x, y)));
            let columns: [Vec<u64>; 2] = pairs.unzip::<_, _, Vec<_>, Vec<_>>().into();
            for_each_instruction(scalar, |name, formula| {
                let results = host.map(scalar.lanes(lanes), &columns, formula);
                let mut b = Builder::default();
                for (row, &actual) in results.iter().enumerate() {
                    let bits = [columns[0][row], columns[1][row]];
                    let operands = bits.map(|bits| b.constant(scalar.lanes(1), bits));
                    let folded = b.formula(&operands, |x| formula(x).value);
                    let actual = b.constant(b.ty(folded), actual);
                    let is_nan = |x| b.constant_float(x).is_some_and(f64::is_nan);
                    assert!(
                        actual == folded || is_nan(actual) && is_nan(folded),
                        "{name} {bits:x?} on {host}"
                    );
                }
            });
        }
    }
}

#[test]
fn halves_round_to_even_and_widen_exactly() {
    let numbers = [1.0, 1.0 + 0.5f32.powi(11), 1.0 + 3.0 * 0.5f32.powi(11), 65520.0, -6e-8];
    let column = [numbers.map(|number| number.to_bits().into()).to_vec()];
    for (host, lanes) in Host::all().iter().zip([64, 1, 2].into_iter().cycle()) {
        let ty = Scalar::F32.lanes(lanes);
        let halves = host.map(ty, &column, formula_of(|x| x[0].to(Scalar::F16)));
        assert_eq!(halves, [0x3c00, 0x3c00, 0x3c02, 0x7c00, 0x8001]);
        let widened =
            host.map(Scalar::F16.lanes(lanes), &[halves], formula_of(|x| x[0].to(Scalar::F32)));
        assert_eq!(widened, [0x3f80_0000, 0x3f80_0000, 0x3f80_4000, 0x7f80_0000, 0xb380_0000]);
    }
}

#[test]
fn lanes_move_and_masks_hold() {
    let kernel = include_str!("../../../kernel/tests/kernels/lanes.kernel").parse().unwrap();
    let bytes = |numbers: &[i32]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>();
    for host in Host::all() {
        let mut memory = [bytes(&[10, 20, 30, 40]), bytes(&[-1; 16])];
        host.run(&kernel, &mut memory, &[]);
        assert_eq!(memory[1], bytes(&[10, 40, 20, 30, 30, 20, 0, 0, 0, 22, 21, 20, 7, 0, 9, 0]));
    }
}

#[test]
fn loops_and_branches_carry_their_values() {
    let kernel = include_str!("../../../kernel/tests/kernels/control_flow.kernel").parse().unwrap();
    let bytes = |numbers: &[f32]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>();
    for host in Host::all() {
        for (count, expected) in [(1, [1.0, 4.0, 9.0, 16.0]), (2, [2.0, 8.0, 20.0, 232.0])] {
            let mut memory = [bytes(&[1.0, 2.0, 3.0, 4.0, 0.0, 0.0, 1.0, 10.0]), vec![0; 16]];
            host.run(&kernel, &mut memory, &[count]);
            assert_eq!(memory[1], bytes(&expected));
        }
    }
}

#[test]
fn shuffles_reach_across_registers() {
    let mut random = fastrand::Rng::with_seed(2);
    for host in Host::all() {
        for (scalar, from, to) in [
            (Scalar::I8, 128, 256),
            (Scalar::I32, 64, 4),
            (Scalar::I32, 32, 32),
            (Scalar::F32, 16, 16),
            (Scalar::F64, 8, 16),
            (Scalar::I32, 4, 64),
            (Scalar::I64, 32, 32),
            (Scalar::I64, 32, 1),
        ] {
            let picks: Vec<usize> = (0..to).map(|_| random.usize(..2 * from)).collect();
            let mut b = Builder::default();
            let [x, y, result] = [0, 1, 2].map(|binding| b.binding(binding));
            let [x, y] = [x, y].map(|address| b.load(scalar.lanes(from), address, None, true));
            let shuffled = b.shuffle(x, y, picks.iter().copied());
            b.store(result, shuffled, None);
            let size = scalar.bits() / 8;
            let fill =
                |lanes: &[usize]| lanes.iter().flat_map(|&lane| vec![lane as u8; size]).collect();
            let lanes: Vec<usize> = (0..2 * from).collect();
            let mut memory = [fill(&lanes[..from]), fill(&lanes[from..]), vec![0; to * size]];
            host.run(&b.finish(), &mut memory, &[]);
            assert_eq!(memory[2], fill(&picks), "{scalar} from {from} to {to}");
        }
    }
}

#[test]
fn masks_serve_vectors_of_every_width() {
    let kernel = "
        %in:pointer = binding 0
        %out:pointer = binding 1
        %count:i64 = push_constant 0
        %counts:i64x64 = splat %count
        %lane:i64x64 = lane_index
        %mask:boolx64 = lt %lane %counts
        %x:i8x64 = load %in %mask
        %wide:i32x64 = cast unsigned %x
        %y:i8x64 = gather %in %wide %mask
        %pairs:i16x32 = cast bits %y
        %z:i8x64 = cast bits %pairs
        scatter %out %lane %z %mask
        %at:pointer = offset %out %count
        store %at %x %mask";
    for host in Host::all() {
        let reversed: Vec<u8> = (0..37).rev().collect();
        let mut memory = [reversed.clone(), vec![99; 128]];
        host.run(&kernel.parse().unwrap(), &mut memory, &[37]);
        assert_eq!(memory[1], [(0..37).collect(), reversed, vec![99; 54]].concat());
    }
}
