//! What a vendor's crate supplies.

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;

use ferrule_hal::Result;
use ferrule_program::GpuArchitecture;
use smallvec::SmallVec;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(usize);

        impl $name {
            pub fn new<T>(pointer: *mut T) -> Self {
                Self(pointer.expose_provenance())
            }

            pub fn raw<T>(self) -> *mut T {
                std::ptr::with_exposed_provenance_mut(self.0)
            }
        }
    )+};
}

handles! {
    /// Runs its work in order, and never waits for the default stream.
    Stream,
    Event,
    Pool,
    Module,
    Function,
    Graph,
    Node,
    /// A graph in the form that can be launched.
    Replay
}

macro_rules! objects {
    ($($name:ident),+) => {
        /// A handle that must be destroyed.
        #[derive(Clone, Copy, Debug)]
        pub enum Object { $($name($name)),+ }

        $(impl From<$name> for Object {
            fn from(handle: $name) -> Self {
                Self::$name(handle)
            }
        })+
    };
}

objects!(Stream, Event, Pool, Module, Graph, Replay);

/// What is known of a GPU without a context on it.
pub struct Facts {
    pub name: String,
    pub ordinal: i32,
    pub architecture: GpuArchitecture,
    /// Multiprocessors, or compute units.
    pub units: usize,
    pub memory_bytes: usize,
    /// Whether [`Gpu::edit`] is offered.
    pub edits_graphs: bool,
}

/// What a stream runs, and a node of a graph holds.
pub enum Task {
    Launch(Launch),
    /// Never empty. Either side may be pinned memory or a shared pool's.
    Copy {
        from: u64,
        to: u64,
        bytes: usize,
    },
}

pub struct Launch {
    pub function: Function,
    pub blocks: u32,
    pub invocations: u32,
    pub parameters: Vec<u64>,
}

impl Launch {
    /// The parameters as both vendors take them. The call copies them, and writes to none.
    pub fn pointers(&self) -> SmallVec<[*mut c_void; 16]> {
        self.parameters.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect()
    }
}

/// One GPU, with a method for each call of the vendor's. Any thread may call them, and finds its
/// current device unchanged afterwards.
///
/// The unsafe methods share one contract: each handle is alive and this GPU's, but for an event
/// that is waited for, and the memory that work names stays allocated until the work has ended.
#[allow(clippy::missing_safety_doc)]
pub trait Gpu: Send + Sync {
    fn facts(&self) -> &Facts;

    /// Runs calls of another library, which expect this GPU to be the current one.
    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    fn create_stream(&self) -> Result<Stream>;

    unsafe fn synchronise(&self, stream: Stream) -> Result<()>;

    fn create_event(&self) -> Result<Event>;

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()>;

    /// Holds the stream's later work until the event's latest recording is reached.
    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()>;

    unsafe fn is_reached(&self, event: Event) -> Result<bool>;

    /// The pool grows on demand.
    fn create_pool(&self) -> Result<Pool>;

    /// Lets the GPU `peer` reach the pool's memory directly, and says whether the two are linked for that.
    unsafe fn share(&self, pool: Pool, peer: i32) -> Result<bool>;

    unsafe fn allocate(&self, pool: Pool, stream: Stream, bytes: usize) -> Result<u64>;

    unsafe fn free(&self, stream: Stream, address: u64) -> Result<()>;

    /// Host memory that has one address on the host and on every GPU.
    fn allocate_pinned(&self, bytes: usize) -> Result<u64>;

    unsafe fn free_pinned(&self, address: u64) -> Result<()>;

    /// The image is whole, since the vendors take no length.
    unsafe fn load(&self, image: &[u8]) -> Result<Module>;

    unsafe fn entry_point(&self, module: Module) -> Result<Function>;

    unsafe fn enqueue(&self, stream: Stream, task: &Task) -> Result<()>;

    fn create_graph(&self) -> Result<Graph>;

    unsafe fn add_node(&self, graph: Graph, after: Option<Node>, task: &Task) -> Result<Node>;

    unsafe fn instantiate(&self, graph: Graph) -> Result<Replay>;

    /// Changes what later launches do. The graph that the replay came from is still alive.
    unsafe fn edit(&self, replay: Replay, node: Node, task: &Task) -> Result<()>;

    unsafe fn replay(&self, stream: Stream, replay: Replay) -> Result<()>;

    /// No queued work uses the object, unless it is an event, a stream, or a replay that is edited.
    unsafe fn destroy(&self, object: Object) -> Result<()>;
}

/// Destroys its handle when it is dropped.
pub(crate) struct Owned<T: Copy + Into<Object>> {
    gpu: Arc<dyn Gpu>,
    handle: T,
}

impl<T: Copy + Into<Object>> Owned<T> {
    pub fn new(gpu: &Arc<dyn Gpu>, handle: T) -> Self {
        Self { gpu: gpu.clone(), handle }
    }
}

impl<T: Copy + Into<Object>> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}

impl<T: Copy + Into<Object>> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: queued work keeps the owners of what it uses.
        release(|| unsafe { self.gpu.destroy(self.handle.into()) });
    }
}

/// Gives something back. That fails once a device is lost or the process is ending, when nothing
/// is left to give it to; and a forked child owns nothing.
pub(crate) fn release(call: impl FnOnce() -> Result<()>) {
    if let Err(error) = ferrule_gpu::permit().and_then(|_permit| call()) {
        tracing::debug!(%error, "a GPU resource was not released");
    }
}

/// What a call writes through its pointer.
///
/// # Safety
/// It does write, unless it fails.
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = std::mem::MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    call(value.as_mut_ptr()).map(|()| unsafe { value.assume_init() })
}

/// The text in a C array.
pub fn text(characters: &[std::ffi::c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(characters);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
