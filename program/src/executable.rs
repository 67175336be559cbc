//! Machine code, in variants for different devices.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ExecutableTarget, Product};

/// A device loads the first variant whose format it knows and whose condition holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Executable {
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub target: ExecutableTarget,
    pub condition: Condition,
    /// Every variant has the same kernels, in the same order.
    pub kernels: Vec<KernelCode>,
}

/// What a variant asks of a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub features: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelCode {
    pub name: String,
    pub object: Arc<[u8]>,
    /// All that the kernel does, if a driver may have its vendor's library do that instead.
    pub product: Option<Product>,
}
