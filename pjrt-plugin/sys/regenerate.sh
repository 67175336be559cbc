#!/usr/bin/env bash
# Regenerates the declarations with bindgen 0.60 (Debian's `bindgen` and `clang`).
#
#   regenerate.sh PJRT_INCLUDE FFI_INCLUDE
#
# PJRT_INCLUDE holds xla/pjrt/c/pjrt_c_api.h, as `tensorflow/include` of the tensorflow-cpu wheel
# does. FFI_INCLUDE holds xla/ffi/api/c_api.h, as `jaxlib/include` of the jaxlib wheel does.
set -euo pipefail
source=$(dirname "$0")/src
wrapper=$(mktemp --suffix=.hpp)
trap 'rm "$wrapper"' EXIT

generate() {
    local output=$1 prefix=$2 include=$3
    shift 3
    printf '#include "%s"\n' "$@" >"$wrapper"
    bindgen "$wrapper" --output "$output" \
        --allowlist-type "${prefix}_.*" --ignore-functions \
        --allowlist-var "${prefix}_API_M(AJ|IN)OR|XLA_FFI_CallFrame_STRUCT_SIZE" \
        --no-doc-comments --no-layout-tests --no-prepend-enum-name --no-derive-debug \
        --size_t-is-usize --use-core --ctypes-prefix core::ffi --no-rustfmt-bindings \
        -- -I "$include"
    rustfmt --edition 2024 "$output"
}

generate "$source/pjrt.rs" PJRT "$1" \
    xla/pjrt/c/pjrt_c_api{,_layouts_extension,_memory_descriptions_extension,_profiler_extension,_shardings_extension}.h
generate "$source/ffi.rs" XLA_FFI "$2" xla/ffi/api/c_api.h
