//! The PJRT C API over the compiler and the runtime.
