//! What the schedules know of a GPU. Times are in nanoseconds, and rough for any recent device.

use ferrule_graph::{ElementType, Factors};
use ferrule_kernel::Scalar;
use ferrule_program::{DeviceTarget, ExecutableTarget, GpuFeatures, GpuFlag, GpuLimits};

use crate::nest::Fold;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Its multiprocessors.
    pub units: usize,
    /// 1 where invocations cannot shuffle.
    pub subgroup: usize,
    pub most_invocations: usize,
    pub shared_bytes: usize,
    pub loop_trips: Option<u64>,
    pub has_wide_atomics: bool,
    has_packed_shared: bool,
    pub has_exp2: bool,
    pub has_library: bool,
    /// The rows, columns and steps that its matrix units multiply at once.
    pub tile: Option<[usize; 3]>,
    has_bf16_tiles: bool,
    has_tf32_tiles: bool,
}

impl Machine {
    /// Starting a kernel that waits for another.
    pub const LAUNCH: f64 = 2500.0;
    /// Reading a predicate back to the host.
    pub const ROUND_TRIP: f64 = 15_000.0;
    /// Instructions that one unit retires in a nanosecond, counting each invocation's.
    pub const THROUGHPUT: f64 = 120.0;
    /// Bytes in a nanosecond: one unit's share of the device's memory, and the most it can draw.
    pub const BANDWIDTH: f64 = 18.0;
    pub const PEAK_BANDWIDTH: f64 = 60.0;
    /// What one unit holds at once.
    pub const RESIDENT_INVOCATIONS: usize = 1536;
    pub const RESIDENT_BYTES: f64 = (128 << 10) as f64;
    /// The widest access of one invocation.
    pub const ACCESS_BYTES: usize = 16;
    /// A smaller device, or a software one, is given the same kernels as one with this many units.
    const LEAST_UNITS: usize = 32;

    pub fn new(device: &DeviceTarget, limits: GpuLimits, code: &ExecutableTarget) -> Self {
        let features = GpuFeatures::from_names(&code.features);
        Self {
            units: device.concurrency.max(Self::LEAST_UNITS),
            subgroup: features.subgroup_size.unwrap_or(1),
            most_invocations: 1 << limits.workgroup_size.min(1024).ilog2(),
            shared_bytes: limits.shared_bytes.min(48 << 10),
            loop_trips: limits.loop_trips,
            has_wide_atomics: features.has(GpuFlag::Int64Atomics),
            has_packed_shared: features.has(GpuFlag::PackedShared),
            has_exp2: features.has(GpuFlag::Exp2),
            has_library: features.has(GpuFlag::ProductLibrary),
            tile: features.tile,
            has_bf16_tiles: features.has(GpuFlag::TileBfloat16),
            has_tf32_tiles: features.has(GpuFlag::TileTf32),
        }
    }

    /// The form in which its matrix units can take the factors of a sum of products.
    pub fn factor_scalar(self, fold: &Fold) -> Option<Scalar> {
        let is_single = fold.combiner.parameter_types()[0].element == ElementType::F32;
        match fold.factors {
            _ if self.tile.is_none() || !is_single => None,
            Factors::F16 => Some(Scalar::F16),
            Factors::Bf16 if self.has_bf16_tiles => Some(Scalar::I16),
            Factors::Tf32 if self.has_tf32_tiles => Some(Scalar::F32),
            _ => None,
        }
    }

    /// The bytes that a factor of its matrix units takes in shared memory.
    pub fn staged_width(self, scalar: Scalar) -> usize {
        if self.has_packed_shared || scalar == Scalar::F16 { scalar.bits() / 8 } else { 4 }
    }

    /// The nearest size of a workgroup that the device allows.
    pub fn workgroup_near(self, invocations: usize) -> usize {
        invocations.max(self.subgroup).min(self.most_invocations)
    }

    /// Whether an invocation may take so many trips. The margin is for the loops that retry atomics.
    pub fn allows_trips(self, trips: f64) -> bool {
        self.loop_trips.is_none_or(|most| trips <= most as f64 * 0.75)
    }
}
