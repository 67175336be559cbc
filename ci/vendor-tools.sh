#!/usr/bin/env bash
# Runs a command with NVIDIA's assembler in $PTXAS and AMD's code object manager in $COMGR.
#
#   ci/vendor-tools.sh .venv/bin/python python-tests/vendor_tools.py
#
# The first run installs them from PyPI and conda-forge. Neither needs a GPU.
set -euo pipefail

prefix=${FERRULE_VENDOR_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/vendor-tools}
if [ ! -e "$prefix/ready" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "These tests need micromamba, to install comgr from conda-forge." >&2
        exit 1
    fi
    echo "Installing ptxas and comgr in $prefix" >&2
    micromamba create --yes --quiet --prefix "$prefix/rocm" --override-channels \
        --channel conda-forge 'rocm-comgr=6.3' >&2
    PATH=$(dirname "$0")/../.venv/bin:$PATH uv pip install --quiet --target "$prefix/cuda" \
        'nvidia-cuda-nvcc-cu12==12.9.*'
    touch "$prefix/ready"
fi

export PTXAS=$prefix/cuda/nvidia/cuda_nvcc/bin/ptxas COMGR=$prefix/rocm/lib/libamd_comgr.so.2
exec "$@"
