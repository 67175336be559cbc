//! The choice among an executable's variants.

use std::collections::BTreeSet;

use ferrule_program::{Executable, Format, Variant};

use crate::{Error, ErrorKind, Result};

/// The first variant in `format` whose condition holds on a device with `features`.
pub fn select_variant<'a>(
    executable: &'a Executable,
    format: Format,
    features: &BTreeSet<String>,
) -> Result<&'a Variant> {
    let mut refusals = Vec::new();
    for variant in &executable.variants {
        let offered = variant.target.format;
        let required = variant.condition.features.iter().map(String::as_str);
        let missing: Vec<&str> = required.filter(|name| !features.contains(*name)).collect();
        if offered != format {
            refusals.push(format!("{offered}, which is not {format}"));
        } else if !missing.is_empty() {
            refusals.push(format!("{offered}, which needs {}", missing.join(", ")));
        } else {
            return Ok(variant);
        }
    }
    let offered = if refusals.is_empty() { "none".into() } else { refusals.join("; ") };
    let message = format!("no variant of the executable suits this device; it offers {offered}");
    Err(Error::new(ErrorKind::FailedPrecondition, message))
}
