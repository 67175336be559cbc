//! From a client's bytes to a compiled program.
