//! When the process may call a vendor's library: neither after a fork, nor once it is exiting and
//! the library's destructors may have run.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrule_hal::{Error, ErrorKind, Result, fork};
use parking_lot::{RwLock, RwLockReadGuard};

/// How long an exit waits for the batches that are already in a queue.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static EXITING: AtomicBool = AtomicBool::new(false);
static IN_USE: RwLock<()> = RwLock::new(());

/// Holds up the process's exit.
pub struct Permit {
    _in_use: RwLockReadGuard<'static, ()>,
}

/// Handlers run in reverse, so this must come after the vendor's library has registered its own.
pub(crate) fn watch() {
    extern "C" fn at_exit() {
        if fork::check().is_ok() {
            EXITING.store(true, Ordering::SeqCst);
            drop(IN_USE.try_write_for(EXIT_PATIENCE));
        }
    }
    static WATCHING: Once = Once::new();
    fork::watch();
    // SAFETY: the library is never unloaded.
    WATCHING.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}

pub(crate) fn check() -> Result<()> {
    match EXITING.load(Ordering::SeqCst) {
        true => Err(Error::new(ErrorKind::Unavailable, "the process is exiting")),
        false => fork::check(),
    }
}

/// Leave to call a vendor's library. A destructor that gets none leaves its object alone.
pub fn permit() -> Result<Permit> {
    fork::check()?;
    let permit = Permit { _in_use: IN_USE.read_recursive() };
    check().map(|()| permit)
}
