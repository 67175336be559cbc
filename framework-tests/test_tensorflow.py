"""Ferrule as a TensorFlow device."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule.tensorflow  # noqa: F401

compiled = tf.function(jit_compile=True)


def test_devices_are_listed_and_used_only_on_request():
    names = [device.name for device in tf.config.list_physical_devices("FERRULE")]
    assert names == ["/physical_device:FERRULE:0", "/physical_device:FERRULE:1"]
    x = tf.ones(3) * 2
    assert x.device.endswith("CPU:0")
    assert compiled(tf.sin)(x).device.endswith("CPU:0")


def test_variables_are_updated_and_their_old_values_kept():
    with tf.device("FERRULE:0"):
        v = tf.Variable([1.0, 2.0])
        before = v.read_value()
        v.assign_add([1.0, 1.0])
        compiled(lambda: v.assign(v * 2))()
        v.scatter_add(tf.IndexedSlices([10.0], [1]))
        middle, picked = v.read_value(), v.sparse_read([1])
        compiled(lambda: v.assign_sub([1.0, 1.0]))()
    assert v.device.endswith("FERRULE:0")
    values = [x.numpy().tolist() for x in (before, middle, picked, v)]
    assert values == [[1, 2], [4, 16], [16], [3, 15]]


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint16",
        "int32",
        "int64",
        "half",
        "bfloat16",
        "float32",
        "double",
        "complex64",
    ],
)
def test_tensors_travel_between_devices(dtype):
    x = expected = tf.cast(tf.reshape(tf.range(30000), [3, -1]) % 100, dtype)
    for device in "FERRULE:0", "FERRULE:1", "CPU:0", "FERRULE:1":
        with tf.device(device):
            x = tf.reverse(x, [1])
        assert x.device.endswith(device)
    np.testing.assert_array_equal(x, expected)


def test_integer_constants_can_be_shapes_and_operands():
    with tf.device("FERRULE:0"):
        sizes = tf.constant([2, 3])
        assert (tf.ones(sizes).shape, (sizes + 1).numpy().tolist()) == ([2, 3], [3, 4])


def test_stateful_random_numbers_differ_between_calls():
    with tf.device("FERRULE:0"):
        draw = compiled(lambda: tf.random.normal([4000]))
        first, second = draw().numpy(), draw().numpy()
    assert abs(first.std() - 1) < 0.1 and abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_checkpoints(tmp_path):
    with tf.device("FERRULE:0"):
        v = tf.Variable([1.0, 2.0])
        path = tf.train.Checkpoint(v=v).save(tmp_path / "saved")
        v.assign([0.0, 0.0])
        tf.train.Checkpoint(v=v).restore(path)
        assert (v + 1).numpy().tolist() == [2, 3]


def test_a_sequence_model_trains_as_on_the_cpu():
    tokens = np.random.default_rng(0).integers(20, size=(24, 5))
    data = tf.data.Dataset.from_tensor_slices((tokens, tokens[:, 0] / 20)).batch(16)
    weights, outcomes = None, []
    for device in "CPU:0", "FERRULE:0":
        with tf.device(device):
            inputs = keras.Input((5,), dtype="int32")
            x = keras.layers.Embedding(20, 8)(inputs)
            x = keras.layers.LayerNormalization()(
                x + keras.layers.MultiHeadAttention(2, 4)(x, x)
            )
            model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.LSTM(8)(x)))
            weights = weights or model.get_weights()
            model.set_weights(weights)
            model.compile("sgd", "mse", jit_compile=device != "CPU:0")
            losses = model.fit(data, epochs=3, shuffle=False, verbose=0).history["loss"]
            outcomes.append([*losses, *model.predict(tokens, verbose=0).ravel()])
    np.testing.assert_allclose(*outcomes, rtol=1e-3, atol=1e-5)


def test_example(run_python, examples):
    lines = run_python(examples / "train_keras.py").splitlines()
    losses = [float(word) for word in lines[0].split()[2:6]]
    assert lines[0].startswith("FERRULE:0") and losses[-1] < 0.8 * losses[0]


def test_tensorflow_is_unchanged_until_asked(run_python):
    script = "import tensorflow as tf; print([d.device_type for d in tf.config.list_physical_devices()])"
    assert run_python(script) == "['CPU']\n"


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (
            "tf.__version__ = '2.19.0'",
            "TensorFlow 2.22, but not with TensorFlow 2.19.0",
        ),
        ("tf.ones(2)", "before TensorFlow's first operation"),
        ("os.environ['FERRULE_THREADS'] = 'many'", "FERRULE_THREADS=many"),
    ],
)
def test_obstacles_are_explained(run_python, setup, message):
    script = f"""
import os, tensorflow as tf
{setup}
try:
    import ferrule.tensorflow
except ImportError as error:
    print(error)
"""
    assert message in run_python(script)
