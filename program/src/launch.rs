//! How a CUDA or ROCm driver calls a kernel.

use std::ffi::CStr;

/// The name of the one kernel in a module.
pub const LAUNCH_ENTRY_POINT: &CStr = c"ferrule_kernel";

/// Both vendors allow 4 KiB of parameters.
pub const MOST_LAUNCH_PARAMETERS: usize = 512;

/// A kernel's object in [`crate::Format::Ptx`] or [`crate::Format::AmdgpuCodeObject`].
///
/// Grids and blocks have one dimension, and there is no dynamic shared memory. Each parameter is
/// a `u64`, so a node of a graph can be pointed at other buffers in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaunchObject<'a> {
    /// The size of a block, which the code relies on.
    pub invocations: u32,
    /// How many of a dispatch's bindings and constants it takes, from the first on.
    pub bindings: u32,
    pub constants: u32,
    /// What the vendor's driver loads: an ELF file, or PTX that ends in NUL.
    pub image: &'a [u8],
}

const MAGIC: u32 = u32::from_le_bytes(*b"FGPU");

impl<'a> LaunchObject<'a> {
    pub fn parse(object: &'a [u8]) -> Option<Self> {
        let (header, image) = object.split_first_chunk::<16>()?;
        let (words, _) = header.as_chunks();
        let [magic, invocations, bindings, constants] =
            std::array::from_fn(|i| u32::from_le_bytes(words[i]));
        let parsed = Self { invocations, bindings, constants, image };
        let fits = invocations > 0 && parsed.parameter_count() <= MOST_LAUNCH_PARAMETERS;
        (magic == MAGIC && fits).then_some(parsed)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [MAGIC, self.invocations, self.bindings, self.constants];
        [header.map(u32::to_le_bytes).as_flattened(), self.image].concat()
    }

    pub fn parameter_count(&self) -> usize {
        1 + self.bindings as usize + self.constants as usize
    }

    /// The first workgroup and the count of blocks of each launch that a dispatch takes. There are
    /// several only past 2³¹ invocations, since HIP counts those in 32 bits.
    pub fn grids(&self, workgroups: [u32; 3]) -> impl Iterator<Item = (u64, u32)> + use<> {
        let total: u64 = workgroups.into_iter().map(u64::from).product();
        let most = u64::from(i32::MAX as u32 / self.invocations);
        (0..total).step_by(most as usize).map(move |first| (first, most.min(total - first) as u32))
    }

    /// The parameters of a launch, from the device addresses and constants of its dispatch.
    pub fn parameters(
        &self,
        first_workgroup: u64,
        bindings: impl IntoIterator<Item = u64>,
        constants: &[u64],
    ) -> Vec<u64> {
        let bindings = bindings.into_iter().take(self.bindings as usize);
        let constants = constants.iter().copied().take(self.constants as usize);
        [first_workgroup].into_iter().chain(bindings).chain(constants).collect()
    }
}
