"""TensorFlow's operations on Ferrule, in each way of running them, against its own CPU kernels."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import ferrule.tensorflow  # noqa: F401

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 6, 6)).astype(np.float32)
INDICES = np.array([3, 0, 3, 5, 1, 0], np.int32)


def gradient(function):
    def differentiated(x, y, i):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            loss = tf.reduce_sum(tf.sin(function(x, y, i)))
        return tape.gradient(loss, [x, y], unconnected_gradients="zero")

    return lambda *xs: [tf.convert_to_tensor(g) for g in differentiated(*xs)]


def image(x):
    return tf.reshape(x, [1, 6, 3, 2])


def kernel(y):
    return tf.reshape(y, [3, 2, 2, 3])


def definite(x):
    return x @ tf.transpose(x) + tf.eye(6)


def product_of_svd(x):
    s, u, v = tf.linalg.svd(x)
    return s, (u * s) @ tf.transpose(v)


def rows(x, i):
    """Four of six rows, which only the data decides."""
    return tf.boolean_mask(x, i > 0)


def columns(x, i):
    return tf.transpose(rows(x, i))


STATIC = {
    "arithmetic": lambda x, y, i: (x * y - x / y, x**2 % 3, i // 2, -i % 4),
    "functions": lambda x, y, i: [
        f(tf.tanh(x) / 2)
        for f in (tf.acos, tf.asin, tf.atanh, tf.asinh, tf.sinh, tf.cosh)
    ],
    "special": lambda x, y, i: (tf.math.erf(x), tf.math.lgamma(x), tf.acosh(1 + y * y)),
    "complex": lambda x, y, i: [
        f(tf.complex(x, y))
        for f in (tf.exp, tf.abs, tf.sinh, tf.cosh, tf.asinh, tf.acos)
    ],
    "casts": lambda x, y, i: [
        tf.cast(abs(x) * 9, t)
        for t in ["bool", "uint8", "int16", "int64", "half", "double"]
    ],
    "bits": lambda x, y, i: (tf.bitcast(x, tf.uint8), tf.bitwise.left_shift(i, i)),
    "reductions": lambda x, y, i: (
        tf.reduce_mean(x, 0),
        tf.argmax(x, 1),
        tf.reduce_prod(i),
    ),
    "scans": lambda x, y, i: (tf.cumsum(x, 1, True, True), tf.math.cumprod(y)),
    "shapes": lambda x, y, i: (
        tf.tile(x[1::2, ::-1], [2, 1]),
        tf.pad(y, [[1, 2], [0, 1]], "REFLECT"),
    ),
    "joins": lambda x, y, i: (tf.concat([x, y], 1), tf.split(x, 3), tf.stack([i, i])),
    "empty": lambda x, y, i: (x[:0] + 1, tf.reduce_sum(x[:0], 0), x[:, :0] @ y[:0]),
    "rank 8": lambda x, y, i: tf.reshape(x, [1, 2, 1, 3, 1, 2, 3, 1]) + 1,
    "sizes": lambda x, y, i: tf.fill(tf.shape(x) - 3, tf.size(y)) + tf.range(3),
    "gather": gradient(lambda x, y, i: tf.gather(x, i) * tf.one_hot(i, 6)),
    "scatter": lambda x, y, i: (
        tf.tensor_scatter_nd_add(x, i[:, None], y),
        tf.math.unsorted_segment_sum(x, i, 7),
    ),
    "sorting": lambda x, y, i: (tf.sort(x), tf.argsort(y, 0), *tf.math.top_k(x, 2)),
    "einsum": gradient(lambda x, y, i: tf.einsum("ij,kj->ki", x, y)),
    "softmax": gradient(
        lambda x, y, i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, x)
    ),
    "convolution": gradient(
        lambda x, y, i: tf.nn.conv2d(image(x), kernel(y), 2, "SAME")
    ),
    "depthwise": gradient(
        lambda x, y, i: tf.nn.depthwise_conv2d(image(x), kernel(y), [1] * 4, "VALID")
    ),
    "max pool": gradient(lambda x, y, i: tf.nn.max_pool2d(image(x), 2, 1, "SAME")),
    "mean pool": gradient(lambda x, y, i: tf.nn.avg_pool2d(image(x), 2, 2, "SAME")),
    "batch norm": gradient(
        lambda x, y, i: tf.compat.v1.nn.fused_batch_norm(image(x), y[0, :2], y[1, :2])[
            0
        ]
    ),
    "resize": lambda x, y, i: tf.image.resize(image(x), [9, 5]),
    "fft": lambda x, y, i: (tf.signal.rfft(x), tf.signal.ifft2d(tf.complex(x, y))),
    "solve": lambda x, y, i: (
        tf.linalg.cholesky(definite(x)),
        tf.linalg.solve(definite(x), y),
    ),
    "qr": lambda x, y, i: tf.matmul(*tf.linalg.qr(x)),
    "eigh": lambda x, y, i: [abs(part) for part in tf.linalg.eigh(definite(x))],
    "svd": lambda x, y, i: product_of_svd(x),
    "branches": gradient(lambda x, y, i: tf.cond(i[0] > 1, lambda: x * y, lambda: -x)),
    "switch": lambda x, y, i: tf.switch_case(i[4], [lambda: x, lambda: y + 1]),
    "loop": lambda x, y, i: tf.while_loop(
        lambda n, x: n < i[0], lambda n, x: (n + 1, tf.tanh(x @ y)), (0, x)
    ),
    "recurrence": gradient(lambda x, y, i: tf.scan(lambda a, b: tf.tanh(a * b), x)),
}

DYNAMIC = {
    "where": lambda x, y, i: tf.where(x > 0),
    "unique": lambda x, y, i: tuple(tf.unique(i)),
    "mask": lambda x, y, i: (rows(x, i) * 2, tf.shape(rows(x, i)), x[x > 0]),
    "nothing": lambda x, y, i: (x[x > 9], tf.reduce_sum(x[x > 9])),
    "reduce": lambda x, y, i: [
        f(rows(x, i) - 3, axis)
        for f in (tf.reduce_mean, tf.reduce_max, tf.argmax)
        for axis in (0, 1)
    ],
    "dot": lambda x, y, i: (columns(x, i) @ rows(y, i), rows(x, i) @ columns(y, i)),
    "reshape": lambda x, y, i: [tf.reshape(f(x, i), [-1]) for f in (rows, columns)],
    "split axis": lambda x, y, i: tf.reshape(columns(x, i), [2, 3, -1]),
    "concat": lambda x, y, i: tf.concat([rows(x, i), y, rows(y, i)], 0),
    "slice": lambda x, y, i: (rows(x, i)[1:], rows(x, i)[0], x[: i[0]], x[i[4] : i[3]]),
    "reverse": lambda x, y, i: tf.reverse(rows(x, i), [0, 1]),
    "pad": lambda x, y, i: tf.pad(rows(x, i), [[1, 2], [0, 1]], constant_values=7),
    "cumsum": lambda x, y, i: [tf.cumsum(rows(x, i), reverse=r) for r in (False, True)],
    "sort": lambda x, y, i: tf.sort(columns(x, i)),
    "gather": lambda x, y, i: (tf.gather(x, rows(i, i)), tf.gather(columns(x, i), i)),
    "scatter": lambda x, y, i: tf.math.unsorted_segment_sum(rows(x, i), rows(i, i), 6),
    "pool": lambda x, y, i: tf.nn.max_pool1d(rows(x, i)[..., None], 2, 2, "VALID"),
    "softmax": gradient(lambda x, y, i: tf.nn.softmax(rows(x, i) @ y)),
    "convolution": gradient(
        lambda x, y, i: tf.nn.conv2d(
            tf.reshape(rows(x, i), [-1, 3, 1, 2]), kernel(y), 1, "SAME"
        )
    ),
    "branches": lambda x, y, i: tf.cond(i[0] > 1, lambda: rows(x, i), lambda: y),
    "loop": lambda x, y, i: tf.while_loop(
        lambda n, x: n < i[0],
        lambda n, x: (n + 1, x - tf.reduce_mean(x) + 1),
        (0, rows(x, i)),
    ),
}

MODES = {
    "eager": lambda function: function,
    "graph": tf.function(autograph=False),
    "compiled": tf.function(jit_compile=True, autograph=False),
}


def check(function, mode):
    with tf.device("CPU:0"):
        expected = function(*map(tf.constant, (X, Y, INDICES)))
    with tf.device("FERRULE:0"):
        actual = MODES[mode](function)(*map(tf.constant, (X, Y, INDICES)))
    for got, want in zip(
        tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True
    ):
        assert mode != "compiled" or got.device.endswith("FERRULE:0")
        np.testing.assert_allclose(
            np.array(got), np.array(want), 1e-4, 1e-4, strict=True
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", STATIC)
def test_operation(name, mode):
    if (name, mode) == ("recurrence", "graph"):
        with pytest.raises(tf.errors.UnimplementedError, match="TensorList crossing"):
            check(STATIC[name], mode)
    else:
        check(STATIC[name], mode)


@pytest.mark.parametrize("algorithm", ["philox", "threefry"])
def test_random_bits_are_those_of_xla(algorithm):
    draw = MODES["compiled"](
        lambda: tf.random.stateless_uniform([9, 3], [1, 2], alg=algorithm)
    )
    with tf.device("FERRULE:0"):
        actual = draw()
    with tf.device("CPU:0"):
        np.testing.assert_array_equal(actual, draw())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", DYNAMIC)
def test_shapes_that_depend_on_data(name, mode):
    check(DYNAMIC[name], mode)


@pytest.mark.parametrize("start", [0, 2, 5])
def test_an_update_of_a_dynamic_size(start):
    update = MODES["compiled"](
        lambda x, y, i: xla.dynamic_update_slice(x, rows(y, i), [start, 0])
    )
    with tf.device("FERRULE:0"):
        actual = update(X, Y, INDICES)
    expected, first = X.copy(), min(start, 2)
    expected[first : first + 4] = Y[INDICES > 0]
    np.testing.assert_array_equal(actual, expected)
