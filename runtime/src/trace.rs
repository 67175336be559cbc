//! The process's record of what ran when, kept while a profiler asks for it.
//!
//! An ordinary program pays nothing for this. A program that is loaded for tracing has a host
//! function on each side of every step, so it works on any driver.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use ferrule_hal::{Command, HostFunction, HostKind, Result, Workers};
use ferrule_program::{Program, Step};
use parking_lot::Mutex;

/// A loop could otherwise fill the memory.
pub const MAX_SPANS: usize = 1 << 20;

static PROFILERS: AtomicUsize = AtomicUsize::new(0);
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Span {
    /// The row of the timeline.
    pub line: Arc<str>,
    pub name: Arc<str>,
    pub start: SystemTime,
    pub end: SystemTime,
}

/// Tracing is on while one of these exists.
pub struct Tracing(());

impl Tracing {
    pub fn start() -> Self {
        if PROFILERS.fetch_add(1, Ordering::Relaxed) == 0 {
            take();
        }
        Self(())
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        PROFILERS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub fn is_on() -> bool {
    PROFILERS.load(Ordering::Relaxed) > 0
}

/// The spans that have ended, which no later call gets again.
pub fn take() -> Vec<Span> {
    std::mem::take(&mut SPANS.lock())
}

impl Span {
    pub fn begin(line: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        let now = SystemTime::now();
        Self { line: line.into(), name: name.into(), start: now, end: now }
    }

    pub fn end(self) {
        let (end, mut spans) = (SystemTime::now(), SPANS.lock());
        if is_on() && spans.len() < MAX_SPANS {
            spans.push(Self { end, ..self });
        }
    }
}

struct Marker {
    span: Arc<Mutex<Span>>,
    is_end: bool,
}

impl HostFunction for Marker {
    unsafe fn call(&self, _: &[*mut u8], _: &dyn Workers, _: &dyn Any) -> Result<()> {
        let mut span = self.span.lock();
        match self.is_end {
            true => span.clone().end(),
            false => span.start = SystemTime::now(),
        }
        Ok(())
    }
}

/// The commands to put before and after a step, unless it only holds others or takes no time.
pub(crate) fn markers(line: &Arc<str>, program: &Program, step: &Step) -> Option<[Command; 2]> {
    let name = match step {
        Step::Dispatch(dispatch) if !dispatch.origin.is_empty() => dispatch.origin.clone(),
        Step::Dispatch(dispatch) => format!("{}/kernel {}", program.name, dispatch.kernel),
        Step::Routine { routine, .. } => format!("{}/{}", program.name, routine.name()),
        Step::Copy { .. } => format!("{}/copy", program.name),
        Step::Host { .. } => format!("{}/host call", program.name),
        _ => return None,
    };
    let span = Arc::new(Mutex::new(Span::begin(line.clone(), name)));
    Some([false, true].map(|is_end| Command::Host {
        function: Box::new(Marker { span: span.clone(), is_end }),
        kind: HostKind::Compute { nanoseconds: 0 },
        arguments: Vec::new(),
    }))
}
