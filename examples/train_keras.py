"""Trains a small convolutional network with Keras, on Ferrule and on TensorFlow's XLA CPU.

    python examples/train_keras.py

It prints the losses and the time of a training step on each device.
"""

import statistics
import time

import keras
import numpy as np
import tensorflow as tf

import ferrule.tensorflow  # noqa: F401

BATCH, CLASSES = 64, 10


def make_data() -> tuple[np.ndarray, np.ndarray]:
    """Each class is a pattern under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(CLASSES, 16, 16, 3))
    labels = rng.integers(CLASSES, size=8 * BATCH)
    images = patterns[labels] + 3 * rng.normal(size=(len(labels), 16, 16, 3))
    return images.astype(np.float32), labels.astype(np.int32)


def make_model(weights: list[np.ndarray] | None = None) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            keras.layers.Conv2D(16, 3, padding="same", use_bias=False),
            keras.layers.BatchNormalization(),
            keras.layers.ReLU(),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="gelu"),
            keras.layers.Dense(CLASSES),
        ]
    )
    if weights:
        model.set_weights(weights)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-4), loss, jit_compile=True)
    return model


def time_step(model: keras.Model, images: np.ndarray, labels: np.ndarray) -> float:
    """The median time of a step on a batch that is already on the device, in seconds."""
    step = tf.function(model.train_step, jit_compile=True)
    batch = tf.constant(images[:BATCH]), tf.constant(labels[:BATCH])
    times = []
    for _ in range(200):
        start = time.perf_counter()
        step(batch)["loss"].numpy()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    keras.utils.set_random_seed(0)
    (images, labels), weights = make_data(), make_model().get_weights()
    losses = []
    for device in "FERRULE:0", "CPU:0":
        with tf.device(device):
            model = make_model(weights)
            fit = model.fit(images, labels, BATCH, epochs=4, shuffle=False, verbose=0)
            seconds = time_step(model, images, labels)
        losses.append(fit.history["loss"])
        shown = " ".join(f"{loss:.4f}" for loss in losses[-1])
        print(f"{device:10} losses {shown}   step {seconds * 1e3:.2f} ms")
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-3)


if __name__ == "__main__":
    main()
