//! Compiles the suite's kernels for the host, so that CPU drivers are tested without the compiler.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/kernels.c");
    let directory = std::env::var("OUT_DIR").expect("cargo sets it");
    for name in ["AFFINE", "COUNT_DOWN", "REVERSE", "PRIMES", "HALVE"] {
        let status = Command::new("cc")
            .args(["-c", "-O2", "-fPIC", "-ffreestanding", "-fno-stack-protector", "src/kernels.c"])
            .args([format!("-D{name}"), format!("-o{directory}/{name}.o")])
            .status();
        assert!(status.expect("a C compiler is installed").success());
    }
}
