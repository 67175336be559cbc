#![no_main]

use ferrule_program::Program;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(Program::from_bytes(bytes));
    // No input would get past the checksum.
    if let Ok(program) = Program::from_body(bytes) {
        assert!(Program::from_bytes(&program.to_bytes()).is_ok());
    }
});
