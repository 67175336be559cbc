#!/usr/bin/env bash
# Runs a command with NVIDIA's assembler in $PTXAS and AMD's code object manager in $COMGR.
#
#   ci/vendor-tools.sh .venv/bin/python python-tests/vendor_tools.py
#
# The first run installs them from PyPI and conda-forge. Neither needs a GPU.
set -euo pipefail

prefix=${FERRULE_VENDOR_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/vendor-tools}
if [ ! -e "$prefix/ready" ]; then
    "$(dirname "$0")/conda.sh" "$prefix/rocm" 'rocm-comgr=6.3'
    PATH=$(dirname "$0")/../.venv/bin:$PATH uv pip install --quiet --target "$prefix/cuda" \
        'nvidia-cuda-nvcc-cu12==12.9.*'
    touch "$prefix/ready"
fi

export PTXAS=$prefix/cuda/nvidia/cuda_nvcc/bin/ptxas COMGR=$prefix/rocm/lib/libamd_comgr.so.2
exec "$@"
