"""Arrays on their way to, from and between devices."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal

DTYPES = ["bool", "int2", "int4", "uint4", "int8", "uint16", "int32", "float4_e2m1fn"]
DTYPES += ["float8_e4m3fn", "bfloat16", "float16", "float32", "complex64"]
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: x[1::2, ::3],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "empty": lambda x: x[:, :0],
    "scalar": lambda x: x[1, 2, 3, ...],
}


def aligned(count, misalignment=0):
    storage = np.zeros(4 * count + 128, np.uint8)
    start = -storage.ctypes.data % 64 + misalignment
    array = storage[start : start + 4 * count].view(np.float32)
    array[:] = np.arange(count)
    return array


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip_of_any_view(dtype):
    base = np.random.default_rng(0).integers(-2, 2, (5, 7, 9)).astype(jnp.dtype(dtype))
    for name, view in VIEWS.items():
        result = np.asarray(jax.device_put(view(base)))
        assert result.dtype == base.dtype
        assert_array_equal(result, view(base), name)


@pytest.mark.parametrize("misalignment", [0, 1, 4])
def test_any_alignment(misalignment):
    host = aligned(100_003, misalignment)
    assert_array_equal(jax.device_put(host) + 1, host + 1)


def test_upload_and_read_back_share_memory():
    host = aligned(100_000)
    x = jax.device_put(host, may_alias=True)
    assert x.unsafe_buffer_pointer() == host.ctypes.data == np.asarray(x).ctypes.data


def test_shared_numpy_memory_is_never_written():
    host = aligned(100_000)
    y = jax.jit(lambda x: -x, donate_argnums=0)(jax.device_put(host, may_alias=True))
    assert_array_equal(y, -np.arange(100_000))
    assert_array_equal(host, np.arange(100_000))


def test_shared_numpy_memory_is_released():
    host = aligned(100_000)
    alive = weakref.ref(host.base)
    x = jax.device_put(host, may_alias=True)
    del host
    assert alive() is not None
    del x
    jax.device_put(np.zeros(1))  # jaxlib drops Python references at its next call.
    gc.collect()
    assert alive() is None


def test_numpy_view_outlives_its_array():
    x = jnp.arange(100_000) + 1
    view = np.asarray(x)
    x.delete()
    jax.block_until_ready([jnp.zeros(100_000, int) for _ in range(4)])
    assert_array_equal(view, np.arange(1, 100_001))


def test_one_array_both_donated_and_read():
    f = jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)
    x = jnp.arange(100_000) + 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="donated"):
        f(x, x)
    assert_array_equal(x, np.arange(100_000))


def test_copies_between_devices():
    x = np.arange(1000)
    for device in jax.devices()[::-1]:
        x = jax.device_put(x, device) + 1
        assert x.devices() == {device}
    assert_array_equal(x, np.arange(1000) + jax.device_count())


def test_copy_survives_donation_of_its_source():
    x = jnp.arange(100_000) + 0
    copy = jax.device_put(x, jax.devices()[-1], may_alias=False)
    jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
    assert_array_equal(copy, np.arange(100_000))


def test_program_moves_between_memories():
    device = jax.device_put(0).sharding
    pinned = device.with_memory_kind("pinned_host")
    x = jax.jit(lambda x: x * 2, out_shardings=pinned)(np.arange(4))
    assert x.sharding.memory_kind == "pinned_host"
    y = jax.jit(lambda x: jax.device_put(x, device) + 1, out_shardings=device)(x)
    assert y.sharding.memory_kind == "device"
    assert_array_equal(y, [1, 3, 5, 7])


def test_default_layout_is_row_major():
    assert jnp.zeros((2, 3, 4)).format.layout.major_to_minor == (0, 1, 2)


def test_chosen_layouts():
    host = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    sharding = jax.device_put(0).sharding
    x = jax.device_put(host, Format(Layout((2, 0, 1)), sharding))
    assert x.format.layout.major_to_minor == (2, 0, 1)
    assert_array_equal(x, host)
    assert_array_equal(jax.device_put(x, jax.devices()[-1]), host)
    assert_array_equal(x + 1, host + 1)
    y = jax.jit(lambda x: x * 2, out_shardings=Format(Layout((1, 0, 2)), sharding))(x)
    assert y.format.layout.major_to_minor == (1, 0, 2)
    assert_array_equal(y, host * 2)


def test_memory_stats_follow_allocations():
    device = jax.devices()[-1]
    gc.collect()
    before = device.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.zeros(2**24, np.uint8), device, may_alias=False)
    x.block_until_ready()
    stats = device.memory_stats()
    assert stats["peak_bytes_in_use"] >= stats["bytes_in_use"] >= before + 2**24
    x.delete()
    assert device.memory_stats()["bytes_in_use"] < before + 2**24


def test_dlpack_export():
    x = jnp.arange(12.0).reshape(3, 4)
    exported = np.from_dlpack(x)
    assert exported.ctypes.data == x.unsafe_buffer_pointer()
    assert_array_equal(exported, np.arange(12).reshape(3, 4))
