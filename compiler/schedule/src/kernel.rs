//! A kernel as it is scheduled, apart from the buffers of any one program.

use std::fmt;

use ferrule_kernel::Kernel;
use ferrule_program::{DeviceTarget, ExecutableTarget, Product};

use crate::cpu::{self, Machine};
use crate::gpu;
use crate::group::{self, Group};
use crate::task::Task;

/// Equal specifications give equal code, so they serve as the key of a cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSpec {
    /// Its buffers are indices into `buffers`.
    pub(crate) group: Group,
    pub(crate) buffers: Vec<KernelBuffer>,
    /// Roughly how often it is dispatched in one run of its program.
    pub(crate) runs: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelBuffer {
    pub bytes: usize,
    pub home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Home {
    Binding(usize),
    /// One tile's share lies at this offset in the workgroup's scratch memory.
    Scratch(usize),
}

impl KernelSpec {
    pub fn emit(&self, device: &DeviceTarget, code: &ExecutableTarget) -> Kernel {
        match self.group.launch.zip(device.gpu) {
            Some((launch, limits)) => {
                gpu::emit(self, launch, gpu::Machine::new(device, limits, code))
            }
            None => cpu::emit(self, Machine::new(device, code)),
        }
    }

    /// All that the kernel does, if that is a product for a GPU vendor's library.
    pub fn product(&self, device: &DeviceTarget, code: &ExecutableTarget) -> Option<Product> {
        let [Task::Nest(nest)] = &self.group.body.tasks[..] else { return None };
        let mut product = gpu::plain_product(nest, gpu::Machine::new(device, device.gpu?, code))?;
        for matrix in &mut product.matrices {
            let Home::Binding(binding) = self.buffers[matrix.binding].home else { return None };
            matrix.binding = binding;
        }
        Some(product)
    }

    /// Why the device that it is scheduled for would not run it rightly, if that is so.
    pub fn refusal(&self) -> Option<&'static str> {
        self.group.launch.is_some_and(|launch| launch.is_too_long).then_some(
            "the program has a long loop that cannot be divided, and this GPU's driver ends long \
             loops early; update the driver",
        )
    }

    /// A rough measure of its code.
    pub fn size(&self) -> u32 {
        self.group.body.tasks.iter().map(group::code).sum()
    }

    /// A rough time for all its dispatches in one run of its program.
    pub fn nanoseconds(&self) -> u64 {
        self.group.nanoseconds.saturating_mul(self.runs)
    }
}

impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.group.tiling)?;
        self.group.launch.iter().try_for_each(|launch| writeln!(f, "{launch:?}"))?;
        for (index, KernelBuffer { bytes, home }) in self.buffers.iter().enumerate() {
            writeln!(f, "b{index}: {bytes} bytes, {home:?}")?;
        }
        write!(f, "{}", self.group.body)
    }
}
