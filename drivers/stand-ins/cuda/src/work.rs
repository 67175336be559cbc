//! The calls that are made in a context.

use std::ffi::{CStr, c_char, c_uint, c_ulonglong, c_void};

use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_PORTABLE, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUcontext, CUdeviceptr,
    CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUjit_option, CUmemAccessDesc,
    CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool,
    CUmemorytype, CUmodule, CUresult, CUstream, CUstream_flags,
};
use ferrule_program::GpuArchitecture;
use ferrule_stand_in_machine::{Call, Failure, Task, breach, pointer, require, write_text};

use crate::context::{context_of, current};
use crate::devices::compute_capability;

/// # Safety
/// The node's parameters are its kernel's.
unsafe fn kernel_node(call: &mut Call, node: &CUDA_KERNEL_NODE_PARAMS) -> Task {
    let grid = [node.gridDimX, node.gridDimY, node.gridDimZ];
    let block = [node.blockDimX, node.blockDimY, node.blockDimZ];
    // SAFETY: the caller's promise.
    unsafe {
        call.launch(
            node.func.addr(),
            [grid, block],
            node.sharedMemBytes,
            node.kernelParams,
            node.extra,
        )
    }
}

fn copy_node(call: &mut Call, node: &CUDA_MEMCPY3D, context: CUcontext) -> Task {
    require!(context == context_of(current()), "a copy names another context");
    require!([node.Height, node.Depth] == [1; 2], "a copy has several dimensions");
    let kinds = [node.srcMemoryType, node.dstMemoryType];
    require!(kinds == [CUmemorytype::CU_MEMORYTYPE_DEVICE; 2], "a node copies {kinds:?}");
    let (from, to) =
        (node.srcDevice + node.srcXInBytes as u64, node.dstDevice + node.dstXInBytes as u64);
    call.copy(from, to, node.WidthInBytes)
}

cuda_exports! {
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint) |call| {
        *stream = pointer(call.create_stream(flags == CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
    }

    fn cuStreamDestroy_v2(stream: CUstream) |call| {
        call.destroy_stream(stream.addr())
    }

    fn cuStreamSynchronize(stream: CUstream) |call| {
        call.synchronise(stream.addr())
    }

    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint) |call| {
        require!(flags == 0, "a wait has flags outside a capture");
        call.wait(stream.addr(), event.addr())
    }

    fn cuEventCreate(event: *mut CUevent, _flags: c_uint) |call| {
        *event = pointer(call.create_event())
    }

    fn cuEventDestroy_v2(event: CUevent) |call| {
        call.destroy_event(event.addr())
    }

    fn cuEventRecord(event: CUevent, stream: CUstream) |call| {
        call.record(event.addr(), stream.addr())
    }

    fn cuEventQuery(event: CUevent) |call| {
        call.query(event.addr())?
    }

    fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps) |call| {
        let CUmemPoolProps { allocType, location, reserved, .. } = *properties;
        let is_plain = allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED
            && location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        require!(is_plain && reserved == [0; _], "a pool's properties are wrong");
        *pool = pointer(call.create_pool(location.id))
    }

    fn cuMemPoolDestroy(pool: CUmemoryPool) |call| {
        call.destroy_pool(pool.addr())
    }

    fn cuMemPoolSetAttribute(pool: CUmemoryPool, _which: CUmemPool_attribute, _to: *mut c_void) |call| {
        call.check_pool(pool.addr())
    }

    fn cuMemPoolSetAccess(pool: CUmemoryPool, accesses: *const CUmemAccessDesc, count: usize) |call| {
        (0..count).for_each(|index| call.share(pool.addr(), (*accesses.add(index)).location.id))
    }

    fn cuMemAllocFromPoolAsync(
        address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream,
    ) |call| {
        *address = call.allocate(pool.addr(), stream.addr(), bytes)?
    }

    fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream) |call| {
        call.free(stream.addr(), address)
    }

    fn cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint) |call| {
        require!(flags == CU_MEMHOSTALLOC_PORTABLE, "pinned memory has the flags {flags}");
        *memory = call.allocate_pinned(bytes).cast()
    }

    fn cuMemFreeHost(memory: *mut c_void) |call| {
        call.free_pinned(memory.addr() as u64)
    }

    fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) |call| {
        let task = call.copy(from, to, bytes);
        call.enqueue(stream.addr(), task)
    }

    fn cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void,
    ) |call| {
        let (major, minor) = compute_capability(call.settings());
        let gpu = GpuArchitecture::for_compute_capability(major, minor);
        let loaded = call.load(image, gpu.unwrap_or_else(|| breach("the GPU is not simulated")));
        let option = |wanted| {
            let index = (0..count as usize).find(|&index| *options.add(index) == wanted);
            index.map(|index| *values.add(index))
        };
        if let Err(Failure::InvalidImage(why)) = &loaded
            && let Some(log) = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER)
            && let Some(capacity) = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        {
            write_text(log.cast(), capacity.addr(), why);
        }
        *module = pointer(loaded?)
    }

    fn cuModuleUnload(module: CUmodule) |call| {
        call.unload(module.addr())
    }

    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) |call| {
        *function = pointer(call.function(module.addr(), CStr::from_ptr(name))?)
    }

    fn cuLaunchKernel(
        function: CUfunction, x: c_uint, y: c_uint, z: c_uint, i: c_uint, j: c_uint, k: c_uint,
        shared: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) |call| {
        let task = call.launch(function.addr(), [[x, y, z], [i, j, k]], shared, parameters, extra);
        call.enqueue(stream.addr(), task)
    }

    fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint) |call| {
        *graph = pointer(call.create_graph(flags))
    }

    fn cuGraphDestroy(graph: CUgraph) |call| {
        call.destroy_graph(graph.addr())
    }

    fn cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        launch: *const CUDA_KERNEL_NODE_PARAMS,
    ) |call| {
        let task = kernel_node(call, &*launch);
        *node = pointer(call.add_node(graph.addr(), after, count, task))
    }

    fn cuGraphAddMemcpyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        copy: *const CUDA_MEMCPY3D, context: CUcontext,
    ) |call| {
        let task = copy_node(call, &*copy, context);
        *node = pointer(call.add_node(graph.addr(), after, count, task))
    }

    fn cuGraphInstantiateWithFlags(replay: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong) |call| {
        *replay = pointer(call.instantiate(graph.addr(), flags))
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        replay: CUgraphExec, node: CUgraphNode, launch: *const CUDA_KERNEL_NODE_PARAMS,
    ) |call| {
        let task = kernel_node(call, &*launch);
        call.edit(replay.addr(), node.addr(), task)
    }

    fn cuGraphExecMemcpyNodeSetParams(
        replay: CUgraphExec, node: CUgraphNode, copy: *const CUDA_MEMCPY3D, context: CUcontext,
    ) |call| {
        let task = copy_node(call, &*copy, context);
        call.edit(replay.addr(), node.addr(), task)
    }

    fn cuGraphLaunch(replay: CUgraphExec, stream: CUstream) |call| {
        call.replay(stream.addr(), replay.addr())
    }

    fn cuGraphExecDestroy(replay: CUgraphExec) |call| {
        call.destroy_replay(replay.addr(), true)
    }
}
