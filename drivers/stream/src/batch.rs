//! Straight-line work, as steps that lack only their addresses.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ferrule_gpu::Work;
use ferrule_hal::{Error, Result};
use itertools::Itertools;

use crate::api::{Gpu, Launch, Stream, Task};
use crate::blas::Planned;
use crate::graphs::Sequence;
use crate::kernels::{Kernel, Kernels, Loaded};

/// The GPU starts on the first graph of a long batch while the host prepares the next.
const MOST_NODES: usize = 512;

pub struct Batch(Vec<Part>);

enum Part {
    Sequence(Sequence),
    /// It outlasts its call by far, so it gains nothing from a graph.
    Product(Arc<Planned>, Range<usize>),
}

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
        let (mut parts, mut steps) = (Vec::new(), Vec::new());
        let sequences = |steps: Vec<Step>| {
            let chunks = steps.into_iter().chunks(MOST_NODES);
            let sequences = chunks.into_iter().map(|steps| Sequence::new(steps.collect(), graphs));
            Vec::from_iter(sequences.map(Part::Sequence))
        };
        for piece in work {
            match piece {
                Work::Launch(launch) => match loaded(gpu, &launch)? {
                    Loaded::Kernel(kernel) => steps.extend(launches(kernel, &launch)),
                    Loaded::Product(product) => {
                        parts.extend(sequences(std::mem::take(&mut steps)));
                        parts.push(Part::Product(product.clone(), launch.bindings));
                    }
                },
                Work::Copy { from, to, bytes } => steps.push(Step::Copy { from, to, bytes }),
                // A stream runs its work in order.
                Work::Barrier | Work::Signal(_) | Work::Wait(_) => {}
            }
        }
        parts.extend(sequences(steps));
        Ok(Self(parts))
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
        self.0.iter().try_for_each(|part| unsafe {
            match part {
                Part::Sequence(sequence) => sequence.enqueue(gpu, stream, addresses),
                Part::Product(product, bindings) => {
                    product.enqueue(stream, &addresses[bindings.clone()])
                }
            }
        })
    }
}

fn loaded<'a>(gpu: &Arc<dyn Gpu>, launch: &'a ferrule_gpu::Launch) -> Result<&'a Loaded> {
    let kernels = (&*launch.executable as &dyn Any).downcast_ref::<Kernels>();
    let kernels = kernels.filter(|kernels| Arc::ptr_eq(&kernels.gpu, gpu));
    let kernels = kernels.ok_or_else(|| Error::invalid("the executable is another device's"))?;
    let (loaded, bindings) = (&kernels.list[launch.kernel], launch.bindings.len());
    let is_enough = match loaded {
        Loaded::Kernel(kernel) => {
            bindings >= kernel.shape.bindings as usize
                && launch.constants.len() >= kernel.shape.constants as usize
        }
        Loaded::Product(planned) => {
            planned.product.matrices.iter().all(|matrix| matrix.binding < bindings)
        }
    };
    is_enough
        .then_some(loaded)
        .ok_or_else(|| Error::invalid("a dispatch lacks arguments of its kernel"))
}

fn launches(kernel: &Arc<Kernel>, launch: &ferrule_gpu::Launch) -> impl Iterator<Item = Step> {
    kernel.shape.grids(launch.workgroups).map(|(first, blocks)| {
        let (bindings, constants) = (launch.bindings.clone(), launch.constants.clone());
        Step::Launch { kernel: kernel.clone(), first, blocks, bindings, constants }
    })
}
