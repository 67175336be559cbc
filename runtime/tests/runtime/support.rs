//! Small programs on vectors of `u32`, and shorthand for running them.

use std::sync::Arc;

use ferrule_cpu::CpuDriver;
use ferrule_hal::{Driver, Options};
use ferrule_hal_conformance::{Kernel, host_kernels};
use ferrule_program::*;
use ferrule_runtime::*;

pub fn open(driver: &str, threads: usize) -> Device {
    let options = Options::default().with("cpu_driver", driver).with("threads", threads);
    Device::new(CpuDriver.create_devices(&options).unwrap().remove(0))
}

pub fn devices() -> [Device; 3] {
    [open("local-sync", 1), open("local-task", 1), open("local-task", 3)]
}

pub fn vector(length: usize) -> TensorType {
    TensorType::new(ElementType::U32, &[length])
}

pub fn upload(device: &Device, values: &[u32]) -> Tensor {
    // SAFETY: the slice holds the type.
    unsafe { device.upload(vector(values.len()), values.as_ptr().cast(), None, Lease::DuringCall) }
        .unwrap()
}

/// A tensor that is written, but not ready until the promise is fulfilled.
pub fn pending(device: &Device, values: &[u32]) -> (Promise, Tensor) {
    let (promise, ready) = device.promise().unwrap();
    let tensor = device.allocate(vector(values.len()), ready).unwrap();
    let pointer = tensor.external_reference().unwrap().pointer();
    // SAFETY: the tensor is of this size, and nothing reads it yet.
    unsafe { pointer.cast::<u32>().copy_from(values.as_ptr(), values.len()) };
    (promise, tensor)
}

pub fn read<T: bytemuck::Pod>(tensor: &Tensor) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); tensor.ty().bytes() / size_of::<T>()];
    // SAFETY: the vector is large enough, and outlives the wait.
    unsafe { tensor.download(values.as_mut_ptr().cast(), None) }?.wait()?;
    Ok(values)
}

pub fn words(tensor: &Tensor) -> Vec<u32> {
    read(tensor).unwrap()
}

pub fn address(tensor: &Tensor) -> *mut u8 {
    tensor.external_reference().unwrap().pointer()
}

/// A dispatch from the first slot to the second. Its estimate makes a long one worth sharing.
pub fn dispatch(kernel: Kernel, length: usize, slots: [u32; 2], constants: &[u64]) -> Step {
    let [from, to] = slots.map(Slot);
    Step::Dispatch(Dispatch {
        kernel: kernel as usize,
        workgroups: [length as u32, 1, 1],
        bindings: vec![Binding { slot: from, written: false }, Binding { slot: to, written: true }],
        constants: constants.to_vec(),
        scratch_bytes: 0,
        nanoseconds: 10 * length as u64,
        origin: String::new(),
    })
}

/// A program with one result. Its slots name the parameters, and then the result; with a donor,
/// the donor's slot names the result too.
pub fn program(
    device: &Device,
    length: usize,
    parameters: usize,
    donor: Option<usize>,
    steps: Vec<Step>,
) -> Program {
    let port = Port::from(vector(length));
    let slots = (0..=parameters).map(|index| {
        let is_result = index == parameters || Some(index) == donor;
        let storage = if is_result { Storage::Result(0) } else { Storage::Parameter(index) };
        Region { storage, offset: 0, bytes: 4 * length }
    });
    Program {
        name: "test".into(),
        signature: Signature {
            parameters: vec![port.clone(); parameters],
            results: vec![port],
            donors: vec![donor],
            ..Signature::default()
        },
        constants: Vec::new(),
        executable: host_kernels(&device.target().executable_targets[0]),
        plan: Plan { slots: slots.collect(), arena_bytes: 0, steps },
        cost: Cost::default(),
    }
}

pub fn load(device: &Device, program: &Program) -> LoadedProgram {
    // SAFETY: the tests' dispatches keep within their slots.
    unsafe { device.load(program) }.unwrap()
}

/// `x * 3 + 1` of the first parameter.
pub fn triple(
    device: &Device,
    length: usize,
    parameters: usize,
    donor: Option<usize>,
) -> LoadedProgram {
    let step = dispatch(Kernel::Affine, length, [0, parameters as u32], &[1, 3, 1]);
    load(device, &program(device, length, parameters, donor, vec![step]))
}

pub fn call(program: &LoadedProgram, arguments: &[&Tensor]) -> Tensor {
    program.execute(arguments, ExecuteOptions::default()).unwrap().outputs.remove(0)
}

/// One host call, from the parameter to the result.
pub fn host_program(device: &Device) -> LoadedProgram {
    let step = Step::Host {
        call: HostCall::Custom {
            target: "function".into(),
            attributes: Vec::new(),
            aliases: Vec::new(),
        },
        operands: vec![(Slot(0), vector(1))],
        results: vec![(Slot(1), vector(1))],
    };
    load(device, &program(device, 1, 1, None, vec![step]))
}

pub fn call_host(
    program: &LoadedProgram,
    argument: &Tensor,
    function: impl Fn(u32) -> Result<u32> + Send + Sync + 'static,
) -> Tensor {
    struct Function<F>(F);
    impl<F: Fn(u32) -> Result<u32> + Send + Sync> HostHandler for Function<F> {
        fn call(
            &self,
            _: &HostCall,
            inputs: &[HostOperand],
            outputs: &mut [HostResult],
        ) -> Result<()> {
            let value = self.0(*bytemuck::from_bytes(inputs[0].data))?;
            outputs[0].data.copy_from_slice(&value.to_ne_bytes());
            Ok(())
        }
    }
    let options = ExecuteOptions { host: Some(Arc::new(Function(function))), ..Default::default() };
    program.execute(&[argument], options).unwrap().outputs.remove(0)
}

pub fn denormals_work() -> bool {
    (std::hint::black_box(f32::from_bits(3)) * 2.0).to_bits() == 6
}
