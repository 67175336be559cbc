#!/usr/bin/env bash
# Runs JAX on the CUDA and ROCm drivers, with the library that is linked into the checkout and the
# stand-ins beside it. The HAL's suite on them is part of `cargo test`.
#
#   ci/test-stand-ins.sh sample|all      SEED picks the sample and the order of streams
source "$(dirname "$0")/common.sh"

check() { ci/stand-in.sh "$1" "${PYTHON:-.venv/bin/python}" -m pytest --quiet "${@:2}"; }
# The driver's own tests lose devices on purpose, so they come last in their process.
driver="python-tests/test_library_products.py python-tests/test_stream_drivers.py"
workloads=python-tests/test_small_workloads.py
features=python-tests/test_behaviour.py::TestFeatures
devices=python-tests/test_behaviour.py::TestDevices
processes=python-tests/test_processes.py
primitives=python-tests/test_primitives.py
vendor_tools=(ci/vendor-tools.sh "${PYTHON:-.venv/bin/python}" python-tests/vendor_tools.py)

# The references are computed without TF32.
check_primitives() { JAX_DEFAULT_MATMUL_PRECISION=highest check "$1" $primitives; }

case $1 in
sample)
    SAMPLE=4 check cuda $workloads $features $devices $driver
    STAND_IN=gpu=gfx1100 SEED=$((${SEED:-0} + 1)) SAMPLE=4 check rocm $workloads $driver
    FERRULE_GPU_COLLECTIVES=libcuda.so check cuda $processes -k 'cross or killed'
    SAMPLE=1 check_primitives cuda
    SAMPLE=1 check_primitives rocm
    "${vendor_tools[@]}" --gpus sm_90 gfx942 gfx1100 --only 'bf16_block|layernorm|scatter'
    ;;
all)
    for gpu in cuda:9.0 cuda:7.5 rocm:gfx942 rocm:gfx1100; do
        STAND_IN=gpu=${gpu#*:} check "${gpu%:*}" $workloads $features $devices $driver
        STAND_IN=gpu=${gpu#*:} SAMPLE=10 check_primitives "${gpu%:*}"
        STAND_IN=gpu=${gpu#*:} ci/stand-in.sh "${gpu%:*}" ci/random.sh $((${SEED:-0} * 10000)) 300
    done
    FERRULE_GPU_COLLECTIVES=libamdhip64.so.7 check rocm $processes -k 'cross or train or lost'
    ci/ucc.sh ci/stand-in.sh cuda "${PYTHON:-.venv/bin/python}" -m pytest --quiet $processes -k cross
    "${vendor_tools[@]}"
    STAND_IN=gpu=gfx1100 cargo test --release --workspace --test conformance --quiet rocm::
    ;;
*)
    echo "usage: $0 sample|all" >&2
    exit 2
    ;;
esac
