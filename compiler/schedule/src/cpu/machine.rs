//! What the schedules know of a processor.

use ferrule_graph::ElementType;
use ferrule_program::{DeviceTarget, ExecutableTarget};

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub vector_bytes: usize,
    pub registers: usize,
    /// Whether loads and stores of any element type can be masked at no cost.
    pub has_masks: bool,

    has_bf16_pairs: bool,
    has_byte_quads: bool,
    pub cache_bytes: usize,
    pub concurrency: usize,
}

impl Machine {
    pub const LEVEL_1_BYTES: usize = 32 << 10;
    /// Vector instructions that a core retires in a nanosecond.
    pub const THROUGHPUT: f64 = 6.0;
    /// Nanoseconds for a byte from a core's own cache, and from beyond it.
    pub const NEAR: f64 = 0.008;
    pub const FAR: f64 = 0.025;

    pub fn new(device: &DeviceTarget, code: &ExecutableTarget) -> Self {
        let (vector_bytes, registers) = match () {
            _ if code.features.contains("avx512bw") => (64, 32),
            _ if code.features.contains("avx2") => (32, 16),
            _ => (16, 32),
        };
        Self {
            vector_bytes,
            registers,
            has_masks: vector_bytes == 64,
            has_byte_quads: code.features.contains("avx512vnni"),
            has_bf16_pairs: code.features.contains("avx512bf16"),
            cache_bytes: device.cache_bytes.max(4 * Self::LEVEL_1_BYTES),
            concurrency: device.concurrency.max(1),
        }
    }

    /// Whether it has an instruction for [`ferrule_graph::Elementwise::PackedProducts`].
    pub fn multiplies_packed(self, part: ElementType) -> bool {
        match part {
            ElementType::Bf16 => self.has_bf16_pairs,
            ElementType::I16 => self.vector_bytes >= 32,
            _ => self.has_byte_quads,
        }
    }
}

/// The greatest divisor of `count` that is at most `limit`, if it is at least `least`.
pub fn divisor_between(count: usize, least: usize, limit: usize) -> Option<usize> {
    (least.max(1)..=limit.min(count))
        .rev()
        .take(4096)
        .find(|&divisor| count.is_multiple_of(divisor))
}
