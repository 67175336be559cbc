#!/usr/bin/env bash
# Makes a checkout usable from Python without a wheel: links a built library into the package,
# and declares its entry points beside it. Afterwards, PYTHONPATH=python is all that is needed.
#
#   cargo build --release && ci/link.sh [release|debug]
source "$(dirname "$0")/common.sh"

library="${CARGO_TARGET_DIR:-target}/${1:-release}/libferrule.so"
mkdir -p python/ferrule/_library python/ferrule.egg-info
ln -sfn "$(realpath -e "$library")" python/ferrule/_library/lib_library.so
printf 'Metadata-Version: 2.1\nName: ferrule\nVersion: 0\n' >python/ferrule.egg-info/PKG-INFO
cat >python/ferrule.egg-info/entry_points.txt <<END
[jax_plugins]
ferrule = ferrule.jax_plugin
[torch_xla.plugins]
ferrule = ferrule.torch_plugin:Plugin
END
