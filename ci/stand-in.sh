#!/usr/bin/env bash
# Runs a command with JAX on a stand-in for a vendor's library, which simulates its GPUs.
#
#   cargo build --release --workspace && ci/link.sh
#   ci/stand-in.sh cuda python train.py
#   STAND_IN=gpu=gfx1100,devices=2,seed=5 ci/stand-in.sh rocm pytest python-tests
#
# docs/drivers.md lists what STAND_IN may hold.
set -euo pipefail

# The stand-ins lie beside whichever build is linked into the package.
built=$(dirname "$(realpath -e "$(dirname "$0")/../python/ferrule/_library/lib_library.so")")
case ${1:-} in
cuda) file=libcuda_stand_in.so names=(libcuda.so libcublasLt.so.13) ;;
rocm) file=libhip_stand_in.so names=(libamdhip64.so.7 libhipblaslt.so.1) ;;
*)
    echo "usage: $0 cuda|rocm COMMAND..." >&2
    exit 2
    ;;
esac
directory=$built/stand-ins/$1
mkdir -p "$directory"
for name in "${names[@]}"; do
    [ -e "$directory/$name" ] || ln -sf "$(realpath -e "$built/$file")" "$directory/$name"
done

export LD_LIBRARY_PATH=$directory${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export JAX_PLATFORMS=ferrule_$1,cpu STAND_IN=seed=${SEED:-0},devices=5,${STAND_IN:-}
# A real library of products, such as one from PyPI, must not be taken in its place.
export FERRULE_GPU_BLAS=${FERRULE_GPU_BLAS:-${names[1]}}
exec "${@:2}"
