//! Seeded checks of every routine against its definition.

mod fft;
mod matrix;
mod sort;

use ferrule_library::{Serial, Workers, prepare};
use ferrule_program::{ElementType, FloatMode, Routine, TensorType};
use rustfft::num_complex::Complex64 as Number;

struct Threads(usize);

impl Workers for Threads {
    fn concurrency(&self) -> usize {
        self.0
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for first in 0..self.0 {
                scope.spawn(move || {
                    let _mode = FloatMode::for_kernels();
                    (first..count).step_by(self.0).rev().for_each(task);
                });
            }
        });
    }
}

/// Memory that starts `offset` bytes past a cache line, between guard bytes.
struct Buffer {
    bytes: Vec<u8>,
    range: std::ops::Range<usize>,
}

impl Buffer {
    const GUARD: u8 = 0xff;

    fn new(size: usize, offset: usize) -> Self {
        let bytes = vec![Self::GUARD; size + 256];
        let start = bytes.as_ptr().align_offset(64) + 64 + offset;
        Self { bytes, range: start..start + size }
    }

    fn contents(&mut self) -> &mut [u8] {
        &mut self.bytes[self.range.clone()]
    }

    fn into_contents(mut self) -> Vec<u8> {
        let contents = self.bytes.drain(self.range).collect();
        assert!(self.bytes.iter().all(|&byte| byte == Self::GUARD), "wrote out of bounds");
        contents
    }
}

/// Runs a routine twice, and checks that neither threads nor alignment change a bit.
fn run_bytes(routine: &Routine, operands: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let prepared = prepare(routine).unwrap();
    let run = |workers: &dyn Workers, offset: usize| -> Vec<Vec<u8>> {
        let allocate = |types: Vec<TensorType>| -> Vec<Buffer> {
            let offset = |ty: &TensorType| offset * ty.element.component().bytes();
            types.iter().map(|ty| Buffer::new(ty.bytes(), offset(ty))).collect()
        };
        let mut inputs = allocate(routine.operand_types());
        let mut outputs = allocate(routine.result_types());
        inputs.iter_mut().zip(operands).for_each(|(to, from)| to.contents().copy_from_slice(from));
        let from: Vec<_> = inputs.iter_mut().map(|buffer| buffer.contents().as_ptr()).collect();
        let to: Vec<_> = outputs.iter_mut().map(|buffer| buffer.contents().as_mut_ptr()).collect();
        let mode = FloatMode::for_kernels();
        // SAFETY: the buffers are separate, and have the routine's sizes and alignments.
        unsafe { prepared.run(&from, &to, workers) }.unwrap();
        drop(mode);
        assert!(inputs.into_iter().map(Buffer::into_contents).eq(operands.iter().cloned()));
        outputs.into_iter().map(Buffer::into_contents).collect()
    };
    let results = run(&Serial, 0);
    assert!(results == run(&Threads(3), 1), "{routine:?} is not reproducible");
    results
}

/// [`run_bytes`] on numbers, which are converted to and from the routine's types.
fn run(routine: &Routine, operands: &[&[Number]]) -> Vec<Vec<Number>> {
    let encode = |(numbers, ty): (&&[Number], TensorType)| -> Vec<u8> {
        let count = if ty.element.is_complex() { 2 } else { 1 };
        let parts = numbers.iter().flat_map(|x| [x.re, x.im].into_iter().take(count));
        match ty.element.component() {
            ElementType::F32 => parts.flat_map(|x| (x as f32).to_le_bytes()).collect(),
            ElementType::F64 => parts.flat_map(f64::to_le_bytes).collect(),
            _ => parts.flat_map(|x| (x as i32).to_le_bytes()).collect(),
        }
    };
    let decode = |(bytes, ty): (&Vec<u8>, TensorType)| -> Vec<Number> {
        let component = ty.element.component();
        let part = |bytes: &[u8]| match component {
            _ if bytes.is_empty() => 0.0,
            ElementType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            ElementType::F64 => bytemuck::pod_read_unaligned(bytes),
            _ => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        };
        let parts = bytes.chunks(ty.element.bytes()).map(|x| x.split_at(component.bytes()));
        parts.map(|(re, im)| Number::new(part(re), part(im))).collect()
    };
    let operands: Vec<_> = operands.iter().zip(routine.operand_types()).map(encode).collect();
    run_bytes(routine, &operands).iter().zip(routine.result_types()).map(decode).collect()
}

/// Numbers that every type holds exactly.
fn random(rng: &mut fastrand::Rng, element: ElementType, count: usize) -> Vec<Number> {
    let mut part = || f64::from(rng.i16(..)) / 32768.0;
    let imaginary = f64::from(u8::from(element.is_complex()));
    (0..count).map(|_| Number::new(part(), part() * imaginary)).collect()
}

/// Allows `ulps` roundings of the largest expected number.
#[track_caller]
fn assert_close(routine: &Routine, actual: &[Number], expected: &[Number], ulps: f64) {
    let single = routine.operand_types()[0].element.component() == ElementType::F32;
    let epsilon = if single { f32::EPSILON.into() } else { f64::EPSILON };
    let bound = ulps * epsilon * expected.iter().map(|x| x.norm()).fold(0.0, f64::max);
    assert_eq!(actual.len(), expected.len(), "{routine:?}");
    for (index, (got, want)) in actual.iter().zip(expected).enumerate() {
        assert!((got - want).norm() <= bound, "{routine:?} at {index}: {got}, not {want}");
    }
}
