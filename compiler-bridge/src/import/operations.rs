//! The table of operations.

use ferrule_graph::Value;

use super::{Site, custom_call};
use crate::error::{Result, unsupported};

pub(super) fn import(site: &mut Site) -> Result<Vec<Value>> {
    match (site.name.dialect, site.name.base) {
        ("vhlo", "call") => site.call("callee"),
        ("vhlo", "custom_call") => custom_call::import(site),
        _ => Err(unsupported!("the operation is not supported")),
    }
}
