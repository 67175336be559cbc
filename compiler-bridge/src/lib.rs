//! From a client's bytes to a compiled program.
//!
//! This is the only crate that knows wire formats. It knows nothing of PJRT's C API, nor of any
//! driver.

mod codegen;
mod compile;
mod dump;
mod error;
mod hlo;
mod import;
mod lower;
mod mlir;
mod options;
mod profile;
mod topology;

use ferrule_graph::Graph;
use ferrule_program::Signature;

pub use compile::{Settings, compile, compile_graph};
pub use error::Error;
use error::{invalid, unsupported};
pub use hlo::hlo_with_config;
pub use options::{CompileOptions, DeviceAssignment, EntryLayouts, encode_sharding};
pub use profile::encode_profile;
pub use topology::{open_topology, seal_topology};

/// The newest StableHLO that a client may send. Every earlier version is read too.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 24, 0];

/// A client's program as one verified graph, whose parameters and results are the signature's.
#[derive(Clone, Debug)]
pub struct Imported {
    pub name: String,
    pub graph: Graph,
    pub signature: Signature,
}

/// Reads a program in one of PJRT's formats.
pub fn import(format: &str, code: &[u8]) -> Result<Imported, Error> {
    import_with(format, code, &CompileOptions::default())
}

/// [`import`], with what the options say about layouts and shardings.
pub fn import_with(format: &str, code: &[u8], options: &CompileOptions) -> Result<Imported, Error> {
    let imported = match format {
        "mlir" => import::import_module(&mlir::Module::read(code)?, options)?,
        "hlo" => hlo::import_module(code, options)?,
        _ => return Err(unsupported!("programs in the format {format:?} are not supported")),
    };
    ferrule_graph::verify(&imported.graph)
        .map_err(|error| invalid!("the program is ill-typed: {error}"))?;
    Ok(imported)
}
