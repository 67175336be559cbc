//! Gives the library the name that the loader knows AMD's by.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libamdhip64.so.7,-z,nodelete");
}
