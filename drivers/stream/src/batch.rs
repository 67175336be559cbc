//! Straight-line work, as steps that lack only their addresses.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ferrule_gpu::Work;
use ferrule_hal::{Error, Result};
use itertools::Itertools;

use crate::api::{Gpu, Launch, Stream, Task};
use crate::graphs::Sequence;
use crate::kernels::{Kernel, Kernels};

/// The GPU starts on the first graph of a long batch while the host prepares the next.
const MOST_NODES: usize = 512;

pub struct Batch(Vec<Sequence>);

/// Addresses are indices into those of the batch.
pub enum Step {
    Launch {
        kernel: Arc<Kernel>,
        first: u64,
        blocks: u32,
        bindings: Range<usize>,
        constants: Arc<[u64]>,
    },
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
}

impl Step {
    pub fn addresses(&self) -> impl Iterator<Item = usize> + use<> {
        match *self {
            Self::Launch { ref bindings, .. } => bindings.clone().chain(0..0),
            Self::Copy { from, to, .. } => (from..from + 1).chain(to..to + 1),
        }
    }

    pub fn task(&self, addresses: &[u64]) -> Task {
        match *self {
            Self::Launch { ref kernel, first, blocks, ref constants, .. } => {
                let bindings = self.addresses().map(|index| addresses[index]);
                let parameters = kernel.shape.parameters(first, bindings, constants);
                let (function, invocations) = (kernel.function, kernel.shape.invocations);
                Task::Launch(Launch { function, blocks, invocations, parameters })
            }
            Self::Copy { from, to, bytes } => {
                Task::Copy { from: addresses[from], to: addresses[to], bytes }
            }
        }
    }
}

impl Batch {
    pub fn new(gpu: &Arc<dyn Gpu>, work: Vec<Work>, graphs: bool) -> Result<Self> {
        let mut steps = Vec::new();
        for piece in work {
            match piece {
                Work::Launch(launch) => steps.extend(launches(gpu, launch)?),
                Work::Copy { from, to, bytes } => steps.push(Step::Copy { from, to, bytes }),
                // A stream runs its work in order.
                Work::Barrier | Work::Signal(_) | Work::Wait(_) => {}
            }
        }
        let chunks = steps.into_iter().chunks(MOST_NODES);
        Ok(Self(chunks.into_iter().map(|steps| Sequence::new(steps.collect(), graphs)).collect()))
    }

    /// # Safety
    /// As for [`Sequence::enqueue`].
    pub unsafe fn enqueue(
        &self,
        gpu: &Arc<dyn Gpu>,
        stream: Stream,
        addresses: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.0.iter().try_for_each(|sequence| unsafe { sequence.enqueue(gpu, stream, addresses) })
    }
}

fn launches(gpu: &Arc<dyn Gpu>, launch: ferrule_gpu::Launch) -> Result<Vec<Step>> {
    let ferrule_gpu::Launch { executable, kernel, workgroups, bindings, constants } = launch;
    let kernels = (&*executable as &dyn Any).downcast_ref::<Kernels>();
    let kernels = kernels.filter(|kernels| Arc::ptr_eq(&kernels.gpu, gpu));
    let kernels = kernels.ok_or_else(|| Error::invalid("the executable is another device's"))?;
    let kernel = &kernels.list[kernel];
    let shape = kernel.shape;
    if bindings.len() < shape.bindings as usize || constants.len() < shape.constants as usize {
        return Err(Error::invalid("a dispatch has fewer arguments than its kernel takes"));
    }
    let step = |(first, blocks)| {
        let (kernel, bindings, constants) = (kernel.clone(), bindings.clone(), constants.clone());
        Step::Launch { kernel, first, blocks, bindings, constants }
    };
    Ok(shape.grids(workgroups).map(step).collect())
}
