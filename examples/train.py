"""Trains a small network to tell three spirals apart, on Ferrule and then on XLA."""

import itertools
import statistics
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

CLASSES = 3
WIDTHS = [2, 64, 64, 64, CLASSES]
POINTS = 512
STEPS = 2000
RATE, MOMENTUM = 0.05, 0.9

Layers = list[tuple[Any, Any]]


class Run(NamedTuple):
    compile_seconds: float
    step_seconds: float
    accuracy: float


def spirals(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(CLASSES, size=POINTS, dtype=np.int32)
    radius = rng.uniform(0.1, 1, POINTS)
    angle = 2 * np.pi * labels / CLASSES + 7 * radius + rng.normal(0, 0.2, POINTS)
    points = 2 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def initial_layers(rng: np.random.Generator) -> Layers:
    return [
        (rng.standard_normal((m, n), np.float32) / m**0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(WIDTHS)
    ]


def predict(layers: Layers, x: jax.Array) -> jax.Array:
    *hidden, (w_out, b_out) = layers
    for w, b in hidden:
        x = jax.nn.gelu(jax.nn.standardize(x @ w + b))
    return jax.nn.log_softmax(x @ w_out + b_out)


def loss(layers: Layers, x: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.sum(predict(layers, x) * jax.nn.one_hot(labels, CLASSES)) / len(x)


def step(
    layers: Layers, velocity: Layers, x: jax.Array, labels: jax.Array
) -> tuple[Layers, Layers, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(layers, x, labels)
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v - RATE * g, velocity, gradient)
    return jax.tree.map(jnp.add, layers, velocity), velocity, value


def train(platform: str) -> Run:
    rng = np.random.default_rng(0)
    layers = initial_layers(rng)
    layers, velocity, data, (x_test, labels_test) = jax.device_put(
        (layers, jax.tree.map(np.zeros_like, layers), spirals(rng), spirals(rng)),
        jax.devices(platform)[0],
    )
    lowered = jax.jit(step, donate_argnums=(0, 1)).lower(layers, velocity, *data)
    start = time.perf_counter()
    compiled = lowered.compile()
    compile_seconds = time.perf_counter() - start

    times = []
    for count in range(1, STEPS + 1):
        start = time.perf_counter()
        layers, velocity, value = compiled(layers, velocity, *data)
        value.block_until_ready()
        times.append(time.perf_counter() - start)
        if count == 1 or count % (STEPS // 5) == 0:
            print(f"  step {count:4}  loss {value.item():.4f}", flush=True)

    guesses = np.asarray(jax.jit(predict)(layers, x_test)).argmax(axis=1)
    accuracy = np.mean(guesses == np.asarray(labels_test))
    return Run(compile_seconds, statistics.median(times), accuracy)


def main() -> None:
    jax.config.update("jax_platforms", "ferrule_cpu,cpu")
    runs = {}
    for name, platform in ("Ferrule", "ferrule_cpu"), ("XLA", "cpu"):
        print(f"Training on {name}")
        runs[name] = train(platform)

    print(f"\n{'':8}{'compile':>12}{'step':>12}{'accuracy':>12}")
    for name, run in runs.items():
        print(
            f"{name:8}{run.compile_seconds * 1e3:9.0f} ms"
            f"{run.step_seconds * 1e6:9.0f} µs{run.accuracy:12.1%}"
        )
    ours, theirs = runs.values()
    print(
        f"{'speed-up':8}{theirs.compile_seconds / ours.compile_seconds:11.1f}x"
        f"{theirs.step_seconds / ours.step_seconds:11.1f}x"
    )


if __name__ == "__main__":
    main()
