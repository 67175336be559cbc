"""Sorting, linear algebra, FFTs and random bits, beyond what `test_primitives` covers."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.lax import linalg
from numpy.testing import assert_allclose, assert_array_equal
from test_stablehlo import check, execute, module

FIELDS = [np.float32, np.complex64]
BOOLEANS = [False, True]
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0, -1.0, 2.5]


def normal(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype == np.complex64 else real).astype(dtype)


def awkward(shape, dtype, seed=0):
    """Many ties, with the extremes of the type among them."""
    rng = np.random.default_rng(seed)
    if jnp.issubdtype(dtype, jnp.floating):
        return rng.choice(SPECIAL, shape).astype(dtype)
    if dtype == np.complex64:
        return awkward((*shape, 2), np.float32, seed).view(dtype)[..., 0]
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    info = jnp.iinfo(dtype)
    return rng.choice(np.array([info.min, info.max, 0, 1, 2], dtype), shape)


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def run(function, *args, device=None):
    with jax.default_device(device):
        return [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*args))]


def both(function, *args):
    expected = run(function, *args, device=jax.devices("cpu")[0])
    for got, want in zip(run(function, *args), expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        yield got, want


def assert_same_bits(function, *args):
    for got, want in both(function, *args):
        assert got.tobytes() == want.tobytes(), (got, want)


def assert_close(function, *args):
    for got, want in both(function, *args):
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        assert_allclose(got, want, 0, 1e-4 * largest)


class TestSorting:
    TYPES = (np.float32, jnp.bfloat16, np.float16, np.int8, np.uint16, np.int32)

    @pytest.mark.parametrize("dtype", [*TYPES, np.uint32, np.bool_, np.complex64])
    @pytest.mark.parametrize("axis", range(3))
    def test_ties_keep_their_order(self, dtype, axis):
        def sorts(x):
            descending = jnp.argsort(x, axis, descending=True)
            return jnp.sort(x, axis), jnp.argsort(x, axis), descending

        assert_same_bits(sorts, awkward((3, 300, 5), dtype))

    @pytest.mark.parametrize(
        "name", ["int4", "uint4", "float8_e4m3fn", "float8_e5m2fnuz"]
    )
    def test_narrow_types(self, name):
        def sorts(x):
            x = x.astype(name)
            return jnp.sort(x).astype(float), jnp.argsort(x), lax.top_k(x, 5)[1]

        # NumPy is the reference, as XLA has no top-k of 4-bit integers.
        x = np.random.default_rng(0).integers(-7 * (name != "uint4"), 8, (2, 50))
        values, order, top = run(sorts, x)
        assert_array_equal(values, np.sort(x))
        assert_array_equal(order, np.argsort(x, stable=True))
        assert_array_equal(top, np.argsort(-x, stable=True)[:, :5])

    @pytest.mark.parametrize("keys", [2, 4, 6])
    def test_several_keys(self, keys):
        columns = [awkward((2, 500), t, seed) for seed, t in enumerate(self.TYPES)]
        assert_same_bits(lambda *x: lax.sort(x, num_keys=keys), *columns)

    def test_64_bit_keys(self):
        x = 1 + np.random.default_rng(0).integers(-99, 99, 5000) * 2.0**-52
        x[:9] = SPECIAL
        with jax.enable_x64():
            for keys in x, x.view(np.int64), x.view(np.uint64):
                assert_same_bits(lambda x: (jnp.sort(x), jnp.argsort(x)), keys)
                assert_same_bits(lambda x: lax.top_k(x, 20), keys)

    def test_long_row(self):
        x = normal(100_000).round(2)
        assert_same_bits(lambda x: (jnp.sort(x), jnp.argsort(x), lax.top_k(x, 9)), x)

    @pytest.mark.parametrize("dtype", TYPES)
    @pytest.mark.parametrize("k", [0, 1, 7, 400])
    def test_top_k(self, dtype, k):
        assert_same_bits(lambda x: lax.top_k(x, k), awkward((3, 400), dtype))

    @pytest.mark.parametrize("aggregate", BOOLEANS)
    @pytest.mark.parametrize("select", [lax.approx_max_k, lax.approx_min_k])
    def test_approximate_top_k_is_exact(self, select, aggregate):
        options = {"reduction_dimension": 0, "aggregate_to_topk": aggregate}
        assert_same_bits(functools.partial(select, k=3, **options), normal(3000, 2))

    COMPARATORS = (
        "%r = hlo.compare GT, %a, %b : (<f32>, <f32>) -> <i1>",
        "%r = hlo.compare LT, %j, %i : (<i32>, <i32>) -> <i1>",
        """%p = hlo.multiply %a, %a : <f32>
        %q = hlo.multiply %b, %b : <f32>
        %e = hlo.compare EQ, %p, %q : (<f32>, <f32>) -> <i1>
        %l = hlo.compare LT, %p, %q : (<f32>, <f32>) -> <i1>
        %g = hlo.compare GT, %i, %j : (<i32>, <i32>) -> <i1>
        %r = hlo.select %e, %g, %l : <i1>, <i1>""",
        # The rest are no comparison of keys.
        """%d = hlo.subtract %a, %b : <f32>
        %z = hlo.constant dense<0.0> : <f32>
        %r = hlo.compare LT, %d, %z : (<f32>, <f32>) -> <i1>""",
        """%p = hlo.add %i, %i : <i32>
        %q = hlo.add %i, %j : <i32>
        %r = hlo.compare GT, %p, %q : (<i32>, <i32>) -> <i1>""",
        "%r = hlo.constant dense<false> : <i1>",
    )

    @pytest.mark.parametrize("comparator", range(len(COMPARATORS)))
    @pytest.mark.parametrize(("shape", "axis"), [("37x3", 0), ("2x8", -1), ("2x1", 1)])
    def test_comparator(self, comparator, shape, axis):
        types = f"<{shape}xf32>, <{shape}xi32>"
        body = f"""%s:2 = "hlo.sort"(%x, %y) ({{
          ^bb0(%a: <f32>, %b: <f32>, %i: <i32>, %j: <i32>):
            {self.COMPARATORS[comparator]}
            hlo.return %r : <i1>
        }}) {{dimension = {axis}, is_stable = true}} : ({types}) -> ({types})
        return %s#0, %s#1 : {types}"""
        check(module(f"%x: <{shape}xf32>, %y: <{shape}xi32>", body))


class TestRandom:
    SHAPES = ((), (1,), (7,), (0, 3), (3, 0), (3, 4, 2), (3, 5, 5), (5, 1, 3))

    @pytest.mark.parametrize("algorithm", lax.RandomAlgorithm, ids=lambda a: a.name)
    @pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
    def test_bits_are_exact(self, algorithm, dtype):
        def draw(key):
            return [
                lax.rng_bit_generator(key, s, dtype, algorithm) for s in self.SHAPES
            ]

        # The counter overflows after two blocks.
        key = np.array([0x9E3779B9, 7, 2**32 - 2, 2**32 - 1], np.uint32)
        with jax.enable_x64(dtype == np.uint64):
            assert_same_bits(draw, key)

    @pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32])
    def test_uniform_draws_afresh(self, dtype):
        def draws(low, high):
            return lax.map(lambda _: lax.rng_uniform(low, high, (2000,)), jnp.arange(2))

        x = np.concatenate([run(draws, dtype(-20), dtype(80))[0] for _ in range(2)])
        x = x.astype(float)
        assert x.min() >= -20
        assert x.max() < 80
        assert_allclose(np.percentile(x, [25, 50, 75]), [5, 30, 55], atol=4)
        assert_allclose(np.corrcoef(x), np.eye(4), atol=0.15)

    def test_normal(self):
        body = """%shape = hlo.constant dense<20000> : <1xi64>
        %r = hlo.rng %a, %b, %shape, distribution = NORMAL
            : (<f32>, <f32>, <1xi64>) -> <20000xf32>
        return %r : <20000xf32>"""
        text = module("%a: <f32>, %b: <f32>", body)
        (x,) = execute(jax.devices()[0], text, np.float32([3, 2]))
        assert_allclose(np.percentile(x, [2.275, 50, 84.13]), [-1, 3, 5], atol=0.25)


@pytest.mark.parametrize("dtype", FIELDS)
class TestLinearAlgebra:
    @pytest.mark.parametrize("shape", [(2, 5, 3), (4, 7), (70, 50)], ids=str)
    def test_factors_follow_lapack(self, shape, dtype):
        def factor(a):
            return linalg.lu(a), linalg.qr(a), linalg.qr(a, pivoting=True)

        assert_close(factor, normal(*shape, dtype=dtype))

    def test_reductions_follow_lapack(self, dtype):
        def reduce(a):
            sides = [linalg.tridiagonal(a, lower=lower) for lower in BOOLEANS]
            return linalg.hessenberg(a), sides

        assert_close(reduce, normal(2, 6, 6, dtype=dtype))

    def test_reflectors_apply_from_either_side(self, dtype):
        def apply(a, c):
            packed, scales = jnp.linalg.qr(a, mode="raw")
            return [
                linalg.ormqr(
                    packed.mT, scales, c if left else c.mT, left=left, transpose=t
                )
                for left, t in itertools.product(BOOLEANS, BOOLEANS)
            ]

        assert_close(apply, normal(2, 6, 4, dtype=dtype), normal(2, 6, 3, dtype=dtype))

    def test_eigh_reads_one_triangle(self, dtype):
        def decompose(a, lower):
            v, w = linalg.eigh(a, lower=lower, symmetrize_input=False)
            return w, (v * w) @ v.conj().T

        a = normal(6, 6, dtype=dtype)
        assert_close(lambda a: [decompose(a, lower) for lower in BOOLEANS], a)

    def test_schur(self, dtype):
        a = normal(3, 12, 12, dtype=dtype)
        t, z = run(linalg.schur, a)
        assert_allclose(z @ t @ adjoint(z), a, atol=2e-5)
        assert_array_equal(np.tril(t, -2 if dtype == np.float32 else -1), 0)

    def test_roots_of_very_different_sizes(self, dtype):
        roots = 10.0 ** np.arange(-6, 7, 2)
        (found,) = run(lambda p: jnp.roots(p, strip_zeros=False), dtype(np.poly(roots)))
        assert_allclose(np.sort(found), roots, 1e-5)

    def test_singular_input(self, dtype):
        def solve(a):
            dl, d, du = a
            return (
                linalg.cholesky(a),
                linalg.lu(a),
                linalg.qr(a),
                jnp.linalg.slogdet(a),
                jnp.isfinite(jnp.linalg.inv(a)).all(),
                jnp.linalg.pinv(a),
                linalg.tridiagonal_solve(dl, d, du, a),
            )

        assert_close(solve, np.zeros((3, 3), dtype))
        assert_close(solve, np.array([[4, 0, 8], [0, 0, 0], [3, 0, 1]], dtype))

    def test_nan_spoils_only_its_own_matrix(self, dtype):
        def decompose(a):
            values = jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)
            others = jnp.linalg.eigvals(a), linalg.schur(a)[0], jnp.linalg.det(a)
            # Builds of LAPACK differ on the part of a factor that precedes the NaN.
            corner = linalg.cholesky(a)[:, 1:, 1:]
            return corner, values, jax.tree.map(jnp.isnan, others)

        a = normal(3, 4, 4, dtype=dtype) + 9 * np.eye(4, dtype=dtype)
        a[1, 1, 1] = np.nan
        assert_close(decompose, a)

    @pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 2)], ids=str)
    def test_empty_input(self, shape, dtype):
        def factor(a):
            return linalg.lu(a), linalg.qr(a), linalg.svd(a)

        assert_same_bits(factor, np.zeros(shape, dtype))

    @pytest.mark.parametrize("kind", ["graded", "clustered", "low rank", "constant"])
    def test_hard_spectra(self, kind, dtype):
        n = 300
        q = np.linalg.qr(
            normal(n, n, dtype=dtype).astype(np.result_type(dtype, float))
        ).Q
        spectrum = {
            "graded": np.logspace(0, -12, n),
            "clustered": 1 - np.arange(n) % 3 * 0.25 + np.arange(n) * 1e-7,
            "low rank": 1.0 * (np.arange(n) < 5),
            "constant": np.zeros(n),
        }[kind]
        a = ((q * spectrum) @ adjoint(q) + (kind == "constant") / n).astype(dtype)
        v, w, u, s, vh = run(lambda a: (linalg.eigh(a), linalg.svd(a)), a)
        assert_allclose((v * w) @ adjoint(v), a, atol=1e-5)
        assert_allclose((u * s) @ vh, a, atol=1e-5)
        for basis in v, u, vh:
            assert_allclose(adjoint(basis) @ basis, np.eye(n), atol=2e-5)

    @pytest.mark.parametrize("shape", [(64, 96), (3, 20, 18), (5, 14)], ids=str)
    def test_fft(self, shape, dtype):
        def transforms(x):
            inverses = jnp.fft.ifftn(x), jnp.fft.irfftn(x), jnp.fft.irfft(x, 15, axis=0)
            return jnp.fft.fftn(x), jnp.fft.rfftn(x.real), inverses

        assert_close(transforms, normal(*shape, dtype=dtype))


def test_cholesky_update():
    assert_close(linalg.cholesky_update, np.triu(normal(5, 5)), normal(5))


def test_perturbed_tridiagonal_solve():
    solve = functools.partial(linalg.tridiagonal_solve, perturb_singular=True)
    diagonals = np.float32([[0, 1], [1, 1], [1, 0]])
    assert_close(solve, *diagonals, np.float32([[1], [2]]))


def test_upper_cholesky_and_adjoint_solve():
    ty = "<3x3xcomplex<f32>>"
    body = f"""%u = hlo.constant dense<[[(2.0, 0.0), (0.0, 1.0), (1.0, 1.0)],
      [(0.0, 0.0), (1.0, 0.0), (3.0, -1.0)], [(0.0, 0.0), (0.0, 0.0), (4.0, 0.0)]]> : {ty}
    %z = hlo.complex %x, %x : {ty}
    %s = "hlo.triangular_solve"(%u, %z) {{left_side = false, lower = false,
      unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>}}
      : ({ty}, {ty}) -> {ty}
    %a = hlo.constant dense<[[(4.0, 0.0), (2.0, 2.0)], [(7.0, 7.0), (3.0, 0.0)]]>
      : <2x2xcomplex<f32>>
    %c = hlo.cholesky %a, lower = false : <2x2xcomplex<f32>>
    return %s, %c : {ty}, <2x2xcomplex<f32>>"""
    u = np.array([[2, 1j, 1 + 1j], [0, 1, 3 - 1j], [0, 0, 4]])
    inverse = np.linalg.inv(adjoint(u)).round(6)  # Every entry is a multiple of 1 / 8.
    factor = np.array([[2, 1 + 1j], [7 + 7j, 1]])
    check(module("%x: <3x3xf32>", body), lambda x: ((x + 1j * x) @ inverse, factor))
