//! Library routines as host functions.

use std::any::Any;

use ferrule_hal::{Access, Error, ErrorKind, HostFunction, Result, Workers};
use ferrule_library::Prepared;
use ferrule_program::Routine;

/// Its arguments are the operands, then the results.
pub(crate) struct RoutineFunction {
    prepared: Prepared,
    operand_count: usize,
}

impl RoutineFunction {
    pub fn new(routine: &Routine, operand_count: usize) -> Result<Self> {
        Ok(Self { prepared: ferrule_library::prepare(routine).map_err(convert)?, operand_count })
    }
}

impl HostFunction for RoutineFunction {
    unsafe fn call(&self, arguments: &[*mut u8], workers: &dyn Workers, _: &dyn Any) -> Result<()> {
        let (operands, results) = arguments.split_at(self.operand_count);
        // SAFETY: constant and mutable pointers have the same layout.
        let operands = unsafe { &*(operands as *const [*mut u8] as *const [*const u8]) };
        // SAFETY: a valid program's slots hold the routine's types, and no result overlaps.
        unsafe { self.prepared.run(operands, results, &Lent(workers)) }.map_err(convert)
    }

    fn access(&self, argument: usize) -> Access {
        if argument < self.operand_count { Access::Read } else { Access::Write }
    }
}

fn convert(error: ferrule_library::Error) -> Error {
    let kind = match error {
        ferrule_library::Error::Unsupported(_) => ErrorKind::Unimplemented,
        _ => ErrorKind::Internal,
    };
    Error::new(kind, error.to_string())
}

/// A driver's workers, as the library sees them.
struct Lent<'a>(&'a dyn Workers);

impl ferrule_library::Workers for Lent<'_> {
    fn concurrency(&self) -> usize {
        self.0.concurrency()
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        self.0.for_each(count, task);
    }
}
