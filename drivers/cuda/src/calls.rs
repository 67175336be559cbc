//! The calls of CUDA's driver API, each made in the GPU's primary context.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use ferrule_hal::{Error, Result};
use ferrule_program::LAUNCH_ENTRY_POINT;
use ferrule_stream::{
    Event, Facts, Function, Gpu, Graph, Launch, Module, Node, Object, Pool, Replay, Stream, Task,
    text,
};

use crate::status::{check, cu};

pub struct CudaGpu {
    facts: Facts,
    device: CUdevice,
    /// The address of the primary context, which other users of CUDA in the process share. It is
    /// never released, since making it takes a large part of a second.
    context: OnceLock<Result<usize>>,
}

/// Makes a call as [`cu`] does, with the GPU's context current meanwhile.
macro_rules! call {
    ($gpu:expr, $($call:tt)+) => {
        // SAFETY: the contract of `Gpu`; other pointers are to values that outlive the call.
        $gpu.within(|| unsafe { cu!($($call)+) })
    };
}

impl CudaGpu {
    pub fn new(device: CUdevice, facts: Facts) -> Self {
        Self { facts, device, context: OnceLock::new() }
    }

    fn context(&self) -> Result<CUcontext> {
        // SAFETY: the call writes its output.
        let retain = || unsafe { cu!(cuDevicePrimaryCtxRetain(_, self.device)) };
        let address = self.context.get_or_init(|| retain().map(CUcontext::expose_provenance));
        address.clone().map(ptr::with_exposed_provenance_mut)
    }

    fn within<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { cu!(cuCtxPushCurrent_v2(self.context()?)) }?;
        let result = body();
        // SAFETY: it undoes the push.
        let popped = unsafe { cu!(cuCtxPopCurrent_v2(_)) };
        result.and_then(|value| popped.map(|_| value))
    }
}

impl Gpu for CudaGpu {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.within(body)
    }

    fn create_stream(&self) -> Result<Stream> {
        call!(self, cuStreamCreate(_, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
            .map(Stream::new)
    }

    unsafe fn synchronise(&self, stream: Stream) -> Result<()> {
        call!(self, cuStreamSynchronize(stream.raw()))
    }

    fn create_event(&self) -> Result<Event> {
        call!(self, cuEventCreate(_, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)).map(Event::new)
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        call!(self, cuEventRecord(event.raw(), stream.raw()))
    }

    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        call!(self, cuStreamWaitEvent(stream.raw(), event.raw(), 0))
    }

    unsafe fn is_reached(&self, event: Event) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.within(|| match unsafe { sys::cuEventQuery(event.raw()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("queued work", status).map(|()| true),
        })
    }

    fn create_pool(&self) -> Result<Pool> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: location(self.facts.ordinal),
            win32SecurityAttributes: null_mut(),
            maxSize: 0,
            usage: 0,
            reserved: [0; _],
        };
        let pool = call!(self, cuMemPoolCreate(_, &properties))?;
        let (threshold, mut kept) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        call!(self, cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
        Ok(Pool::new(pool))
    }

    unsafe fn share(&self, pool: Pool, peer: i32) -> Result<bool> {
        let device = call!(self, cuDeviceGet(_, peer))?;
        if call!(self, cuDeviceCanAccessPeer(_, device, self.device))? == 0 {
            return Ok(false);
        }
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: location(peer), flags };
        call!(self, cuMemPoolSetAccess(pool.raw(), &access, 1)).map(|()| true)
    }

    unsafe fn allocate(&self, pool: Pool, stream: Stream, bytes: usize) -> Result<u64> {
        call!(self, cuMemAllocFromPoolAsync(_, bytes, pool.raw(), stream.raw()))
    }

    unsafe fn free(&self, stream: Stream, address: u64) -> Result<()> {
        call!(self, cuMemFreeAsync(address, stream.raw()))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<u64> {
        let pointer = call!(self, cuMemHostAlloc(_, bytes, CU_MEMHOSTALLOC_PORTABLE))?;
        Ok(pointer.expose_provenance() as u64)
    }

    unsafe fn free_pinned(&self, address: u64) -> Result<()> {
        call!(self, cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize)))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Module> {
        use CUjit_option::*;
        let mut log = [0; 2048];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [(&raw mut log).cast(), ptr::without_provenance_mut(log.len())];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let module = call!(self, cuModuleLoadDataEx(_, image.as_ptr().cast(), 2, options, values));
        module
            .map(Module::new)
            .map_err(|error| Error::new(error.kind(), format!("{error}\n{}", text(&log))))
    }

    unsafe fn entry_point(&self, module: Module) -> Result<Function> {
        call!(self, cuModuleGetFunction(_, module.raw(), LAUNCH_ENTRY_POINT.as_ptr()))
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
                    cuLaunchKernel(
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
            Task::Copy { from, to, bytes } => call!(self, cuMemcpyAsync(to, from, bytes, stream)),
        }
    }

    fn create_graph(&self) -> Result<Graph> {
        call!(self, cuGraphCreate(_, 0)).map(Graph::new)
    }

    unsafe fn add_node(&self, graph: Graph, after: Option<Node>, task: &Task) -> Result<Node> {
        let (graph, after) = (graph.raw(), after.map(Node::raw));
        let (count, after) =
            (after.iter().len(), after.as_ref().map_or(ptr::null(), ptr::from_ref));
        let node = match *task {
            Task::Launch(ref launch) => {
                let mut pointers = launch.pointers();
                let node = kernel_node(launch, &mut pointers);
                call!(self, cuGraphAddKernelNode_v2(_, graph, after, count, &node))
            }
            Task::Copy { from, to, bytes } => {
                let (node, context) = (copy_node(from, to, bytes), self.context()?);
                call!(self, cuGraphAddMemcpyNode(_, graph, after, count, &node, context))
            }
        };
        node.map(Node::new)
    }

    unsafe fn instantiate(&self, graph: Graph) -> Result<Replay> {
        call!(self, cuGraphInstantiateWithFlags(_, graph.raw(), 0)).map(Replay::new)
    }

    unsafe fn edit(&self, replay: Replay, node: Node, task: &Task) -> Result<()> {
        let (replay, node) = (replay.raw(), node.raw());
        match *task {
            Task::Launch(ref launch) => {
                let mut pointers = launch.pointers();
                let edited = kernel_node(launch, &mut pointers);
                call!(self, cuGraphExecKernelNodeSetParams_v2(replay, node, &edited))
            }
            Task::Copy { from, to, bytes } => {
                let (edited, context) = (copy_node(from, to, bytes), self.context()?);
                call!(self, cuGraphExecMemcpyNodeSetParams(replay, node, &edited, context))
            }
        }
    }

    unsafe fn replay(&self, stream: Stream, replay: Replay) -> Result<()> {
        call!(self, cuGraphLaunch(replay.raw(), stream.raw()))
    }

    unsafe fn destroy(&self, object: Object) -> Result<()> {
        match object {
            Object::Stream(stream) => call!(self, cuStreamDestroy_v2(stream.raw())),
            Object::Event(event) => call!(self, cuEventDestroy_v2(event.raw())),
            Object::Pool(pool) => call!(self, cuMemPoolDestroy(pool.raw())),
            Object::Module(module) => call!(self, cuModuleUnload(module.raw())),
            Object::Graph(graph) => call!(self, cuGraphDestroy(graph.raw())),
            Object::Replay(replay) => call!(self, cuGraphExecDestroy(replay.raw())),
        }
    }
}

fn location(ordinal: i32) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal }
}

fn kernel_node(launch: &Launch, pointers: &mut [*mut c_void]) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: launch.function.raw(),
        gridDimX: launch.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.invocations,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: pointers.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

fn copy_node(from: u64, to: u64, bytes: usize) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: ptr::null(),
        srcDevice: from,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: null_mut(),
        dstDevice: to,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
    }
}
