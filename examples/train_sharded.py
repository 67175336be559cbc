"""Trains a small network with its batch and its hidden layer sharded over four devices.

JAX_PLATFORMS=ferrule_cpu FERRULE_CPU_DEVICES=4 python train_sharded.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Weights = tuple[jax.Array, jax.Array]


def loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


@jax.jit
def step(weights: Weights, x: jax.Array, y: jax.Array) -> tuple[Weights, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value


def main() -> None:
    mesh = Mesh(np.array(jax.devices()).reshape(-1, 2), ("data", "model"))
    rng = np.random.default_rng(0)

    def place(array: np.ndarray, spec: P) -> jax.Array:
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    inputs = rng.normal(size=(256, 16))
    x, y = place(inputs, P("data")), place(np.sin(inputs[:, :4]), P("data"))
    weights = (
        place(rng.normal(0, 0.2, (16, 64)), P(None, "model")),
        place(rng.normal(0, 0.1, (64, 4)), P("model", None)),
    )
    for index in range(301):
        weights, value = step(weights, x, y)
        if index % 100 == 0:
            print(f"step {index:3}  loss {value:.4f}")
    tile = weights[0].addressable_shards[0].data
    print(f"each device holds {tile.shape} of the first layer's {weights[0].shape}")


if __name__ == "__main__":
    main()
