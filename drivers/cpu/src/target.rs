//! Describes the host to the compiler.

use std::collections::BTreeSet;

use ferrule_hal::{Error, ErrorKind, Result};
use ferrule_program::{Backend, DeviceTarget, ExecutableTarget, Format};

/// For systems that do not report their L2 size.
const USUAL_CACHE_BYTES: usize = 512 << 10;

pub const FORMAT: Format =
    if cfg!(target_arch = "x86_64") { Format::ElfX86_64 } else { Format::ElfAarch64 };

/// A cap on the instructions used. It changes nothing on a host that has no wider ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Isa {
    Avx2,
    Avx512,
}

impl std::str::FromStr for Isa {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "avx2" => Ok(Self::Avx2),
            "avx512" => Ok(Self::Avx512),
            _ => Err("expected avx2 or avx512"),
        }
    }
}

/// A feature's name in LLVM, and whether the host has it.
type Feature = (&'static str, bool);

/// The features that are required, those that wide vectors need together, and extensions to them.
#[cfg(target_arch = "x86_64")]
fn detect() -> [Vec<Feature>; 3] {
    macro_rules! features {
        ($($name:tt),*) => { vec![$(($name, is_x86_feature_detected!($name))),*] };
    }
    [
        features!("avx2", "fma", "f16c", "bmi2"),
        features!("avx512f", "avx512vl", "avx512bw", "avx512dq"),
        features!("avx512vnni", "avx512bf16", "avx512vbmi"),
    ]
}

#[cfg(target_arch = "aarch64")]
fn detect() -> [Vec<Feature>; 3] {
    [vec![("neon", std::arch::is_aarch64_feature_detected!("neon"))], Vec::new(), Vec::new()]
}

/// The first executable target has every feature that the device may use.
pub fn host(concurrency: usize, cap: Option<Isa>, portable: bool) -> Result<DeviceTarget> {
    // SAFETY: the call has no preconditions.
    let cache_bytes = unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) };
    Ok(DeviceTarget {
        device: "cpu".into(),
        concurrency,
        cache_bytes: if cache_bytes > 0 { cache_bytes as usize } else { USUAL_CACHE_BYTES },
        gpu: None,
        executable_targets: executable_targets(detect(), cap, portable)?,
    })
}

fn executable_targets(
    [required, wide, extensions]: [Vec<Feature>; 3],
    cap: Option<Isa>,
    portable: bool,
) -> Result<Vec<ExecutableTarget>> {
    let missing: Vec<_> = required.iter().filter(|(_, has)| !has).map(|(name, _)| *name).collect();
    if !missing.is_empty() {
        let message = format!("this CPU lacks {}, which Ferrule needs", missing.join(", "));
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let target = |features: &[Feature]| {
        let present = features.iter().filter(|(_, has)| *has).map(|(name, _)| name.to_string());
        let features: BTreeSet<String> = present.collect();
        ExecutableTarget { backend: Backend::Llvm, format: FORMAT, features }
    };
    let baseline = target(&required);
    let is_wide = cap != Some(Isa::Avx2) && wide.iter().all(|(_, has)| *has);
    let best =
        if is_wide { target(&[required, wide, extensions].concat()) } else { baseline.clone() };
    let fallback = (portable && best != baseline).then_some(baseline);
    Ok([best].into_iter().chain(fallback).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(has: [bool; 3], cap: Option<Isa>, portable: bool) -> Result<Vec<String>> {
        let host = [vec![("avx2", has[0])], vec![("avx512f", has[1])], vec![("avx512x", has[2])]];
        let names = |target: ExecutableTarget| Vec::from_iter(target.features).join(" ");
        Ok(executable_targets(host, cap, portable)?.into_iter().map(names).collect())
    }

    #[test]
    fn targets_follow_the_host_and_the_options() {
        assert_eq!(offered([true; 3], None, false).unwrap(), ["avx2 avx512f avx512x"]);
        assert_eq!(offered([true, true, false], None, true).unwrap(), ["avx2 avx512f", "avx2"]);
        assert_eq!(offered([true, false, true], Some(Isa::Avx512), true).unwrap(), ["avx2"]);
        assert_eq!(offered([true; 3], Some(Isa::Avx2), true).unwrap(), ["avx2"]);
        assert!(offered([false; 3], None, false).unwrap_err().message().contains("lacks avx2"));
    }
}
