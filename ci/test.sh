#!/usr/bin/env bash
# Runs the Rust and Python tests on one release build.
#
#   ci/test.sh sample|all      SEED picks the sample and its inputs
source "$(dirname "$0")/common.sh"

cargo build --release --workspace --lib --tests
ci/link.sh
ci/vulkan.sh cargo test --release --workspace --quiet

# Many tests start a process, which would otherwise parse all of JAX again.
unset PYTHONDONTWRITEBYTECODE
export JAX_PLATFORMS=ferrule_cpu,cpu SEED=${SEED:-0}
pytest=(ci/ucc.sh .venv/bin/pytest --quiet --numprocesses auto --dist loadgroup)
shardings=(env FERRULE_CPU_DEVICES=12 .venv/bin/python python-tests/random_shardings.py)
case $1 in
sample)
    SAMPLE=3 "${pytest[@]}"
    ci/random.sh $((SEED * 10000)) 50
    "${shardings[@]}" --seed $((SEED * 10000)) --count 40
    ;;
all)
    "${pytest[@]}"
    JAX_ENABLE_X64=1 "${pytest[@]}" python-tests/test_primitives.py
    ci/random.sh $((SEED * 10000)) 5000
    "${shardings[@]}" --seed $((SEED * 10000)) --count 2000
    ;;
*)
    echo "usage: $0 sample|all" >&2
    exit 2
    ;;
esac
ci/test-vulkan.sh "$1"
ci/test-stand-ins.sh "$1"
