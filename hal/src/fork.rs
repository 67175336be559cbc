//! A forked child inherits a driver's state but none of its threads, so it must not use a device.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// From now on, a fork makes [`check`] fail in the child.
pub fn watch() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

pub fn check() -> Result<()> {
    const MESSAGE: &str = "this process was forked after Ferrule opened a device, and cannot use \
                           one; start child processes with spawn or forkserver";
    match FORKED.load(Ordering::Relaxed) {
        true => Err(Error::new(ErrorKind::FailedPrecondition, MESSAGE)),
        false => Ok(()),
    }
}
