//! Graphs. Nodes that no edge orders run in a seeded order.

use std::mem::discriminant;

use crate::streams::{Entry, Place};
use crate::{Call, Handle, Task, breach, require};

#[derive(Clone)]
struct Node {
    handle: Handle,
    /// Indices of earlier nodes.
    after: Vec<usize>,
    task: Task,
}

struct Graph(Vec<Node>);

struct Replay {
    graph: Handle,
    nodes: Vec<Node>,
    latest: Option<Place>,
}

fn position(nodes: &[Node], handle: Handle) -> usize {
    let found = nodes.binary_search_by_key(&handle, |node| node.handle);
    found.unwrap_or_else(|_| breach(format_args!("{handle:#x} is no node of the graph")))
}

impl Call {
    pub fn create_graph(&mut self, flags: u32) -> Handle {
        require!(flags == 0, "a graph has flags");
        self.create(Graph(Vec::new()))
    }

    pub fn destroy_graph(&mut self, graph: Handle) {
        self.destroy::<Graph>(graph);
    }

    /// # Safety
    /// `after` points to `count` handles.
    pub unsafe fn add_node<T>(
        &mut self,
        graph: Handle,
        after: *const *mut T,
        count: usize,
        task: Task,
    ) -> Handle {
        let handle = self.machine.objects.new_handle();
        let nodes = &mut self.get::<Graph>(graph).0;
        // SAFETY: the caller's promise.
        let after = (0..count).map(|index| position(nodes, unsafe { *after.add(index) }.addr()));
        nodes.push(Node { handle, after: after.collect(), task });
        handle
    }

    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Handle {
        require!(flags == 0, "a graph is instantiated with flags");
        let nodes = self.get::<Graph>(graph).0.clone();
        self.create(Replay { graph, nodes, latest: None })
    }

    pub fn edit(&mut self, replay: Handle, node: Handle, task: Task) {
        let Replay { graph, nodes, .. } = self.get(replay);
        let (graph, index) = (*graph, position(nodes, node));
        require!(
            discriminant(&nodes[index].task) == discriminant(&task),
            "a node changes its kind"
        );
        nodes[index].task = task;
        // The node must still be in the graph that it came from.
        self.get::<Graph>(graph);
    }

    pub fn replay(&mut self, stream: Handle, replay: Handle) {
        let Replay { nodes, latest, .. } = self.get(replay);
        let (nodes, latest) = (nodes.clone(), *latest);
        if let Some(previous) = latest {
            self.push(stream, Entry::Wait(previous));
        }
        // Each node goes at a random distance behind the last that it depends on.
        let mut times: Vec<u64> = Vec::with_capacity(nodes.len());
        for node in &nodes {
            let earliest = node.after.iter().map(|&index| times[index]).max().unwrap_or(0);
            times.push(earliest + self.machine.random.u64(1..100));
        }
        let mut order = Vec::from_iter(times.into_iter().zip(nodes));
        order.sort_by_key(|(time, _)| *time);
        order.into_iter().for_each(|(_, node)| self.enqueue(stream, node.task));
        self.get::<Replay>(replay).latest = Some(self.end(stream));
    }

    pub fn destroy_replay(&mut self, replay: Handle, may_be_queued: bool) {
        let latest = self.get::<Replay>(replay).latest;
        let is_over = latest.is_none_or(|place| self.machine.has_reached(place));
        require!(may_be_queued || is_over, "a graph is destroyed while it is queued");
        self.destroy::<Replay>(replay);
    }
}
