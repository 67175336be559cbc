//! Declarations of the PJRT C API.
