#!/usr/bin/env bash
# Fuzzes the readers of a client's bytes with libFuzzer, each for FUZZ_SECONDS (600).
#
#   ci/fuzz.sh [mlir|hlo|options|program]...
#
# The readers have no unsafe code, so there is no sanitizer and stable Rust is enough. An input
# that fails is left in fuzz/artifacts.
source "$(dirname "$0")/common.sh"

cargo fuzz --version &>/dev/null || cargo install --locked cargo-fuzz
[ $# != 0 ] || set -- mlir hlo options program
for target; do
    mkdir -p "fuzz/corpus/$target"
    find compiler-bridge/tests/fixtures -name "*.$target*" -size -16k \
        -exec cp {} "fuzz/corpus/$target" \;
    cargo fuzz run --sanitizer none ${FUZZ_FLAGS:-} "$target" -- -max_total_time="${FUZZ_SECONDS:-600}" \
        -max_len=16384 -timeout=20 -malloc_limit_mb=512 -print_final_stats=1
done
