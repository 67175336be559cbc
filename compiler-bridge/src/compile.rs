//! The pipeline from a client's bytes to a program.

use std::path::PathBuf;

use ferrule_program::{DeviceTarget, Program};

use crate::error::unsupported;
use crate::{CompileOptions, Error, import};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    pub dump_directory: Option<PathBuf>,
}

pub fn compile(
    format: &str,
    code: &[u8],
    _options: &CompileOptions,
    target: &DeviceTarget,
    _settings: &Settings,
) -> Result<Program, Error> {
    let name = import(format, code)?.name;
    Err(unsupported!("{name} cannot be scheduled for {} devices", target.device))
}
