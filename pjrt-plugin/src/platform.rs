//! Opens a driver's devices, as options and environment variables say.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use ferrule_compiler_bridge::Settings;
use ferrule_hal::{Device, Driver, Error, Options, Result, catch_panic};
use ferrule_program::build_identity;
use tracing::level_filters::LevelFilter;

use crate::error::unimplemented;

/// The options that the plugin reads itself.
const OPTION_NAMES: [&str; 2] = ["log", "dump"];

/// Differs between builds, so that none takes another's executables from a cache.
pub static VERSION: LazyLock<String> = LazyLock::new(|| format!("ferrule {}", build_identity()));

pub struct Platform {
    pub name: String,
    /// At least one, all with the same target.
    pub devices: Vec<Arc<dyn Device>>,
    pub settings: Settings,
}

impl Platform {
    /// The option `name` defaults to the variable `FERRULE_NAME`.
    pub fn open(driver: &dyn Driver, mut options: Options) -> Result<Self> {
        let mut variables = String::new();
        for &name in OPTION_NAMES.iter().chain(driver.option_names()) {
            let variable = format!("FERRULE_{}", name.to_uppercase());
            if let Some(value) = std::env::var_os(&variable).filter(|value| !value.is_empty())
                && !options.0.contains_key(name)
            {
                options = options.with(name, value.display());
                variables += &format!(" {variable}={}", value.display());
            }
        }
        Self::configure(driver, &options).map_err(|error| match variables.is_empty() {
            true => error,
            false => Error::new(error.kind(), format!("{error} (the environment has{variables})")),
        })
    }

    fn configure(driver: &dyn Driver, options: &Options) -> Result<Self> {
        if let Some(level) = options.get::<LevelFilter>("log")? {
            let logger = tracing_subscriber::fmt().with_max_level(level);
            // The first client that asks for a log sets the level for the process.
            logger.with_writer(std::io::stderr).try_init().ok();
        }
        if options.get::<usize>("num_nodes")?.is_some_and(|processes| processes > 1) {
            return Err(unimplemented("a client cannot span several processes"));
        }
        let mut settings = Settings::default();
        settings.dump_directory = options.get("dump")?;
        Ok(Self { name: name(driver), devices: driver.create_devices(options)?, settings })
    }
}

fn name(driver: &dyn Driver) -> String {
    format!("ferrule_{}", driver.name())
}

/// The build and each driver's devices, or why it has none. It is an error if all have none.
pub fn describe(drivers: &[&dyn Driver]) -> Result<String, String> {
    let mut report = format!("{}\n", *VERSION);
    let mut available = false;
    for &driver in drivers {
        match catch_panic(|| Platform::open(driver, Options::default())) {
            Ok(Platform { name, devices, .. }) => {
                available = true;
                for (id, device) in devices.iter().enumerate() {
                    writeln!(report, "{name}:{id}  {}", device.description()).ok();
                }
            }
            Err(error) => report += &format!("{} is unavailable: {error}\n", name(driver)),
        }
    }
    if available { Ok(report) } else { Err(report) }
}
