//! Kernels for NVIDIA's and AMD's GPUs. Arithmetic and control flow are spelled as for a CPU.

mod calls;
mod link;
mod spell;
mod tiles;

use ferrule_kernel::{Kernel, Op};
use ferrule_program::{
    ExecutableTarget, Format, GpuArchitecture, GpuFeatures, LaunchObject, MOST_LAUNCH_PARAMETERS,
};
pub(crate) use spell::Gpu;

use crate::{Effort, Error, machine, translate};

/// Both vendors number their address spaces alike.
pub(crate) const GLOBAL: u32 = 1;
const SHARED: u32 = 3;

/// Every shared array starts at a multiple of the widest access.
const SHARED_ALIGNMENT: usize = 16;

/// The bytes of a [`LaunchObject`].
pub(crate) fn compile(
    kernel: &Kernel,
    target: &ExecutableTarget,
    effort: Effort,
) -> Result<Vec<u8>, Error> {
    let architecture = GpuArchitecture::of(target).ok_or(Error::Format(target.format))?;
    let kernel = kernel.legalized_for_gpu(&GpuFeatures::from_names(&target.features))?;
    debug_assert!(
        ferrule_kernel::verify(&kernel).is_ok(),
        "legalising broke the kernel:\n{kernel}"
    );
    let launch = launch_of(&kernel, architecture)?;
    // NVIDIA's driver optimises PTX, but nothing comes after LLVM for AMD.
    let effort = if target.format == Format::Ptx { effort } else { Effort::Full };
    let output = machine::generate(target, effort, |f| {
        translate::for_gpu(&Gpu::declare(f, &kernel, architecture, &launch))
    })?;
    let image = match target.format {
        Format::Ptx => [&output[..], b"\0"].concat(),
        _ => link::link(&output)?,
    };
    Ok(LaunchObject { image: &image, ..launch }.to_bytes())
}

/// All of a launch object but its image, if a GPU can launch the kernel.
fn launch_of(kernel: &Kernel, gpu: GpuArchitecture) -> Result<LaunchObject<'static>, Error> {
    let invocations = kernel.workgroup.invocations;
    let mut launch =
        LaunchObject { invocations: invocations as u32, bindings: 0, constants: 0, image: &[] };
    kernel.body.walk(&mut |instruction| match instruction.op {
        Op::Binding(index) => launch.bindings = launch.bindings.max(index as u32 + 1),
        Op::PushConstant(index) => launch.constants = launch.constants.max(index as u32 + 1),
        _ => {}
    });
    let sizes = kernel.workgroup.shared.iter().map(|array| array.length * array.scalar.bits() / 8);
    let shared_bytes = sizes.map(|bytes| bytes.next_multiple_of(SHARED_ALIGNMENT)).sum();
    let needs = [
        ("parameters", launch.parameter_count(), MOST_LAUNCH_PARAMETERS),
        ("invocations", invocations, gpu.limits().workgroup_size),
        ("bytes of shared memory", shared_bytes, gpu.limits().shared_bytes),
    ];
    match needs.into_iter().find(|(_, needed, most)| needed > most) {
        Some((what, needed, most)) => Err(Error::TooLarge { what, needed, most }),
        None => Ok(launch),
    }
}
