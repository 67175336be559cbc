#![no_main]

libfuzzer_sys::fuzz_target!(|code: &[u8]| drop(ferrule_compiler_bridge::import("mlir", code)));
