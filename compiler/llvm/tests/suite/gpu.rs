//! What only GPUs have, on every family of them.

use ferrule_kernel::{Binary, Builder, Cast, Kernel, Predicate, Scalar, Value};
use ferrule_llvm::{Effort, compile};
use ferrule_program::{Format, GpuArchitecture, GpuFlag};

use crate::host::{pack, unpack};
use crate::interpreted::{GPUS, run, try_run};

const SIZE: usize = 128;

fn word(b: &mut Builder, number: usize) -> Value {
    b.integer(Scalar::I32.lanes(1), number as i64)
}

fn times(b: &mut Builder, x: Value, factor: usize) -> Value {
    b.binary_integer(Binary::Mul, x, factor as i64)
}

fn address(b: &mut Builder, binding: usize, scalar: Scalar, index: Value) -> Value {
    let (base, index) = (b.binding(binding), b.cast(Cast::Signed, index, Scalar::I64));
    let bytes = times(b, index, scalar.bits() / 8);
    b.offset(base, bytes)
}

fn load(b: &mut Builder, binding: usize, scalar: Scalar, lanes: usize, index: Value) -> Value {
    let address = address(b, binding, scalar, index);
    b.load(scalar.lanes(lanes), address, None, true)
}

fn store(b: &mut Builder, binding: usize, index: Value, x: Value) {
    let address = address(b, binding, b.ty(x).scalar, index);
    b.store(address, x, None);
}

fn random_bits(scalar: Scalar, count: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..count).map(|_| random.u64(..) & scalar.ones()).collect()
}

/// Reverses runs of `lanes` through shared memory.
fn reversal(scalar: Scalar, lanes: usize, has_barrier: bool) -> Kernel {
    let mut b = Builder::for_workgroup(SIZE);
    let (array, own) = (b.shared_array(scalar, SIZE * lanes), b.invocation());
    let opposite = b.binary_integer(Binary::Xor, own, SIZE as i64 - 1);
    let [own, opposite] = [own, opposite].map(|index| times(&mut b, index, lanes));
    let x = load(&mut b, 0, scalar, lanes, own);
    b.shared_store(array, own, x);
    if has_barrier {
        b.barrier();
    }
    let x = b.shared_load(array, opposite, lanes);
    store(&mut b, 1, own, x);
    b.finish()
}

#[test]
fn shared_memory_holds_every_type_and_width() {
    use Scalar::*;
    let types =
        [(I8, 1), (I8, 2), (I8, 16), (I16, 1), (F16, 1), (F16, 8), (F32, 1), (F32, 8), (I64, 2)];
    for (gpu, (scalar, lanes)) in GPUS.into_iter().flat_map(|gpu| types.map(|ty| (gpu, ty))) {
        let bits = random_bits(scalar, SIZE * lanes);
        let mut memory = [pack(scalar, &bits), pack(scalar, &bits)];
        run(gpu, &reversal(scalar, lanes, true), 1, &mut memory, &[]);
        let reversed: Vec<u64> = bits.chunks(lanes).rev().flatten().copied().collect();
        assert_eq!(unpack(scalar, &memory[1]), reversed, "{gpu} {scalar}x{lanes}");
    }
}

#[test]
fn subgroups_shuffle() {
    for (gpu, scalar) in
        GPUS.into_iter().flat_map(|g| [Scalar::F32, Scalar::I64, Scalar::I8].map(|s| (g, s)))
    {
        let (mut b, width) = (Builder::for_workgroup(SIZE), gpu.subgroup_size());
        let own = b.invocation();
        let x = load(&mut b, 0, scalar, 1, own);
        let x = b.subgroup_shuffle_xor(x, 5);
        let x = b.subgroup_shuffle_xor(x, width / 2);
        let place = times(&mut b, own, 3);
        let place = b.binary_integer(Binary::And, place, width as i64 - 1);
        let x = b.subgroup_shuffle(x, place);
        let (two, zero) = (word(&mut b, 2), b.constant(scalar.lanes(1), 0));
        let is_first_pair = b.compare(Predicate::Lt, own, two);
        let is_hidden = b.subgroup_shuffle_xor(is_first_pair, 2);
        let x = b.select(is_hidden, zero, x);
        store(&mut b, 1, own, x);
        let bits = random_bits(scalar, SIZE);
        let mut memory = [pack(scalar, &bits), pack(scalar, &bits)];
        run(gpu, &b.finish(), 1, &mut memory, &[]);
        let moved = |i: usize| bits[(i / width * width + 3 * i % width) ^ 5 ^ (width / 2)];
        let expected: Vec<u64> = (0..SIZE).map(|i| if i ^ 2 < 2 { 0 } else { moved(i) }).collect();
        assert_eq!(unpack(scalar, &memory[1]), expected, "{gpu} {scalar}");
    }
}

#[test]
fn atomics_combine_every_invocation() {
    use Binary::*;
    let integers = [Add, Mul, Max, Min, UnsignedMax, UnsignedMin, And, Or, Xor];
    let cases = integers.into_iter().flat_map(|op| [(op, Scalar::I32), (op, Scalar::I64)]);
    let others = [(Add, Scalar::I8), (Max, Scalar::I16), (Add, Scalar::F32), (Add, Scalar::F64)];
    for (op, scalar) in cases.chain(others).chain([(Maximum, Scalar::F32)]) {
        let mut b = Builder::for_workgroup(SIZE);
        let own = b.invocation();
        let (x, slot) = (load(&mut b, 0, scalar, 1, own), b.binary_integer(And, own, 3));
        let slot = address(&mut b, 1, scalar, slot);
        b.atomic(op, slot, x);
        let (kernel, mut b, ty) = (b.finish(), Builder::default(), scalar.lanes(1));
        let value = |bits: u64| match scalar.is_float() {
            true => b.float(ty, f64::from(bits as i8)),
            false => b.constant(ty, bits | 1),
        };
        let values: Vec<Value> = random_bits(scalar, SIZE + 4).into_iter().map(value).collect();
        let fold =
            |slot| values[slot..].iter().step_by(4).copied().reduce(|x, y| b.binary(op, x, y));
        let totals: Vec<Value> = (0..4).filter_map(fold).collect();
        let bits = |values: &[Value]| {
            values.iter().filter_map(|&x| b.constant_bits(x)).collect::<Vec<_>>()
        };
        for gpu in GPUS {
            let mut memory =
                [&values[..SIZE], &values[SIZE..]].map(|part| pack(scalar, &bits(part)));
            run(gpu, &kernel, 1, &mut memory, &[]);
            assert_eq!(unpack(scalar, &memory[1]), bits(&totals), "{gpu} {op} {scalar}");
        }
    }
}

/// Two subgroups each add two products to their own tile of the third of three 32 × 32 matrices.
fn tile_product(gpu: GpuArchitecture, factor: Scalar) -> Kernel {
    let size = 2 * gpu.subgroup_size();
    let (mut b, lanes) = (Builder::for_workgroup(size), 1024 / size);
    let (own, step, zero) = (b.invocation(), word(&mut b, 32), word(&mut b, 0));
    let first = times(&mut b, own, lanes);
    for scalar in [factor, factor, Scalar::F32] {
        let array = b.shared_array(scalar, 1024);
        let x = load(&mut b, array, scalar, lanes, first);
        b.shared_store(array, first, x);
    }
    b.barrier();
    let subgroup = b.binary_integer(Binary::UnsignedDiv, own, gpu.subgroup_size() as i64);
    let rows = times(&mut b, subgroup, 16 * 32);
    let sum = b.tile_load(Scalar::SumTile, 2, rows, step);
    let [depth, sum] = b.begin_loop(&[zero, sum])[..] else { unreachable!() };
    let (left, right) = (b.add(rows, depth), times(&mut b, depth, 32));
    let left = b.tile_load(Scalar::LeftTile, 0, left, step);
    let right = b.tile_load(Scalar::RightTile, 1, right, step);
    let (sum, depth) =
        (b.tile_multiply(left, right, sum), b.binary_integer(Binary::Add, depth, 16));
    let again = b.compare(Predicate::Lt, depth, step);
    let sum = b.end_loop(again, &[depth, sum])[1];
    b.barrier();
    b.tile_store(2, rows, step, sum);
    b.barrier();
    let x = b.shared_load(2, first, lanes);
    store(&mut b, 3, first, x);
    b.finish()
}

#[test]
fn tiles_multiply_in_every_form() {
    let mut random = fastrand::Rng::with_seed(4);
    let [left, right, sum] = [(); 3].map(|()| [(); 1024].map(|()| f32::from(random.i8(..))));
    let encode = |scalar, matrix: [f32; 1024]| {
        let bits = matrix.map(|x| match scalar {
            Scalar::F16 => half::f16::from_f32(x).to_bits().into(),
            _ => u64::from(x.to_bits()) >> (32 - scalar.bits()),
        });
        pack(scalar, &bits)
    };
    let forms = [
        (Scalar::F16, GpuFlag::Float16),
        (Scalar::I16, GpuFlag::TileBfloat16),
        (Scalar::F32, GpuFlag::TileTf32),
    ];
    for (gpu, (factor, flag)) in GPUS.into_iter().flat_map(|gpu| forms.map(|form| (gpu, form))) {
        let kernel = tile_product(gpu, factor);
        if !gpu.features().has(flag) {
            let refusal = compile(&kernel, &gpu.executable_target(), Effort::Full).unwrap_err();
            assert!(refusal.to_string().contains("tiles"), "{gpu} {factor}");
            continue;
        }
        let mut memory =
            [encode(factor, left), encode(factor, right), encode(Scalar::F32, sum), vec![0; 4096]];
        run(gpu, &kernel, 1, &mut memory, &[]);
        let columns = gpu.features().tile.unwrap()[1];
        let expected = std::array::from_fn(|i| {
            let terms = (0..32).filter(|_| i % 32 < columns);
            sum[i] + terms.map(|k| left[i / 32 * 32 + k] * right[k * 32 + i % 32]).sum::<f32>()
        });
        assert!(memory[3] == encode(Scalar::F32, expected), "{gpu} {factor}");
    }
}

#[test]
fn the_interpreters_catch_faulty_kernels() {
    let text = |body: &str| {
        let start = "invocations 128\n%p:pointer = binding 0\n%i:i32 = invocation";
        format!("{start}\n{body}").parse::<Kernel>().unwrap()
    };
    let store_at =
        |bytes| text(&format!("%n:i64 = constant {bytes}\n%q:pointer = offset %p %n\nstore %q %i"));
    let for_some = |body: &str| {
        text(&format!("%n:i32 = constant 7\n%c:bool = lt %i %n\nif %c {{\n{body}\n}} {{\n}}"))
    };
    let cases = [
        (store_at(512), "not allocated"),
        (store_at(2), "not aligned"),
        (reversal(Scalar::I32, 1, false), "race"),
        (for_some("barrier\nstore %p %n"), "only some"),
        (for_some("%x:i32 = subgroup_shuffle_xor %i %n\nstore %p %x"), "only some"),
    ];
    for gpu in GPUS {
        // AMD's GPUs allow a vector access at any address.
        let applies = |case: &&(_, &str)| gpu.format() == Format::Ptx || case.1 != "not aligned";
        for (kernel, expected) in cases.iter().filter(applies) {
            let fault =
                try_run(gpu, kernel, 1, &mut [vec![0; 512], vec![0; 512]], &[]).unwrap_err();
            assert!(fault.to_string().contains(expected), "{gpu}: {fault}");
        }
    }
}

#[test]
fn kernels_that_no_gpu_could_launch_are_refused() {
    let cases = [
        ("invocations 2048", "2048 invocations"),
        ("invocations 64\nshared f32 20000", "80000 bytes of shared memory"),
        ("invocations 64\n%p:pointer = binding 600\nstore %p %p", "602 parameters"),
    ];
    for (gpu, (text, expected)) in GPUS.into_iter().flat_map(|gpu| cases.map(|case| (gpu, case))) {
        let refusal = compile(&text.parse().unwrap(), &gpu.executable_target(), Effort::Full);
        assert!(refusal.unwrap_err().to_string().contains(expected), "{gpu}: {text}");
    }
}
