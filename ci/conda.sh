#!/usr/bin/env bash
# Installs packages from conda-forge.
#
#   ci/conda.sh PREFIX PACKAGE...
set -euo pipefail

if ! command -v micromamba >/dev/null; then
    echo "The tests need micromamba, to install from conda-forge: ${*:2}" >&2
    exit 1
fi
echo "Installing in $1: ${*:2}" >&2
micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
