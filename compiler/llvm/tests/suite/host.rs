//! Runs one kernel on the CPU driver.

use std::sync::Arc;

use ferrule_cpu::CpuDriver;
use ferrule_hal::{
    Command, Device, Dispatch, Driver, Options, QueueAffinity, Recording, Slice, Source, Span,
};
use ferrule_kernel::{Builder, Expr, Kernel, Predicate, Type, Value, verify};
use ferrule_llvm::Effort;
use ferrule_program::{Binding, Condition, Executable, KernelCode, Slot, Variant};

pub struct Host {
    device: Arc<dyn Device>,
    effort: Effort,
}

impl Host {
    /// The widest instructions at both efforts, and AVX2, which takes the portable expansions.
    pub fn all() -> [Self; 3] {
        [("avx512", Effort::Full), ("avx512", Effort::Quick), ("avx2", Effort::Full)].map(
            |(isa, effort)| {
                let options =
                    Options::default().with("cpu_driver", "local-sync").with("cpu_isa", isa);
                Self { device: CpuDriver.create_devices(&options).unwrap().remove(0), effort }
            },
        )
    }

    pub fn run(&self, kernel: &Kernel, memory: &mut [Vec<u8>], constants: &[u64]) {
        verify(kernel).unwrap();
        let target = self.device.target().executable_targets[0].clone();
        let object = ferrule_llvm::compile(kernel, &target, self.effort).unwrap().into();
        let kernels = vec![KernelCode { name: "test".into(), object }];
        let variants = vec![Variant { target, condition: Condition::default(), kernels }];
        let dispatch = Dispatch {
            executable: self.device.load_executable(&Executable { variants }).unwrap(),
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
        let recording = unsafe { recording.validate(self.device.queues()) }.unwrap();
        let commands = self.device.create_command_buffer(recording).unwrap();
        let spans: Vec<Span> = memory
            .iter_mut()
            .map(|bytes| Span { address: bytes.as_mut_ptr() as u64, bytes: bytes.len() })
            .collect();
        // SAFETY: the memory is borrowed for the whole run.
        unsafe { commands.run_now(&spans) }.unwrap();
    }

    /// The bits that `formula` gives for each row of the columns, which hold the bits of `ty`.
    pub fn map(&self, ty: Type, columns: &[Vec<u64>], formula: impl Formula) -> Vec<u64> {
        let (kernel, result) = map_kernel(ty, columns.len(), formula);
        let (size, result_size) = (ty.scalar.bits() / 8, result.scalar.bits() / 8);
        let rows = columns[0].len().next_multiple_of(ty.lanes);
        let pack = |column: &Vec<u64>| {
            let padded = column.iter().cycle().take(rows);
            padded.flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect()
        };
        let mut memory: Vec<Vec<u8>> = columns.iter().map(pack).collect();
        memory.push(vec![0; rows * result_size]);
        self.run(&kernel, &mut memory, &[rows as u64]);
        let unpack =
            |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        memory[columns.len()].chunks(result_size).take(columns[0].len()).map(unpack).collect()
    }
}

pub trait Formula: for<'a> Fn(&[Expr<'a>]) -> Expr<'a> {}

impl<F: for<'a> Fn(&[Expr<'a>]) -> Expr<'a>> Formula for F {}

/// A loop over as many rows as the first constant says, and the type that it writes to the binding
/// after those of the operands.
pub fn map_kernel(ty: Type, arity: usize, formula: impl Formula) -> (Kernel, Type) {
    let mut b = Builder::default();
    let (zero, step, rows) = (b.index(0), b.index(ty.lanes as i64), b.push_constant(0));
    let row = b.begin_loop(&[zero])[0];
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
