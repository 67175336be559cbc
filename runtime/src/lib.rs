//! Runs a program on HAL devices.
