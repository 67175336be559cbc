//! Writes routines as graph operations, for devices that have no library of them.
