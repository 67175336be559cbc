//! What a test may ask of the machine: in the variable `STAND_IN`, or later through [`set`].
//! docs/drivers.md lists the orders.

use std::ffi::{CStr, c_char};

use crate::{Machine, breach, machine};

#[derive(Clone)]
pub struct Settings {
    pub devices: usize,
    pub memory_bytes: usize,
    pub units: usize,
    pub gpu: Option<String>,
    pub version: Option<i32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { devices: 1, memory_bytes: 8 << 30, units: 4, gpu: None, version: None }
    }
}

impl Machine {
    pub(crate) fn apply(&mut self, orders: &str) {
        for order in orders.split(',').filter(|order| !order.is_empty()) {
            self.obey(order).unwrap_or_else(|| breach(format_args!("{order} is no order")));
        }
    }

    fn obey(&mut self, order: &str) -> Option<()> {
        let (name, value) = order.split_once('=')?;
        match name {
            "devices" => self.settings.devices = value.parse().ok()?,
            "memory" => self.settings.memory_bytes = value.parse().ok()?,
            "units" => self.settings.units = value.parse().ok()?,
            "gpu" => self.settings.gpu = Some(value.into()),
            "version" => self.settings.version = Some(value.parse().ok()?),
            "seed" => self.random.seed(value.parse().ok()?),
            "hold" | "release" => self.device(value.parse().ok()?).is_held = name == "hold",
            "fault" => self.device(value.parse().ok()?).has_faulted = true,
            "fail" => {
                let [device, call, after] = Vec::from_iter(value.split(':')).try_into().ok()?;
                self.device(device.parse().ok()?).failures.insert(call.into(), after.parse().ok()?);
            }
            _ => return None,
        }
        Some(())
    }
}

/// Obeys orders that commas separate.
///
/// # Safety
/// The text ends in a zero.
#[unsafe(export_name = "stand_in_set")]
pub unsafe extern "C" fn set(orders: *const c_char) {
    // SAFETY: the caller's promise.
    machine().apply(&unsafe { CStr::from_ptr(orders) }.to_string_lossy());
}

/// How often a call was made on a device; or how many `objects` and `bytes` are alive on it, or how
/// many `kernels`, `products` and `peer copies` it has run.
///
/// # Safety
/// The name ends in a zero.
#[unsafe(export_name = "stand_in_count")]
pub unsafe extern "C" fn count(device: u32, name: *const c_char) -> i64 {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    machine().device(device as usize).counts.get(&*name).copied().unwrap_or(0)
}
