//! The kernels that a driver supplies to the suite.

use ferrule_program::{Condition, Executable, ExecutableTarget, KernelCode, Variant};

/// In the order of the executable. Elements are `u32` unless noted.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// With constants `length`, `a` and `b`: `out = in * a + b` on the workgroup's row.
    Affine,
    /// Sets a byte to whether a counter is above zero, and lowers the counter.
    CountDown,
    /// With constant `length`: reverses the workgroup's row in place, through aligned scratch.
    Reverse,
    /// Writes one of the first eight primes, in turn, for each workgroup, from a constant table.
    Primes,
    /// `out = in * 0.5` on one `f32` for each workgroup.
    Halve,
}

/// The kernels as ELF objects for the host.
pub fn host_kernels(target: &ExecutableTarget) -> Executable {
    macro_rules! objects {
        ($($name:literal),*) => {
            vec![$(KernelCode {
                name: $name.to_lowercase(),
                object: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o"))[..].into(),
                product: None,
            }),*]
        };
    }
    let kernels = objects!("AFFINE", "COUNT_DOWN", "REVERSE", "PRIMES", "HALVE");
    let variant = Variant { target: target.clone(), condition: Condition::default(), kernels };
    Executable { variants: vec![variant] }
}
