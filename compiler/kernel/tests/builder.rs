//! What the builder folds, hoists and drops.

use ferrule_kernel::{Binary, Builder, Cast, Kernel, Op, Predicate, Scalar, Value, maths, verify};

fn store(mut b: Builder, value: Value) -> Kernel {
    let address = b.binding(0);
    b.store(address, value, None);
    let kernel = b.finish();
    verify(&kernel).unwrap();
    kernel
}

fn load(b: &mut Builder, scalar: Scalar, lanes: usize) -> Value {
    let address = b.binding(0);
    b.load(scalar.lanes(lanes), address, None, true)
}

#[test]
fn identities_leave_no_instruction() {
    let mut b = Builder::default();
    let x = load(&mut b, Scalar::I32, 8);
    let same = b.formula(&[x], |x| {
        let x = x[0];
        let widened = ((x + 0) * 1).cast(Cast::Signed, Scalar::I64);
        ((widened.to(Scalar::I32) & -1) | x.binary(Binary::Mul, 0))
            .unless(x.like(3).below(2), 7)
            .value
    });
    assert_eq!(same, x);
    assert_eq!(b.shuffle(x, x, 8..16), x);
}

#[test]
fn adding_a_positive_zero_is_kept_for_the_sake_of_negative_zero() {
    let mut b = Builder::default();
    let x = load(&mut b, Scalar::F32, 1);
    let [plus, minus] = b.formula(&[x], |x| [(x[0] + 0.0).value, (x[0] - 0.0).value]);
    assert_ne!(plus, x);
    assert_eq!(minus, x);
}

#[test]
fn uniform_vectors_are_computed_once() {
    let mut b = Builder::default();
    let x = load(&mut b, Scalar::F32, 1);
    let wide = b.splat(x, 16);
    let square = b.mul(wide, wide);
    assert_eq!(b.splat_of(square), Some(b.mul(x, x)));
}

#[test]
fn a_mask_of_every_lane_is_dropped() {
    let mut b = Builder::default();
    let (lanes, address) = (b.lane_index(Scalar::I32.lanes(8)), b.binding(0));
    let bound = b.integer(Scalar::I32.lanes(1), 8);
    let mask = b.compare(Predicate::Lt, lanes, bound);
    assert_eq!(b.load(Scalar::I8.lanes(8), address, Some(mask), true), load(&mut b, Scalar::I8, 8));
}

#[test]
fn carried_values_that_nothing_needs_are_dropped() {
    let mut b = Builder::default();
    let x = load(&mut b, Scalar::I64, 1);
    let carried = b.begin_loop(&[x; 4]);
    let [counter, unused, feeder, sum] = carried[..] else { unreachable!() };
    let next = [b.add(counter, x), b.mul(unused, sum), b.mul(feeder, x), b.add(sum, feeder)];
    let again = b.compare(Predicate::Lt, next[0], x);
    let results = b.end_loop(again, &next);
    let kernel = store(b, results[3]);
    let repeat = kernel.body.instructions.iter().find(|i| matches!(i.op, Op::Loop(_))).unwrap();
    assert_eq!((repeat.operands.len(), kernel.instruction_count()), (3, 8), "{kernel}");
}

#[test]
fn a_function_with_branches_is_shared_and_hoisted() {
    let mut b = Builder::default();
    let x = load(&mut b, Scalar::F32, 16);
    let sum = b.begin_loop(&[x])[0];
    let (again, next) = b.formula(&[x, sum], |v| {
        let next = v[1] * maths::sin(v[0]) + maths::cos(v[0]);
        (next.below(0.0).any().value, next.value)
    });
    let result = b.end_loop(again, &[next])[0];
    let kernel = store(b, result);
    let blocks: Vec<_> =
        kernel.body.instructions.iter().map(|i| i.op.blocks()).filter(|b| !b.is_empty()).collect();
    assert!(matches!(blocks[..], [[_, _], [body]] if body.instructions.len() == 4), "{kernel}");
}
