"""`jax.ffi` handlers, built against jaxlib's headers."""

import ctypes
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

PLATFORM = "ferrule_cpu"
# One worker builds the handlers, once.
pytestmark = pytest.mark.xdist_group("ffi")


@pytest.fixture(scope="module", autouse=True)
def handlers(tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("ffi_handlers.cc")
    flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir()]
    subprocess.run(["g++", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    capsule = jax.ffi.pycapsule

    for name in "Affine", "AddPosition", "FillLater":
        jax.ffi.register_ffi_target(name, capsule(library[name]), PLATFORM)
    jax.ffi.register_ffi_target("Reverse", capsule(library.ReverseThroughScratch))
    library.CounterId.restype = library.CounterInfo.restype = ctypes.CFUNCTYPE(None)
    counter = {
        "type_id": capsule(library.CounterId()),
        "type_info": capsule(library.CounterInfo()),
    }
    jax.ffi.register_ffi_type("Counter", counter, PLATFORM)
    stages = {
        "instantiate": capsule(library.StartCounter),
        "execute": capsule(library.Count),
    }
    jax.ffi.register_ffi_target("Count", stages, PLATFORM)


def affine(x, complaint=""):
    return jax.ffi.ffi_call("Affine", x)(
        x,
        scale=np.float32(2),
        offsets=np.int32([1, 20]),
        negate=True,
        complaint=complaint,
        nested={"offset": 300},
    )


@pytest.mark.parametrize("shape", [(), (0,), (3, 5)], ids=str)
def test_attributes_of_every_kind(shape):
    x = np.ones(shape, np.float32)
    assert_array_equal(jax.jit(lambda x: affine(x + 1) * 2)(x), x * 634)


def test_error_reaches_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT.*too hot"):
        affine(jnp.ones(3), "too hot").block_until_ready()
    assert affine(jnp.float32(0)) == 321


def test_wrong_operand_type_is_reported():
    with pytest.raises(jax.errors.JaxRuntimeError, match="dtype"):
        affine(jnp.ones(3, int)).block_until_ready()


def test_unknown_target_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match="Missing"):
        jax.ffi.ffi_call("Missing", jnp.ones(3))()


def test_aliased_result_starts_as_its_operand():
    x = jnp.full(4, 10.0)
    call = jax.ffi.ffi_call("AddPosition", x, input_output_aliases={0: 0})
    assert_array_equal(call(x), [10, 11, 12, 13])
    assert_array_equal(x, 10)


def test_column_major_layouts():
    x = jnp.float32([[10, 20, 30], [40, 50, 60]])
    call = jax.ffi.ffi_call(
        "AddPosition",
        x,
        input_layouts=[(1, 0)],
        output_layouts=(1, 0),
        input_output_aliases={0: 0},
    )
    assert_array_equal(call(x), [[10, 22, 34], [41, 53, 65]])


def test_future_and_thread_pool():
    assert_array_equal(jax.ffi.ffi_call("FillLater", jnp.ones(50))(), np.arange(50))


def test_handler_registered_for_cpu_with_scratch():
    x = jnp.arange(5.0)
    assert_array_equal(jax.ffi.ffi_call("Reverse", x)(x), [4, 3, 2, 1, 0])


def test_state_lasts_as_long_as_the_executable():
    call = jax.ffi.ffi_call("Count", jnp.float32(0), has_side_effect=True)
    f = jax.jit(lambda: call(start=np.float32(5)))
    assert [f().item() for _ in range(3)] == [5, 6, 7]
