"""Collectives and manual regions, against NumPy or the same function under vmap."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback, serialize_executable
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal


def line():
    return Mesh(np.array(jax.devices()[:4])[[2, 0, 3, 1]], "i")


def square():
    return Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("i", "j"))


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


def on_each(f, mesh=None):
    """Runs `f` on each device's slice along the first axis, as vmap would."""
    mesh = mesh or line()
    spec = P(mesh.axis_names)
    sliced = lambda *xs: jax.tree.map(lambda y: y[None], f(*(x[0] for x in xs)))
    return jax.jit(
        jax.shard_map(sliced, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    )


LIKE_VMAP = {
    "psum": lambda x: lax.psum(x, "i"),
    "pmax": lambda x: lax.pmax(x, "i") - lax.pmin(x, "i"),
    "all_gather": lambda x: lax.all_gather(x, "i", axis=1),
    "all_gather_tiled": lambda x: lax.all_gather(x, "i", axis=1, tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, "i", 0, 1, tiled=True),
    "psum_scatter": lambda x: lax.psum_scatter(x.T, "i", scatter_dimension=1),
    "ppermute": lambda x: lax.ppermute(x, "i", [(0, 2), (2, 1), (1, 0), (3, 3)]),
    "axis_index": lambda x: x * lax.axis_index("i"),
    "of_a_constant": lambda x: x + lax.all_gather(jnp.arange(x.shape[1]) ** 2, "i"),
    "gradient": jax.grad(lambda x: jnp.sum(lax.all_gather(x, "i")[1] * x)),
}


@pytest.mark.parametrize("columns", [3, 5001])
def test_collectives_agree_with_vmap(columns):
    everything = lambda x: {name: f(x) for name, f in LIKE_VMAP.items()}
    x = integers(4, 4, columns)
    expected = jax.jit(jax.vmap(everything, axis_name="i"))(x)
    for name, actual in on_each(everything)(x).items():
        assert_array_equal(actual, expected[name], name, strict=True)


@pytest.mark.parametrize(
    "dtype",
    [
        np.int8,
        np.complex64,
        ml_dtypes.bfloat16,
        ml_dtypes.int4,
        ml_dtypes.float8_e4m3fn,
    ],
)
def test_element_types(dtype):
    x = (integers(4, 7) % 2).astype(dtype)
    total, everyone = on_each(lambda x: (lax.psum(x, "i"), lax.all_gather(x, "i")))(x)
    assert_array_equal(total[3], x.astype(np.complex64).real.sum(0).astype(dtype))
    assert_array_equal(everyone[1], x)


def test_groups_from_a_table():
    def f(x):
        pairs, uneven = [[3, 0], [1, 2]], [[2], [0, 3, 1]]
        return (
            lax.all_gather(x, "i", axis_index_groups=pairs),
            lax.psum(x, "i", axis_index_groups=uneven),
        )

    x = np.array([1, 10, 100, 1000])
    gathered, total = on_each(f)(x)
    assert_array_equal(gathered, x[[[3, 0], [1, 2], [1, 2], [3, 0]]])
    assert_array_equal(total, [1011, 1011, 100, 1011])


def test_groups_follow_the_order_of_their_axes():
    f = lambda x: [lax.all_gather(x, axes) for axes in ("i", "j", ("j", "i"))]
    i, j, both = on_each(f, square())(np.arange(4))
    assert_array_equal(i, [[0, 2], [1, 3]] * 2)
    assert_array_equal(j, [[0, 1], [0, 1], [2, 3], [2, 3]])
    assert_array_equal(both, [[0, 2, 1, 3]] * 4)


def test_broadcast():
    x = integers(4, 5)
    assert_array_equal(on_each(lambda x: lax.pbroadcast(x, "i", 2))(x), x[[2] * 4])


def test_ragged_all_to_all():
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 3, (4, 8))  # Two slices from each sender to each receiver.
    received = sizes.reshape(4, 4, 2).transpose(1, 0, 2).reshape(4, 8)
    starts = np.cumsum(sizes, 1) - sizes
    targets = (np.cumsum(received, 1) - received).reshape(4, 4, 2)
    targets = targets.transpose(1, 0, 2).reshape(4, 8)
    x, output = rng.normal(size=(4, 16, 3)), np.full((4, 17, 3), -1.0)
    f = functools.partial(lax.ragged_all_to_all, axis_name="i")
    actual = on_each(f)(x, output, starts, sizes, targets, received)
    for (sender, k), size in np.ndenumerate(sizes):
        rows = x[sender, starts[sender, k] :][:size]
        output[k // 2, targets[sender, k] :][:size] = rows
    assert_array_equal(actual, output.astype(actual.dtype))


def test_partly_manual_mesh():
    def f(x, w):
        y = lax.all_to_all(x @ w, "i", 1, 0, tiled=True) + lax.axis_index("i")
        return lax.ppermute(y, "i", [(0, 1), (1, 0)]), lax.psum(x, "i")

    mesh, x, w = square(), integers(8, 6), integers(6, 4)
    specs = {"in_specs": (P("i"), P()), "out_specs": (P(None, "i"), P())}
    f = jax.jit(jax.shard_map(f, mesh=mesh, axis_names={"i"}, **specs))
    product, total = f(jax.device_put(x, NamedSharding(mesh, P("i", "j"))), w)
    assert_array_equal(product, np.roll(x @ w + [0, 0, 1, 1], 2, 1))
    assert_array_equal(total, x[:4] + x[4:])
    assert total.sharding.is_equivalent_to(NamedSharding(mesh, P(None, "j")), 2)


def test_groups_may_take_their_own_ways_through_loops_and_branches():
    def f(x):
        row = lax.axis_index("i")
        x = lax.fori_loop(0, 2 + row, lambda _, x: lax.psum(x, "j"), x)
        return lax.cond(row == 0, lambda: lax.pmax(x, "j") + 1, lambda: -x)

    assert_array_equal(on_each(f, square())(np.arange(4)), [3, 3, -20, -20])


def test_carries_that_swap_places():
    def f(x):
        def shuffle(_, pair):
            return jnp.roll(pair[1], 1) + pair[0], pair[0][::-1]

        def turn(_, pair):
            a, b = lax.fori_loop(0, 3, shuffle, pair)
            return b % 7, lax.psum(a, "i") % 11

        return jnp.stack(lax.fori_loop(0, 5, turn, (x, x + 1)))

    x = integers(4, 100_000, dtype=np.int32)
    assert_array_equal(on_each(f)(x), jax.jit(jax.vmap(f, axis_name="i"))(x))


def test_a_callback_runs_once_for_each_manual_shard_and_else_once():
    seen = []

    def note(x):
        seen.append(x.tolist())
        return x + 1

    call = lambda x: io_callback(note, x, x)
    assert_array_equal(on_each(call)(np.arange(4)), [1, 2, 3, 4])
    assert sorted(seen) == [0, 1, 2, 3]
    result = jax.jit(call)(jax.device_put(np.arange(4), NamedSharding(line(), P("i"))))
    for shard in result.addressable_shards:
        assert_array_equal(shard.data, np.arange(1, 5)[shard.index])
    assert seen[4:] == [[0, 1, 2, 3]]


def test_one_failing_device_fails_those_that_wait_for_it(run_python):
    # JAX keeps the error, and would raise it again in a later test of this process.
    script = """
        import jax, numpy as np, pytest

        def refuse_two(x):
            if x == 2:
                raise ValueError("not two")
            return x

        f = jax.pmap(lambda x: jax.lax.psum(jax.pure_callback(refuse_two, x, x), "i"), "i")
        for shard in f(np.arange(4)).addressable_shards:
            with pytest.raises(jax.errors.JaxRuntimeError, match="not two"):
                shard.data.block_until_ready()
        np.testing.assert_array_equal(f(np.arange(4) + 3), [18] * 4)
    """
    run_python(script, FERRULE_CPU_DEVICES="4")


def test_a_device_that_skips_a_collective_is_an_error():
    f = lambda x: lax.cond(x > 0, lambda: lax.psum(x, "i"), lambda: x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="did not join"):
        on_each(f)(np.arange(4)).block_until_ready()


def test_donation_and_serialisation():
    x = jax.device_put(integers(8, 3), NamedSharding(line(), P("i")))
    compiled = jax.jit(lambda x: x - x.sum(0), donate_argnums=0).lower(x).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled),
        execution_devices=list(line().devices),
    )
    assert_array_equal(loaded(x), integers(8, 3) - integers(8, 3).sum(0))
    assert x.is_deleted()


@pytest.mark.parametrize(
    "settings", [{"FERRULE_THREADS": "1"}, {"FERRULE_CPU_DRIVER": "local-sync"}]
)
def test_many_devices_share_one_thread(run_python, settings):
    script = """
        import jax, numpy as np
        from jax import lax

        ring = [(i, (i + 1) % 12) for i in range(12)]
        turn = lambda _, x: (lax.ppermute(x, "i", ring) + lax.psum(x, "i")) % 1009
        f = jax.pmap(lambda x: lax.fori_loop(0, 300, turn, x), "i")
        expected = np.arange(12)
        actual = f(f(expected))
        for _ in range(600):
            expected = (np.roll(expected, 1) + expected.sum()) % 1009
        np.testing.assert_array_equal(actual, expected)
    """
    run_python(script, FERRULE_CPU_DEVICES="12", **settings)
