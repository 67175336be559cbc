//! The local-sync and local-task drivers.
