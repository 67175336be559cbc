//! Every instruction on every type passes `spirv-val`, also with features that lavapipe lacks.
//!
//! `ci/vulkan.sh` puts the validator on the path.

use std::io::Write;
use std::process::{Command, Stdio};

use ferrule_kernel::{
    Binary, Builder, Cast, Kernel, Predicate, Scalar, Unary, Unsupported, Value, verify,
};
use ferrule_program::{Backend, ExecutableTarget, Format, GpuFeatures, GpuFlag};

/// What a recent discrete GPU has.
fn rich() -> GpuFeatures {
    use GpuFlag::*;
    let types = [Float64, Float16, Storage8, Storage16, Int64Atomics, Float32AtomicAdd];
    let modes = [FlushDenormals32, FlushDenormals64, PreserveSpecials32, PreserveSpecials64];
    let flags = types.into_iter().chain(modes).chain([ExactFma, FusedFma]).collect();
    GpuFeatures { flags, subgroup_size: Some(32), tile: Some([16, 16, 16]) }
}

fn compile(kernel: &Kernel, features: &GpuFeatures) -> Result<Vec<u8>, Unsupported> {
    verify(kernel).unwrap();
    let (backend, format) = (Backend::Spirv, Format::VulkanSpirv);
    ferrule_spirv::compile(
        kernel,
        &ExecutableTarget { backend, format, features: features.names() },
    )
}

fn complaints(module: &[u8]) -> String {
    let mut validator = Command::new("spirv-val");
    validator.args(["--target-env", "vulkan1.2", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut validator = validator.spawn().expect("spirv-val is on the path");
    validator.stdin.take().unwrap().write_all(module).unwrap();
    let output = validator.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8_lossy(&output.stderr).into()
}

fn operations(scalar: Scalar) -> (Vec<Unary>, Vec<Binary>) {
    use {Binary::*, Unary::*};
    let shared = [Add, Sub, Mul, Div, Max, Min];
    let rounding = [Floor, Ceil, Truncate, RoundEven, Mantissa, Exponent];
    let unsigned = [UnsignedDiv, UnsignedRem, UnsignedMax, UnsignedMin, UnsignedMulHigh];
    let bitwise = [And, Or, Xor, ShiftLeft, ShiftRightLogical, ShiftRightArithmetic, RotateLeft];
    match scalar {
        Scalar::F16 => (vec![], vec![]),
        Scalar::F32 | Scalar::F64 => (
            [&rounding[..], &[Neg, Abs, Sqrt, RsqrtEstimate]].concat(),
            [&shared[..], &[Maximum, Minimum, Scale]].concat(),
        ),
        _ => (vec![PopCount, LeadingZeros], [&shared[..], &unsigned, &bitwise, &[Rem]].concat()),
    }
}

/// Uses all that a device with the features can do to two lanes of a scalar.
fn exercise(scalar: Scalar, features: &GpuFeatures) -> Kernel {
    let mut b = Builder::for_workgroup(64);
    let (ty, [left, right, out]) = (scalar.lanes(2), [0, 1, 2].map(|index| b.binding(index)));
    let (invocation, offsets) = (b.invocation(), b.load(Scalar::I32.lanes(2), right, None, true));
    let mask = b.compare(Predicate::UnsignedLt, offsets, invocation);
    let (x, y) =
        (b.load(ty, left, None, true), b.gather(scalar, [right, offsets], Some(mask), false));
    let (unary, binary) = operations(scalar);

    let mut results: Vec<Value> = vec![b.select(mask, x, y), b.cast(Cast::Signed, x, Scalar::F32)];
    results.extend(unary.iter().map(|&op| b.unary(op, x)));
    results.extend(binary.iter().map(|&op| b.binary(op, x, y)));
    if scalar != Scalar::F16 {
        for predicate in [Predicate::Eq, Predicate::Ne, Predicate::Lt, Predicate::Le] {
            let holds = b.compare(predicate, x, y);
            results.push(b.cast(Cast::Unsigned, holds, scalar));
        }
        for to in [Scalar::I8, Scalar::I32, Scalar::I64, Scalar::F32] {
            results.extend([Cast::Signed, Cast::Unsigned].map(|cast| b.cast(cast, x, to)));
        }
    }
    if matches!(scalar, Scalar::F32 | Scalar::F64) {
        results.extend([b.fma(x, y, x), b.multiply_add(x, y, y)]);
    }
    if scalar == Scalar::F32 {
        results.push(b.cast(Cast::Signed, x, Scalar::F16));
    }
    if features.subgroup_size.is_some() {
        results.extend([b.subgroup_shuffle(x, invocation), b.subgroup_shuffle_xor(x, 1)]);
    }
    let array = b.shared_array(scalar, 128);
    b.shared_store(array, invocation, x);
    b.barrier();
    results.push(b.shared_load(array, invocation, 2));

    results.into_iter().for_each(|result| b.store(out, result, None));
    b.scatter([out, offsets], x, Some(mask));
    if scalar.bits() < 64 || features.has(GpuFlag::Int64Atomics) {
        let first = b.first_lane(x);
        binary.into_iter().for_each(|op| b.atomic(op, out, first));
    }
    b.finish()
}

fn tile_product() -> Kernel {
    let mut b = Builder::for_workgroup(64);
    let [factors, sums] = [Scalar::F16, Scalar::F32].map(|scalar| b.shared_array(scalar, 256));
    let [start, step] = [0, 16].map(|number| b.integer(Scalar::I32.lanes(1), number));
    let [left, right] =
        [Scalar::LeftTile, Scalar::RightTile].map(|tile| b.tile_load(tile, factors, start, step));
    let zeros = b.constant(Scalar::SumTile.lanes(1), 0);
    let sum = b.tile_multiply(left, right, zeros);
    b.tile_store(sums, start, step, sum);
    b.finish()
}

#[test]
fn every_instruction_is_valid_with_any_features() {
    use Scalar::*;
    for features in rich().with_fallbacks() {
        let wide = features.has(GpuFlag::Float64).then_some(F64);
        for scalar in [I8, I16, I32, I64, F16, F32].into_iter().chain(wide) {
            let module = compile(&exercise(scalar, &features), &features).unwrap();
            assert_eq!(complaints(&module), "", "{scalar} with {features:?}");
        }
    }
}

#[test]
fn tiles_are_valid() {
    assert_eq!(complaints(&compile(&tile_product(), &rich()).unwrap()), "");
}

#[test]
fn the_validator_notices_a_fault() {
    let module = compile(&tile_product(), &rich()).unwrap();
    assert_ne!(complaints(&module[..module.len() - 4]), "");
}

#[test]
fn what_a_device_lacks_is_refused() {
    let plain = GpuFeatures::default();
    let with_subgroups = GpuFeatures { subgroup_size: Some(32), ..GpuFeatures::default() };
    let refusal = |kernel, features| compile(&kernel, features).unwrap_err();
    assert_eq!(refusal(exercise(Scalar::F64, &plain), &plain), Unsupported::Float64);
    assert_eq!(refusal(exercise(Scalar::I32, &rich()), &plain), Unsupported::Subgroups);
    assert_eq!(refusal(exercise(Scalar::I64, &rich()), &with_subgroups), Unsupported::Int64Atomics);
    assert_eq!(refusal(tile_product(), &with_subgroups), Unsupported::Tiles);
}
