"""Seeded programs that are large enough to be tiled, packed, split and shared among threads.

Their values are small integers, so every order of summation gives the same bits.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

FIRST_SEED = 1000 * int(os.environ.get("SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + (6 if "SAMPLE" in os.environ else 60))
EXTENTS = [1, 2, 3, 5, 8, 12, 16, 17, 31, 48, 64, 100, 128, 200, 257, 512, 1000, 3001]
each_seed = pytest.mark.parametrize("seed", SEEDS)


def extents(rng, count, most):
    """So many extents, whose product is within a factor of 30 of `most`."""
    while True:
        chosen = [int(n) for n in rng.choice(EXTENTS, count)]
        if most / 30 <= np.prod(chosen, dtype=float) <= most:
            return chosen


def integers(rng, shape, dtype=np.float32):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(
            np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True
        )
    return rng.integers(-3, 4, shape).astype(dtype)


def check(function, *args):
    got = jax.jit(function)(*args)
    with jax.default_device(jax.devices("cpu")[0]):
        want = jax.jit(function)(*args)
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a, b, strict=True), got, want
    )


@each_seed
@pytest.mark.parametrize(
    "types",
    [
        ("float32", "float32", "float32"),
        ("bfloat16", "bfloat16", "float32"),
        ("float16", "float16", "float32"),
        ("int8", "int8", "int32"),
        ("uint8", "uint8", "int32"),
        ("int8", "uint8", "int32"),
        ("int16", "int8", "int32"),
    ],
    ids="-".join,
)
def test_contraction(types, seed):
    rng = np.random.default_rng([seed, *"".join(types).encode()])
    left, right, result = [
        ("mk", "kn", "mn"),
        ("bmk", "bkn", "bmn"),
        ("mjk", "jkn", "mn"),
    ][seed % 3]
    letters = sorted({*left, *right})
    size = dict(zip(letters, extents(rng, len(letters), 2e7), strict=True))
    left, right, result = (
        "".join(rng.permutation(list(x))) for x in (left, right, result)
    )
    a = integers(rng, [size[x] for x in left], types[0])
    b = integers(rng, [size[x] for x in right], types[1])
    formula = f"{left},{right}->{result}"
    got = jax.jit(
        lambda a, b: jnp.einsum(formula, a.astype(types[2]), b.astype(types[2]))
    )(a, b)
    exact = np.einsum(formula, a.astype(float), b.astype(float), optimize=True)
    np.testing.assert_array_equal(got, exact.astype(np.int64).astype(types[2]))


@each_seed
def test_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    batch, inputs, outputs = rng.choice([1, 3, 8, 20, 32, 70], 3)
    height, width = rng.integers(5, 24, 2)
    window, strides = rng.integers(1, 5, 2), rng.integers(1, 3, 2).tolist()
    x, w = (
        integers(rng, (batch, height, width, inputs)),
        integers(rng, (*window, inputs, outputs)),
    )
    layouts = ("NHWC", "HWIO", "NHWC")
    if seed % 2:
        x, w, layouts = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), None

    def program(x, w):
        def convolve(x, w):
            return lax.conv_general_dilated(
                x, w, strides, "SAME", dimension_numbers=layouts
            )

        y, backward = jax.vjp(convolve, x, w)
        return y, backward(jnp.sign(y))

    check(program, x, w)


@each_seed
def test_convolution_of_a_dilated_input(seed):
    rng = np.random.default_rng(seed)
    window, dilation = rng.integers(1, 6, 2), rng.integers(1, 4, 2).tolist()
    padding = rng.integers(-2, 6, (2, 2)).tolist()
    x, w = (
        integers(rng, (4, 48, *rng.integers(15, 22, 2))),
        integers(rng, (40, 48, *window)),
    )

    def program(x, w):
        y, backward = jax.vjp(
            lambda x, w: lax.conv_general_dilated(x, w, (1, 1), padding, dilation), x, w
        )
        return y, backward(jnp.sign(y))

    check(program, x, w)


@each_seed
def test_shifts_and_pools(seed):
    rng = np.random.default_rng(seed)
    x = integers(rng, extents(rng, 3, 1e6), [np.float32, np.int8][seed % 2])
    shifts, (window, strides) = (
        rng.integers(-9, 9, 3),
        rng.integers(1, 4, (2, 3)).tolist(),
    )

    def program(x):
        pooled = lax.reduce_window(x, x.dtype.type(0), lax.add, window, strides, "SAME")
        return jnp.roll(x, shifts, (0, 1, 2)) + x, pooled

    check(program, x)


@each_seed
def test_reductions_and_scans(seed):
    rng = np.random.default_rng(seed)
    x = integers(rng, extents(rng, 3, 1e6))
    order, (first, second) = rng.permutation(3), rng.permutation(3)[:2].tolist()

    def program(x):
        y = x.transpose(order)
        centred = y - y.max(first, keepdims=True)
        return (
            centred.sum(second),
            y.argmax(second),
            y.cumsum(first),
            (x * x).sum(),
            y.min((first, second)),
        )

    check(program, x)


@each_seed
def test_scatter_of_gathered_rows(seed):
    rng = np.random.default_rng(seed)
    rows, (count, width) = rng.choice(EXTENTS), extents(rng, 2, 1e6)
    source, target = rng.integers(-rows - 1, rows + 2, (2, count), np.int32)
    check(
        lambda x, s, t: (x.at[t].add(x[s]), x.at[t].max(x[s] - 1)),
        integers(rng, (rows, width)),
        source,
        target,
    )


@each_seed
def test_stencil_that_updates_its_own_interior(seed):
    rng = np.random.default_rng(seed)
    u = integers(rng, [n + 2 for n in extents(rng, 2, 1e5)], np.int32)

    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2]
        interior = u.at[1:-1, 1:-1]
        return (interior.add if seed % 2 else interior.set)(around).at[0].set(u[-1])

    check(lambda u: lax.fori_loop(0, 3, step, u), u)


@each_seed
def test_recurrence_over_independent_rows(seed):
    rng = np.random.default_rng(seed)
    rows, width = extents(rng, 2, [6, 2000, 50000][seed % 3])
    width = min(width, 200)
    state, weights = integers(rng, (rows, width)), integers(rng, (width, width))

    def program(state, weights, inputs):
        def step(carry, x):
            now, before, count = carry
            new = (now @ weights + before * count + x) % 7 - now.max(1, keepdims=True)
            counted = count if seed % 4 == 0 else ()
            return (new, now, (3 * count + 1) % 5), (now, new.sum(1), counted)

        return lax.scan(step, (state, -state, 1.0), inputs, reverse=seed % 2 == 1)

    check(program, state, weights, integers(rng, (40, rows, width)))
