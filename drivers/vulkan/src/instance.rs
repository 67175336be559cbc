//! The loader and the instance, which last as long as the process.

use std::sync::LazyLock;

use ash::{Entry, vk};
use ferrule_hal::{Error, ErrorKind, Result, fork};

pub struct Instance {
    pub entry: Entry,
    pub raw: ash::Instance,
}

pub fn instance() -> Result<&'static Instance> {
    static INSTANCE: LazyLock<Result<Instance>> = LazyLock::new(create);
    fork::watch();
    fork::check()?;
    INSTANCE.as_ref().map_err(Clone::clone)
}

pub fn unavailable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}

fn create() -> Result<Instance> {
    // SAFETY: the library is the system's Vulkan loader, and is never unloaded.
    let entry = unsafe { Entry::load() }.map_err(|why| {
        unavailable(format!("there is no Vulkan loader (Debian's package is libvulkan1): {why}"))
    })?;
    let application =
        vk::ApplicationInfo::default().engine_name(c"Ferrule").api_version(vk::API_VERSION_1_3);
    let info = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: the information is complete.
    match unsafe { entry.create_instance(&info, None) } {
        Ok(raw) => Ok(Instance { entry, raw }),
        Err(why) => Err(unavailable(format!(
            "the Vulkan loader found no driver; install the GPU vendor's, or Mesa's \
             (Debian's package is mesa-vulkan-drivers): {why:?}"
        ))),
    }
}
