"""StableHLO that JAX seldom or never emits, and seeded indexing and window attributes.

Inputs are small whole numbers, so sums are exact and ties are common.
"""

import os
import random
import re
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jaxlib.mlir import ir

SEED = int(os.environ.get("SEED", "0"))
ROUNDS = int(os.environ.get("ROUNDS", "12"))
DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "ui8": np.uint8,
    "i32": np.int32,
    "ui32": np.uint32,
    "f32": np.float32,
}


def module(parameters, body):
    """`<2xf32>` abbreviates a tensor, `hlo.` the dialect; the last line returns."""
    types = body.strip().splitlines()[-1].split(":", 1)[1]
    text = f"func.func @main({parameters}) -> ({types}) {{\n{body}\n}}"
    text = re.sub(
        r"(?<![\w>])<((?:\d+x)*(?:[a-z]+\d\w*|complex<\w+>))>", r"tensor<\1>", text
    )
    return text.replace("hlo.", "stablehlo.")


def arguments(text):
    rng = np.random.default_rng([SEED, zlib.crc32(text.encode())])
    with mlir.make_ir_context():
        parsed = ir.Module.parse(text)
        types = parsed.body.operations[0].type.inputs
        specs = [(tuple(t.shape), DTYPES[str(t.element_type)]) for t in types]
    return [rng.integers(-2, 6, shape).astype(dtype) for shape, dtype in specs]


def execute(device, text, inputs):
    options = xla_client.CompileOptions()
    devices = xla_client.DeviceList((device,))
    executable = device.client.compile_and_load(text, devices, options)
    outputs = executable.execute([jax.device_put(x, device) for x in inputs])
    return [np.asarray(x) for x in outputs]


def check(text, reference=None):
    """Compares with `reference`, or else with XLA's CPU backend."""
    inputs = arguments(text)
    if reference:
        expected = jax.tree.leaves(reference(*inputs))
    else:
        expected = execute(jax.devices("cpu")[0], text, inputs)
    for got, want in zip(
        execute(jax.devices()[0], text, inputs), expected, strict=True
    ):
        assert got.shape == np.shape(want)
        if got.dtype.kind == "f" and "batch_norm" in text:
            np.testing.assert_allclose(got, want, 1e-5, 1e-5)
        else:
            np.testing.assert_array_equal(got, want, err_msg=text)


def check_function(function, *specs):
    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in specs]
    traced = jax.jit(function, keep_unused=True).trace(*specs)
    check(traced.lower(lowering_platforms=("tpu",)).as_text())


def scatter_sum(x, i, u, c):
    x = x.copy()
    for start, row in zip(i[:, 0], u, strict=True):
        if 0 <= start <= 3:
            x[start : start + 2] += row * c
    return x


def nearest_to(x, source, c):
    result = np.zeros_like(x)
    for place, value in enumerate(source):
        result[place + np.argmin(np.abs(x[place : place + 3] - c))] += value
    return result


WRITTEN = {
    "reduce_captures_a_tensor": (
        "%x: <3x4x2xf32>, %c: <2xf32>",
        """%z = hlo.constant dense<0.0> : <f32>
        %r = hlo.reduce(%x init: %z) across dimensions = [2, 0]
            : (<3x4x2xf32>, <f32>) -> <4xf32> reducer(%a: <f32>, %b: <f32>) {
          %d = hlo.dot %c, %c : (<2xf32>, <2xf32>) -> <f32>
          %p = hlo.multiply %b, %d : <f32>
          %s = hlo.add %a, %p : <f32>
          hlo.return %s : <f32>
        }
        return %r : <4xf32>""",
        lambda x, c: x.sum((0, 2)) * (c @ c),
    ),
    "reduce_in_a_wider_type": (
        "%x: <200xi8>",
        """%z = hlo.constant dense<0> : <i8>
        %r = hlo.reduce(%x init: %z) across dimensions = [0]
            : (<200xi8>, <i8>) -> <i32> reducer(%a: <i32>, %b: <i32>) {
          %s = hlo.add %a, %b : <i32>
          hlo.return %s : <i32>
        }
        return %r : <i32>""",
        lambda x: x.sum(dtype=np.int32),
    ),
    "scatter_captures_a_scalar": (
        "%x: <5xf32>, %i: <9x1xi32>, %u: <9x2xf32>, %c: <f32>",
        """%r = "hlo.scatter"(%x, %i, %u) ({ ^entry(%a: <f32>, %b: <f32>):
          %p = hlo.multiply %b, %c : <f32>
          %s = hlo.add %a, %p : <f32>
          hlo.return %s : <f32>
        }) {scatter_dimension_numbers = #hlo.scatter<update_window_dims = [1],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
            : (<5xf32>, <9x1xi32>, <9x2xf32>) -> <5xf32>
        return %r : <5xf32>""",
        scatter_sum,
    ),
    "selection_captures_a_scalar": (
        "%x: <7xf32>, %s: <5xf32>, %c: <f32>",
        """%z = hlo.constant dense<0.0> : <f32>
        %r = "hlo.select_and_scatter"(%x, %s, %z) ({ ^entry(%a: <f32>, %b: <f32>):
          %da = hlo.subtract %a, %c : <f32>
          %db = hlo.subtract %b, %c : <f32>
          %ma = hlo.abs %da : <f32>
          %mb = hlo.abs %db : <f32>
          %k = hlo.compare LE, %ma, %mb : (<f32>, <f32>) -> <i1>
          hlo.return %k : <i1>
        }, { ^entry(%a: <f32>, %b: <f32>):
          %t = hlo.add %a, %b : <f32>
          hlo.return %t : <f32>
        }) {window_dimensions = array<i64: 3>} : (<7xf32>, <5xf32>, <f32>) -> <7xf32>
        return %r : <7xf32>""",
        nearest_to,
    ),
    "map": (
        "%x: <2x3xi32>, %y: <2x3xi32>",
        """%r = "hlo.map"(%x, %y) ({ ^entry(%a: <i32>, %b: <i32>):
          %k = hlo.constant dense<7> : <i32>
          %p = hlo.multiply %a, %k : <i32>
          %s = hlo.subtract %p, %b : <i32>
          hlo.return %s : <i32>
        }) {dimensions = array<i64: 0, 1>} : (<2x3xi32>, <2x3xi32>) -> <2x3xi32>
        return %r : <2x3xi32>""",
        None,
    ),
    "tuples_through_branches": (
        "%x: <2xf32>, %n: <i32>, %p: <i1>",
        """%t = hlo.tuple %n, %x : tuple<tensor<i32>, <2xf32>>
        %u = hlo.tuple %t, %p : tuple<tuple<tensor<i32>, <2xf32>>, <i1>>
        %r = "hlo.if"(%p) ({
          %v = hlo.get_tuple_element %u[0]
              : (tuple<tuple<tensor<i32>, <2xf32>>, <i1>>) -> tuple<tensor<i32>, <2xf32>>
          %w = hlo.get_tuple_element %v[1] : (tuple<tensor<i32>, <2xf32>>) -> <2xf32>
          hlo.return %w : <2xf32>
        }, {
          %w = hlo.negate %x : <2xf32>
          hlo.return %w : <2xf32>
        }) : (<i1>) -> <2xf32>
        return %r : <2xf32>""",
        None,
    ),
    "boolean_arithmetic": (
        "%p: <4x2xi1>, %q: <4x2xi1>",
        """%a = hlo.add %p, %q : <4x2xi1>
        %m = hlo.minimum %p, %q : <4x2xi1>
        %d = hlo.dot_general %p, %q, contracting_dims = [1] x [1]
            : (<4x2xi1>, <4x2xi1>) -> <4x4xi1>
        return %a, %m, %d : <4x2xi1>, <4x2xi1>, <4x4xi1>""",
        lambda p, q: (p | q, p & q, p @ q.T),
    ),
    "bitcasts": (
        "%x: <3x2xf32>, %y: <3x2xf32>, %b: <2x4xui8>",
        """%c = hlo.complex %x, %y : <3x2xcomplex<f32>>
        %d = hlo.bitcast_convert %c : (<3x2xcomplex<f32>>) -> <3xcomplex<f64>>
        %i = hlo.imag %d : (<3xcomplex<f64>>) -> <3xf64>
        %h = hlo.bitcast_convert %i : (<3xf64>) -> <3x4xui16>
        %w = hlo.bitcast_convert %b : (<2x4xui8>) -> <2xi32>
        return %h, %w : <3x4xui16>, <2xi32>""",
        lambda x, y, b: (
            np.stack([x[:, 1], y[:, 1]], 1).view(np.uint16),
            b.view(np.int32)[:, 0],
        ),
    ),
    "batch_norm": (
        "%x: <4x3x2xf32>, %g: <4x3x2xf32>, %s: <3xf32>, %o: <3xf32>",
        """%y, %m, %v = "hlo.batch_norm_training"(%x, %s, %o)
            {epsilon = 0.5 : f32, feature_index = 1}
            : (<4x3x2xf32>, <3xf32>, <3xf32>) -> (<4x3x2xf32>, <3xf32>, <3xf32>)
        %dx, %ds, %do = "hlo.batch_norm_grad"(%x, %s, %m, %v, %g)
            {epsilon = 0.5 : f32, feature_index = 1}
            : (<4x3x2xf32>, <3xf32>, <3xf32>, <3xf32>, <4x3x2xf32>)
            -> (<4x3x2xf32>, <3xf32>, <3xf32>)
        return %y, %dx, %ds, %do : <4x3x2xf32>, <4x3x2xf32>, <3xf32>, <3xf32>""",
        None,
    ),
    "reversed_window": (
        "%x: <1x2x6xf32>, %k: <3x2x3xf32>",
        """%r = hlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
            window = {rhs_dilate = [2], pad = [[1, 0]], reverse = [true]}
            {feature_group_count = 1, batch_group_count = 1}
            : (<1x2x6xf32>, <3x2x3xf32>) -> <1x3x3xf32>
        return %r : <1x3x3xf32>""",
        None,
    ),
    "index_components_come_first": (
        "%x: <4x5x3xf32>, %i: <2x3x2xui32>",
        """%r = "hlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 2, 1>,
            dimension_numbers = #hlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
              operand_batching_dims = [2], start_indices_batching_dims = [1],
              start_index_map = [1, 0], index_vector_dim = 0>}
            : (<4x5x3xf32>, <2x3x2xui32>) -> <3x2x2xf32>
        return %r : <3x2x2xf32>""",
        lambda x, i: np.fromfunction(
            lambda b, w, n: x[
                np.minimum(i[1, b, n], 3), np.minimum(i[0, b, n], 3) + w, b
            ],
            (3, 2, 2),
            dtype=int,
        ),
    ),
    "deprecated_operations": (
        "%x: <2x3xf32>, %y: <3x3xf32>, %i: <2x2xui8>",
        """%d = hlo.dot %x, %y : (<2x3xf32>, <3x3xf32>) -> <2x3xf32>
        %e = hlo.einsum %x, %y, config = "ab,cc->ca" : (<2x3xf32>, <3x3xf32>) -> <3x2xf32>
        %b = hlo.broadcast %x, sizes = [2] : (<2x3xf32>) -> <2x2x3xf32>
        %t = "hlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 1}
            : (<2x3xf32>, <2x2xui8>) -> <2x2xf32>
        return %d, %e, %b, %t : <2x3xf32>, <3x2xf32>, <2x2x3xf32>, <2x2xf32>""",
        lambda x, y, i: (
            x @ y,
            np.einsum("ab,cc->ca", x, y),
            np.stack([x, x]),
            np.take_along_axis(x, np.minimum(i, 2), 1),
        ),
    ),
    "dynamic_operations_with_static_shapes": (
        "%x: <6xf32>, %f: <f32>",
        """%one = hlo.constant dense<1> : <1xi32>
        %two = hlo.constant dense<2> : <1xi32>
        %six = hlo.constant dense<6> : <1xi32>
        %s = hlo.real_dynamic_slice %x, %one, %six, %two
            : (<6xf32>, <1xi32>, <1xi32>, <1xi32>) -> <3xf32>
        %p = hlo.dynamic_pad %s, %f, %two, %one, %one
            : (<3xf32>, <f32>, <1xi32>, <1xi32>, <1xi32>) -> <8xf32>
        %i = hlo.dynamic_iota %six, dim = 0 : (<1xi32>) -> <6xi32>
        %n = hlo.get_dimension_size %p, dim = 0 : (<8xf32>) -> <i32>
        return %p, %i, %n : <8xf32>, <6xi32>, <i32>""",
        lambda x, f: (np.array([f, f, x[1], f, x[3], f, x[5], f]), np.arange(6), 8),
    ),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_written(name):
    parameters, body, reference = WRITTEN[name]
    check(module(parameters, body), reference)


@pytest.fixture(params=range(ROUNDS))
def rng(request):
    return random.Random(f"{SEED} {request.node.name}")


def some(rng, low, high, count):
    return tuple(rng.randint(low, high) for _ in range(count))


def shuffled(rng, count):
    return tuple(rng.sample(range(count), count))


def test_convolution(rng):
    n = rng.randint(0, 2)
    features, batches = rng.choice([(1, 1), (2, 1), (3, 1), (1, 2)])
    numbers = lax.ConvDimensionNumbers(*(shuffled(rng, n + 2) for _ in range(3)))
    batch, inputs, outputs = some(rng, 1, 3, 3)
    lhs = (batch * batches, inputs * features, *some(rng, 4, 6, n))
    rhs = (outputs * features * batches, inputs, *some(rng, 1, 3, n))
    strides, lhs_dilation, rhs_dilation = (some(rng, 1, 2, n) for _ in range(3))
    padding = [some(rng, -1, 2, 2) for _ in range(n)]

    def convolve(x, k):
        return lax.conv_general_dilated(
            x,
            k,
            strides,
            padding,
            lhs_dilation,
            rhs_dilation,
            numbers,
            features,
            batches,
        )

    shapes = [
        np.take(s, np.argsort(o)) for s, o in zip((lhs, rhs), numbers, strict=False)
    ]
    check_function(convolve, *((tuple(map(int, s)), np.float32) for s in shapes))


COMBINERS = [lax.add, lax.max, lax.min, lax.mul, lambda a, b: a + b + a * b]


def test_reduce_window_skips_padding(rng):
    n, combine = rng.randint(1, 2), rng.choice(COMBINERS)
    window, strides, base, dilation = (some(rng, 1, 2, n) for _ in range(4))
    padding = [some(rng, -1, 3, 2) for _ in range(n)]
    dtype = rng.choice([np.float32, np.int32, np.uint8])
    check_function(
        lambda x, a: lax.reduce_window(
            x, a, combine, window, strides, padding, base, dilation
        ),
        (some(rng, 3, 5, n), dtype),
        ((), dtype),
    )


def test_cumulative_window(rng):
    combine, padding = rng.choice(COMBINERS), rng.choice([(4, 0), (0, 4)])
    check_function(
        lambda x, a: lax.reduce_window(
            x, a, combine, (1, 5), (1, 1), [(0, 0), padding]
        ),
        ((2, 5), np.int32),
        ((), np.int32),
    )


def test_select_and_scatter(rng):
    n = rng.randint(1, 3)
    shape, window = some(rng, 3, 6, n), some(rng, 1, 3, n)
    strides = rng.choice([window, some(rng, 1, 3, n)])
    padding = [some(rng, 0, size - 1, 2) for size in window]
    places = lax.reduce_window_shape_tuple(shape, window, strides, padding)
    comparison, best = rng.choice([("GE", max), ("LE", min)])

    def first_best(x, source):
        """In three dimensions XLA does not always give a tie to the first element."""
        result = np.zeros_like(x)
        for place in np.ndindex(places):
            corner = np.multiply(place, strides) - [low for low, _ in padding]
            cells = [tuple(corner + offset) for offset in np.ndindex(window)]
            cells = [c for c in cells if min(c) >= 0 and np.less(c, shape).all()]
            result[best(cells, key=x.__getitem__)] += source[place]
        return result

    x, source = ("<" + "".join(f"{n}x" for n in s) + "f32>" for s in (shape, places))
    body = f"""%z = hlo.constant dense<0.0> : <f32>
        %r = "hlo.select_and_scatter"(%x, %s, %z) ({{ ^entry(%a: <f32>, %b: <f32>):
          %k = hlo.compare {comparison}, %a, %b : (<f32>, <f32>) -> <i1>
          hlo.return %k : <i1>
        }}, {{ ^entry(%a: <f32>, %b: <f32>):
          %t = hlo.add %a, %b : <f32>
          hlo.return %t : <f32>
        }}) {{window_dimensions = array<i64: {str(list(window))[1:-1]}>,
            window_strides = array<i64: {str(list(strides))[1:-1]}>,
            padding = dense<{[list(pair) for pair in padding]}> : <{n}x2xi64>}}
            : ({x}, {source}, <f32>) -> {x}
        return %r : {x}"""
    check(module(f"%x: {x}, %s: {source}", body), first_best)


def test_gather_and_scatter(rng):
    shape = some(rng, 2, 4, rng.randint(1, 4))
    roles = ["window", *rng.choices(["window", "collapsed", "batch"], k=len(shape) - 1)]
    rng.shuffle(roles)
    window, collapsed, batch = (
        tuple(i for i, role in enumerate(roles) if role == wanted)
        for wanted in ("window", "collapsed", "batch")
    )
    indexed = tuple(
        rng.sample(window + collapsed, rng.randint(1, len(window + collapsed)))
    )
    sizes = [rng.randint(1, n) if i in window else 1 for i, n in enumerate(shape)]
    outer = [*batch, *[None] * rng.randint(0, 2)]
    rng.shuffle(outer)
    positions = [3 if axis is None else shape[axis] for axis in outer]
    window_axes = tuple(
        sorted(rng.sample(range(len(outer) + len(window)), len(window)))
    )
    numbers = window_axes, collapsed, indexed, batch, tuple(map(outer.index, batch))

    def both(x, indices):
        mode = (
            "promise_in_bounds"  # Leaves indices that are out of bounds to the backend.
        )
        slices = lax.gather(
            x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode
        )
        scatter = lax.ScatterDimensionNumbers(*numbers)
        return slices, lax.scatter_add(x, indices, slices, scatter, mode=mode)

    index_type = rng.choice([np.int8, np.uint8, np.int32, np.uint32])
    check_function(both, (shape, np.float32), ((*positions, len(indexed)), index_type))


def test_reduce_precision(rng):
    dtype = rng.choice([jnp.float32, jnp.bfloat16, jnp.float16])
    fields = rng.randint(2, 8), rng.randint(0, 11)
    word = f"uint{jnp.finfo(dtype).bits}"
    numbers = (
        np.array([rng.getrandbits(32) for _ in range(300)]).astype(word).view(dtype)
    )

    def reduced(zero):
        x = lax.bitcast_convert_type(
            numbers.view(word) + (zero * 0).astype(word), dtype
        )
        is_normal = jnp.abs(x) >= jnp.finfo(dtype).tiny
        return jnp.where(is_normal, lax.reduce_precision(x, *fields), 0).astype(
            np.float32
        )

    check_function(reduced, ((), np.int32))
