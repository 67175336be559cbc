"""What the CUDA and ROCm drivers ask of the vendor's library, seen from a stand-in.

    ci/stand-in.sh cuda pytest python-tests/test_stream_drivers.py

The stand-in itself ends the process on any call that breaks the vendor's contract.
"""

import ctypes
import ctypes.util
import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

if "STAND_IN" not in os.environ:
    pytest.skip("it needs ci/stand-in.sh", allow_module_level=True)

IS_CUDA = jax.default_backend() == "ferrule_cuda"
LIBRARY = ctypes.CDLL("libcuda.so" if IS_CUDA else "libamdhip64.so.7")
LIBRARY.stand_in_count.restype = ctypes.c_int64
LAUNCH = "cuLaunchKernel" if IS_CUDA else "hipModuleLaunchKernel"
REPLAY = "cuGraphLaunch" if IS_CUDA else "hipGraphLaunch"
LOAD = "cuModuleLoadDataEx" if IS_CUDA else "hipModuleLoadData"
BUILD = "cuGraphInstantiateWithFlags" if IS_CUDA else "hipGraphInstantiateWithFlags"
EDIT = "cuGraphExecKernelNodeSetParams_v2"
only_cuda = pytest.mark.skipif(not IS_CUDA, reason="it is CUDA's own")


def order(orders):
    LIBRARY.stand_in_set(orders.encode())


def counter(*names, device=0):
    """Gives a function that says how far each count has risen."""

    def read():
        return np.array([LIBRARY.stand_in_count(device, n.encode()) for n in names])

    start = read()
    return lambda: list(read() - start)


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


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
        order(f"memory={LIBRARY.stand_in_count(0, b'bytes') + (24 << 20)}")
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


PRODUCTS = {
    "plain": ("ik,kj->ij", (420, 330), (330, 500), np.float32),
    "transposed": ("ki,jk->ji", (330, 420), (500, 330), np.float32),
    "batched": ("bik,bjk->bij", (3, 260, 300), (3, 290, 300), np.float16),
    "merged rows": ("abk,kj->abj", (4, 105, 330), (330, 500), jnp.bfloat16),
    "heads": ("qhd,khd->hqk", (520, 4, 64), (510, 4, 64), np.float32),
    "double": ("ik,kj->ji", (420, 330), (330, 500), np.float64),
}


class TestProducts:
    @pytest.mark.parametrize("name", PRODUCTS)
    def test_a_large_plain_product_is_one_call_of_the_library(self, name):
        axes, left, right, dtype = PRODUCTS[name]
        a, b = whole(*left), whole(*right)
        with jax.enable_x64(dtype == np.float64):
            risen = counter("products", "kernels")
            product = jax.jit(lambda a, b: jnp.einsum(axes, a, b))
            got = np.asarray(product(a.astype(dtype), b.astype(dtype)))
        assert_array_equal(got, np.einsum(axes, a, b, optimize=True).astype(dtype))
        assert risen() == [1, 0]

    def test_slices_and_epilogues(self):
        a, b = whole(500, 400), whole(330, 500)
        risen = counter("products")
        got = jax.jit(lambda a, b: jnp.maximum(a[80:, 8:338] @ b, 0))(a, b)
        assert_array_equal(got, np.maximum(a[80:, 8:338] @ b, 0))
        assert risen() == [1]

    def test_a_gradient(self):
        w, x = whole(330, 500), whole(420, 330)
        risen = counter("products")
        gradient = jax.grad(lambda w, x: jnp.abs(x @ w + 0.5).sum(), (0, 1))
        got, signs = jax.jit(gradient)(w, x), np.sign(x @ w + 0.5)
        assert_array_equal(got[0], x.T @ signs)
        assert_array_equal(got[1], signs @ w.T)
        assert risen() == [3]

    def test_an_operand_that_an_index_picks(self):
        stack, x = whole(2, 330, 500), whole(420, 330)
        got = jax.jit(lambda stack, x, index: x @ stack[index])(stack, x, 1)
        assert_array_equal(got, x @ stack[1])

    def test_the_highest_precision_keeps_every_bit(self):
        a = np.eye(420, dtype=np.float32) * np.float32(1 + 2**-20)
        risen = counter("products")
        got = lax.dot(a, np.eye(420, dtype=np.float32), precision="highest")
        assert_array_equal(got, a)
        assert risen() == [1]

    def test_a_product_that_the_library_declines_keeps_its_kernel(self):
        order("fail=0:MatmulAlgoGetHeuristic:0")
        shapes = [jax.ShapeDtypeStruct(s, np.float32) for s in [(421, 331), (331, 501)]]
        risen = counter("MatmulAlgoGetHeuristic", LOAD)
        jax.jit(jnp.matmul).lower(*shapes).compile()
        assert risen() == [1, 1]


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
    assert len(jax.devices()) > 4 and LIBRARY.stand_in_count(4, b"objects") == 0
    assert jax.device_put(1, jax.devices()[4]) + 1 == 2
    assert LIBRARY.stand_in_count(4, b"objects") > 0
