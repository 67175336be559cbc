//! Moves bytes between the processes of a job: through the devices' own links if they have any,
//! and else through UCC, which is loaded at run time.
//!
//! It knows processes and memory, and must not know tensors, programs, any driver or PJRT. It has
//! no protocol of its own. After any failure the two ends of a message may be out of step, so the
//! first one ends the network for good.

mod courier;
mod links;
mod sys;
mod ucc;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_hal::{Device, Error, ErrorKind, Result, Span};
use itertools::Itertools;
use parking_lot::Mutex;

/// In one process. A message's tag has 15 bits in which to name two.
const MOST_DEVICES: usize = 128;

/// A table that all the processes share, through which they first find each other.
pub trait Store {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits until the key is there.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;
}

/// A process's part in a job.
pub struct Job<'a> {
    /// Tells this network from the job's others.
    pub name: &'a str,
    pub store: &'a dyn Store,
    pub process: usize,
    pub processes: usize,
    pub devices: &'a [Arc<dyn Device>],
    pub library: PathBuf,
    /// How long to wait for another process.
    pub timeout: Duration,
}

impl Job<'_> {
    /// What each process says on a topic.
    fn all_gather(&self, topic: &str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = |process| format!("{}/{topic}/{process}", self.name);
        self.store.put(&key(self.process), own)?;
        (0..self.processes).map(|process| self.store.get(&key(process), self.timeout)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub process: usize,
    /// Counted within the process.
    pub device: usize,
}

/// One end of a transfer. Those between two devices pair up in the order in which they are posted.
pub struct Message {
    pub from: Address,
    pub to: Address,
    /// In the device's memory if the network [has links](Network::has_links), and else the host's.
    pub span: Span,
    /// Is called once, with no lock held.
    pub done: Box<dyn FnOnce(Result<()>) + Send>,
}

trait Transport: Send + Sync {
    /// # Safety
    /// As for [`Network::post`].
    unsafe fn post(&self, batch: Vec<Message>);

    /// Refuses later messages.
    fn close(&self, error: Error);

    /// Fails the pending ones too.
    fn abort(&self, error: Error);
}

pub struct Network {
    name: String,
    process: usize,
    device_counts: Vec<usize>,
    has_links: bool,
    transport: Arc<dyn Transport>,
}

/// A process joins each network once, and its later clients share that.
static NETWORKS: Mutex<Vec<Arc<Network>>> = Mutex::new(Vec::new());

impl Network {
    /// Returns once every process has called it. All must give the same `identity`.
    pub fn join(job: &Job, identity: &str) -> Result<Arc<Self>> {
        let devices = job.devices.len();
        if job.process >= job.processes || devices > MOST_DEVICES {
            let Job { process, processes, .. } = job;
            return Err(Error::invalid(format!(
                "process {process} of {processes} cannot join with {devices} devices; the most is {MOST_DEVICES}"
            )));
        }
        let known = NETWORKS.lock().iter().find(|network| network.name == job.name).cloned();
        if let Some(network) = known {
            let counts = &network.device_counts;
            let is_same = (network.process, counts.len(), counts[network.process])
                == (job.process, job.processes, devices);
            return is_same
                .then_some(network)
                .ok_or_else(|| Error::invalid("the process is in another job"));
        }
        let fabrics: Vec<_> = job.devices.iter().filter_map(|device| device.fabric()).collect();
        let has_links = !fabrics.is_empty();
        let ucc = (!has_links).then(|| ucc::load(job)).transpose()?;
        let identity = format!("{identity} and {}", if has_links { "links" } else { "UCC" });
        let identities = job.all_gather("identity", identity.as_bytes())?;
        if let Some(other) = identities.iter().position(|other| other != identity.as_bytes()) {
            let theirs = String::from_utf8_lossy(&identities[other]);
            return Err(Error::invalid(format!(
                "the processes must be alike, but this one has {identity}, and process {other} has {theirs}"
            )));
        }
        let counts = job.all_gather("devices", &[devices as u8])?;
        let device_counts = counts.concat().into_iter().map(usize::from).collect_vec();
        let transport: Arc<dyn Transport> = match ucc {
            Some(functions) => courier::Courier::start(ucc::Team::join(functions, job)?, job)?,
            None => Arc::new(links::Links::join(job, fabrics, &device_counts)?),
        };
        let (name, process) = (job.name.into(), job.process);
        let network = Arc::new(Self { name, process, device_counts, has_links, transport });
        NETWORKS.lock().push(network.clone());
        Ok(network)
    }

    pub fn process(&self) -> usize {
        self.process
    }

    /// For each process.
    pub fn device_counts(&self) -> &[usize] {
        &self.device_counts
    }

    /// Whether it carries the devices' own memory.
    pub fn has_links(&self) -> bool {
        self.has_links
    }

    /// Starts all of one device's messages in a collective.
    ///
    /// # Safety
    /// Each message's memory is valid, and left alone, until it is done.
    pub unsafe fn post(&self, batch: Vec<Message>) {
        // SAFETY: the caller's promise.
        unsafe { self.transport.post(batch) }
    }

    /// Refuses all later messages, since some that peers expect will never be posted.
    pub fn close(&self, cause: &Error) {
        let message = format!("the processes are out of step since a run failed: {cause}");
        self.transport.close(Error::new(ErrorKind::FailedPrecondition, message));
    }

    /// Fails every message, pending or later.
    pub fn abort(&self, error: Error) {
        self.transport.abort(error);
    }
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("ferrule-network".into()).spawn(body);
    thread.map(drop).map_err(|error| Error::new(ErrorKind::ResourceExhausted, error.to_string()))
}

fn too_slow(timeout: Duration) -> Error {
    Error::new(ErrorKind::DeadlineExceeded, format!("there was no answer for {timeout:?}"))
}

/// Names the other processes that some messages are with.
fn blame(own: usize, messages: &[Message], error: &Error) -> Error {
    let peers = messages.iter().map(|message| message.from.process + message.to.process - own);
    let peers = peers.collect::<BTreeSet<_>>().into_iter().join(" or ");
    Error::new(error.kind(), format!("cannot reach process {peers}: {error}"))
}
