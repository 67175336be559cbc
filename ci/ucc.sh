#!/usr/bin/env bash
# Runs a command with UCC, the library that carries data between processes. The first run installs
# it from conda-forge, since Debian 12 has none.
#
#   ci/ucc.sh pytest python-tests/test_processes.py
set -euo pipefail

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/ucc
if [ ! -e "$prefix/ready" ]; then
    "$(dirname "$0")/conda.sh" "$prefix" 'ucc>=1.8'
    touch "$prefix/ready"
fi
FERRULE_UCC_LIBRARY=$prefix/lib/libucc.so.1 exec "$@"
