//! Finds AMD's GPUs, or says what stands in the way.

use std::sync::Arc;

use ferrule_hal::{Device, Driver, Options, Result};
use ferrule_program::{Format, GpuArchitecture};
use ferrule_stream::{Facts, text};
use hip_sys::{Hip, hipDeviceProp_tR0600};

use crate::calls::RocmGpu;
use crate::library::{self, hip_call, no_gpu, unavailable};

/// Its options are those of [`ferrule_stream::open_devices`].
pub struct RocmDriver;

impl Driver for RocmDriver {
    fn name(&self) -> &'static str {
        "rocm"
    }

    fn option_names(&self) -> &'static [&'static str] {
        ferrule_stream::OPTION_NAMES
    }

    fn has_hardware(&self) -> bool {
        find_gpus().is_ok()
    }

    fn create_devices(&self, options: &Options) -> Result<Vec<Arc<dyn Device>>> {
        ferrule_stream::open_devices(find_gpus()?, &crate::blas::DIALECT, options)
    }
}

fn find_gpus() -> Result<Vec<RocmGpu>> {
    let hip = library::hip()?;
    // SAFETY: the call writes its output.
    let count = unsafe { hip_call!(hip, hipGetDeviceCount(_)) }.map_err(|_| no_gpu())?;
    ferrule_stream::alike((0..count).map(|ordinal| inspect(hip, ordinal)))
}

fn inspect(hip: &'static Hip, ordinal: i32) -> Result<RocmGpu> {
    let mut properties = hipDeviceProp_tR0600::default();
    // SAFETY: the structure is the one that this version of the call fills.
    unsafe { hip_call!(hip, hipGetDevicePropertiesR0600(&mut properties, ordinal)) }?;
    let (name, reported) = (text(&properties.name), text(&properties.gcnArchName));
    let Some(architecture) = GpuArchitecture::for_amd_name(&reported) else {
        let known =
            GpuArchitecture::all_in(Format::AmdgpuCodeObject).map(|known| known.to_string());
        return Err(unavailable(format!(
            "the {name} is a {reported}, and Ferrule has code for {}; try \
             JAX_PLATFORMS=ferrule_vulkan",
            Vec::from_iter(known).join(", ")
        )));
    };
    let (units, memory_bytes) =
        (properties.multiProcessorCount as usize, properties.totalGlobalMem);
    // HIP does not promise that an edit spares the launches that are queued.
    let facts = Facts { name, ordinal, architecture, units, memory_bytes, edits_graphs: false };
    Ok(RocmGpu { hip, facts })
}
