//! Link settings of the shared library.

fn main() {
    // LLVM's symbols stay private, so that it can share a process with jaxlib's own LLVM.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    // Worker threads outlive every client, so their code must never be unmapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Names this build, which no other build's cached executables then match.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--build-id");
    println!("cargo::rerun-if-changed=build.rs");
}
