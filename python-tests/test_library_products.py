"""Products that are large enough for cuBLASLt or hipBLASLt, on a GPU or a stand-in."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from stand_in import IS_SIMULATED, counter, whole

pytestmark = pytest.mark.skipif(
    jax.default_backend() not in ("ferrule_cuda", "ferrule_rocm"),
    reason="the backend has no library of products",
)

# A real GPU has more multiprocessors to fill.
M, K, N = (420, 330, 500) if IS_SIMULATED else (1260, 990, 1500)

PRODUCTS = {
    "plain": ("ik,kj->ij", (M, K), (K, N), np.float32),
    "transposed": ("ki,jk->ji", (K, M), (N, K), np.float32),
    "batched": ("bik,bjk->bij", (3, M // 3, K), (3, N, K), np.float16),
    "merged rows": ("abk,kj->abj", (4, M // 4, K), (K, N), jnp.bfloat16),
    "heads": ("qhd,khd->hqk", (M, 5, K // 5), (N, 5, K // 5), np.float32),
    "double": ("ik,kj->ji", (M, K), (K, N), np.float64),
}


@contextlib.contextmanager
def running(**expected):
    """Only a stand-in can say what ran."""
    risen = IS_SIMULATED and counter(*expected)
    yield
    assert not risen or risen() == list(expected.values())


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_plain_product_is_one_call_of_the_library(name):
    axes, left, right, dtype = PRODUCTS[name]
    a, b = whole(*left), whole(*right)
    with jax.enable_x64(dtype == np.float64), running(products=1, kernels=0):
        product = jax.jit(lambda a, b: jnp.einsum(axes, a, b))
        got = np.asarray(product(a.astype(dtype), b.astype(dtype)))
    assert_array_equal(got, np.einsum(axes, a, b, optimize=True).astype(dtype))


def test_slices_and_epilogues():
    a, b = whole(M + 80, K + 70), whole(K, N)
    with running(products=1):
        got = jax.jit(lambda a, b: jnp.maximum(a[80:, 8 : K + 8] @ b, 0))(a, b)
        assert_array_equal(got, np.maximum(a[80:, 8 : K + 8] @ b, 0))


def test_a_gradient():
    w, x = whole(K, N), whole(M, K)
    gradient = jax.grad(lambda w, x: jnp.abs(x @ w + 0.5).sum(), (0, 1))
    with running(products=3):
        got, signs = jax.jit(gradient)(w, x), np.sign(x @ w + 0.5)
        assert_array_equal(got[0], x.T @ signs)
        assert_array_equal(got[1], signs @ w.T)


def test_an_operand_that_an_index_picks():
    stack, x = whole(2, K, N), whole(M, K)
    got = jax.jit(lambda stack, x, index: x @ stack[index])(stack, x, 1)
    assert_array_equal(got, x @ stack[1])


def test_the_highest_precision_keeps_every_bit():
    identity = np.eye(M, dtype=np.float32)
    a = identity * np.float32(1 + 2**-20)
    with running(products=1):
        assert_array_equal(lax.dot(a, identity, precision="highest"), a)
