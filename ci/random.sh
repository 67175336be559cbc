#!/usr/bin/env bash
# Compares random programs with XLA, and passes over the few on which XLA itself aborts.
#
#   ci/random.sh FIRST_SEED COUNT
source "$(dirname "$0")/common.sh"

seed=$1 end=$(($1 + $2)) log=$(mktemp)
trap 'rm -f "$log"' EXIT
until "${PYTHON:-.venv/bin/python}" python-tests/random_programs.py \
    --seed "$seed" --count $((end - seed)) &>"$log"; do
    if grep -q FAILED "$log" || ! grep -qE 'random_programs.py", line [0-9]+ in reference$' "$log"; then
        grep -v ': ok$' "$log"
        exit 1
    fi
    seed=$(($(grep -oP '^seed \K[0-9]+' "$log" | tail -1) + 1))
    echo "XLA aborts on seed $((seed - 1)); $(grep -c ': ok$' "$log") passed before it"
done
tail -1 "$log"
