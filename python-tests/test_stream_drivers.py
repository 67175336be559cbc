"""What the CUDA and ROCm drivers ask of the vendor's library, seen from a stand-in.

    ci/stand-in.sh cuda pytest python-tests/test_stream_drivers.py

The stand-in itself ends the process on any call that breaks the vendor's contract.
"""

import ctypes.util
import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stand_in import IS_CUDA, IS_SIMULATED, count, counter, order, whole

if not IS_SIMULATED:
    pytest.skip("it needs ci/stand-in.sh", allow_module_level=True)

LAUNCH = "cuLaunchKernel" if IS_CUDA else "hipModuleLaunchKernel"
REPLAY = "cuGraphLaunch" if IS_CUDA else "hipGraphLaunch"
LOAD = "cuModuleLoadDataEx" if IS_CUDA else "hipModuleLoadData"
BUILD = "cuGraphInstantiateWithFlags" if IS_CUDA else "hipGraphInstantiateWithFlags"
EDIT = "cuGraphExecKernelNodeSetParams_v2"
only_cuda = pytest.mark.skipif(not IS_CUDA, reason="it is CUDA's own")


def mix(x, xp=jnp):
    """Several kernels, since each step needs all of the one before."""
    for step in range(5):
        x = (x + x[::-1, ::-1].T * xp.max(x) + step) % 7
    return x


@pytest.fixture(scope="module")
def mixing():
    x = whole(192, 192, dtype=np.int32)
    return x, mix(x, np)


class TestGraphs:
    def test_a_steady_program_is_one_launch_with_no_edits(self, mixing):
        function, x = jax.jit(lambda x: mix(x)), jax.device_put(mixing[0])
        for _ in range(5):
            function(x).block_until_ready()
        risen = counter(LAUNCH, REPLAY, BUILD, EDIT, "kernels")
        assert_array_equal(function(x), mixing[1])
        *calls, kernels = risen()
        assert calls == [0, 1, 0, 0] and kernels >= 3

    def test_a_program_that_runs_once_builds_none(self, mixing):
        risen = counter(BUILD)
        assert_array_equal(jax.jit(lambda x: mix(x))(mixing[0]), mixing[1])
        assert risen() == [0]

    @only_cuda
    def test_only_the_nodes_whose_buffers_moved_are_edited(self, mixing):
        function, x = jax.jit(lambda x: mix(x)), jax.device_put(mixing[0])
        kept = [function(x).block_until_ready() for _ in range(2)]
        risen = counter(BUILD, EDIT, "kernels")
        kept.append(function(x).block_until_ready())
        builds, edits, kernels = risen()
        assert builds == 0 and 0 < edits < kernels
        order(f"fail=0:{EDIT}:0")
        for result in [*kept, function(x)]:
            assert_array_equal(result, mixing[1])


class TestAsynchrony:
    def test_a_held_device_holds_up_neither_the_caller_nor_another(self):
        step = jax.jit(lambda x: x * 2 + 1)
        held, free = (step(jax.device_put(np.int32(0), d)) for d in jax.devices()[:2])
        jax.block_until_ready((held, free))
        order("hold=0")
        try:
            for _ in range(20):
                held, free = step(held), step(free)
            uploaded = jax.device_put(whole(1000), jax.devices()[0])
            assert int(free) == 2**21 - 1 and not held.is_ready()
        finally:
            order("release=0")
        assert int(held) == 2**21 - 1
        assert_array_equal(uploaded, whole(1000))

    @pytest.mark.parametrize("peer", [1, 2], ids=["linked", "unlinked"])
    def test_copies_between_linked_devices_stay_off_the_host(self, peer):
        risen, values = counter("peer copies"), whole(3, 70_001)
        copy = jax.device_put(jax.device_put(values), jax.devices()[peer])
        assert_array_equal(copy[:, :9] + 1, values[:, :9] + 1)
        assert_array_equal(copy, values)
        assert risen() == [peer == 1]

    def test_large_transfers_reuse_a_few_pinned_pieces(self):
        values = np.arange(10_000_019, dtype=np.int32)
        risen = counter("cuMemHostAlloc" if IS_CUDA else "hipHostMalloc")
        assert_array_equal(jax.device_put(values), values)
        assert 0 < risen()[0] <= 12


class TestFailures:
    def test_a_failed_launch_spoils_only_its_run(self, mixing):
        function = jax.jit(lambda x: mix(x))
        order(f"fail=0:{LAUNCH}:1")
        with pytest.raises(jax.errors.JaxRuntimeError, match=LAUNCH):
            (function(mixing[0]) + 1).block_until_ready()
        assert_array_equal(function(mixing[0]), mixing[1])

    def test_a_failed_load_can_be_tried_again(self):
        order(f"fail=0:{LOAD}:0")
        with pytest.raises(jax.errors.JaxRuntimeError, match=LOAD):
            jax.jit(lambda x: x * 1234)(np.int32(1))
        assert jax.jit(lambda x: x * 1234)(np.int32(2)) == 2468

    def test_a_product_that_the_library_declines_keeps_its_kernel(self):
        order("fail=0:MatmulAlgoGetHeuristic:0")
        risen = counter("MatmulAlgoGetHeuristic", LOAD)
        jax.jit(jnp.matmul).lower(whole(421, 331), whole(331, 501)).compile()
        assert risen() == [1, 1]

    def test_a_fault_loses_only_its_device(self):
        x = jax.device_put(np.int32(1), jax.devices()[3])
        assert x + 1 == 2
        order("fault=3")
        for _ in range(2):
            with pytest.raises(
                jax.errors.JaxRuntimeError, match="is lost.*(?i:illegal)"
            ):
                (x + 1).block_until_ready()
        assert jnp.int32(1) + 1 == 2

    def test_memory_that_ran_out_comes_back(self):
        order(f"memory={count('bytes') + (24 << 20)}")
        try:
            first = jax.device_put(np.ones(15 << 20, np.uint8)).block_until_ready()
            with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
                jax.device_put(np.zeros(1 << 30, np.uint8)).block_until_ready()
            first.delete()
            assert np.asarray(jax.device_put(np.ones(20 << 20, np.uint8))).all()
        finally:
            order(f"memory={8 << 30}")

    def test_a_dropped_program_leaves_no_graphs(self, mixing):
        risen = counter(
            BUILD, "cuGraphExecDestroy" if IS_CUDA else "hipGraphExecDestroy"
        )
        compiled = jax.jit(lambda x: mix(x)).lower(mixing[0]).compile()
        for _ in range(4):
            compiled(mixing[0]).block_until_ready()
        del compiled
        jax.clear_caches()
        gc.collect()
        built, destroyed = risen()
        assert 0 < built <= destroyed


ADVICE = {
    "ferrule_cuda": {
        "version=11080": "offers CUDA 11.8, and Ferrule needs 12.0; upgrade the driver",
        "gpu=6.1": "capability 6.1, and Ferrule needs 7.5 or later; try JAX_PLATFORMS=",
        "devices=0": "found no GPU; check nvidia-smi",
        None: "libcuda.so.1 was not found; install NVIDIA's driver",
    },
    "ferrule_rocm": {
        "version=50731921": "is version 5.7; install that of ROCm 6 or 7",
        "gpu=gfx906:xnack-": "is a gfx906:xnack-, and Ferrule has code for gfx90a, ",
        "devices=0": "found no GPU; check rocminfo",
        None: "were not found; install the HIP runtime of ROCm 6 or 7",
    },
}[jax.default_backend()]


@pytest.mark.parametrize("machine", ADVICE, ids=lambda orders: orders or "no library")
def test_what_is_missing_comes_with_advice(run_python, monkeypatch, machine):
    if machine is None:
        monkeypatch.delenv("LD_LIBRARY_PATH")
        if ctypes.util.find_library("cuda" if IS_CUDA else "amdhip64"):
            pytest.skip("the vendor's own library is installed")
    variables = {"STAND_IN": machine, "ROCM_PATH": os.devnull}
    result = run_python("import jax; jax.devices()", check=False, **variables)
    assert result.returncode == 1 and ADVICE[machine] in result.stderr


def test_only_a_device_that_is_used_is_started():
    assert len(jax.devices()) > 4 and count("objects", 4) == 0
    assert jax.device_put(1, jax.devices()[4]) + 1 == 2
    assert count("objects", 4) > 0
