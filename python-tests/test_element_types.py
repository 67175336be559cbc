"""Edge cases of elementwise operations and of expanded types, against XLA CPU."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning"
)

SMALL_FLOATS = [
    "float4_e2m1fn",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]
NARROW_FLOATS = [*SMALL_FLOATS, "float16", "bfloat16"]
INTEGERS = [f"{u}int{bits}" for bits in (2, 4, 8, 16, 32, 64) for u in ("", "u")]
SPECIAL = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -3.5, np.inf, -np.inf, np.nan]


def run(function, *args, platform=None):
    with jax.enable_x64(), jax.default_device(jax.devices(platform)[0]):
        return [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*args))]


def both(function, *args):
    return zip(run(function, *args), run(function, *args, platform="cpu"), strict=True)


def bits(x):
    """With all NaNs alike."""
    codes = x.view(f"u{x.itemsize}").astype(object)
    return np.where(x != x, -1, codes)  # noqa: PLR0124


def assert_same_bits(function, *args):
    for i, (ours, theirs) in enumerate(both(function, *args)):
        assert ours.dtype == theirs.dtype
        wrong = np.flatnonzero(bits(ours) != bits(theirs))[:5]
        assert not wrong.size, (i, wrong, ours.ravel()[wrong], theirs.ravel()[wrong])


def every_value(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits)
    return codes.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def integer_edges(dtype):
    info = ml_dtypes.iinfo(dtype)
    values = {info.min, info.min + 1, info.max // 3, info.max - 1, info.max}
    values |= {-7, -1, 0, 1, 2, 3, info.bits - 1, info.bits}
    return np.array([v for v in sorted(values) if info.min <= v <= info.max], dtype)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_floats_widen_exactly(dtype):
    assert_same_bits(lambda x: x.astype(np.float32), every_value(dtype))


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_rounding_to_narrow_floats(dtype, source):
    values = np.unique(every_value(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = values[-1] + (values[-1] - values[-2]) * np.array([0.5, 1, 100])
    ties = np.concatenate([(values[1:] + values[:-1]) / 2, beyond, -beyond])
    ties = ties.astype(source)
    near = [np.nextafter(ties, source(to)) for to in (-np.inf, np.inf)]
    if dtype == "float16" and source == np.float64:
        # XLA rounds once on processors with f16 arithmetic, and twice on others.
        near = []
    x = np.concatenate([values, ties, *near, SPECIAL]).astype(source)
    assert_same_bits(lambda x: x.astype(dtype), x)


@pytest.mark.parametrize("dtype", ["float6_e2m3fn", "float6_e3m2fn"])
def test_six_bit_floats_saturate(dtype):
    """XLA turns what overflows into zero, so the reference is ml_dtypes."""
    x = np.arange(-40, 40, 1 / 64, dtype=np.float32)
    [rounded] = run(lambda x: x.astype(dtype), x)
    np.testing.assert_array_equal(bits(rounded), bits(x.astype(dtype)))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_small_float_arithmetic(dtype):
    def compute(x, y):
        return x + y, x * y, x < y, x == y, jnp.where(x > y, x, y), lax.abs(x)

    assert_same_bits(compute, *pairs(every_value(dtype)[1:]))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edges(dtype):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt]
    binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    unary = [lax.neg, lax.sign, lax.clz, lax.population_count, lax.bitwise_not]
    edges = integer_edges(dtype)

    def compute(x, y):
        return [f(x, y) for f in binary] + [f(x) for f in unary]

    def by_constants(x):
        return [f(x, c) for f in (lax.div, lax.rem, lax.shift_left) for c in edges]

    assert_same_bits(compute, *pairs(edges))
    assert_same_bits(by_constants, edges)
    assert_same_bits(
        lambda x: [x.astype(t) for t in (*INTEGERS, "f4", "f8", "?")], edges
    )
    assert_same_bits(lambda x: (lax.reduce_sum(x, (0,)), x.max(), x.min()), edges)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_saturate_to_integers(dtype):
    ends = (2.0 ** np.array([1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64])).astype(dtype)
    ends = np.concatenate([ends, np.nextafter(ends, dtype(0)), ends + 1])
    x = np.concatenate([ends, -ends, SPECIAL]).astype(dtype)
    assert_same_bits(lambda x: [x.astype(t) for t in (*INTEGERS, bool)], x)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_zeros_and_nans_keep_their_meaning(dtype):
    values = np.array(SPECIAL, dtype)

    def compute(x, y):
        limits = [f(x, c) for f in (lax.max, lax.min) for c in values[:-1]]
        roundings = [lax.round(x, method) for method in lax.RoundingMethod]
        return (
            lax.max(x, y),
            lax.min(x, y),
            lax.rem(x, y),
            lax.sign(x),
            limits,
            roundings,
        )

    assert_same_bits(compute, *pairs(values))


COMPLEX_FUNCTIONS = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "exp": np.exp,
    "expm1": lambda z: np.exp(z / 2) * 2 * np.sinh(z / 2),
    "log": np.log,
    "log1p": lambda z: np.where(
        abs(z) < 0.5, 2 * np.arctanh(z / (2 + z)), np.log(1 + z)
    ),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "sign": lambda z: z / abs(z),
    "div": np.divide,
}


def whole(name, op):
    """StableHLO's own operation, where JAX would write it out in real arithmetic."""
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda _, x: [op(x)])
    return primitive.bind


WHOLE = {"sin": whole("sine", stablehlo.sine), "cos": whole("cosine", stablehlo.cosine)}


def complex_grid(real, imaginary, dtype):
    return np.array(
        list(itertools.starmap(complex, itertools.product(real, imaginary))), dtype
    )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_accuracy(name, dtype):
    info = np.finfo(dtype)
    sizes = [
        info.tiny * 1e8,
        1e-10,
        1e-3,
        0.3,
        0.6,
        0.8,
        1.1,
        7,
        50,
        1e10,
        info.max / 4,
    ]
    sizes.append(np.log(info.max) + 0.1)
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    z = complex_grid(parts, parts, dtype)
    args = (z, np.random.default_rng(0).permutation(z)) if name == "div" else (z,)
    [actual] = run(WHOLE.get(name, getattr(lax, name)), *args)
    exact = COMPLEX_FUNCTIONS[name](*(x.astype(np.clongdouble) for x in args))
    fits = np.isfinite(exact.astype(dtype)) & (abs(exact) > info.tiny / info.eps)
    error = np.where(fits, abs(actual - exact) / abs(exact), 0)
    worst = np.argmax(np.nan_to_num(error, nan=np.inf))
    assert error[worst] <= 8 * info.eps, (z[worst], actual[worst], exact[worst])


@pytest.mark.parametrize("name", [*COMPLEX_FUNCTIONS, "logistic", "pow", "mul"])
def test_complex_special_values(name):
    parts = [0, 0.75, 1, -2, np.inf, -np.inf, np.nan]
    z = complex_grid(parts, parts, np.complex64)
    args = pairs(z) if name in ("div", "pow", "mul") else (z,)
    [(ours, theirs)] = both(getattr(lax, name), *args)
    close = [
        np.isclose(part(ours), part(theirs), 1e-5, 1e-5, equal_nan=True)
        for part in (np.real, np.imag)
    ]
    wrong = np.flatnonzero(~np.all(close, axis=0))
    assert not wrong.size, [([x[i] for x in args], ours[i], theirs[i]) for i in wrong]


def test_complex_values_pass_through_regions():
    def compute(z, index):
        step = lambda carry, row: (carry * row + 1j, carry)
        branches = [jnp.conj, jnp.square]
        return (
            lax.scan(step, z[0], z),
            lax.switch(index[0], branches, z),
            [jnp.prod(z, 0), jnp.sum(z, 1), jnp.max(z), z @ z.T],
            [lax.cumprod(z, 1, reverse=True), lax.cumsum(z, 0)],
            [z.at[index].add(z[:3]), z.at[index].mul(z[:3]), z[index]],
            jnp.pad(jnp.concatenate([z, z[::-1]]), 1, constant_values=2 - 1j),
        )

    z = np.random.default_rng(0).normal(size=(5, 14)).view(np.complex128)
    for ours, theirs in both(compute, z, np.array([1, 3, 1])):
        np.testing.assert_allclose(ours, theirs, 1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_sums_round_once(dtype):
    x = np.full(5000, 1 / 16, dtype)
    sums = run(lambda x: (lax.reduce_sum(x, (0,)), lax.cumsum(x)[-1], x @ (x * 16)), x)
    assert sums == [np.array(312.5, dtype)] * 3
