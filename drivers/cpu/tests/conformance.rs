//! The HAL's suite, on both drivers and several sizes of pool.

use ferrule_cpu::CpuDriver;
use ferrule_hal::{Driver, Options};
use ferrule_hal_conformance::{Subject, conformance_tests, host_kernels};

fn subject(driver: &str, threads: usize) -> Subject {
    let options = Options::default().with("cpu_driver", driver).with("threads", threads);
    let device = CpuDriver.create_devices(&options).unwrap().remove(0);
    Subject { kernels: host_kernels(&device.target().executable_targets[0]), device }
}

mod local_sync {
    super::conformance_tests!(super::subject("local-sync", 1));
}

mod local_task_alone {
    super::conformance_tests!(super::subject("local-task", 1));
}

mod local_task_pair {
    super::conformance_tests!(super::subject("local-task", 2));
}

mod local_task_crowd {
    super::conformance_tests!(super::subject("local-task", 7));
}

#[test]
fn options_choose_the_devices() {
    let options = Options::default().with("cpu_devices", 3).with("threads", 5);
    let devices = CpuDriver.create_devices(&options.with("cpu_isa", "avx2")).unwrap();
    assert_eq!((devices.len(), devices[2].target().concurrency), (3, 5));
    assert!(!devices[0].target().executable_targets[0].features.contains("avx512f"));
}

#[test]
fn a_bad_option_is_named() {
    for name in CpuDriver.option_names() {
        for value in ["0", "-1", "99999999", "fast"] {
            let devices = CpuDriver.create_devices(&Options::default().with(name, value));
            assert!(devices.err().unwrap().message().contains(name));
        }
    }
}
