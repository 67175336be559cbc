//! A run of launches and copies, replayed as a graph once it proves to be run again.
//!
//! A graph holds addresses. The memory pool hands a program the same few sets of them in turn, so
//! each set that recurs gets a graph of its own, and then a run is one call with no edit.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ferrule_hal::Result;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::api::{Gpu, Graph, Node, Owned, Replay, Stream};
use crate::batch::Step;

/// Fewer steps are launched sooner than a graph is.
const FEWEST_NODES: usize = 3;

const MOST_GRAPHS: usize = 8;

pub struct Sequence {
    steps: Vec<Step>,
    /// Which of the batch's addresses the steps use, and perhaps a few more.
    used: Range<usize>,
    /// Absent if the steps are always launched one by one.
    cache: Option<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    /// The most recently launched first.
    graphs: VecDeque<Instance>,
    /// Hashes of the latest sets of addresses that had no graph.
    misses: VecDeque<u64>,
}

struct Instance {
    replay: Owned<Replay>,
    /// Edits name its nodes.
    _graph: Owned<Graph>,
    nodes: Vec<Node>,
    /// All of the batch's, as the nodes hold them.
    addresses: Vec<u64>,
}

impl Sequence {
    pub fn new(steps: Vec<Step>, graphs: bool) -> Self {
        let indices = || steps.iter().flat_map(Step::addresses);
        let used = indices().min().unwrap_or(0)..indices().max().map_or(0, |last| last + 1);
        let cache = (graphs && steps.len() >= FEWEST_NODES).then(Mutex::default);
        Self { steps, used, cache }
    }

    /// # Safety
    /// As for [`ferrule_gpu::Backend::enqueue`]. The stream is always the same.
    pub unsafe fn enqueue(
        &self,
        gpu: &Arc<dyn Gpu>,
        stream: Stream,
        addresses: &[u64],
    ) -> Result<()> {
        if let Some(cache) = &self.cache
            && let Some(graph) = self.graph_for(gpu, &mut cache.lock(), addresses)?
        {
            // SAFETY: the caller's promise; the graph holds just these addresses.
            return unsafe { gpu.replay(stream, *graph.replay) };
        }
        // SAFETY: the caller's promise.
        self.steps.iter().try_for_each(|step| unsafe { gpu.enqueue(stream, &step.task(addresses)) })
    }

    fn graph_for<'a>(
        &self,
        gpu: &Arc<dyn Gpu>,
        Cache { graphs, misses }: &'a mut Cache,
        addresses: &[u64],
    ) -> Result<Option<&'a Instance>> {
        let wanted = &addresses[self.used.clone()];
        let found = graphs.iter().position(|graph| graph.addresses[self.used.clone()] == *wanted);
        if let Some(graph) = found.and_then(|index| graphs.remove(index)) {
            graphs.push_front(graph);
            return Ok(graphs.front());
        }
        let hash = xxh3_64(bytemuck::cast_slice(wanted));
        let (is_first_run, recurs) = (misses.is_empty(), misses.contains(&hash));
        misses.push_front(hash);
        misses.truncate(MOST_GRAPHS);
        let may_edit = gpu.facts().edits_graphs && !is_first_run;
        if (recurs && graphs.len() < MOST_GRAPHS) || (may_edit && graphs.is_empty()) {
            graphs.push_front(self.build(gpu, addresses)?);
        } else if may_edit {
            let distance = |index: &usize| self.moved(&graphs[*index].addresses, addresses).count();
            let nearest = (0..graphs.len()).min_by_key(distance).expect("there is a graph");
            let graph = graphs.remove(nearest).expect("the index was found");
            // CUDA refuses to move a copy to memory that is mapped differently.
            let edited = self.edit(&**gpu, graph, addresses);
            graphs.push_front(edited.or_else(|_| self.build(gpu, addresses))?);
        } else {
            return Ok(None);
        }
        Ok(graphs.front())
    }

    /// The steps that two sets of addresses make differ.
    fn moved<'a>(&'a self, old: &'a [u64], new: &'a [u64]) -> impl Iterator<Item = usize> + 'a {
        let differs = |step: &Step| step.addresses().any(|index| old[index] != new[index]);
        (0..self.steps.len()).filter(move |&index| differs(&self.steps[index]))
    }

    /// A chain, which both vendors launch far sooner than a graph with branches.
    fn build(&self, gpu: &Arc<dyn Gpu>, addresses: &[u64]) -> Result<Instance> {
        let graph = Owned::new(gpu, gpu.create_graph()?);
        let mut nodes = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            // SAFETY: the graph and the node were just made, and the steps keep their kernels.
            nodes.push(unsafe {
                gpu.add_node(*graph, nodes.last().copied(), &step.task(addresses))
            }?);
        }
        // SAFETY: as above.
        let replay = Owned::new(gpu, unsafe { gpu.instantiate(*graph) }?);
        Ok(Instance { replay, _graph: graph, nodes, addresses: addresses.to_vec() })
    }

    fn edit(&self, gpu: &dyn Gpu, mut graph: Instance, addresses: &[u64]) -> Result<Instance> {
        for index in self.moved(&graph.addresses, addresses) {
            let task = self.steps[index].task(addresses);
            // SAFETY: the instance owns the replay, and the graph that has the node.
            unsafe { gpu.edit(*graph.replay, graph.nodes[index], &task) }?;
        }
        graph.addresses.copy_from_slice(addresses);
        Ok(graph)
    }
}
