#!/usr/bin/env bash
# Builds the one manylinux wheel, or tries it in a clean environment outside the checkout.
#
#   ci/wheel.sh build             leaves it in dist/; PROFILE=dev is quicker, and has no size limit
#   ci/wheel.sh test [PYTHON]     with the newest JAX that this Python gets
source "$(dirname "$0")/common.sh"

readonly LIMIT_BYTES=40000000

case ${1:-} in
build)
    .venv/bin/uv pip install --quiet --python .venv/bin/python 'maturin[patchelf]>=1.9,<2' cffi
    rm -rf dist
    # maturin would package the link that ci/link.sh leaves here.
    if [ -d python/ferrule/_library ]; then
        aside=$(mktemp -d)
        mv python/ferrule/_library "$aside"
        trap 'mv "$aside/_library" python/ferrule && rmdir "$aside"' EXIT
    fi
    # It takes the oldest manylinux tag that the library allows, and bundles what that tag lacks.
    PATH=$PWD/.venv/bin:$PATH maturin build --locked --strip --profile "${PROFILE:-release}" --out dist
    bytes=$(stat -c %s dist/ferrule-*-manylinux*.whl)
    echo "$(ls dist): $bytes bytes"
    if [ "${PROFILE:-release}" = release ] && [ "$bytes" -gt $LIMIT_BYTES ]; then
        echo "The wheel is larger than $LIMIT_BYTES bytes" >&2
        exit 1
    fi
    ;;
test)
    root=$PWD place=$(mktemp -d)
    trap 'rm -rf "$place"' EXIT
    .venv/bin/uv venv --quiet --python "${2:-.venv/bin/python}" "$place/env"
    .venv/bin/uv pip install --quiet --python "$place/env" dist/ferrule-*.whl
    cd "$place"
    unset PYTHONPATH JAX_PLATFORMS
    needed=$(ldd "$(env/bin/ferrule path)")
    if grep -i llvm <<<"$needed"; then
        echo "The library needs an LLVM of the machine's" >&2
        exit 1
    fi
    env/bin/ferrule info
    env/bin/ferrule check
    env/bin/python "$root/examples/train.py"
    ;;
*)
    echo "usage: $0 build|test [PYTHON]" >&2
    exit 2
    ;;
esac
