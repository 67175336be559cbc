//! Opens CPU devices.

use std::num::NonZero;
use std::sync::Arc;

use ferrule_hal::{Device, Driver, Error, Options, Result};

use crate::device::CpuDevice;
use crate::pool::Pool;
use crate::{fork, target};

/// Far beyond any machine, so that a slip in an option is an error and not a stall.
const MOST_THREADS_OR_DEVICES: usize = 4096;

/// | Option | Values | Default |
/// |---|---|---|
/// | `cpu_driver` | `local-task`, `local-sync` | `local-task` |
/// | `cpu_devices` | how many devices, which share the threads | 1 |
/// | `threads` | how many run at once | what affinity and cgroup limits allow |
/// | `cpu_isa` | the widest instructions to use: `avx2`, `avx512` | the host's |
/// | `cpu_portable` | `true` adds an AVX2 executable target after the best | `false` |
pub struct CpuDriver;

#[derive(Clone, Copy, Default, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Scheduling {
    #[default]
    LocalTask,
    LocalSync,
}

impl std::str::FromStr for Scheduling {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::LocalTask, Self::LocalSync].into_iter();
        all.find(|each| each.to_string() == name).ok_or("expected local-task or local-sync")
    }
}

impl Driver for CpuDriver {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn option_names(&self) -> &'static [&'static str] {
        &["cpu_driver", "cpu_devices", "threads", "cpu_isa", "cpu_portable"]
    }

    fn has_hardware(&self) -> bool {
        true
    }

    fn create_devices(&self, options: &Options) -> Result<Vec<Arc<dyn Device>>> {
        fork::watch();
        fork::check()?;
        let scheduling: Scheduling = options.get("cpu_driver")?.unwrap_or_default();
        let available = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = count(options, "threads")?.unwrap_or_else(available);
        let pool = match scheduling {
            Scheduling::LocalTask => Some(Pool::shared(threads)),
            Scheduling::LocalSync => None,
        };
        let portable = options.get("cpu_portable")?.unwrap_or(false);
        let target =
            target::host(pool.map_or(1, Pool::threads), options.get("cpu_isa")?, portable)?;
        let description = format!("CPU ({scheduling}, {} threads)", target.concurrency);
        let open = |_| Arc::new(CpuDevice::new(description.clone(), target.clone(), pool)) as _;
        Ok((0..count(options, "cpu_devices")?.unwrap_or(1)).map(open).collect())
    }
}

fn count(options: &Options, name: &str) -> Result<Option<usize>> {
    match options.get(name)? {
        Some(count) if !(1..=MOST_THREADS_OR_DEVICES).contains(&count) => Err(Error::invalid(
            format!("option {name}={count}: expected 1 to {MOST_THREADS_OR_DEVICES}"),
        )),
        count => Ok(count),
    }
}
