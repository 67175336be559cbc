#!/usr/bin/env bash
# Installs the system packages that are missing.
source "$(dirname "$0")/common.sh"

missing=()
for tool in make g++; do
    command -v "$tool" >/dev/null || missing+=("$tool")
done
# Whoever sets the prefix has an LLVM of their own.
if [ -z "${LLVM_SYS_221_PREFIX:-}" ]; then
    for package in llvm-22-dev libpolly-22-dev libzstd-dev zlib1g-dev; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
fi
[ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
