"""The HLO reader, on programs that jaxlib converts from StableHLO on their way to Ferrule.

SAMPLE and SEED pick the primitive cases, as in test_primitives.py, of which a third run here.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_size_t, c_void_p

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import test_primitives as primitives
from jax import lax
from jax._src.lib import _jax

import ferrule

COMPILE_SLOT = 25  # of PJRT_Client_Compile, in words from the start of PJRT_Api


class Program(ctypes.Structure):
    _fields_ = (
        ("header", c_size_t * 2),
        ("code", c_void_p),
        ("code_size", c_size_t),
        ("format", c_char_p),
        ("format_size", c_size_t),
    )


class CompileArguments(ctypes.Structure):
    _fields_ = (("header", c_size_t * 3), ("program", POINTER(Program)))


Compile = ctypes.CFUNCTYPE(c_void_p, POINTER(CompileArguments))


@pytest.fixture(autouse=True)
def as_hlo(request):
    """Puts a converter in the place of the plugin's own compile function."""
    library = ctypes.CDLL(str(ferrule.library_path()))
    library.GetPjrtApi.restype = POINTER(c_void_p)
    table = library.GetPjrtApi()
    original = table[COMPILE_SLOT]
    outcomes = []

    @Compile
    def compile_as_hlo(arguments):
        program = arguments[0].program[0]
        try:
            module = _jax.mlir.deserialize_portable_artifact(
                ctypes.string_at(program.code, program.code_size),
                jax.interpreters.mlir.make_ir_context(),
            )
            code = _jax.mlir.mlir_module_to_xla_computation(
                str(module), use_tuple_args=getattr(request, "param", False)
            ).as_serialized_hlo_module_proto()
        except Exception as error:  # noqa: BLE001 - nothing may unwind into jaxlib
            outcomes.append(error)
            return Compile(original)(arguments)
        outcomes.append(None)
        converted = Program(
            program.header, ctypes.cast(code, c_void_p), len(code), b"hlo", 3
        )
        arguments[0].program = ctypes.pointer(converted)
        return Compile(original)(arguments)

    jax.clear_caches()
    table[COMPILE_SLOT] = ctypes.cast(compile_as_hlo, c_void_p)
    yield
    table[COMPILE_SLOT] = original
    assert set(outcomes) == {None}


def check(function, *arguments, rtol=1e-6):
    results = []
    for device in jax.devices()[0], jax.devices("cpu")[0]:
        with jax.default_device(device):
            results.append(jax.tree.leaves(jax.jit(function)(*arguments)))
    for got, want in zip(*results, strict=True):
        assert got.dtype == want.dtype
        if jnp.issubdtype(want.dtype, jnp.integer):
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(
                np.asarray(got, complex), np.asarray(want, complex), rtol
            )


@pytest.mark.parametrize(
    "harness",
    primitives.cases(-(-primitives.SAMPLE // 3)),
    ids=lambda harness: harness.fullname,
)
def test_primitive(harness):
    primitives.test_primitive(harness)


@pytest.mark.parametrize("as_hlo", [False, True], ids=["flat", "tupled"], indirect=True)
def test_donation():
    x, y = jnp.asarray(np.arange(4.0)), jnp.asarray(np.ones(4))
    address = y.unsafe_buffer_pointer()
    count, total = jax.jit(lambda x, y: (x.argmax(), x + y), donate_argnums=1)(x, y)
    assert (count, total.tolist()) == (3, [1, 2, 3, 4])
    assert total.unsafe_buffer_pointer() == address
    assert y.is_deleted() and not x.is_deleted()


def test_control_flow():
    def step(carry, x):
        branches = [lambda c: c + x, lambda c: c * 2, jnp.sin]
        carry = lax.switch(x.astype(int) % 3, branches, carry)
        return lax.cond(x > 2, lambda: carry - x, lambda: -carry), carry.sum()

    check(lambda xs: lax.scan(step, xs[:3], xs), np.arange(7.0))


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int4",
        "uint4",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float8_e4m3fn",
        "float8_e5m2",
        "float4_e2m1fn",
        "bfloat16",
        "float16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_constants(dtype):
    constant = np.array([[1, -2, 3], [0, 4, -6]]).astype(getattr(jnp, dtype))
    with jax.enable_x64():
        check(lambda: jnp.asarray(constant))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["acos", "asin", "acosh", "asinh", "atanh", "cosh", "sinh"]
)
def test_functions_that_stablehlo_lacks(name, dtype):
    largest = np.finfo(dtype).max
    edges = [0, 1, 1 - 1e-7, 1 + 1e-7, np.log(largest) + 0.5, largest, np.inf, np.nan]
    x = np.concatenate([edges, np.geomspace(1e-20, 1e20, 400), np.linspace(0, 40, 400)])
    x = np.concatenate([x, -x]).astype(dtype)
    with jax.enable_x64(), np.errstate(all="ignore"):
        got = jax.jit(getattr(lax, name))(x)
        want = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(got, want, 6 * np.finfo(dtype).eps)


@pytest.mark.skipif(not hasattr(lax, "mulhi"), reason="this JAX has no mulhi")
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_multiply_high(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 200), dtype)
    with jax.enable_x64():
        got = jax.jit(lax.mulhi)(x, y)
    assert got.tolist() == [int(a) * int(b) >> limits.bits for a, b in zip(x, y)]


def test_the_compiled_program_can_be_shown():
    assert "sine(" in jax.jit(jnp.sin).lower(1.0).compile().as_text()


def test_an_unknown_custom_call_is_named():
    call = jax.ffi.ffi_call("absent", jax.ShapeDtypeStruct((2,), np.float32))
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"custom-call absent \(f32\[2"
    ):
        jax.jit(call)(np.ones(2, np.float32))
