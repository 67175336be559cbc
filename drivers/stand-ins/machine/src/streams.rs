//! Streams and events, and the seeded order in which their work runs.

use std::collections::VecDeque;
use std::sync::Weak;

use ferrule_gpu_interpreter::Kernel;
use parking_lot::MutexGuard;

use crate::memory::View;
use crate::products::Product;
use crate::{Call, Failure, Handle, Machine, Result, are_linked, breach, require};

#[derive(Clone)]
pub enum Task {
    Launch { kernel: Weak<Kernel>, grid: [u32; 3], block: [u32; 3], parameters: Vec<u64> },
    Copy { from: u64, to: u64, bytes: usize },
    Product(Box<Product>),
}

pub enum Entry {
    Task(Task),
    Wait(Place),
    Allocate(u64),
    Free(u64),
}

/// The end of a queue's first `count` entries.
#[derive(Clone, Copy)]
pub struct Place {
    queue: usize,
    count: u64,
}

/// It outlives its stream, whose work goes on when the stream is destroyed.
#[derive(Default)]
pub struct Queue {
    device: usize,
    entries: VecDeque<Entry>,
    pushed: u64,
    done: u64,
    is_running: bool,
}

struct Stream(usize);

struct Event(Option<Place>);

impl Machine {
    pub(crate) fn has_reached(&self, place: Place) -> bool {
        self.queues[place.queue].done >= place.count
    }

    fn can_run(&self, index: usize) -> bool {
        let Queue { device, entries, is_running, .. } = &self.queues[index];
        !is_running
            && entries.front().is_some_and(|entry| match entry {
                Entry::Task(_) => !self.devices[device].is_held,
                Entry::Wait(place) => self.has_reached(*place),
                Entry::Allocate(_) | Entry::Free(_) => true,
            })
    }

    /// Mostly the queue that `wanted` needs next, and now and then any other of that device.
    fn choose(&mut self, mut wanted: usize) -> Option<usize> {
        // A running queue may be about to wait for its own running task.
        while !self.queues[wanted].is_running
            && let Some(&Entry::Wait(place)) = self.queues[wanted].entries.front()
            && !self.has_reached(place)
        {
            wanted = place.queue;
        }
        if self.random.u8(..8) > 0 {
            return self.can_run(wanted).then_some(wanted);
        }
        let is_near = |&index: &usize| self.queues[index].device == self.queues[wanted].device;
        let ready = (0..self.queues.len()).filter(is_near).filter(|&index| self.can_run(index));
        let ready = Vec::from_iter(ready);
        self.random.choice(ready)
    }
}

impl Call {
    pub fn create_stream(&mut self, is_non_blocking: bool) -> Handle {
        require!(is_non_blocking, "a stream would wait for the default stream");
        self.machine.queues.push(Queue { device: self.device, ..Queue::default() });
        self.create(Stream(self.machine.queues.len() - 1))
    }

    pub fn destroy_stream(&mut self, stream: Handle) {
        self.destroy::<Stream>(stream);
    }

    pub(crate) fn push(&mut self, stream: Handle, entry: Entry) {
        let index = self.get::<Stream>(stream).0;
        self.machine.queues[index].entries.push_back(entry);
        self.machine.queues[index].pushed += 1;
    }

    pub(crate) fn end(&mut self, stream: Handle) -> Place {
        let queue = self.get::<Stream>(stream).0;
        Place { queue, count: self.machine.queues[queue].pushed }
    }

    pub fn enqueue(&mut self, stream: Handle, task: Task) {
        self.push(stream, Entry::Task(task));
    }

    /// Pageable memory is refused, since a copy of it would wait for the stream.
    pub fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Task {
        require!(bytes > 0 && from.abs_diff(to) >= bytes as u64, "a copy is empty or overlaps");
        let owners = [from, to].map(|address| self.machine.memory.owner(address, bytes));
        require!(owners.contains(&Some(self.device)), "a copy does not touch its stream's device");
        if let Some(peer) = owners.into_iter().flatten().find(|&owner| owner != self.device) {
            let is_open = are_linked(self.device, peer) && self.machine.device(peer).is_shared;
            require!(is_open, "a copy touches the pool of device {peer}, which is not shared");
            self.tally("peer copies", 1);
        }
        Task::Copy { from, to, bytes }
    }

    /// Refused if the stream holds work, so that a test fails where a driver would block.
    pub fn synchronise(&mut self, stream: Handle) {
        let end = self.end(stream);
        let is_work = |entry: &Entry| matches!(entry, Entry::Task(_) | Entry::Wait(_));
        let Queue { entries, is_running, .. } = &self.machine.queues[end.queue];
        require!(!is_running && !entries.iter().any(is_work), "a stream with work is synchronised");
        while !self.machine.has_reached(end) {
            self.step(end.queue);
        }
    }

    pub(crate) fn drain(&mut self) {
        for queue in 0..self.machine.queues.len() {
            let Queue { device, pushed: count, .. } = self.machine.queues[queue];
            while device == self.device && !self.approach(Place { queue, count }) {
                MutexGuard::unlocked(&mut self.machine, std::thread::yield_now);
            }
        }
    }

    pub fn create_event(&mut self) -> Handle {
        self.create(Event(None))
    }

    pub fn destroy_event(&mut self, event: Handle) {
        self.destroy::<Event>(event);
    }

    pub fn record(&mut self, event: Handle, stream: Handle) {
        self.get::<Event>(event).0 = Some(self.end(stream));
    }

    fn recorded(&mut self, event: Handle) -> Place {
        let place = self.machine.objects.find::<Event>(event).0.0;
        place.unwrap_or_else(|| breach("an event that was never recorded stands for no work"))
    }

    pub fn wait(&mut self, stream: Handle, event: Handle) {
        let place = self.recorded(event);
        self.push(stream, Entry::Wait(place));
    }

    pub fn query(&mut self, event: Handle) -> Result<()> {
        let place = self.recorded(event);
        let is_reached =
            self.machine.has_reached(place) || (self.machine.random.bool() && self.approach(place));
        if self.machine.device(self.device).has_faulted {
            return Err(Failure::Fault);
        }
        is_reached.then_some(()).ok_or(Failure::NotReady)
    }

    /// Runs a seeded number of entries, and says whether the place is then reached.
    fn approach(&mut self, place: Place) -> bool {
        while !self.machine.has_reached(place)
            && self.machine.random.u8(..) > 0
            && let Some(queue) = self.machine.choose(place.queue)
        {
            self.step(queue);
        }
        self.machine.has_reached(place)
    }

    fn step(&mut self, queue: usize) {
        let (device, machine) = (self.machine.queues[queue].device, &mut self.machine);
        match machine.queues[queue].entries.pop_front().expect("the queue can run") {
            Entry::Task(_) if machine.device(device).has_faulted => {}
            Entry::Task(task) => {
                machine.queues[queue].is_running = true;
                let outcome = MutexGuard::unlocked(machine, || task.run(device));
                machine.queues[queue].is_running = false;
                match outcome {
                    Ok(kind) => *machine.device(device).counts.entry(kind).or_default() += 1,
                    Err(fault) => {
                        eprintln!("stand-in: a kernel faulted on device {device}: {fault}");
                        machine.device(device).has_faulted = true;
                    }
                }
            }
            Entry::Wait(_) => {}
            Entry::Allocate(address) => machine.memory.make_ready(address),
            Entry::Free(address) => machine.free(address),
        }
        machine.queues[queue].done += 1;
    }
}

impl Task {
    /// Gives what to count it as.
    fn run(self, device: usize) -> Result<&'static str, ferrule_gpu_interpreter::Fault> {
        match self {
            Self::Launch { kernel, grid, block, parameters } => {
                let kernel =
                    kernel.upgrade().unwrap_or_else(|| breach("a queued kernel was unloaded"));
                kernel.launch(grid, block, &parameters, &View::of(device)).map(|()| "kernels")
            }
            Self::Product(product) => {
                product.run(&View::of(device));
                Ok("products")
            }
            Self::Copy { from, to, bytes } => {
                let view = View::default();
                // SAFETY: the view checked and keeps both sides.
                unsafe { view.pointer(to, bytes).copy_from(view.pointer(from, bytes), bytes) };
                Ok("copies")
            }
        }
    }
}
