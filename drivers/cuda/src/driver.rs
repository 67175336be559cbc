//! Finds NVIDIA's GPUs, or says what stands in the way.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use ferrule_hal::{Device, Driver, Error, ErrorKind, Options, Result};
use ferrule_program::GpuArchitecture;
use ferrule_stream::{Facts, text};

use crate::calls::CudaGpu;
use crate::status::{check, cu};

/// CUDA 12.0, as the driver counts.
const OLDEST_VERSION: i32 = 12_000;

/// Its options are those of [`ferrule_stream::open_devices`].
pub struct CudaDriver;

impl Driver for CudaDriver {
    fn name(&self) -> &'static str {
        "cuda"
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

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

fn find_gpus() -> Result<Vec<CudaGpu>> {
    start()?;
    // SAFETY: the call writes its output.
    let ordinals = 0..unsafe { cu!(cuDeviceGetCount(_)) }?;
    ferrule_stream::alike(ordinals.map(inspect))
}

fn start() -> Result<()> {
    // SAFETY: it runs the initialisers of NVIDIA's library, and nothing else.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable(
            "libcuda.so.1 was not found; install NVIDIA's driver (525 or later), or add the \
             directory that holds it to LD_LIBRARY_PATH",
        ));
    }
    // SAFETY: the call writes its output, and may come before the driver is initialised.
    let version = unsafe { cu!(cuDriverGetVersion(_)) }.map_err(|_| {
        unavailable(
            "the libcuda.so that was found is the toolkit's stub; take its directory out of \
             LD_LIBRARY_PATH, and install NVIDIA's driver",
        )
    })?;
    if version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(unavailable(format!(
            "NVIDIA's driver offers CUDA {major}.{minor}, and Ferrule needs 12.0; upgrade the \
             driver to 525 or later"
        )));
    }
    // SAFETY: the call has no preconditions.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => Err(unavailable(
            "NVIDIA's driver found no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        )),
        status => check("cuInit", status)
            .map_err(|error| unavailable(format!("{error}; check that nvidia-smi works"))),
    }
}

fn inspect(ordinal: i32) -> Result<CudaGpu> {
    let mut name = [0; 256];
    // SAFETY: the calls write their outputs, and the name's length is right.
    let (device, memory_bytes) = unsafe {
        let device = cu!(cuDeviceGet(_, ordinal))?;
        cu!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
        (device, cu!(cuDeviceTotalMem_v2(_, device))?)
    };
    let name = text(&name);
    // SAFETY: the call writes its output.
    let attribute = |which| unsafe { cu!(cuDeviceGetAttribute(_, which, device)) };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32;
    let Some(architecture) = GpuArchitecture::for_compute_capability(major, minor) else {
        return Err(unavailable(format!(
            "the {name} has compute capability {major}.{minor}, and Ferrule needs 7.5 or later; \
             try JAX_PLATFORMS=ferrule_vulkan"
        )));
    };
    if attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
        return Err(unavailable(format!(
            "the {name} has no stream-ordered memory; on a virtual GPU, enable unified memory, or \
             try JAX_PLATFORMS=ferrule_vulkan"
        )));
    }
    let units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
    let facts = Facts { name, ordinal, architecture, units, memory_bytes, edits_graphs: true };
    Ok(CudaGpu::new(device, facts))
}
