//! The table of custom calls.

use ferrule_graph::Value;

use super::Site;
use crate::error::{Result, unsupported};

pub(super) fn import(_site: &mut Site) -> Result<Vec<Value>> {
    Err(unsupported!("the operation is not supported"))
}
