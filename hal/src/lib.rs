//! The hardware abstraction layer.
