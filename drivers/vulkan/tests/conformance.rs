//! The HAL's suite, on a device as it is and on one with no optional feature.

use ferrule_hal::{Driver, Options};
use ferrule_hal_conformance::{Subject, conformance_tests, gpu_kernels};
use ferrule_vulkan::VulkanDriver;

fn subject(disabled: &str) -> Subject {
    let options = Options::default().with("vulkan_disable", disabled);
    let device = VulkanDriver.create_devices(&options).unwrap().remove(0);
    let target = &device.target().executable_targets[0];
    let kernels = gpu_kernels(target, |kernel| ferrule_spirv::compile(kernel, target).unwrap());
    Subject { device, kernels }
}

mod whole {
    super::conformance_tests!(super::subject(""));
}

mod staged_and_plain {
    super::conformance_tests!(super::subject("mapped-memory,subgroups,storage8,float64"));
}

#[test]
fn a_bad_option_is_named() {
    for name in VulkanDriver.option_names() {
        for value in ["-1", "99999999", "fast"] {
            let devices = VulkanDriver.create_devices(&Options::default().with(name, value));
            assert!(devices.err().unwrap().message().contains(name));
        }
    }
}
