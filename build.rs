//! Checks for LLVM, and sets how the shared library is linked.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    if !Command::new("ci/require-llvm.sh").status()?.success() {
        return Ok(ExitCode::FAILURE);
    }
    // LLVM's symbols stay private, so that it can share a process with jaxlib's own LLVM.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    // Worker threads outlive every client, so their code must never be unmapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Names this build, which no other build's cached executables then match.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--build-id");
    Ok(ExitCode::SUCCESS)
}
