use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use ferrule_program::{ElementType, TensorType};
use ferrule_runtime::{ErrorKind, Lease, Release};

use crate::support::*;

fn release() -> (Release, Receiver<()>) {
    let (sender, receiver) = mpsc::channel();
    (Box::new(move || sender.send(()).unwrap()), receiver)
}

/// Permuted, padded, reversed and perhaps broadcast, with an unaligned first element.
struct Layout {
    strides: Vec<i64>,
    origin: usize,
    bytes: usize,
}

impl Layout {
    fn random(random: &mut Rng, ty: &TensorType, may_broadcast: bool) -> Self {
        let mut axes = Vec::from_iter(0..ty.rank());
        axes.reverse();
        if random.bool() {
            random.shuffle(&mut axes);
        }
        let (mut strides, mut origin) = (vec![0; ty.rank()], random.usize(..3));
        let mut span = ty.element.bytes();
        for axis in axes {
            let (extent, choice) = (ty.shape[axis].max(1), random.u8(..8));
            if choice == 0 && may_broadcast {
                continue;
            }
            span += usize::from(choice == 1) * 3;
            strides[axis] = if choice == 2 { -(span as i64) } else { span as i64 };
            origin += usize::from(choice == 2) * span * (extent - 1);
            span *= extent;
        }
        Self { strides, origin, bytes: span + 3 }
    }

    fn gather(&self, ty: &TensorType, memory: &[u8]) -> Vec<u8> {
        let mut dense = Vec::new();
        for mut index in 0..ty.element_count() {
            let mut offset = self.origin as i64;
            for (extent, stride) in ty.shape.iter().zip(&self.strides).rev() {
                offset += (index % extent) as i64 * stride;
                index /= extent;
            }
            dense.extend_from_slice(&memory[offset as usize..][..ty.element.bytes()]);
        }
        dense
    }
}

#[test]
fn any_layout_goes_up_and_comes_down() {
    use ElementType::*;
    let (device, mut random) = (open("local-task", 3), Rng::with_seed(1));
    for case in 0..400 {
        let element = random.choice([U8, Bf16, F32, C64, C128]).unwrap();
        let extents = [0, 1, 1, 2, 2, 3, 3, 5, 7, 33, 40];
        let mut shape =
            Vec::from_iter((0..random.usize(..5)).map(|_| random.choice(extents).unwrap()));
        if shape.iter().product::<usize>() > 5_000 {
            shape.truncate(2);
        }
        let ty = match case % 80 {
            0 => TensorType::new(C128, &[2, 173, 201]),
            _ => TensorType::new(element, &shape),
        };
        let [from, to] = [true, false].map(|reads| Layout::random(&mut random, &ty, reads));
        let (mut source, mut target) = (vec![0; from.bytes], vec![0; to.bytes]);
        random.fill(&mut source);
        let (expected, (release, released)) = (from.gather(&ty, &source), release());
        // SAFETY: the vectors hold their layouts, and outlive the transfers.
        unsafe {
            let (data, lease) = (source.as_ptr().add(from.origin), Lease::UntilCopied(release));
            let tensor = device.upload(ty.clone(), data, Some(&from.strides), lease).unwrap();
            assert!(read::<u8>(&tensor).unwrap() == expected, "{ty} from {:?}", from.strides);
            let data = target.as_mut_ptr().add(to.origin);
            tensor.download(data, Some(&to.strides)).unwrap().wait().unwrap();
        }
        assert!(to.gather(&ty, &target) == expected, "{ty} to {:?}", to.strides);
        assert_eq!(released.try_recv(), Ok(()));
    }
}

#[test]
fn narrow_elements_are_normalised() {
    let device = open("local-sync", 1);
    for (element, expected) in [
        (ElementType::Bool, [0, 1, 1, 1]),
        (ElementType::I4, [0, 2, 0, 15]),
        (ElementType::F6E2M3Fn, [0, 2, 16, 63]),
        (ElementType::I8, [0, 2, 16, 255]),
    ] {
        let (ty, data) = (TensorType::new(element, &[4]), [0_u8, 2, 16, 255]);
        // SAFETY: the array holds the type.
        let tensor = unsafe { device.upload(ty, data.as_ptr(), None, Lease::DuringCall) }.unwrap();
        assert_eq!(read::<u8>(&tensor).unwrap(), expected);
    }
}

#[test]
fn aligned_dense_memory_is_borrowed_until_its_last_use() {
    #[repr(align(64))]
    struct Aligned([u32; 3]);
    for device in devices() {
        let host = Aligned([1, 2, 3]);
        let lend = |first: usize, stride: i64| {
            let (data, (release, released)) = (host.0[first..].as_ptr().cast(), release());
            // SAFETY: the array holds the layout, and outlives the tensors.
            let tensor = unsafe {
                device.upload(vector(2), data, Some(&[stride]), Lease::WhileUsed(release))
            };
            (tensor.unwrap(), released)
        };
        for (first, stride, expected) in [(1, 4, [2, 3]), (0, 8, [1, 3])] {
            let (copy, released) = lend(first, stride);
            assert_eq!((released.try_recv(), words(&copy)), (Ok(()), expected.into()));
        }
        let ((x, released), (promise, gate)) = (lend(0, 4), pending(&device, &[0, 0]));
        assert_eq!(address(&x).cast_const(), host.0.as_ptr().cast());
        let y = call(&triple(&device, 2, 2, None), &[&x, &gate]);
        x.delete();
        assert!(released.try_recv().is_err());
        promise.fulfil(Ok(()));
        assert_eq!((words(&y), released.try_recv()), (vec![4, 7], Ok(())));
    }
}

#[test]
fn copies_cross_devices() {
    let [first, second, third] = devices();
    for length in [3, 400_000] {
        let values = Vec::from_iter(0..length);
        let (promise, x) = pending(&first, &values);
        let y = x.copy_to(&second).unwrap().copy_to(&third).unwrap();
        promise.fulfil(Ok(()));
        assert!(words(&y) == values && address(&x) != address(&y));
    }
}

#[test]
fn a_refused_upload_still_releases_its_source() {
    let device = open("local-task", 3);
    for (shape, strides, kind) in [
        ([1, 1], &[0][..], ErrorKind::InvalidArgument),
        ([1 << 40, 1 << 40], &[0, 0], ErrorKind::ResourceExhausted),
        ([1 << 28, 1 << 28], &[0, 0], ErrorKind::ResourceExhausted),
    ] {
        let (ty, (release, released)) = (TensorType::new(ElementType::U8, &shape), release());
        // SAFETY: with zero strides, one static byte is enough.
        let tensor = unsafe { device.upload(ty, &0, Some(strides), Lease::UntilCopied(release)) };
        let error = tensor.and_then(|tensor| tensor.ready().wait()).unwrap_err();
        assert_eq!((error.kind(), released.try_recv()), (kind, Ok(())));
    }
}
