//! The NVIDIA and AMD architectures that code is made for, and their targets.

use std::collections::BTreeSet;

use strum::IntoEnumIterator;

use crate::{Backend, DeviceTarget, ExecutableTarget, Format, GpuFeatures, GpuFlag, GpuLimits};

/// Its name is LLVM's, and is one of the features of its targets.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum GpuArchitecture {
    #[strum(serialize = "sm_75")]
    Sm75,
    #[strum(serialize = "sm_80")]
    Sm80,
    #[strum(serialize = "sm_90")]
    Sm90,
    Gfx90a,
    Gfx942,
    Gfx1100,
    Gfx1101,
    Gfx1102,
    Gfx1200,
    Gfx1201,
}

impl GpuArchitecture {
    /// The newest whose PTX a GPU of this compute capability runs.
    pub fn for_compute_capability(major: u32, minor: u32) -> Option<Self> {
        match (major, minor) {
            (9.., _) => Some(Self::Sm90),
            (8, _) => Some(Self::Sm80),
            (7, 5..) => Some(Self::Sm75),
            _ => None,
        }
    }

    /// From a name such as `gfx942:sramecc+:xnack-`. The code suits every setting after the colon.
    pub fn for_amd_name(name: &str) -> Option<Self> {
        let named: Self = name.split(':').next()?.parse().ok()?;
        (named.format() == Format::AmdgpuCodeObject).then_some(named)
    }

    pub fn all_in(format: Format) -> impl DoubleEndedIterator<Item = Self> {
        Self::iter().filter(move |architecture| architecture.format() == format)
    }

    pub fn of(target: &ExecutableTarget) -> Option<Self> {
        Self::all_in(target.format).find(|known| target.features.contains(&known.to_string()))
    }

    pub fn format(self) -> Format {
        if self <= Self::Sm90 { Format::Ptx } else { Format::AmdgpuCodeObject }
    }

    /// Whether it is one of AMD's for data centres, whose waves are 64 wide.
    pub fn is_cdna(self) -> bool {
        matches!(self, Self::Gfx90a | Self::Gfx942)
    }

    pub fn subgroup_size(self) -> usize {
        if self.is_cdna() { 64 } else { 32 }
    }

    pub fn features(self) -> GpuFeatures {
        use GpuFlag::*;
        let is_nvidia = self.format() == Format::Ptx;
        let mut flags = BTreeSet::from([
            Float64,
            Float16,
            Storage8,
            Storage16,
            Int64Atomics,
            Float32AtomicAdd,
            ExactFma,
            ExactDivision,
            FlushDenormals32,
            PreserveSpecials32,
            PreserveSpecials64,
            PackedShared,
            WholeArithmetic,
            Exp2,
        ]);
        flags.extend((self != Self::Sm75).then_some(TileBfloat16));
        flags.extend(matches!(self, Self::Sm80 | Self::Sm90 | Self::Gfx942).then_some(TileTf32));
        let tile = [16, if is_nvidia { 8 } else { 16 }, 16];
        GpuFeatures { flags, subgroup_size: Some(self.subgroup_size()), tile: Some(tile) }
    }

    pub fn executable_target(self) -> ExecutableTarget {
        let mut features = self.features().names();
        features.insert(self.to_string());
        ExecutableTarget { backend: Backend::Llvm, format: self.format(), features }
    }

    /// The architectures whose code it runs, from its own down: a driver compiles any older PTX.
    pub fn runs(self) -> Vec<Self> {
        match self.format() {
            Format::Ptx => Self::iter().filter(|&older| older <= self).rev().collect(),
            _ => vec![self],
        }
    }

    /// What a device offers to the conditions of variants.
    pub fn device_features(self) -> BTreeSet<String> {
        self.runs().into_iter().flat_map(|known| known.executable_target().features).collect()
    }

    pub fn limits(self) -> GpuLimits {
        let shared_bytes = if self.format() == Format::Ptx { 48 << 10 } else { 64 << 10 };
        let subgroup_size = self.subgroup_size();
        GpuLimits { subgroup_size, workgroup_size: 1024, shared_bytes, loop_trips: None }
    }

    /// `units` counts multiprocessors or compute units. A `portable` program also gets variants for
    /// NVIDIA's older architectures, or for AMD's others whose waves are as wide.
    pub fn device_target(self, units: usize, portable: bool) -> DeviceTarget {
        let is_nvidia = self.format() == Format::Ptx;
        let suits = |other: &Self| match is_nvidia {
            true => *other < self,
            false => *other != self && other.subgroup_size() == self.subgroup_size(),
        };
        let others = Self::all_in(self.format()).rev().filter(|other| portable && suits(other));
        let architectures = [self].into_iter().chain(others);
        DeviceTarget {
            device: if is_nvidia { "cuda" } else { "rocm" }.into(),
            concurrency: units,
            cache_bytes: self.limits().shared_bytes,
            gpu: Some(self.limits()),
            executable_targets: architectures.map(Self::executable_target).collect(),
        }
    }
}
