//! The suite's kernels for a GPU, in the kernel IR.

use ferrule_kernel::{Binary, Builder, Cast, Kernel, Predicate, Scalar, Type, Value};
use ferrule_program::{Condition, Executable, ExecutableTarget, KernelCode, Variant};

/// A multiple of any subgroup's size.
const INVOCATIONS: usize = 64;
/// The longest row that the suite reverses.
const ROW_WORDS: usize = 4096;

const WORD: Type = Type { scalar: Scalar::I32, lanes: 1 };

/// The kernels for a target, whose code generator is `compile`.
pub fn gpu_kernels(target: &ExecutableTarget, compile: impl Fn(&Kernel) -> Vec<u8>) -> Executable {
    let bodies = [
        ("affine", affine as fn(&mut Builder)),
        ("count_down", count_down),
        ("reverse", reverse),
        ("primes", primes),
        ("halve", halve),
    ];
    let kernels = bodies.map(|(name, body)| {
        let mut b = Builder::for_workgroup(INVOCATIONS);
        body(&mut b);
        KernelCode { name: name.into(), object: compile(&b.finish()).into(), product: None }
    });
    let (target, condition) = (target.clone(), Condition::default());
    Executable { variants: vec![Variant { target, condition, kernels: kernels.into() }] }
}

/// Shares the indices below `length` among the invocations.
fn for_each_index(b: &mut Builder, length: Value, body: impl FnOnce(&mut Builder, Value)) {
    let invocation = b.invocation();
    let first = b.cast(Cast::Unsigned, invocation, Scalar::I64);
    let has_work = b.compare(Predicate::Lt, first, length);
    b.begin_if(has_work);
    let index = b.begin_loop(&[first])[0];
    body(b, index);
    let next = b.binary_integer(Binary::Add, index, INVOCATIONS as i64);
    let again = b.compare(Predicate::Lt, next, length);
    b.end_loop(again, &[next]);
    b.begin_else(&[]);
    b.end_if(&[]);
}

fn once(b: &mut Builder, body: impl FnOnce(&mut Builder, Value, Value)) {
    let one = b.index(1);
    for_each_index(b, one, |b, index| body(b, one, index));
}

/// The address of a word in the workgroup's row of a binding.
fn word_in_row(b: &mut Builder, binding: usize, length: Value, index: Value) -> Value {
    let (start, row) = (b.binding(binding), b.workgroup());
    let before = b.mul(row, length);
    let words = b.add(before, index);
    let bytes = b.binary_integer(Binary::Mul, words, 4);
    b.offset(start, bytes)
}

fn affine(b: &mut Builder) {
    let length = b.push_constant(0);
    let [factor, addend] = [1, 2].map(|index| {
        let constant = b.push_constant(index);
        b.cast(Cast::Unsigned, constant, Scalar::I32)
    });
    for_each_index(b, length, |b, index| {
        let [from, to] = [0, 1].map(|binding| word_in_row(b, binding, length, index));
        let x = b.load(WORD, from, None, false);
        let product = b.mul(x, factor);
        let sum = b.add(product, addend);
        b.store(to, sum, None);
    });
}

fn count_down(b: &mut Builder) {
    once(b, |b, _, _| {
        let (counter, flag, zero) = (b.binding(0), b.binding(1), b.integer(WORD, 0));
        let count = b.load(WORD, counter, None, false);
        let is_positive = b.compare(Predicate::Ne, count, zero);
        let byte = b.cast(Cast::Unsigned, is_positive, Scalar::I8);
        b.store(flag, byte, None);
        let lowered = b.binary_integer(Binary::Sub, count, 1);
        b.store(counter, lowered, None);
    });
}

fn reverse(b: &mut Builder) {
    let (length, saved) = (b.push_constant(0), b.shared_array(Scalar::I32, ROW_WORDS));
    for_each_index(b, length, |b, index| {
        let address = word_in_row(b, 0, length, index);
        let (x, place) =
            (b.load(WORD, address, None, false), b.cast(Cast::Unsigned, index, Scalar::I32));
        b.shared_store(saved, place, x);
    });
    b.barrier();
    for_each_index(b, length, |b, index| {
        let last = b.binary_integer(Binary::Sub, length, 1);
        let mirrored = b.sub(last, index);
        let place = b.cast(Cast::Unsigned, mirrored, Scalar::I32);
        let (x, address) = (b.shared_load(saved, place, 1), word_in_row(b, 0, length, index));
        b.store(address, x, None);
    });
}

fn primes(b: &mut Builder) {
    once(b, |b, length, index| {
        let (table, workgroup) = (b.table([2, 3, 5, 7, 11, 13, 17, 19]), b.workgroup());
        let turn = b.binary_integer(Binary::And, workgroup, 7);
        let bytes = b.binary_integer(Binary::Mul, turn, 8);
        let entry = b.offset(table, bytes);
        let prime = b.load(Scalar::I64.lanes(1), entry, None, true);
        let prime = b.cast(Cast::Unsigned, prime, Scalar::I32);
        let address = word_in_row(b, 0, length, index);
        b.store(address, prime, None);
    });
}

fn halve(b: &mut Builder) {
    once(b, |b, length, index| {
        let [from, to] = [0, 1].map(|binding| word_in_row(b, binding, length, index));
        let x = b.load(Scalar::F32.lanes(1), from, None, false);
        let half = b.float(Scalar::F32.lanes(1), 0.5);
        let product = b.mul(x, half);
        b.store(to, product, None);
    });
}
