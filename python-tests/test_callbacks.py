"""Calls from compiled programs back into Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "int4", "bfloat16", "complex64"])
def test_any_type_passes_both_ways(dtype, shape):
    x = np.random.default_rng(0).integers(-4, 4, shape).astype(jnp.dtype(dtype))
    f = jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x).T, x.T, x))
    assert_array_equal(f(x), x.T)


def test_no_operands():
    result = jax.ShapeDtypeStruct((), np.int32)
    assert jax.jit(lambda: io_callback(lambda: np.int32(7), result) + 1)() == 8


def test_two_calls_of_one_callback_stay_apart():
    @jax.jit
    def subtract(a, b):
        return jax.pure_callback(np.subtract, a, a, b)

    f = jax.jit(lambda a, b: (subtract(a, b * 2), subtract(b, a * 3)))
    assert jax.device_get(f(1, 10)) == (-19, 7)


def test_branch_not_taken_never_calls():
    seen = []

    @jax.jit
    def f(x):
        lax.cond(x > 0, lambda: jax.debug.callback(seen.append, x), lambda: None)

    for x in -1, 2, -3:
        f(x)
    jax.effects_barrier()
    assert seen == [2]


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_callback_may_run_ferrule(size):
    device = jax.devices()[0]

    def double(depth, x):
        def host(x):
            x = jax.device_put(x, device) * 2
            return jax.jit(double, static_argnums=0)(depth - 1, x) if depth else x

        return jax.pure_callback(host, x, x + 0)

    assert_array_equal(jax.jit(double, static_argnums=0)(3, jnp.ones(size)), 16)


def test_wrong_result_is_reported():
    f = jax.jit(lambda x: jax.pure_callback(lambda x: np.zeros(3, x.dtype), x, x))
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output shape"):
        f(np.zeros(2)).block_until_ready()


def test_error_reaches_numpy_and_spares_other_work():
    def fail(x):
        raise KeyError("no such thing")

    x = jnp.ones(100_000)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no such thing"):
        np.asarray(jax.jit(lambda x: jax.pure_callback(fail, x, x))(x) + 1)
    assert_array_equal(x + 1, 2)


def test_checkify():
    @jax.jit
    @checkify.checkify
    def f(x):
        checkify.check(x > 0, "{} is not positive", x)
        return x

    assert f(1)[0].get() is None
    assert "-2 is not positive" in f(-2)[0].get()


def test_debug_check_is_dropped_outside_checkify():
    def f(x):
        checkify.debug_check(x > 0, "not positive")
        return x + 1

    assert jax.jit(f)(-2) == -1


def test_cpu_only_rule_of_a_later_import():
    from jax.experimental.sparse.linalg import spsolve

    data, columns = jnp.float32([2, 1, 4]), jnp.int32([0, 1, 1])
    solution = spsolve(data, columns, jnp.int32([0, 2, 3]), jnp.float32([4, 8]))
    assert_allclose(solution, [1, 2])
