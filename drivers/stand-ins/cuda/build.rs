//! Gives the library the name that the loader knows NVIDIA's by.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so,-z,nodelete");
}
