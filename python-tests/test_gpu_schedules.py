"""Each GPU schedule against XLA's CPU backend, at sizes that leave ragged tiles.

Floats are small whole numbers wherever the order of a sum could matter.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ferrule

pytestmark = pytest.mark.skipif(
    jax.default_backend() in ("cpu", "ferrule_cpu"), reason="the backend is not a GPU"
)


def whole(*shape, dtype=np.float32, high=4):
    values = np.random.default_rng(sum(shape)).integers(-high, high + 1, shape)
    return values.astype(dtype)


def places(count, *shape):
    """Indices with repeats, and some past the end."""
    return np.random.default_rng(count).integers(0, count + 2, shape, dtype=np.int32)


def check(function, *arguments, tolerance=0.0):
    ours = jax.jit(function)(*arguments)
    theirs = jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))
    for got, want in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        assert got.dtype == want.dtype
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
@pytest.mark.parametrize("shape", [(300, 1000), (7, 9001)])
def test_maps(shape, dtype):
    check(
        lambda x, y: (x * y + x[::-1, ::-1], x > y, jnp.pad(x, 1)[2:, 1:-1] + x),
        whole(*shape, dtype=dtype),
        whole(shape[1], dtype=dtype),
    )


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(37, 1001), (20_011, 12), (3, 100_003), (1100, 260)])
def test_reductions(shape, axis):
    check(lambda x: (x.sum(axis) * 2, x.argmax(axis), (x > 3).any(axis)), whole(*shape))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((33, 1001), 1),
        ((517, 12), 0),
        ((200_003,), 0),
        ((2, 65_536), 1),
        ((50_001, 3), 0),
    ],
)
def test_scans(shape, axis, reverse):
    check(lambda x: lax.cumsum(x, axis, reverse), whole(*shape))


@pytest.mark.parametrize("shape", [(1031, 77), (45, 2000)])
def test_rows_that_share_a_kernel(shape):
    check(
        lambda x: jax.nn.softmax(jax.nn.standardize(x)), whole(*shape), tolerance=1e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16, np.int32])
@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("mk,kn->mn", (333, 77), (77, 555)),
        ("km,nk->mn", (72, 264), (520, 72)),
        ("bmk,bkn->nbm", (37, 50, 40), (37, 40, 36)),
        ("km,kn->mn", (6007, 40), (6007, 44)),
    ],
)
def test_products(equation, left, right, dtype):
    def product(x, y):
        wide = np.int32 if dtype == np.int32 else np.float32
        sums = jnp.einsum(equation, x, y, preferred_element_type=wide)
        return jnp.maximum(sums + jnp.arange(sums.shape[-1]), 1)

    check(product, whole(*left, dtype=dtype), whole(*right, dtype=dtype))


def test_a_product_in_the_largest_tiles():
    check(jnp.matmul, whole(1030, 70), whole(70, 1020))


def test_a_convolution_and_its_gradients():
    def convolve(x, kernel):
        axes = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, (2, 1), "SAME", dimension_numbers=axes
        )

    def both_ways(x, kernel):
        y, pull_back = jax.vjp(convolve, x, kernel)
        return y, pull_back(jnp.sign(y))

    check(both_ways, whole(3, 29, 31, 20), whole(3, 3, 20, 36))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_transposes(dtype):
    x, y = whole(3, 301, 517, dtype=dtype), whole(517, 3, 301, dtype=dtype)
    check(lambda x, y: x.transpose(2, 0, 1) * y, x, y)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
@pytest.mark.parametrize("method", ["add", "max", "set"])
def test_scatters(method, dtype):
    check(
        lambda x, at, updates: getattr(x.at[at], method)(updates, mode="drop"),
        whole(301, 12, dtype=dtype),
        places(301, 2003),
        whole(2003, 12, dtype=dtype),
    )


@pytest.mark.parametrize("count", [9, 200])
def test_windows_that_overlap_are_written_in_order(count):
    axes = lax.ScatterDimensionNumbers((1,), (), (0,))
    check(
        lambda x, at, updates: lax.scatter(x, at, updates, axes),
        whole(400),
        places(150, count, 1),
        whole(count, 251),
    )


@pytest.mark.parametrize("shape", [(301, 100), (3, 5001)])
def test_sorts_are_stable(shape):
    x = whole(*shape, high=200)
    x[:, ::17] = np.nan
    check(lambda x: (jnp.sort(x), jnp.argsort(x)), x)


@pytest.mark.parametrize("k", [5, 70])
@pytest.mark.parametrize("shape", [(40, 333), (2, 8195)])
def test_top_k(shape, k):
    check(lambda x: lax.top_k(x, k), whole(*shape, high=500))


def test_a_batched_loop_with_stacked_outputs():
    def run(state, inputs, weights):
        def step(carry, x):
            state, count = carry
            state = (state @ weights + x + count) % 7
            return (state, count + 2), state.sum(-1)

        return lax.scan(step, (state, 1), inputs)

    ints = [
        whole(*shape, dtype=np.int32) for shape in [(1001, 9), (21, 1001, 9), (9, 9)]
    ]
    check(run, *ints)


def test_a_loop_of_launches_counts_each_trip_once():
    def run(x):
        return lax.fori_loop(0, 7, lambda i, x: jnp.roll(x, 1000) + i, x)

    check(run, whole(400_003))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
@pytest.mark.parametrize("features", [20, 72])
def test_attention(features, dtype):
    q, k, v = (whole(2, n, 3, features, dtype=dtype) / 4 for n in (70, 101, 101))

    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v[::-1], is_causal=True)

    arguments = [x.astype(dtype) for x in (q, k, v)]
    check(attend, *arguments, tolerance=2e-3 if dtype == np.float32 else 1e-2)


def test_attention_with_whole_blocks_and_rows_masked():
    def attend(q, k, v, first):
        scores = jnp.einsum("hqd,hkd->hqk", q, k)
        scores = jnp.where(jnp.arange(101) >= first[:, None], scores, -jnp.inf)
        return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)

    q, k, v = whole(9, 50, 8), whole(9, 101, 8), whole(9, 101, 12)
    check(attend, q, k, v, np.arange(50, dtype=np.int32) * 3, tolerance=5e-3)


def test_a_loop_of_launches_keeps_its_stacked_outputs():
    def run(x):
        def step(x, _):
            x = jnp.roll(x, 1000) - x.max() // 2
            return x, x[::3]

        return lax.scan(step, x, length=5)[1].sum(0)

    check(run, whole(400_003, dtype=np.int32))


def pairwise_forces(places):
    gaps = places[None] - places[:, None]
    return (gaps * lax.rsqrt((gaps**2).sum(-1, keepdims=True) + 1) ** 3).sum(1)


def oscillate(state):
    def step(state, _):
        state += 0.1 * jnp.tanh(state[:, ::-1])
        return state, state.sum(1)

    return lax.scan(step, state, length=50)


ONE_KERNEL = {
    "softmax": (jax.nn.softmax, (1000, 333)),
    "layer norm": (jax.nn.standardize, (1000, 768)),
    "pairwise forces": (pairwise_forces, (500, 3)),
    "batched loop": (oscillate, (5000, 6)),
    "product and epilogue": (lambda x: jax.nn.gelu(x @ x.T + x[:, 0]), (300, 64)),
    "attention": (lambda x: jax.nn.dot_product_attention(x, x, x), (2, 100, 4, 32)),
    "sort of rows": (jnp.sort, (500, 100)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name):
    function, shape = ONE_KERNEL[name]
    x = jax.device_put(whole(*shape) / 4).block_until_ready()
    before, _ = ferrule.gpu_activity()
    jax.block_until_ready(jax.jit(function)(x))
    assert ferrule.gpu_activity()[0] - before == 1


def test_a_long_fold_in_order_is_right_or_refused():
    def digest(x):
        return lax.reduce(x, 0, lambda total, digit: total * 3 + digit, [0])

    x = whole(100_000, dtype=np.int32)
    want = 0
    for digit in x.tolist():
        want = (want * 3 + digit) % 2**32
    try:
        got = jax.jit(digest)(x)
    except jax.errors.JaxRuntimeError as error:
        assert "ends long loops early" in str(error)
    else:
        assert int(got) % 2**32 == want


def test_more_operands_than_a_kernel_has_parameters():
    check(sum, list(whole(700, 5)))


@pytest.mark.parametrize("precision", ["highest", "F32_F32_F32"])
def test_precise_products_keep_every_bit(precision):
    x = whole(72, 64) + np.float32(2**-15)
    check(lambda x, y: jnp.dot(x, y, precision=precision), x, np.eye(64, 80, dtype="f"))
