//! Fusion, schedules and memory planning.
