#!/usr/bin/env bash
# Builds dist/gpu-check: all that ci/gpu-check.sh needs on a machine with a GPU, Python and JAX, but
# no compiler and no network.
#
#   ci/gpu-bundle.sh [release|dev]
source "$(dirname "$0")/common.sh"

profile=${1:-release} bundle=dist/gpu-check venv=${VENV:-.venv}
most_mebibytes=60
rm -rf $bundle && mkdir -p $bundle
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

"$venv/bin/uv" build --quiet --python "$venv/bin/python" --wheel --out-dir $bundle \
    --config-setting maturin.build-args="--profile $profile --strip"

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
tar --create --directory "$staging" --exclude '*.so' . | xz --threads 0 >$bundle/tests.tar.xz

size=$(du --apparent-size --summarize --block-size 1M $bundle | cut -f1)
echo "$bundle holds $size MiB"
if [ "$size" -ge $most_mebibytes ]; then
    echo "It should stay under $most_mebibytes MiB." >&2
    exit 1
fi
