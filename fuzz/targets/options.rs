#![no_main]

use ferrule_compiler_bridge::{CompileOptions, import_with};

/// Layouts are checked only against a program.
const PROGRAM: &[u8] = include_bytes!("../../compiler-bridge/tests/fixtures/tupled.hlo");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(options) = CompileOptions::parse(bytes) {
        drop(import_with("hlo", PROGRAM, &options));
    }
});
