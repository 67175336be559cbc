//! Fusion, schedules and memory planning: from a graph to a plan and the kernels that it runs.
//!
//! It knows targets, but no driver, no wire format and no code generator.

mod cpu;
mod elementwise;
mod emit;
mod fusion;
mod gpu;
mod group;
mod kernel;
mod memory;
mod nest;
mod overlap;
mod plan;
mod registers;
mod rows;
mod task;
mod tiling;

use std::fmt::Display;
use std::sync::Arc;

use ferrule_graph::Graph;
use ferrule_program::{DeviceTarget, Plan, Signature, Storage};

pub use kernel::KernelSpec;
use task::Buffers;

pub struct Scheduled {
    pub plan: Plan,
    pub constants: Vec<Arc<[u8]>>,
    /// The kernels that the plan's dispatches name, all different.
    pub kernels: Vec<KernelSpec>,
}

/// Schedules a graph whose types are expanded, for the first of a device's executable targets.
/// `observe` is shown each stage's name and result.
pub fn schedule(
    graph: &Graph,
    signature: &Signature,
    device: &DeviceTarget,
    observe: &dyn Fn(&str, &dyn Display),
) -> Scheduled {
    let mut buffers = Buffers::default();
    let results = signature.results.iter().enumerate();
    let results: Vec<_> =
        results.map(|(index, port)| buffers.add(port.ty.bytes(), Storage::Result(index))).collect();
    let parameters = signature.parameters.iter().enumerate();
    let mut parameters: Vec<_> = parameters
        .map(|(index, port)| buffers.add(port.ty.bytes(), Storage::Parameter(index)))
        .collect();
    for (&result, donor) in results.iter().zip(&signature.donors) {
        donor.iter().for_each(|&donor| parameters[donor] = result);
        buffers.donated.extend(donor.map(|_| result));
    }

    let mut block = fusion::fuse(graph, &parameters, &results, &mut buffers, device.gpu.is_some());
    observe("fused", &block);
    let code = &device.executable_targets[0];
    let scratch_limit = if let Some(limits) = device.gpu {
        gpu::arrange(&mut block, &mut buffers, gpu::Machine::new(device, limits, code));
        limits.shared_bytes
    } else {
        let machine = cpu::Machine::new(device, code);
        cpu::prepare(&mut block, &mut buffers, machine);
        memory::coalesce(&mut block, &mut buffers);
        group::group(&mut block, &buffers, machine);
        cpu::split_loops(&mut block, &mut buffers, machine);
        let is_private = plan::private_buffers(&block, &buffers, machine.cache_bytes);
        memory::overwrite_dead_operands(&mut block, &buffers, &is_private);
        machine.cache_bytes
    };
    if signature.spread.is_some() {
        overlap::overlap_collectives(&mut block);
    }
    observe("grouped", &block);
    let (plan, kernels) = plan::plan(&block, &buffers, scratch_limit);
    Scheduled { plan, constants: buffers.constants, kernels }
}
