//! The calls that are made on the current device.

use std::ffi::{CStr, c_char, c_uint, c_ulonglong, c_void};

use ferrule_program::GpuArchitecture;
use ferrule_stand_in_machine::{breach, pointer, require};
use hip_sys::*;

use crate::devices::gpu_name;

hip_exports! {
    fn hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint) |call| {
        *stream = pointer(call.create_stream(flags == hipStreamNonBlocking))
    }

    fn hipStreamDestroy(stream: hipStream_t) |call| {
        call.destroy_stream(stream.addr())
    }

    fn hipStreamSynchronize(stream: hipStream_t) |call| {
        call.synchronise(stream.addr())
    }

    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint) |call| {
        require!(flags == 0, "a wait has flags");
        call.wait(stream.addr(), event.addr())
    }

    fn hipEventCreateWithFlags(event: *mut hipEvent_t, _flags: c_uint) |call| {
        *event = pointer(call.create_event())
    }

    fn hipEventDestroy(event: hipEvent_t) |call| {
        call.destroy_event(event.addr())
    }

    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) |call| {
        call.record(event.addr(), stream.addr())
    }

    fn hipEventQuery(event: hipEvent_t) |call| {
        call.query(event.addr())?
    }

    fn hipMemPoolCreate(pool: *mut hipMemPool_t, properties: *const hipMemPoolProps) |call| {
        let hipMemPoolProps { allocType, location, .. } = *properties;
        let is_plain = (allocType, location.type_) == (hipMemAllocationTypePinned, hipMemLocationTypeDevice);
        require!(is_plain, "a pool's properties are wrong");
        *pool = pointer(call.create_pool(location.id))
    }

    fn hipMemPoolDestroy(pool: hipMemPool_t) |call| {
        call.destroy_pool(pool.addr())
    }

    fn hipMemPoolSetAccess(pool: hipMemPool_t, accesses: *const hipMemAccessDesc, count: usize) |call| {
        (0..count).for_each(|index| call.share(pool.addr(), (*accesses.add(index)).location.id))
    }

    fn hipMallocFromPoolAsync(
        memory: *mut *mut c_void, bytes: usize, pool: hipMemPool_t, stream: hipStream_t,
    ) |call| {
        *memory = pointer(call.allocate(pool.addr(), stream.addr(), bytes)? as usize)
    }

    fn hipFreeAsync(memory: *mut c_void, stream: hipStream_t) |call| {
        call.free(stream.addr(), memory.addr() as u64)
    }

    fn hipHostMalloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint) |call| {
        require!(flags == hipHostMallocPortable, "pinned memory has the flags {flags}");
        *memory = call.allocate_pinned(bytes).cast()
    }

    fn hipHostFree(memory: *mut c_void) |call| {
        call.free_pinned(memory.addr() as u64)
    }

    fn hipMemcpyAsync(
        to: *mut c_void, from: *const c_void, bytes: usize, kind: hipMemcpyKind, stream: hipStream_t,
    ) |call| {
        require!(kind == hipMemcpyDefault, "a copy's direction is not left to the runtime");
        let task = call.copy(from.addr() as u64, to.addr() as u64, bytes);
        call.enqueue(stream.addr(), task)
    }

    fn hipModuleLoadData(module: *mut hipModule_t, image: *const c_void) |call| {
        let gpu = GpuArchitecture::for_amd_name(&gpu_name(call.settings()));
        *module = pointer(call.load(image, gpu.unwrap_or_else(|| breach("the GPU is not simulated")))?)
    }

    fn hipModuleUnload(module: hipModule_t) |call| {
        call.unload(module.addr())
    }

    fn hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char) |call| {
        *function = pointer(call.function(module.addr(), CStr::from_ptr(name))?)
    }

    fn hipModuleLaunchKernel(
        function: hipFunction_t, x: c_uint, y: c_uint, z: c_uint, i: c_uint, j: c_uint, k: c_uint,
        shared: c_uint, stream: hipStream_t, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) |call| {
        let task = call.launch(function.addr(), [[x, y, z], [i, j, k]], shared, parameters, extra);
        call.enqueue(stream.addr(), task)
    }

    fn hipGraphCreate(graph: *mut hipGraph_t, flags: c_uint) |call| {
        *graph = pointer(call.create_graph(flags))
    }

    fn hipGraphDestroy(graph: hipGraph_t) |call| {
        call.destroy_graph(graph.addr())
    }

    fn hipGraphAddKernelNode(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        launch: *const hipKernelNodeParams,
    ) |call| {
        let hipKernelNodeParams { func, gridDim, blockDim, sharedMemBytes, kernelParams, extra } = *launch;
        let sizes = [gridDim, blockDim].map(|dim3 { x, y, z }| [x, y, z]);
        let task = call.launch(func.addr(), sizes, sharedMemBytes, kernelParams, extra);
        *node = pointer(call.add_node(graph.addr(), after, count, task))
    }

    fn hipGraphAddMemcpyNode1D(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        to: *mut c_void, from: *const c_void, bytes: usize, kind: hipMemcpyKind,
    ) |call| {
        require!(kind == hipMemcpyDeviceToDevice, "a node copies to or from the host");
        let task = call.copy(from.addr() as u64, to.addr() as u64, bytes);
        *node = pointer(call.add_node(graph.addr(), after, count, task))
    }

    fn hipGraphInstantiateWithFlags(replay: *mut hipGraphExec_t, graph: hipGraph_t, flags: c_ulonglong) |call| {
        *replay = pointer(call.instantiate(graph.addr(), flags))
    }

    fn hipGraphLaunch(replay: hipGraphExec_t, stream: hipStream_t) |call| {
        call.replay(stream.addr(), replay.addr())
    }

    fn hipGraphExecDestroy(replay: hipGraphExec_t) |call| {
        call.destroy_replay(replay.addr(), false)
    }
}
