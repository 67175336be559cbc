"""Training steps of one transformer, sharded over every device in three ways.

JAX_NUM_CPU_DEVICES=4 python side_by_side.py --platform ferrule_cpu --suite sharded.py
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Tree = Any


class Size(NamedTuple):
    batch: int = 8
    length: int = 64
    width: int = 256
    heads: int = 8
    layers: int = 2
    words: int = 1024


# The axes of each weight: Vocabulary, Width, Heads, a head's Depth, Feed-forward.
OUTER = {"embed": "vw", "scale": "w", "unembed": "wv"}
LAYER = {
    "query": "whd",
    "key": "whd",
    "value": "whd",
    "out": "hdw",
    "up": "wf",
    "up_bias": "f",
    "down": "fw",
    "attention_scale": "w",
    "mlp_scale": "w",
}
# The axes that each strategy shards, of the weights and of the Batch.
STRATEGIES = {"data_parallel": "b", "fully_sharded": "bw", "tensor_parallel": "vhf"}


def normalise(x: Array, scale: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * (1 + scale)


def block(x: Array, w: Tree) -> Array:
    y = normalise(x, w["attention_scale"])
    q, k, v = (jnp.einsum("btw,whd->bthd", y, w[n]) for n in ("query", "key", "value"))
    scores = jnp.einsum("bthd,bshd->bhts", q, k) * q.shape[-1] ** -0.5
    scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -1e30)
    mixed = jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores), v)
    x += jnp.einsum("bthd,hdw->btw", mixed, w["out"])
    y = normalise(x, w["mlp_scale"])
    return x + jax.nn.gelu(y @ w["up"] + w["up_bias"]) @ w["down"]


def loss(weights: Tree, tokens: Array) -> Array:
    x = functools.reduce(block, weights["layers"], weights["embed"][tokens[:, :-1]])
    logits = jax.nn.log_softmax(normalise(x, weights["scale"]) @ weights["unembed"])
    return -jnp.mean(jnp.take_along_axis(logits, tokens[:, 1:, None], -1))


def step(state: Tree, tokens: Array) -> tuple[Tree, Array]:
    """One step of Adam, on the weights and their two moments."""
    weights, mean, square = state
    value, gradient = jax.value_and_grad(loss)(weights, tokens)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradient)
    weights = jax.tree.map(
        lambda w, m, s: w - 1e-3 * m * jax.lax.rsqrt(s + 1e-8), weights, mean, square
    )
    return (weights, mean, square), value


def axis_names(size: Size) -> Tree:
    return {**OUTER, "layers": [LAYER] * size.layers}


def arguments(size: Size) -> tuple[Tree, np.ndarray]:
    rng = np.random.default_rng(0)
    extents = {
        "v": size.words,
        "w": size.width,
        "h": size.heads,
        "d": size.width // size.heads,
        "f": 4 * size.width,
    }

    def draw(axes: str) -> np.ndarray:
        shape = [extents[axis] for axis in axes]
        return rng.normal(0, size.width**-0.5, shape).astype(np.float32)

    weights = jax.tree.map(draw, axis_names(size))
    mean = jax.tree.map(np.zeros_like, weights)
    square = jax.tree.map(lambda w: np.full_like(w, 1e-4), weights)
    tokens = rng.integers(size.words, size=(size.batch, size.length + 1))
    return (weights, mean, square), tokens.astype(np.int32)


def shardings(size: Size, strategy: str) -> Tree:
    mesh = Mesh(np.array(jax.devices()), "devices")

    def shard(axes: str) -> NamedSharding:
        spec = ("devices" if axis in STRATEGIES[strategy] else None for axis in axes)
        return NamedSharding(mesh, P(*spec))

    return (jax.tree.map(shard, axis_names(size)),) * 3, shard("bt")


def workload(size: Size, strategy: str) -> tuple[Callable[..., Tree], Tree]:
    return step, jax.device_put(arguments(size), shardings(size, strategy))


def shifts() -> tuple[Callable[..., Tree], Tree]:
    """A long loop of tiny collectives, which times their latency."""
    mesh = Mesh(np.array(jax.devices()), "i")
    ring = [(i, (i + 1) % mesh.size) for i in range(mesh.size)]

    def turn(_: Array, x: Array) -> Array:
        return 0.5 * jax.lax.ppermute(x, "i", ring) + 0.5 * jax.lax.pmean(x, "i") + 1

    loop = functools.partial(jax.lax.fori_loop, 0, 100, turn)
    x = np.arange(256 * mesh.size, dtype=np.float32)
    f = jax.shard_map(loop, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    return f, (jax.device_put(x, NamedSharding(mesh, P("i"))),)


WORKLOADS = {
    **{f"sharded/{s}": functools.partial(workload, Size(), s) for s in STRATEGIES},
    "sharded/small_collectives": shifts,
}
