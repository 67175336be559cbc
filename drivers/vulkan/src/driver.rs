//! Chooses and opens Vulkan devices.

use std::sync::Arc;

use ferrule_gpu::GpuDevice;
use ferrule_hal::{Device, Driver, Error, MemoryPool, Options, Result};
use ferrule_program::GpuFlag;
use strum::IntoEnumIterator;

use crate::adapter::Adapter;
use crate::backend::VulkanBackend;
use crate::context::Context;
use crate::instance::{instance, unavailable};
use crate::memory::{DeviceMemory, Heaps};

/// | Option | Values | Default |
/// |---|---|---|
/// | `vulkan_devices` | the loader's numbers of like devices, as in `0,2` | the best, and its like |
/// | `vulkan_disable` | features to do without, as in `float64,subgroups` | none |
/// | `vulkan_portable` | `true` adds targets with ever fewer features | `false` |
pub struct VulkanDriver;

impl Driver for VulkanDriver {
    fn name(&self) -> &'static str {
        "vulkan"
    }

    fn option_names(&self) -> &'static [&'static str] {
        &["vulkan_devices", "vulkan_disable", "vulkan_portable"]
    }

    fn has_hardware(&self) -> bool {
        adapters().is_ok_and(|all| all.iter().flatten().any(Adapter::is_hardware))
    }

    fn create_devices(&self, options: &Options) -> Result<Vec<Arc<dyn Device>>> {
        let is_portable = options.get("vulkan_portable")?.unwrap_or(false);
        let disabled = Disabled::parse(&list(options, "vulkan_disable")?)?;
        let mut chosen = match &list(options, "vulkan_devices")?[..] {
            [] => best_adapters()?,
            numbers => numbers.iter().map(|number| adapter(number)).collect::<Result<_>>()?,
        };
        if chosen.iter().any(|other| other.target(false) != chosen[0].target(false)) {
            return Err(Error::invalid("option vulkan_devices: the devices are not alike"));
        }
        chosen.iter_mut().for_each(|adapter| disabled.apply(adapter));
        chosen.into_iter().map(|adapter| open(adapter, &disabled, is_portable)).collect()
    }
}

fn open(mut adapter: Adapter, disabled: &Disabled, is_portable: bool) -> Result<Arc<dyn Device>> {
    let context = Context::new(&mut adapter)?;
    let heaps = Heaps::new(&context, &adapter, !disabled.mapping)?;
    let target = adapter.target(is_portable);
    let features = Vec::from_iter(adapter.features.names()).join(" ");
    let software = if adapter.is_hardware() { "" } else { ", in software" };
    let description =
        format!("{}{software}; {} MiB; {features}", adapter.name, heaps.capacity >> 20);
    let memory = MemoryPool::new(DeviceMemory(heaps.clone()), heaps.capacity);
    Ok(GpuDevice::new(VulkanBackend::new(context, heaps, &adapter)?, description, target, memory))
}

/// In the loader's order.
fn adapters() -> Result<Vec<Result<Adapter>>> {
    let instance = instance()?;
    // SAFETY: the instance is alive.
    let devices = unsafe { instance.raw.enumerate_physical_devices() }
        .map_err(|why| unavailable(format!("no Vulkan driver has a device: {why:?}")))?;
    Ok(devices.into_iter().map(|device| Adapter::new(instance, device)).collect())
}

fn adapter(number: &str) -> Result<Adapter> {
    let all = adapters()?;
    let count = all.len();
    let found = number.parse().ok().and_then(|number| all.into_iter().nth(number));
    found.unwrap_or_else(|| {
        Err(Error::invalid(format!(
            "option vulkan_devices={number}: expected a number below {count}"
        )))
    })
}

/// A client's devices share their executables, so they must be alike.
fn best_adapters() -> Result<Vec<Adapter>> {
    let (mut usable, mut refusals) = (Vec::new(), String::new());
    for adapter in adapters()? {
        match adapter {
            Ok(adapter) => usable.push(adapter),
            Err(why) => refusals += &format!("; {why}"),
        }
    }
    let best = usable.iter().min_by_key(|adapter| adapter.rank());
    let best =
        best.ok_or_else(|| unavailable(format!("there is no usable Vulkan device{refusals}")))?;
    let like = (best.name.clone(), best.target(false));
    usable.retain(|adapter| (adapter.name.clone(), adapter.target(false)) == like);
    Ok(usable)
}

fn list(options: &Options, name: &str) -> Result<Vec<String>> {
    let text: String = options.get(name)?.unwrap_or_default();
    Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect())
}

#[derive(Default)]
struct Disabled {
    flags: Vec<GpuFlag>,
    subgroups: bool,
    tiles: bool,
    mapping: bool,
}

impl Disabled {
    fn parse(names: &[String]) -> Result<Self> {
        let mut disabled = Self::default();
        for name in names {
            match (name.as_str(), GpuFlag::iter().find(|flag| flag.to_string() == *name)) {
                (_, Some(flag)) => disabled.flags.push(flag),
                ("subgroups", _) => disabled.subgroups = true,
                ("tiles", _) => disabled.tiles = true,
                ("mapped-memory", _) => disabled.mapping = true,
                _ => {
                    let flags: String = GpuFlag::iter().map(|flag| format!("{flag}, ")).collect();
                    return Err(Error::invalid(format!(
                        "option vulkan_disable={name}: expected {flags}subgroups, tiles or mapped-memory"
                    )));
                }
            }
        }
        Ok(disabled)
    }

    fn apply(&self, adapter: &mut Adapter) {
        let features = &mut adapter.features;
        features.flags.retain(|flag| !self.flags.contains(flag));
        features.subgroup_size.take_if(|_| self.subgroups);
        if self.tiles || self.subgroups || self.flags.contains(&GpuFlag::Float16) {
            features.tile = None;
        }
    }
}
