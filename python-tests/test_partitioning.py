"""What the partitioner makes of whole programs. `random_shardings.py` tries each rule."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parent.parent
MODEL = ROOT / "benchmarks" / "sharded.py"
FALLBACK = "sharding fallback"


def square(**options):
    return Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("i", "j"), **options)


def test_transformer_steps_match_one_device_without_a_fallback(run_python):
    script = f"""
        import runpy, sys, jax, numpy as np

        model = runpy.run_path({str(MODEL)!r})
        size = model["Size"](batch=8, length=8, width=32, heads=4, layers=1, words=64)
        step, arguments = jax.jit(model["step"]), model["arguments"](size)
        single = step.lower(*arguments).compile()
        expected = single(*arguments)
        for strategy in model["STRATEGIES"]:
            shardings = model["shardings"](size, strategy)
            placed = jax.device_put(arguments, shardings)
            compiled = step.lower(*placed).compile()
            actual = compiled(*placed)
            for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)
            for a, b in zip(jax.tree.leaves(actual[0]), jax.tree.leaves(shardings[0])):
                assert a.sharding.is_equivalent_to(b, a.ndim), (strategy, a.sharding, b)

            share = lambda f: f(compiled) / f(single)
            flops = share(lambda c: c.cost_analysis()["flops"])
            state = share(lambda c: c.memory_analysis().output_size_in_bytes)
            assert flops < 0.35, (strategy, flops)
            assert state < 0.26 or strategy == "data_parallel", (strategy, state)
    """
    log = run_python(script, FERRULE_LOG="warn", FERRULE_CPU_DEVICES="4").stderr
    assert FALLBACK not in log


def test_a_fallback_is_logged(run_python):
    script = """
        import jax, numpy as np

        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
        x = jax.device_put(np.arange(8, 0, -1), sharding)
        np.testing.assert_array_equal(jax.numpy.sort(x), np.arange(1, 9))
    """
    log = run_python(script, FERRULE_LOG="warn", FERRULE_CPU_DEVICES="4").stderr
    assert f"{FALLBACK}: routine gathers axis 0 of i32[8]" in log


def test_results_take_the_shardings_that_follow_from_the_arguments():
    def f(x, w):
        uneven = jax.lax.with_sharding_constraint(x[:7], NamedSharding(mesh, P("i")))
        return x.T, x.sum(0), jnp.tanh(x @ w), x.reshape(2, 4, 6), uneven

    mesh = square()
    x = jax.device_put(np.ones((8, 6), np.float32), NamedSharding(mesh, P("i", "j")))
    specs = [P("j", "i"), P("j"), P("i"), P("i", None, "j"), P()]
    for result, spec in zip(jax.jit(f)(x, np.ones((6, 3))), specs, strict=True):
        assert result.sharding.is_equivalent_to(NamedSharding(mesh, spec), result.ndim)


def test_batched_routines_stay_sharded():
    def f(x):
        return jnp.linalg.inv(x), jnp.abs(jnp.fft.fft(x)), jnp.sort(x)

    x = np.random.default_rng(0).normal(size=(2, 4, 3, 3)) + 4 * np.eye(3)
    sharding = NamedSharding(square(), P("j", "i"))
    results = jax.jit(f)(jax.device_put(x, sharding))
    for actual, expected in zip(results, jax.jit(f)(x), strict=True):
        assert actual.sharding.is_equivalent_to(sharding, 4)
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_a_lookup_in_a_sharded_table_keeps_every_bit():
    table = np.array([-0.0, 1e-42, np.nan, -np.inf], np.float32)
    placed = jax.device_put(table, NamedSharding(square(), P(("i", "j"))))
    picks = np.array([3, 0, 1, 2, 0])
    actual = jax.jit(lambda table, picks: table[picks])(placed, picks)
    assert_array_equal(np.asarray(actual).view(np.int32), table[picks].view(np.int32))


def test_replicas_of_an_unseeded_draw_are_equal():
    whole = NamedSharding(square(), P())
    draw = jax.jit(lambda: jax.lax.rng_uniform(0.0, 1.0, (9,)), out_shardings=whole)
    first, *others = (shard.data for shard in draw().addressable_shards)
    for other in others:
        assert_array_equal(other, first)


def test_explicit_axes_under_grad_and_scan():
    def loss(weights, x):
        layer = lambda x, w: (jnp.tanh(jnp.dot(x, w, out_sharding=spec)), None)
        return jnp.sum(jax.lax.scan(layer, x, weights)[0])

    rng = np.random.default_rng(0)
    weights, x, spec = rng.normal(size=(3, 6, 6)), rng.normal(size=(4, 6)), None
    expected = jax.grad(loss)(weights, x)
    with jax.set_mesh(square(axis_types=(AxisType.Explicit,) * 2)):
        spec = P("i", "j")
        placed = jax.device_put((weights, x), (P(None, "j"), spec))
        assert_allclose(jax.jit(jax.grad(loss))(*placed), expected, atol=1e-4)


def test_the_example_trains(run_python):
    example = ROOT / "examples" / "train_sharded.py"
    script = f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__')"
    *steps, last = run_python(script, FERRULE_CPU_DEVICES="4").stdout.splitlines()
    assert float(steps[-1].split()[-1]) < float(steps[0].split()[-1]) / 4
    assert "(16, 32)" in last


def test_the_first_of_equal_maxima_gets_the_gradient_of_a_pool():
    def pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, x.shape, x.shape, "VALID")

    x = np.array([[0, 0, 0, 1], [1, 0, 0, 0]], np.float32)
    placed = jax.device_put(x, NamedSharding(square(), P(None, "j")))
    gradient = jax.jit(jax.grad(lambda x: pool(x).sum()))(placed)
    assert_array_equal(gradient, [[0, 0, 0, 1], [0, 0, 0, 0]])


def test_independent_work_runs_while_a_collective_is_under_way(run_python, tmp_path):
    script = """
        import jax, numpy as np

        f = lambda x, y: (jax.lax.psum(x, "i") * 2, jax.numpy.sort(y))
        jax.pmap(f, "i")(np.ones((4, 8)), np.ones((4, 8)))
    """
    run_python(script, FERRULE_DUMP=str(tmp_path), FERRULE_CPU_DEVICES="4")
    (plan,) = (
        p for d in tmp_path.glob("*/grouped.txt") if "Await" in (p := d.read_text())
    )
    assert plan.index("Collective") < plan.index("Sort") < plan.index("Await")


def test_a_result_may_lie_on_another_mesh_than_the_arguments():
    x = jax.device_put(
        np.ones((8, 4)), NamedSharding(Mesh(jax.devices()[:4], "a"), P("a"))
    )
    f = jax.shard_map(jnp.negative, mesh=square(), in_specs=P("i"), out_specs=P("i"))
    assert jax.jit(f)(x).sharding.is_equivalent_to(NamedSharding(square(), P("i")), 2)
