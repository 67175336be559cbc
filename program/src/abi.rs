//! How a driver calls a CPU kernel.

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
