#!/usr/bin/env bash
# Builds dist/gpu-check.tar.xz: all that ci/gpu-check.sh needs on a machine with a GPU, Python and JAX, but
# no compiler and no network.
#
#   ci/gpu-bundle.sh [release|dev]
source "$(dirname "$0")/common.sh"

profile=${1:-release} bundle=dist/gpu-check.tar.xz venv=${VENV:-.venv}
most_mebibytes=60
mkdir -p dist
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# xz packs the wheel far tighter than zip would.
"$venv/bin/uv" build --python "$venv/bin/python" --wheel --out-dir "$staging" \
    --config-setting maturin.build-args="--profile $profile --strip --compression-method stored"

for driver in stream vulkan; do
    built=$(cargo test --profile "$profile" --package ferrule-$driver --test conformance \
        --no-run --message-format json | grep -oP '"executable":"\K[^"]+')
    strip -o "$staging/$driver-conformance" "$built"
done
# What the checks import besides JAX. Each works without its compiled parts, so on any Python.
"$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --target "$staging/packages" \
    --no-deps absl-py diffrax equinox execnet flatbuffers flax iniconfig jaxtyping lineax \
    markdown-it-py mdurl msgpack optax optimistix packaging pluggy pygments pytest pytest-xdist \
    pyyaml rich typing-extensions wadler-lindig
tar --create --directory "$staging" --exclude '*.so' . | xz --threads 0 >$bundle

size=$(du --apparent-size --block-size 1M $bundle | cut -f1)
echo "$bundle holds $size MiB"
if [ "$size" -ge $most_mebibytes ]; then
    echo "It should stay under $most_mebibytes MiB." >&2
    exit 1
fi
