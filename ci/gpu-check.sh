#!/usr/bin/env bash
# Checks each driver that finds a GPU, from the bundle that ci/gpu-bundle.sh built. It installs and
# fetches nothing, goes on after a failure, and ends with a table.
#
#   ci/gpu-check.sh [hal] [primitives] [random] [schedules] [workloads]      by default, all
#
#   DRIVERS    of cuda, rocm and vulkan; by default, all that find a device
#   PYTHON     one that has JAX, and XLA's GPU plugin to compare with
#   AGAINST    the platform to time the workloads beside; by default XLA's for the GPU, else cpu
#   ARGS       for side_by_side.py, such as "--only nn/"
#   LIMIT      the seconds that one step may take
#   OUT        where the logs go
#   SAMPLE, COUNT, SEED      cases of each primitive, random programs, and which
source "$(dirname "$0")/common.sh"

python=${PYTHON:-python3} limit=${LIMIT:-300} out=${OUT:-dist/gpu-check-logs}
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
tar --extract --file dist/gpu-check.tar.xz --directory "$unpacked"
"$python" -m zipfile --extract "$unpacked"/ferrule-*.whl "$unpacked/packages"
mkdir -p "$out"

export PYTHONPATH=$unpacked/packages PYTHON=$python SEED=${SEED:-0}
# Otherwise XLA would take most of the GPU, and a cached PTX would flatter compile times.
export XLA_PYTHON_CLIENT_PREALLOCATE=false CUDA_CACHE_DISABLE=1
JAX_PLATFORMS=cpu "$python" -m ferrule info 2>&1 | tee "$out/info.log" || true
drivers=${DRIVERS:-$(grep -oP '^ferrule_\K(?!cpu)\w+(?=:0 )' "$out/info.log" || true)}
if [ -z "$drivers" ]; then
    echo "No driver finds a GPU." >&2
    exit 1
fi

# Each worker takes a context on the GPU, of some hundreds of megabytes.
workers=$(($(nproc) < 8 ? $(nproc) : 8))
pytest=("$python" -m pytest --quiet --tb=short --maxfail 20 -p no:cacheprovider -n $workers)

xla_platform() {
    local platform
    for platform in cuda rocm; do
        JAX_PLATFORMS=$platform "$python" -c 'import jax; jax.devices()' &>/dev/null &&
            echo $platform && return
    done
    echo cpu
}

# Sets `command` to a step's, for `driver`.
choose() {
    case $1 in
    hal)
        command=("$unpacked/stream-conformance" "$driver::" --skip stand_in)
        [ "$driver" != vulkan ] || command=("$unpacked/vulkan-conformance")
        command=(env GPU_HARDWARE=1 "${command[@]}" --quiet --test-threads $workers)
        ;;
    primitives)
        command=(env SAMPLE="${SAMPLE:-3}" JAX_DEFAULT_MATMUL_PRECISION=highest
            "${pytest[@]}" python-tests/test_primitives.py)
        ;;
    random) command=(ci/random.sh $((SEED * 10000)) "${COUNT:-100}") ;;
    schedules) command=("${pytest[@]}" python-tests/test_{gpu_schedules,library_products}.py) ;;
    workloads)
        read -ra arguments <<<"${ARGS:-}"
        command=("$python" benchmarks/side_by_side.py --platform "ferrule_$driver")
        command+=(--against "${AGAINST:=$(xla_platform)}" "${arguments[@]}")
        ;;
    *)
        echo "There is no step called $1." >&2
        exit 2
        ;;
    esac
}

[ $# != 0 ] || set -- hal primitives random schedules workloads
table='' status=0
for driver in $drivers; do
    for step; do
        choose "$step"
        echo "== $driver $step" | tee -a "$out/$driver.log"
        start=$SECONDS verdict=passed
        JAX_PLATFORMS=ferrule_$driver,cpu timeout --kill-after 5 "$limit" "${command[@]}" \
            >"$unpacked/step.log" 2>&1 || { verdict="FAILED ($?)" status=1; }
        tee -a "$out/$driver.log" <"$unpacked/step.log" | tail -40 | cut -c1-160
        last=$(grep . "$unpacked/step.log" | tail -1 | cut -c1-100 || true)
        printf -v table '%s%-7s%-11s%4d s  %-13s%s\n' "$table" "$driver" "$step" \
            $((SECONDS - start)) "$verdict" "$last"
    done
done
printf '\n%s' "$table"
exit $status
