#!/bin/sh
# Fails, naming the packages, unless LLVM 22 is where the build looks for it.
prefix=${LLVM_SYS_221_PREFIX:-/usr/lib/llvm-22}
[ -f "$prefix/lib/libLLVMCore.a" ] && exit
cat >&2 <<END
Ferrule needs LLVM 22 to build, and $prefix does not hold it. On Debian:

    apt-get install llvm-22-dev libpolly-22-dev libzstd-dev zlib1g-dev

Or set LLVM_SYS_221_PREFIX to an LLVM 22 with static libraries.
END
exit 1
