//! Runs one GPU kernel on the interpreter of its architecture.

use ferrule_gpu_interpreter::{Allocation, Fault, Memory};
use ferrule_kernel::{Kernel, verify};
use ferrule_llvm::Effort;
use ferrule_program::{GpuArchitecture, LaunchObject};

/// One of each family of instructions.
pub const GPUS: [GpuArchitecture; 7] = {
    use GpuArchitecture::*;
    [Sm75, Sm80, Sm90, Gfx90a, Gfx942, Gfx1100, Gfx1200]
};

/// Neighbours lie 4 GiB apart, and each straddles such a boundary, which tries carries.
struct Bindings(Vec<Allocation>);

// SAFETY: `try_run` borrows the memory for the whole launch.
unsafe impl Memory for Bindings {
    fn allocation(&self, address: u64) -> Option<Allocation> {
        self.0.iter().copied().rfind(|binding| binding.address <= address)
    }
}

pub fn try_run(
    gpu: GpuArchitecture,
    kernel: &Kernel,
    workgroups: usize,
    memory: &mut [Vec<u8>],
    constants: &[u64],
) -> Result<(), Fault> {
    verify(kernel).unwrap();
    let effort = if gpu == GpuArchitecture::Sm90 { Effort::Quick } else { Effort::Full };
    let bytes = ferrule_llvm::compile(kernel, &gpu.executable_target(), effort).unwrap();
    let object = LaunchObject::parse(&bytes).unwrap();
    let loaded = ferrule_gpu_interpreter::Kernel::load(object.image, gpu)?;
    let allocation = |(bytes, index): (&mut Vec<u8>, u64)| Allocation {
        address: (index << 32) - 32,
        bytes: bytes.len(),
        host: bytes.as_mut_ptr(),
    };
    let bindings = Bindings(memory.iter_mut().zip(1..).map(allocation).collect());
    // One launch for each, so that their first workgroups are tried too.
    (0..workgroups).step_by(4).try_for_each(|first| {
        let addresses = bindings.0.iter().map(|binding| binding.address);
        let parameters = object.parameters(first as u64, addresses, constants);
        let grid = [(workgroups - first).min(4) as u32, 1, 1];
        loaded.launch(grid, [object.invocations, 1, 1], &parameters, &bindings)
    })
}

pub fn run(
    gpu: GpuArchitecture,
    kernel: &Kernel,
    workgroups: usize,
    memory: &mut [Vec<u8>],
    constants: &[u64],
) {
    if let Err(fault) = try_run(gpu, kernel, workgroups, memory, constants) {
        panic!("{gpu}: {fault}\n{kernel}");
    }
}
