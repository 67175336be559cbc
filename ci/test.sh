#!/usr/bin/env bash
# Runs the Rust and Python tests on one release build.
#
#   ci/test.sh sample|all      SEED picks the sample and its inputs
source "$(dirname "$0")/common.sh"

cargo build --release --workspace --lib --tests
ci/link.sh
cargo test --release --workspace --quiet

# Many tests start a process, which would otherwise parse all of JAX again.
unset PYTHONDONTWRITEBYTECODE
export JAX_PLATFORMS=ferrule_cpu,cpu SEED=${SEED:-0}
# TestDevices needs sharded programs.
pytest=(.venv/bin/pytest --quiet --numprocesses auto --dist loadgroup -k 'not TestDevices')
fuzz=(.venv/bin/python python-tests/random_programs.py --seed $((SEED * 10000)))
case $1 in
sample)
    SAMPLE=3 "${pytest[@]}"
    "${fuzz[@]}" --count 50 | grep -v ': ok$'
    ;;
all)
    "${pytest[@]}"
    JAX_ENABLE_X64=1 "${pytest[@]}" python-tests/test_primitives.py
    "${fuzz[@]}" --count 5000 | grep -v ': ok$'
    ;;
*)
    echo "usage: $0 sample|all" >&2
    exit 2
    ;;
esac
