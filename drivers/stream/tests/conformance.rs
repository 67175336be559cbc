//! The HAL's suite on both drivers: on the stand-ins, or with `GPU_HARDWARE=1` on the real thing.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ferrule_hal::{Device, Driver, Options};
use ferrule_hal_conformance::{
    Subject, asynchrony, command_buffers, conformance_tests, gpu_kernels,
};
use ferrule_llvm::Effort;
use libloading::Library;

/// A driver whose library is loaded.
struct Bench {
    driver: &'static dyn Driver,
    stand_in: Option<Library>,
}

impl Bench {
    /// Once a stand-in is loaded, the loader gives it to whoever asks for the vendor's name.
    fn new(driver: &'static dyn Driver, file: &str) -> Self {
        let path = std::env::current_exe().unwrap().with_file_name(file);
        // SAFETY: the library is one of this workspace.
        let load = || unsafe { Library::new(path) }.unwrap();
        let bench =
            Self { driver, stand_in: std::env::var_os("GPU_HARDWARE").is_none().then(load) };
        bench.order("devices=7");
        bench
    }

    fn order(&self, orders: &str) {
        let Some(library) = &self.stand_in else { return };
        // SAFETY: it is the function's signature, and the text ends in a zero.
        unsafe {
            let set = library.get::<unsafe extern "C" fn(*const c_char)>(b"stand_in_set").unwrap();
            set(CString::new(orders).unwrap().as_ptr());
        }
    }

    fn count(&self, ordinal: u32, name: &CStr) -> i64 {
        type Count = unsafe extern "C" fn(u32, *const c_char) -> i64;
        // SAFETY: it is the function's signature.
        unsafe {
            self.stand_in.as_ref().unwrap().get::<Count>(b"stand_in_count").unwrap()(
                ordinal,
                name.as_ptr(),
            )
        }
    }

    fn hold(&self, ordinal: usize) -> impl Fn(bool) {
        move |held| self.order(&format!("{}={ordinal}", if held { "hold" } else { "release" }))
    }

    fn subject(&self, ordinal: usize) -> Subject {
        let device: Arc<dyn Device> =
            self.driver.create_devices(&Options::default()).unwrap().remove(ordinal);
        let target = &device.target().executable_targets[0];
        let compile = |kernel: &_| ferrule_llvm::compile(kernel, target, Effort::Full).unwrap();
        Subject { kernels: gpu_kernels(target, compile), device }
    }
}

macro_rules! tests {
    ($name:ident, $driver:expr, $file:literal) => {
        mod $name {
            use super::*;

            static BENCH: LazyLock<Bench> = LazyLock::new(|| Bench::new(&$driver, $file));

            conformance_tests!(BENCH.subject(0));

            /// Tests run side by side, so each of these has devices of its own.
            mod stand_in {
                use super::*;

                #[test]
                fn submitting_never_waits_for_the_device() {
                    asynchrony::submitting_never_waits_for_the_device(
                        &BENCH.subject(1),
                        &BENCH.hold(1),
                    );
                }

                #[test]
                fn a_dropped_device_gives_everything_back() {
                    let alive = || [c"objects", c"bytes"].map(|name| BENCH.count(6, name));
                    let subject = BENCH.subject(6);
                    command_buffers::loops_of_any_length_carry_their_swaps(&subject);
                    assert!(alive().iter().all(|&count| count > 0));
                    drop(subject);
                    // The thread that ended the last submission may be the last owner.
                    let since = Instant::now();
                    while alive() != [0; 2] && since.elapsed() < Duration::from_secs(120) {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    assert_eq!(alive(), [0; 2]);
                }

                #[test]
                fn devices_run_side_by_side() {
                    for [held, free] in [[2, 3], [5, 4]] {
                        let subjects = [held, free].map(|ordinal| BENCH.subject(ordinal));
                        asynchrony::devices_run_side_by_side(&subjects, &BENCH.hold(held));
                    }
                }
            }
        }
    };
}

tests!(cuda, ferrule_cuda::CudaDriver, "libcuda_stand_in.so");
tests!(rocm, ferrule_rocm::RocmDriver, "libhip_stand_in.so");
