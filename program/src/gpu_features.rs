//! The features of a GPU's executable target, and their names.

use std::collections::BTreeSet;

use strum::IntoEnumIterator;

/// What only some GPUs have. Code generators do without each, but for `Float64` and `Int64Atomics`.
///
/// Every Vulkan device that runs Ferrule has version 1.2, `bufferDeviceAddress`, `shaderInt64` and
/// `vulkanMemoryModel`. A flag stands for the Vulkan features and properties named beside it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumIter,
)]
#[strum(serialize_all = "kebab-case")]
pub enum GpuFlag {
    /// `shaderFloat64`.
    Float64,
    /// `shaderFloat16` and `shaderRoundingModeRTEFloat16`, `shaderDenormPreserveFloat16` and
    /// `shaderSignedZeroInfNanPreserveFloat16`.
    Float16,
    /// `storageBuffer8BitAccess`.
    Storage8,
    /// `storageBuffer16BitAccess`.
    Storage16,
    /// `shaderBufferInt64Atomics`.
    Int64Atomics,
    /// `shaderBufferFloat32AtomicAdd`.
    Float32AtomicAdd,
    /// `shaderFmaFloat32` and, with `Float64`, `shaderFmaFloat64`, of `VK_KHR_shader_fma`.
    ExactFma,
    /// The driver is known to round GLSL's `Fma` once, as those of hardware do and lavapipe may not.
    FusedFma,
    /// The driver is known to round quotients and square roots correctly, as lavapipe does.
    ExactDivision,
    /// `shaderDenormFlushToZeroFloat32`, with a `denormBehaviorIndependence` other than none.
    FlushDenormals32,
    /// `shaderDenormFlushToZeroFloat64`, with a `denormBehaviorIndependence` of all.
    FlushDenormals64,
    /// `shaderSignedZeroInfNanPreserveFloat32`.
    PreserveSpecials32,
    /// `shaderSignedZeroInfNanPreserveFloat64`.
    PreserveSpecials64,
    /// Not a feature but a fault. With subgroups of 16, lavapipe crashes on a 64-bit word that it
    /// builds from halves, as it does where it can see that an operation masks one.
    HiddenMasks,
    /// No Vulkan device has the rest. Shared arrays take only their own size, and an aligned
    /// vector in one is moved in one access.
    PackedShared,
    /// Remainders, rotations, upper products, `f32` extrema and atomic `f64` sums need no expansion.
    WholeArithmetic,
    /// An instruction gives `2^x` of an `f32` within two units in the last place.
    Exp2,
    /// The factors of tiles may be `bf16`s, loaded from a shared array of `i16`.
    TileBfloat16,
    /// The factors of tiles may be loaded from a shared array of `f32`, and keep 11 bits of each.
    TileTf32,
    /// The vendor's library of products is installed, so large plain ones are left plain for it.
    ProductLibrary,
}

/// [`crate::ExecutableTarget::features`] as a GPU has them. The default is the portable target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuFeatures {
    pub flags: BTreeSet<GpuFlag>,
    /// Named `subgroup-32`. Kernels may shuffle, and the driver runs them all on full subgroups of
    /// just this size.
    pub subgroup_size: Option<usize>,
    /// Named `tile-16x8x16`. The M, N and K of a subgroup's cooperative matrices that add a product
    /// of `f16`s to `f32`s. Comes with `shaderFloat16` and a subgroup size.
    pub tile: Option<[usize; 3]>,
}

impl GpuFeatures {
    pub fn has(&self, flag: GpuFlag) -> bool {
        self.flags.contains(&flag)
    }

    /// These features and then ever fewer, down to none: the targets of a portable program.
    pub fn with_fallbacks(&self) -> Vec<Self> {
        use GpuFlag::*;
        let keeping = |kept: &[GpuFlag], subgroup_size| {
            let flags = kept.iter().copied().filter(|&flag| self.has(flag)).collect();
            Self { flags, subgroup_size, tile: None }
        };
        let specials = [PreserveSpecials32, PreserveSpecials64];
        let wide = [&specials[..], &[Float64, Int64Atomics]].concat();
        let usual = [&wide[..], &[Storage8, Storage16, FusedFma]].concat();
        let mut ladder = vec![
            self.clone(),
            Self { tile: None, ..self.clone() },
            keeping(&usual, self.subgroup_size),
            keeping(&wide, None),
            keeping(&specials[..1], None),
            Self::default(),
        ];
        ladder.dedup();
        ladder
    }

    pub fn names(&self) -> BTreeSet<String> {
        let subgroup = self.subgroup_size.map(|size| format!("subgroup-{size}"));
        let tile = self.tile.map(|[m, n, k]| format!("tile-{m}x{n}x{k}"));
        self.flags.iter().map(GpuFlag::to_string).chain(subgroup).chain(tile).collect()
    }

    pub fn from_names(names: &BTreeSet<String>) -> Self {
        let after = |prefix| names.iter().find_map(|name| name.strip_prefix(prefix));
        let sides = |text: &str| text.split('x').map(str::parse).collect::<Result<Vec<_>, _>>();
        Self {
            flags: GpuFlag::iter().filter(|flag| names.contains(&flag.to_string())).collect(),
            subgroup_size: after("subgroup-").and_then(|size| size.parse().ok()),
            tile: after("tile-").and_then(|text| sides(text).ok()?.try_into().ok()),
        }
    }
}
