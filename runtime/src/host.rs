//! Calls from a running program into its client.

use std::any::Any;
use std::cell::RefCell;
use std::slice;
use std::sync::Arc;

use ferrule_hal::{Access, Error, HostFunction, Result, Workers};
use ferrule_program::{HostCall, TensorType};

use crate::Event;
use crate::relayout::normalise;
use crate::timeline::Dependencies;

/// The client's side of one execution.
pub trait HostHandler: Send + Sync {
    /// Runs with no lock held, in the host's floating-point mode. It may block, and may submit and
    /// wait for more work. An error ends the run and spoils its outputs.
    fn call(
        &self,
        call: &HostCall,
        operands: &[HostOperand<'_>],
        results: &mut [HostResult<'_>],
    ) -> Result<()>;
}

/// Dense and row-major, and aligned for its elements.
pub struct HostOperand<'a> {
    pub ty: &'a TensorType,
    pub data: &'a [u8],
}

/// As an operand, with arbitrary contents for the handler to overwrite.
pub struct HostResult<'a> {
    pub ty: &'a TensorType,
    pub data: &'a mut [u8],
}

/// What a run's host functions get as their context.
pub(crate) type HostContext = Option<Arc<dyn HostHandler>>;

/// Its arguments are the operands, then the results.
pub(crate) struct ClientFunction {
    pub call: HostCall,
    pub operands: Vec<TensorType>,
    pub results: Vec<TensorType>,
}

impl HostFunction for ClientFunction {
    unsafe fn call(&self, arguments: &[*mut u8], _: &dyn Workers, context: &dyn Any) -> Result<()> {
        let Some(Some(handler)) = context.downcast_ref::<HostContext>() else {
            return Err(Error::invalid("the program calls the host, but was given no handler"));
        };
        let (inputs, outputs) = arguments.split_at(self.operands.len());
        let operands = self.operands.iter().zip(inputs).map(|(ty, &pointer)| {
            // SAFETY: a valid program's slot holds its type.
            HostOperand { ty, data: unsafe { slice::from_raw_parts(pointer, ty.bytes()) } }
        });
        let results = self.results.iter().zip(outputs).map(|(ty, &pointer)| {
            // SAFETY: as above, and a result overlaps nothing else in the call.
            HostResult { ty, data: unsafe { slice::from_raw_parts_mut(pointer, ty.bytes()) } }
        });
        let (operands, mut results): (Vec<_>, Vec<_>) = (operands.collect(), results.collect());

        // What the handler submits must not queue behind the run that is waiting for it.
        let outer = LAST_CALLERS.take();
        let result = handler.call(&self.call, &operands, &mut results);
        LAST_CALLERS.set(outer);

        for HostResult { ty, data } in results {
            normalise(ty.element, data);
        }
        result
    }

    fn access(&self, argument: usize) -> Access {
        if argument < self.operands.len() { Access::Read } else { Access::Write }
    }
}

thread_local! {
    /// For each device, the last run with host calls that this thread submitted.
    static LAST_CALLERS: RefCell<Vec<Event>> = const { RefCell::new(Vec::new()) };
}

/// A thread's runs with host calls take turns on each device. Their effects then come in program
/// order, and a long queue of them does not tie up a thread each.
pub(crate) fn follow_last_caller(device: &crate::Device, dependencies: &mut Dependencies) {
    LAST_CALLERS.with_borrow_mut(|callers| {
        let here = |event: &mut Event| {
            event.completion().is_some_and(|last| Arc::ptr_eq(&last.device, device.hal()))
        };
        callers.extract_if(.., here).for_each(|last| dependencies.follow(&last));
        callers.retain(|event| !event.is_ready());
    });
}

pub(crate) fn set_last_caller(event: Event) {
    LAST_CALLERS.with_borrow_mut(|callers| callers.push(event));
}
