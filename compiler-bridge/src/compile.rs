//! The pipeline from a client's bytes to a program.

use std::path::PathBuf;
use std::time::Instant;

use ferrule_program::{DeviceTarget, Program};

use crate::codegen::{STACK_BYTES, generate_executable};
use crate::dump::Dump;
use crate::error::{Result, unsupported};
use crate::{CompileOptions, Error, Imported, import_with};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Where to write each stage's IR as text.
    pub dump_directory: Option<PathBuf>,
}

/// Any thread may call this, whatever the size of its stack.
pub fn compile(
    format: &str,
    code: &[u8],
    options: &CompileOptions,
    target: &DeviceTarget,
    settings: &Settings,
) -> Result<Program> {
    stacker::maybe_grow(STACK_BYTES / 8, STACK_BYTES, || {
        let imported = import_with(format, code, options)?;
        let CompileOptions { replicas, partitions, .. } = *options;
        let devices = imported.signature.spread.as_ref().map_or(1, |spread| spread.devices);
        if replicas.checked_mul(partitions) != Some(devices) {
            return Err(unsupported!(
                "this {format} program cannot run on {replicas} replicas of {partitions} partitions"
            ));
        }
        compile_graph(imported, target, settings)
    })
}

/// Compiles a verified graph.
pub fn compile_graph(
    imported: Imported,
    target: &DeviceTarget,
    settings: &Settings,
) -> Result<Program> {
    let Imported { name, graph, signature } = imported;
    let start = Instant::now();
    let dump = Dump::new(settings.dump_directory.as_deref(), &name);
    dump.write("imported", &graph);
    let cost = graph.cost();
    let graph = if target.gpu.is_some() { ferrule_graph::expand_routines(&graph) } else { graph };
    let graph = ferrule_graph::optimize(&ferrule_graph::expand_types(&graph));
    dump.write("optimized", &graph);
    ferrule_graph::verify(&graph)
        .map_err(|error| Error::Internal(format!("optimising broke {name}: {error}")))?;

    let scheduled = ferrule_schedule::schedule(&graph, &signature, target, &|stage, text| {
        dump.write(stage, text)
    });
    let scheduling = start.elapsed();
    let executable = generate_executable(&scheduled.kernels, target, &dump)?;
    tracing::debug!(name, kernels = scheduled.kernels.len(), ?scheduling, total = ?start.elapsed(), "compiled");
    Ok(Program {
        name,
        signature,
        constants: scheduled.constants,
        executable,
        plan: scheduled.plan,
        cost,
    })
}
