#!/usr/bin/env bash
# Regenerates the declarations with bindgen 0.60 (Debian's `bindgen` and `libclang-dev`).
#
#   regenerate.sh INCLUDE
#
# INCLUDE holds hip/hip_runtime_api.h of ROCm 6, as /opt/rocm/include does. Only calls that ROCm 6.0
# has and that ROCm 7 left as they were may be listed.
set -euo pipefail
output=$(dirname "$0")/src/hip.rs

calls='RuntimeGetVersion|GetErrorName|GetLastError|GetDeviceCount|GetDevicePropertiesR0600'
calls+='|[GS]etDevice|DeviceCanAccessPeer|Stream(CreateWithFlags|Destroy|Synchronize|WaitEvent)'
calls+='|Event(CreateWithFlags|Destroy|Record|Query)|MemPool(Create|Destroy|SetAccess)'
calls+='|MallocFromPoolAsync|FreeAsync|Host(Malloc|Free)|MemcpyAsync'
calls+='|Module(LoadData|Unload|GetFunction|LaunchKernel)'
calls+='|Graph(Create|Destroy|AddKernelNode|AddMemcpyNode1D|InstantiateWithFlags|Launch|ExecDestroy)'

bindgen "$1/hip/hip_runtime_api.h" --output "$output" \
    --dynamic-loading Hip --dynamic-link-require-all --allowlist-function "hip($calls)" \
    --allowlist-var 'hip(StreamNonBlocking|EventDisableTiming|HostMallocPortable)' \
    --allowlist-type hipDeviceArch_t --opaque-type hipDeviceArch_t --no-doc-comments \
    --no-layout-tests --no-prepend-enum-name --no-derive-debug \
    --with-derive-default --size_t-is-usize --ctypes-prefix core::ffi --no-rustfmt-bindings \
    -- -I "$1" -D__HIP_PLATFORM_AMD__
rustfmt --edition 2024 "$output"
