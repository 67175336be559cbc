//! How a driver calls a kernel.

/// The alignment of scratch memory, and of the memory that a device allocates. Kernels are fastest
/// at this alignment, but need only that of their elements.
pub const ALIGNMENT: usize = 64;

/// The one global symbol of a CPU kernel's ELF object.
pub const CPU_KERNEL_SYMBOL: &str = "kernel";

/// Runs one workgroup. `bindings` and `constants` are those of the dispatch, and `workgroup` counts
/// through its grid with the first axis fastest. The calling thread flushes denormals to zero.
pub type CpuKernel = unsafe extern "C" fn(
    bindings: *const *mut u8,
    constants: *const u64,
    scratch: *mut u8,
    workgroup: u64,
);

/// The entry point of a SPIR-V kernel. It has no descriptors, and fixes its own workgroup size.
pub const SPIRV_ENTRY_POINT: &std::ffi::CStr = c"main";

/// A GPU kernel's bindings are aligned to this. It may read the whole of any aligned 32-bit word
/// that a binding touches, and rewrite the word's other bytes with their own values.
pub const GPU_BINDING_ALIGNMENT: usize = 16;

/// The push constants of a SPIR-V kernel. Its tables lie in device memory, so that a recorded
/// dispatch can run again on other buffers; they do not change while it runs.
///
/// The grid may have any shape that holds at least `workgroups`. They are counted with the first
/// axis fastest, and those past the last do nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SpirvArguments {
    /// The device address of the bindings' device addresses, one `u64` for each.
    pub bindings: u64,
    /// The device address of the dispatch's constants.
    pub constants: u64,
    pub workgroups: u64,
}
