//! Runs one kernel on the CPU driver, or on the interpreter of a GPU.

use std::sync::Arc;

use ferrule_cpu::CpuDriver;
use ferrule_hal::{
    Command, Device, Dispatch, Driver, Options, QueueAffinity, Recording, Slice, Source, Span,
};
use ferrule_kernel::{Builder, Cast, Expr, Kernel, Predicate, Scalar, Type, Value, verify};
use ferrule_llvm::Effort;
use ferrule_program::{Binding, Condition, Executable, GpuArchitecture, KernelCode, Slot, Variant};

use crate::interpreted::{self, GPUS};

pub enum Host {
    Cpu(Arc<dyn Device>, Effort),
    Gpu(GpuArchitecture),
}

/// The size of the workgroups that [`Host::map`] runs on a GPU.
const INVOCATIONS: usize = 64;

impl Host {
    /// The widest instructions at both efforts, and AVX2, which takes the portable expansions.
    /// Then the GPUs.
    pub fn all() -> Vec<Self> {
        let cpus = [("avx512", Effort::Full), ("avx512", Effort::Quick), ("avx2", Effort::Full)]
            .map(|(isa, effort)| {
                let options =
                    Options::default().with("cpu_driver", "local-sync").with("cpu_isa", isa);
                Self::Cpu(CpuDriver.create_devices(&options).unwrap().remove(0), effort)
            });
        cpus.into_iter().chain(GPUS.map(Self::Gpu)).collect()
    }

    /// `on_cpu` for a CPU, and `on_gpu` for a GPU.
    pub fn choose<T>(&self, on_cpu: T, on_gpu: T) -> T {
        if matches!(self, Self::Cpu(..)) { on_cpu } else { on_gpu }
    }

    /// A GPU runs it as a single invocation.
    pub fn run(&self, kernel: &Kernel, memory: &mut [Vec<u8>], constants: &[u64]) {
        let (device, effort) = match self {
            Self::Cpu(device, effort) => (device, *effort),
            &Self::Gpu(gpu) => {
                let mut kernel = kernel.clone();
                kernel.workgroup.invocations = 1;
                return interpreted::run(gpu, &kernel, 1, memory, constants);
            }
        };
        verify(kernel).unwrap();
        let target = device.target().executable_targets[0].clone();
        let object = ferrule_llvm::compile(kernel, &target, effort).unwrap().into();
        let kernels = vec![KernelCode { name: "test".into(), object, product: None }];
        let variants = vec![Variant { target, condition: Condition::default(), kernels }];
        let dispatch = Dispatch {
            executable: device.load_executable(&Executable { variants }).unwrap(),
            kernel: 0,
            workgroups: [1; 3],
            bindings: (0..memory.len())
                .map(|i| Binding { slot: Slot(i as u32), written: true })
                .collect(),
            constants: constants.to_vec(),
            scratch_bytes: 0,
            nanoseconds: 0,
        };
        let slice = |(i, bytes): (usize, &Vec<u8>)| Slice {
            source: Source::Indirect(i),
            offset: 0,
            bytes: bytes.len(),
        };
        let slots = memory.iter().enumerate().map(slice).collect();
        let recording = Recording {
            affinity: QueueAffinity::ANY,
            slots,
            commands: vec![Command::Dispatch(dispatch)],
        };
        // SAFETY: each test's kernel stays inside the memory that the test gives it.
        let recording = unsafe { recording.validate(device.queues()) }.unwrap();
        let commands = device.create_command_buffer(recording).unwrap();
        let spans: Vec<Span> = memory
            .iter_mut()
            .map(|bytes| Span { address: bytes.as_mut_ptr() as u64, bytes: bytes.len() })
            .collect();
        // SAFETY: the memory is borrowed for the whole run.
        unsafe { commands.run_now(&spans) }.unwrap();
    }

    /// The bits that `formula` gives for each row of the columns, which hold the bits of `ty`.
    pub fn map(&self, ty: Type, columns: &[Vec<u64>], formula: impl Formula) -> Vec<u64> {
        let invocations = self.choose(0, INVOCATIONS);
        let (kernel, result) = map_kernel(invocations, ty, columns.len(), formula);
        let step = ty.lanes * invocations.max(1);
        let rows = columns[0].len().next_multiple_of(step);
        let padded =
            |column: &Vec<u64>| column.iter().copied().cycle().take(rows).collect::<Vec<_>>();
        let mut memory: Vec<Vec<u8>> =
            columns.iter().map(|c| pack(ty.scalar, &padded(c))).collect();
        memory.push(vec![0; rows * result.scalar.bits() / 8]);
        match *self {
            Self::Gpu(gpu) => interpreted::run(gpu, &kernel, rows / step, &mut memory, &[0]),
            Self::Cpu(..) => self.run(&kernel, &mut memory, &[rows as u64]),
        }
        unpack(result.scalar, &memory[columns.len()])[..columns[0].len()].to_vec()
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu(_, effort) => write!(f, "a CPU at {effort:?}"),
            Self::Gpu(gpu) => gpu.fmt(f),
        }
    }
}

pub fn pack(scalar: Scalar, bits: &[u64]) -> Vec<u8> {
    bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(scalar.bits() / 8)).collect()
}

pub fn unpack(scalar: Scalar, bytes: &[u8]) -> Vec<u64> {
    let one = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(scalar.bits() / 8).map(one).collect()
}

pub trait Formula: for<'a> Fn(&[Expr<'a>]) -> Expr<'a> {}

impl<F: for<'a> Fn(&[Expr<'a>]) -> Expr<'a>> Formula for F {}

/// A loop over as many rows as the first constant says, and the type that it writes to the binding
/// after those of the operands. With invocations, each starts at a row of its own.
pub fn map_kernel(
    invocations: usize,
    ty: Type,
    arity: usize,
    formula: impl Formula,
) -> (Kernel, Type) {
    let mut b = Builder::for_workgroup(invocations);
    let (mut first, step, rows) = (b.index(0), b.index(ty.lanes as i64), b.push_constant(0));
    if invocations > 0 {
        b.has_exp2 = true;
        let places = [b.workgroup(), b.invocation()];
        first = b.formula(&places, |x| {
            ((x[0] * invocations as i64 + x[1].cast(Cast::Unsigned, Scalar::I64)) * ty.lanes as i64)
                .value
        });
    }
    let row = b.begin_loop(&[first])[0];
    let address = |b: &mut Builder, binding, ty: Type| {
        let (base, size) = (b.binding(binding), b.index(ty.scalar.bits() as i64 / 8));
        let bytes = b.mul(row, size);
        b.offset(base, bytes)
    };
    let load = |binding| {
        let address = address(&mut b, binding, ty);
        b.load(ty, address, None, true)
    };
    let operands: Vec<Value> = (0..arity).map(load).collect();
    let result = b.formula(&operands, |operands| formula(operands).value);
    let result_type = b.ty(result);
    let to = address(&mut b, arity, result_type);
    b.store(to, result, None);
    let next = b.add(row, step);
    let again = b.compare(Predicate::Lt, next, rows);
    b.end_loop(again, &[next]);
    (b.finish(), result_type)
}
