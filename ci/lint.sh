#!/usr/bin/env bash
# Formatting, lints and types.
source "$(dirname "$0")/common.sh"

cargo fmt --version &>/dev/null || rustup component add rustfmt
cargo clippy --version &>/dev/null || rustup component add clippy

cargo fmt --all --check
.venv/bin/ruff format --check --quiet
.venv/bin/ruff check --quiet
.venv/bin/mypy
# The release profile shares its build scripts and macros with the tests.
cargo clippy --release --workspace --all-targets -- -D warnings
