"""The Vulkan driver as JAX users meet it. `ci/vulkan.sh` gives it a device.

JAX_PLATFORMS=ferrule_vulkan,cpu ci/vulkan.sh pytest test_vulkan.py

FERRULE_VULKAN_DISABLE runs the same programs on a device with fewer features.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import ferrule

pytestmark = pytest.mark.skipif(
    not os.environ["JAX_PLATFORMS"].startswith("ferrule_vulkan"),
    reason="ferrule_vulkan is not selected",
)

INFO = "import sys; from ferrule.__main__ import main; sys.argv[1:] = ['info']; main()"


def digits(*shape, dtype=np.int32):
    return np.random.RandomState(0).randint(0, 3, shape).astype(dtype)


def normal(*shape):
    return np.random.RandomState(1).standard_normal(shape).astype(np.float32)


def on_xla(function, *args):
    return jax.jit(function)(*jax.device_put(args, jax.devices("cpu")[0]))


def counted(function, *args):
    """The result, and the launches and round trips that it took."""
    args = jax.block_until_ready(jax.device_put(args))
    compiled = jax.jit(function).lower(*args).compile()
    before = ferrule.gpu_activity()
    result = jax.block_until_ready(compiled(*args))
    return result, tuple(np.subtract(ferrule.gpu_activity(), before))


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def pairwise_forces(x):
    apart = x[:, None] - x[None]
    return (apart * ((apart**2).sum(-1, keepdims=True) + 0.1) ** -1.5).sum(1)


def batched_loop(x):
    step = lambda _, y: y + 0.01 * jnp.sin(y)
    return jax.vmap(lambda row: lax.fori_loop(0, 50, step, row))(x)


class TestLaunches:
    @pytest.mark.parametrize(
        "function, shape",
        [
            (jax.nn.softmax, (300, 1000)),
            (layer_norm, (300, 768)),
            (pairwise_forces, (500, 3)),
            (batched_loop, (1000, 4)),
        ],
    )
    def test_one_kernel(self, function, shape):
        result, activity = counted(function, normal(*shape))
        assert activity == (1, 0)
        assert_allclose(result, on_xla(function, normal(*shape)), 1e-4, 1e-4)

    @pytest.mark.parametrize("trips", [3, 701])
    def test_a_counted_loop_makes_no_round_trip(self, trips):
        def smooth(x):
            step = lambda i, y: jnp.roll(y, 1, 0) * 3 + y.T + i
            return lax.fori_loop(0, trips, step, x)

        result, (launches, round_trips) = counted(smooth, digits(160, 160))
        assert launches >= trips and round_trips == 0
        assert_array_equal(result, on_xla(smooth, digits(160, 160)))

    def test_a_callback_is_one_round_trip(self):
        double = lambda x: jax.pure_callback(lambda y: 2 * y, x, x + 1) + 1
        result, (_, round_trips) = counted(double, digits(9))
        assert round_trips == 1
        assert_array_equal(result, 2 * digits(9) + 3)


class TestFeatures:
    @pytest.mark.parametrize(
        "dtype", [jnp.bool_, jnp.int8, jnp.uint16, jnp.float16, jnp.bfloat16]
    )
    def test_narrow_types_at_odd_sizes(self, dtype):
        def mix(x, rows):
            return (
                jnp.maximum(x, x[::-1]).T,
                x.max(0),
                jnp.sort(x),
                x.at[rows, 3].max(x[0, :5]),
                lax.dynamic_update_slice(x, x[:3, :5], (rows[0], rows[1])),
            )

        args = digits(37, 13, dtype=dtype), np.array([1, 7, 1, 36, 1])
        for got, want in zip(jax.jit(mix)(*args), on_xla(mix, *args), strict=True):
            assert_array_equal(got, want)

    def test_every_half_converts_exactly(self):
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
        assert_array_equal(jnp.asarray(halves).astype(np.float32), halves)
        finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
        ties = np.concatenate(
            [(finite[1:] + finite[:-1]) / 2, [65520, -1e9]], dtype="f4"
        )
        with np.errstate(over="ignore"):
            for x in ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf):
                assert_array_equal(
                    jnp.asarray(x).astype(np.float16), x.astype(np.float16)
                )

    def test_quotients_and_roots_are_rounded_as_on_a_cpu(self):
        x, y = np.exp(10 * normal(2, 20_000))
        x[:4], y[:4] = [0, np.inf, 1, np.nan], [1, 2, np.inf, 1]
        function = lambda x, y: (x / y, jnp.sqrt(x))
        for got, want in zip(
            jax.jit(function)(x, y), on_xla(function, x, y), strict=True
        ):
            assert_array_equal(got, want)

    def test_functions_of_tiny_numbers(self):
        x = np.geomspace(4e-38, 1e-20, 999, dtype=np.float32)
        assert_allclose(lax.tanh(x), x, 1e-6)
        assert_allclose(lax.erf(x), x * 2 / np.sqrt(np.pi), 1e-6)

    @pytest.mark.parametrize("function", [lax.lgamma, lax.digamma])
    def test_float32_special_functions_need_no_float64(self, function):
        x = np.linspace(0.1, 30, 99, dtype=np.float32)
        assert_allclose(function(x), on_xla(function, x), 1e-5, 1e-6)

    def test_scatter_adds_lose_no_update(self):
        places = digits(5000)
        result = jnp.zeros(3, np.float32).at[places].add(1)
        assert_array_equal(result, np.bincount(places))

    @pytest.mark.parametrize("dtype", [np.float16, np.float32])
    def test_products(self, dtype):
        x, y = digits(130, 200, dtype=dtype), digits(200, 72, dtype=dtype)
        product = jnp.dot(x, y, preferred_element_type=np.float32)
        assert_array_equal(product, x.astype(np.float32) @ y.astype(np.float32))

    def test_transfers_of_any_layout(self):
        x = digits(1500, 1501)
        for view in x, x.T, x[::-2, 5:], x[:0], x > 0, x[3, 4]:
            there = jax.device_put(view)
            assert_array_equal(
                jax.device_put(there, there.device, may_alias=False), view
            )


class TestLongLoops:
    """Older releases of lavapipe end a kernel's loops after 65,535 trips, and say nothing."""

    @pytest.mark.parametrize(
        "function, shape",
        [
            (lambda x: lax.fori_loop(0, 70_000, lambda i, y: y * 3 + i, x), (4,)),
            (
                lambda x: lax.fori_loop(
                    0,
                    300,
                    lambda i, y: lax.fori_loop(0, 300, lambda j, z: z * 3 + j, y),
                    x,
                ),
                (4,),
            ),
            (lambda x: x.sum(0), (300_000, 3)),
            (lambda x: jnp.cumsum(x, 0), (70_000, 16)),
            (lambda x: x @ x.T, (8, 200_000)),
            (lambda x: jnp.ones(3, int).at[x].mul(3), (100_000,)),
        ],
    )
    def test_result_is_right(self, function, shape):
        assert_array_equal(
            jax.jit(function)(digits(*shape)), on_xla(function, digits(*shape))
        )


class TestSelection:
    def test_software_never_beats_the_cpu(self, run_python):
        report = run_python(INFO).stdout
        assert "ferrule_vulkan:0" in report
        if "in software" in report:
            assert "selects ferrule_vulkan" not in report

    def test_no_loader_is_opened_unless_selected(self, run_python):
        script = """
            import jax
            jax.devices("ferrule_cpu")
            print("libvulkan" in open("/proc/self/maps").read())
        """
        assert run_python(script, JAX_PLATFORMS=None).stdout == "False\n"

    def test_a_missing_driver_is_named(self, run_python, tmp_path):
        absent = {"VK_DRIVER_FILES": str(tmp_path / "absent.json")}
        assert "found no driver" in run_python(INFO, **absent).stdout
        result = run_python("import jax; jax.devices()", check=False, **absent)
        assert "mesa-vulkan-drivers" in result.stderr

    def test_arrays_move_among_devices_and_platforms(self, run_python):
        script = """
            import jax, jax.numpy as jnp
            first, second = jax.devices()
            x = jnp.arange(2_000_000)
            for device in second, jax.devices("ferrule_cpu")[0], first, second:
                x = jax.device_put(x, device) + 1
                assert x.device == device
            print(x[0], x[-1])
        """
        result = run_python(
            script,
            JAX_PLATFORMS="ferrule_vulkan,ferrule_cpu",
            FERRULE_VULKAN_DEVICES="0,0",
            FERRULE_VULKAN_DISABLE="mapped-memory",
        )
        assert result.stdout == "4 2000003\n"

    def test_without_64_bit_features_only_float64_is_refused(self, run_python):
        script = """
            import jax, jax.numpy as jnp, numpy as np, pytest
            assert (jnp.arange(3) << 40)[2] == 2 << 40
            with pytest.raises(jax.errors.JaxRuntimeError, match="float64"):
                jnp.asarray(np.ones(3)) / 3
            assert jnp.arange(9).at[np.zeros(999, int)].add(1 << 40)[0] == 999 << 40
        """
        run_python(
            script, JAX_ENABLE_X64="1", FERRULE_VULKAN_DISABLE="float64,int64-atomics"
        )

    def test_only_a_portable_executable_loads_on_a_lesser_device(
        self, run_python, tmp_path
    ):
        start = f"""
            import pickle, pathlib, jax, numpy as np
            from jax.experimental import serialize_executable as saving
            x, file = np.arange(999).astype(np.int8), pathlib.Path({str(tmp_path / "f")!r})
        """
        save = """
            compiled = jax.jit(lambda x: (x + 1, x.max())).lower(x).compile()
            file.write_bytes(pickle.dumps(saving.serialize(compiled)))
        """
        load = """
            y, top = saving.deserialize_and_load(*pickle.loads(file.read_bytes()))(x)
            assert (np.asarray(y) == x + 1).all() and top.item() == 127
        """
        lesser = {"FERRULE_VULKAN_DISABLE": "subgroups,storage8,float64"}
        run_python(start + save, FERRULE_VULKAN_DISABLE="")
        assert "needs float64" in run_python(start + load, check=False, **lesser).stderr
        run_python(
            start + save, FERRULE_VULKAN_DISABLE="", FERRULE_VULKAN_PORTABLE="true"
        )
        run_python(start + load, **lesser)

    def test_the_validation_layer_is_at_work(self, run_python):
        if "VK_INSTANCE_LAYERS" not in os.environ:
            pytest.skip("validation is off")
        script = """
            import ctypes
            info, instance = (ctypes.c_uint64 * 8)(1, 0, 1 << 30), ctypes.c_void_p()
            ctypes.CDLL("libvulkan.so.1").vkCreateInstance(info, None, ctypes.byref(instance))
        """
        result = run_python(script, check=False)
        assert result.returncode == -5, (
            "a flag that does not exist should end in SIGTRAP"
        )
