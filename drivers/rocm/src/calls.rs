//! The calls of the HIP runtime, each made with the GPU as the current device.

use std::ffi::c_void;
use std::ptr::{self, null_mut};

use ferrule_hal::{Error, ErrorKind, Result};
use ferrule_program::LAUNCH_ENTRY_POINT;
use ferrule_stream::{
    Event, Facts, Function, Gpu, Graph, Launch, Module, Node, Object, Pool, Replay, Stream, Task,
};
use hip_sys::*;

use crate::library::{check, hip_call};

pub struct RocmGpu {
    pub hip: &'static Hip,
    pub facts: Facts,
}

/// Makes a call as [`hip_call`] does, with the GPU current meanwhile.
macro_rules! call {
    ($gpu:expr, $($call:tt)+) => {
        // SAFETY: the contract of `Gpu`; other pointers are to values that outlive the call.
        $gpu.within(|| unsafe { hip_call!($gpu.hip, $($call)+) })
    };
}

impl RocmGpu {
    fn within<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the call writes its output.
        let previous = unsafe { hip_call!(self.hip, hipGetDevice(_)) }?;
        if previous == self.facts.ordinal {
            return body();
        }
        // SAFETY: the call has no preconditions.
        let select = |ordinal| unsafe { hip_call!(self.hip, hipSetDevice(ordinal)) };
        select(self.facts.ordinal)?;
        let (result, restored) = (body(), select(previous));
        result.and_then(|value| restored.map(|()| value))
    }
}

impl Gpu for RocmGpu {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.within(body)
    }

    fn create_stream(&self) -> Result<Stream> {
        call!(self, hipStreamCreateWithFlags(_, hipStreamNonBlocking)).map(Stream::new)
    }

    unsafe fn synchronise(&self, stream: Stream) -> Result<()> {
        call!(self, hipStreamSynchronize(stream.raw()))
    }

    fn create_event(&self) -> Result<Event> {
        call!(self, hipEventCreateWithFlags(_, hipEventDisableTiming)).map(Event::new)
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        call!(self, hipEventRecord(event.raw(), stream.raw()))
    }

    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        call!(self, hipStreamWaitEvent(stream.raw(), event.raw(), 0))
    }

    unsafe fn is_reached(&self, event: Event) -> Result<bool> {
        // SAFETY: the caller's promise.
        let status = self.within(|| Ok(unsafe { self.hip.hipEventQuery(event.raw()) }))?;
        if status == hipErrorNotReady {
            // SAFETY: the call has no preconditions. It clears the thread's error, as in `check`.
            unsafe { self.hip.hipGetLastError() };
            return Ok(false);
        }
        check(self.hip, "queued work", status).map(|()| true)
    }

    fn create_pool(&self) -> Result<Pool> {
        let (kind, location) = (hipMemAllocationTypePinned, location(self.facts.ordinal));
        let properties = hipMemPoolProps { allocType: kind, location, ..Default::default() };
        // It is left to release what is freed: it would not, even to satisfy a larger request.
        call!(self, hipMemPoolCreate(_, &properties)).map(Pool::new)
    }

    unsafe fn share(&self, pool: Pool, peer: i32) -> Result<bool> {
        if call!(self, hipDeviceCanAccessPeer(_, peer, self.facts.ordinal))? == 0 {
            return Ok(false);
        }
        let access =
            hipMemAccessDesc { location: location(peer), flags: hipMemAccessFlagsProtReadWrite };
        call!(self, hipMemPoolSetAccess(pool.raw(), &access, 1)).map(|()| true)
    }

    unsafe fn allocate(&self, pool: Pool, stream: Stream, bytes: usize) -> Result<u64> {
        let pointer = call!(self, hipMallocFromPoolAsync(_, bytes, pool.raw(), stream.raw()))?;
        address(pointer, bytes)
    }

    unsafe fn free(&self, stream: Stream, address: u64) -> Result<()> {
        call!(self, hipFreeAsync(pointer(address), stream.raw()))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<u64> {
        address(call!(self, hipHostMalloc(_, bytes, hipHostMallocPortable))?, bytes)
    }

    unsafe fn free_pinned(&self, address: u64) -> Result<()> {
        call!(self, hipHostFree(pointer(address)))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Module> {
        call!(self, hipModuleLoadData(_, image.as_ptr().cast())).map(Module::new)
    }

    unsafe fn entry_point(&self, module: Module) -> Result<Function> {
        call!(self, hipModuleGetFunction(_, module.raw(), LAUNCH_ENTRY_POINT.as_ptr()))
            .map(Function::new)
    }

    unsafe fn enqueue(&self, stream: Stream, task: &Task) -> Result<()> {
        let stream = stream.raw();
        match *task {
            Task::Launch(ref launch @ Launch { function, blocks, invocations, .. }) => {
                let (function, mut pointers) = (function.raw(), launch.pointers());
                let (pointers, extra) = (pointers.as_mut_ptr(), null_mut());
                call!(
                    self,
                    hipModuleLaunchKernel(
                        function,
                        blocks,
                        1,
                        1,
                        invocations,
                        1,
                        1,
                        0,
                        stream,
                        pointers,
                        extra
                    )
                )
            }
            Task::Copy { from, to, bytes } => {
                call!(
                    self,
                    hipMemcpyAsync(pointer(to), pointer(from), bytes, hipMemcpyDefault, stream)
                )
            }
        }
    }

    fn create_graph(&self) -> Result<Graph> {
        call!(self, hipGraphCreate(_, 0)).map(Graph::new)
    }

    unsafe fn add_node(&self, graph: Graph, after: Option<Node>, task: &Task) -> Result<Node> {
        let (graph, after) = (graph.raw(), after.map(Node::raw));
        let (count, after) =
            (after.iter().len(), after.as_ref().map_or(ptr::null(), ptr::from_ref));
        let node = match *task {
            Task::Launch(ref launch) => {
                let (along_x, mut pointers) = (|x| dim3 { x, y: 1, z: 1 }, launch.pointers());
                let node = hipKernelNodeParams {
                    // The runtime takes a module's function where it finds no host function.
                    func: launch.function.raw(),
                    gridDim: along_x(launch.blocks),
                    blockDim: along_x(launch.invocations),
                    kernelParams: pointers.as_mut_ptr(),
                    ..Default::default()
                };
                call!(self, hipGraphAddKernelNode(_, graph, after, count, &node))
            }
            Task::Copy { from, to, bytes } => {
                let (from, to, kind) = (pointer(from), pointer(to), hipMemcpyDeviceToDevice);
                call!(self, hipGraphAddMemcpyNode1D(_, graph, after, count, to, from, bytes, kind))
            }
        };
        node.map(Node::new)
    }

    unsafe fn instantiate(&self, graph: Graph) -> Result<Replay> {
        call!(self, hipGraphInstantiateWithFlags(_, graph.raw(), 0)).map(Replay::new)
    }

    unsafe fn edit(&self, _: Replay, _: Node, _: &Task) -> Result<()> {
        Err(Error::new(ErrorKind::Unimplemented, "HIP's graphs are never edited"))
    }

    unsafe fn replay(&self, stream: Stream, replay: Replay) -> Result<()> {
        call!(self, hipGraphLaunch(replay.raw(), stream.raw()))
    }

    unsafe fn destroy(&self, object: Object) -> Result<()> {
        match object {
            Object::Stream(stream) => call!(self, hipStreamDestroy(stream.raw())),
            Object::Event(event) => call!(self, hipEventDestroy(event.raw())),
            Object::Pool(pool) => call!(self, hipMemPoolDestroy(pool.raw())),
            Object::Module(module) => call!(self, hipModuleUnload(module.raw())),
            Object::Graph(graph) => call!(self, hipGraphDestroy(graph.raw())),
            Object::Replay(replay) => call!(self, hipGraphExecDestroy(replay.raw())),
        }
    }
}

fn location(ordinal: i32) -> hipMemLocation {
    hipMemLocation { type_: hipMemLocationTypeDevice, id: ordinal }
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// ROCm 6.0 reports success, and gives null, when a pool cannot grow.
fn address(pointer: *mut c_void, bytes: usize) -> Result<u64> {
    match pointer.is_null() {
        true => Err(Error::out_of_memory(bytes)),
        false => Ok(pointer.expose_provenance() as u64),
    }
}
