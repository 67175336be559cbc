#!/usr/bin/env bash
# Runs JAX on the CUDA and ROCm drivers, with the library that is linked into the checkout and the
# stand-ins beside it. The HAL's suite on them is part of `cargo test`.
#
#   ci/test-stand-ins.sh sample|all      SEED picks the sample and the order of streams
source "$(dirname "$0")/common.sh"

check() { ci/stand-in.sh "$1" "${PYTHON:-.venv/bin/python}" -m pytest --quiet "${@:2}"; }
driver=python-tests/test_stream_drivers.py
workloads=python-tests/test_small_workloads.py
features=python-tests/test_behaviour.py::TestFeatures

case $1 in
sample)
    SAMPLE=4 check cuda $driver $workloads $features
    STAND_IN=gpu=gfx1100 SEED=$((${SEED:-0} + 1)) SAMPLE=4 check rocm $driver $workloads
    ;;
all)
    for gpu in cuda:9.0 cuda:7.5 rocm:gfx942 rocm:gfx1100; do
        STAND_IN=gpu=${gpu#*:} check "${gpu%:*}" $driver $workloads $features
    done
    STAND_IN=gpu=gfx1100 cargo test --release --workspace --test conformance --quiet rocm::
    ;;
*)
    echo "usage: $0 sample|all" >&2
    exit 2
    ;;
esac
