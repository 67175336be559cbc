//! Opens a driver's devices, as options and environment variables say.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use ferrule_compiler_bridge::Settings;
use ferrule_hal::{Device, Driver, Error, ErrorKind, Options, Result, catch_panic};
use ferrule_program::build_identity;
use tracing::level_filters::LevelFilter;

use crate::processes;

/// The options that the plugin reads itself.
const OPTION_NAMES: [&str; 2] = ["log", "dump"];

/// Differs between builds, so that none takes another's executables from a cache.
pub static VERSION: LazyLock<String> = LazyLock::new(|| format!("ferrule {}", build_identity()));

pub struct Platform {
    pub name: String,
    /// At least one, all with the same target.
    pub devices: Vec<Arc<dyn Device>>,
    pub settings: Settings,
    /// With the environment's among them.
    pub options: Options,
}

impl Platform {
    /// The option `name` defaults to the variable `FERRULE_NAME`.
    pub fn open(driver: &dyn Driver, mut options: Options) -> Result<Self> {
        let mut variables = String::new();
        for &name in
            OPTION_NAMES.iter().chain(&processes::OPTION_NAMES).chain(driver.option_names())
        {
            if let Some((variable, value)) = variable(name)
                && !options.0.contains_key(name)
            {
                options = options.with(name, &value);
                variables += &format!(" {variable}={value}");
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

        let mut settings = Settings::default();
        settings.dump_directory = options.get("dump")?;
        Ok(Self {
            name: name(driver),
            devices: driver.create_devices(options)?,
            settings,
            options: options.clone(),
        })
    }
}

/// The name and the value of an option's environment variable, if it is set.
fn variable(option: &str) -> Option<(String, String)> {
    let name = format!("FERRULE_{}", option.to_uppercase());
    let value = std::env::var_os(&name).filter(|value| !value.is_empty())?;
    Some((name, value.display().to_string()))
}

/// The driver that the option `driver` or its variable names, or else the first with hardware.
pub fn choose_driver<'a>(drivers: &[&'a dyn Driver], options: &Options) -> Result<&'a dyn Driver> {
    let wanted = options.0.get("driver").cloned().or_else(|| Some(variable("driver")?.1));
    let suits = |driver: &&dyn Driver| match &wanted {
        Some(name) => driver.name() == name,
        None => driver.has_hardware(),
    };
    drivers.iter().copied().find(suits).ok_or_else(|| {
        let names: Vec<_> = drivers.iter().map(|driver| driver.name()).collect();
        let (wanted, names) = (wanted.unwrap_or_default(), names.join(", "));
        Error::invalid(format!("option driver (FERRULE_DRIVER) is {wanted:?}: expected {names}"))
    })
}

fn name(driver: &dyn Driver) -> String {
    format!("ferrule_{}", driver.name())
}

/// The build and each driver's devices, or why it has none. It is an error if a driver fails
/// for more than the lack of a device.
pub fn describe(drivers: &[&dyn Driver]) -> Result<String, String> {
    let mut report = format!("{}\n", *VERSION);
    let mut is_sound = true;
    for &driver in drivers {
        match catch_panic(|| Platform::open(driver, Options::default())) {
            Ok(Platform { name, devices, .. }) => {
                for (id, device) in devices.iter().enumerate() {
                    writeln!(report, "{name}:{id}  {}", device.description()).ok();
                }
            }
            Err(error) => {
                is_sound &= error.kind() == ErrorKind::Unavailable;
                report += &format!("{} is unavailable: {error}\n", name(driver));
            }
        }
    }
    match choose_driver(drivers, &Options::default()) {
        Ok(best) => report += &format!("ferrule selects {}\n", name(best)),
        Err(error) => return Err(format!("{report}{error}\n")),
    }
    if is_sound { Ok(report) } else { Err(report) }
}
