#!/usr/bin/env bash
# Runs the Python tests on the Vulkan driver, with the library that is linked into the checkout.
#
#   ci/test-vulkan.sh sample|all      SEED picks the sample and its inputs
source "$(dirname "$0")/common.sh"

export JAX_PLATFORMS=ferrule_vulkan,cpu SEED=${SEED:-0}
check() { ci/vulkan.sh .venv/bin/pytest --quiet --numprocesses auto --dist loadgroup "$@"; }
driver=python-tests/test_vulkan.py
primitives=python-tests/test_primitives.py
behaviour=python-tests/test_behaviour.py
schedules=python-tests/test_gpu_schedules.py
# The least that Ferrule asks of a device, with transfers staged as on a discrete GPU.
least=float64,float16,storage8,storage16,int64-atomics,float32-atomic-add
least+=,exact-fma,exact-division,subgroups,mapped-memory

# Debian's own lavapipe is old enough to end long loops early.
old_lavapipe=/usr/share/vulkan/icd.d/lvp_icd.$(uname -m).json
[ -e "$old_lavapipe" ] || apt_install mesa-vulkan-drivers

VK_DRIVER_FILES=$old_lavapipe check $driver::TestLongLoops
FERRULE_VULKAN_DISABLE=$least check $driver::TestFeatures
check $schedules
case $1 in
sample)
    SAMPLE=1 check $driver $primitives $behaviour -k 'not (TestDevices or TestStress or TestLongLoops)'
    ;;
all)
    check $driver $primitives $behaviour -k 'not TestDevices'
    FERRULE_VULKAN_DEVICES=0,0,0,0 check $behaviour::TestDevices
    FERRULE_VULKAN_DISABLE=$least SAMPLE=10 check $primitives
    LP_NATIVE_VECTOR_WIDTH=512 JAX_ENABLE_X64=1 SAMPLE=10 check $primitives
    FERRULE_VULKAN_DISABLE=$least check $schedules
    LP_NATIVE_VECTOR_WIDTH=512 check $schedules
    for width in 256 512; do
        LP_NATIVE_VECTOR_WIDTH=$width ci/vulkan.sh ci/random.sh $((SEED * 10000)) 1000
    done
    ;;
*)
    echo "usage: $0 sample|all" >&2
    exit 2
    ;;
esac
