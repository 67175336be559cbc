#!/usr/bin/env bash
# Runs a command on lavapipe, Mesa's software Vulkan device, under the validation layer with
# synchronisation checks. Any message from the layer ends the process with SIGTRAP.
#
#   ci/vulkan.sh cargo test -p ferrule-vulkan
#   VALIDATE=0 ci/vulkan.sh python train.py
#
# The first run installs what it needs from conda-forge: Debian's lavapipe has no cooperative
# matrices, and its validators miss errors.
set -euo pipefail

prefix=${FERRULE_VULKAN_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/vulkan}
if [ ! -e "$prefix/ready" ]; then
    "$(dirname "$0")/conda.sh" "$prefix" \
        'mesa-lavapipe>=26.2' libvulkan-loader vulkan-validation-layers spirv-tools
    # Only what must come before the system's own libraries; they find the rest by themselves.
    mkdir -p "$prefix/first"
    ln -sf "$prefix"/lib/{libvulkan.so.1,libstdc++.so.6,libgcc_s.so.1} "$prefix/first"
    sed "s|\"library_path\": \"|&$prefix/lib/|" \
        "$prefix/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
        >"$prefix/first/validation.json"
    ln -sf "$prefix/bin/spirv-val" "$prefix/first"
    touch "$prefix/ready"
fi

export PATH=$prefix/first:$PATH
export LD_LIBRARY_PATH=$prefix/first${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_DRIVER_FILES=${VK_DRIVER_FILES:-$(echo "$prefix"/share/vulkan/icd.d/lvp_icd.*.json)}
if [ "${VALIDATE:-1}" = 1 ]; then
    export VK_LAYER_PATH=$prefix/first VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
    export VK_LAYER_VALIDATE_SYNC=1 VK_LAYER_REPORT_FLAGS=error,warn,perf
    export VK_LAYER_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
    # Its cache would pass over a shader that an earlier run had seen.
    export VK_LAYER_CHECK_SHADERS_CACHING=0
fi
exec "$@"
