"""A second suite, of other kinds of program and of awkward sizes and types.

python side_by_side.py --platform ferrule_cpu --suite more_workloads.py
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_first = runpy.run_path(str(Path(__file__).with_name("workloads.py")))
Data, mlp, layer_norm = _first["Data"], _first["mlp"], _first["layer_norm"]
transformer_block = _first["transformer_block"]

Tree = Any
Workload = tuple[Callable[..., Tree], tuple[Tree, ...]]
WORKLOADS: dict[str, Callable[[], Workload]] = {}


def workload(name: str) -> Callable[[Callable[[Any], Workload]], None]:
    def register(build: Callable[[Any], Workload]) -> None:
        WORKLOADS[name] = lambda: build(Data(sum(name.encode())))

    return register


def single(name: str, fn: Callable[..., Tree], *shapes: tuple[int, ...]) -> None:
    """One operation on normal variates."""
    workload(f"op/{name}")(lambda d: (fn, tuple(d.normal(*s) for s in shapes)))


def module_gradient(d: Any, model: nn.Module, x: np.ndarray) -> Workload:
    shapes = jax.eval_shape(lambda x: model.init(jax.random.key(0), x), x)
    params = jax.tree.map(lambda s: d.weight(*s.shape), shapes)
    return jax.grad(lambda p, x: jnp.mean(model.apply(p, x) ** 2)), (params, x)


def attention_block(p: Tree, x: Array, heads: int) -> Array:
    qkv = layer_norm(x, p["gains"][0]) @ p["qkv"]
    q, k, v = jnp.unstack(qkv.reshape(*x.shape[:2], 3, heads, -1), axis=2)
    x += jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ p["out"]
    return x + mlp(p["mlp"], layer_norm(x, p["gains"][1]), jax.nn.gelu)


# Neural networks


@workload("nn/vae_grad")
def vae_grad(d: Any) -> Workload:
    def loss(p: Tree, x: Array, seed: Array) -> Array:
        mean, log_var = jnp.split(mlp(p[0], x, jax.nn.softplus), 2, -1)
        noise = jax.random.normal(jax.random.key(seed), mean.shape)
        logits = mlp(p[1], mean + jnp.exp(log_var / 2) * noise, jax.nn.softplus)
        divergence = (mean**2 + jnp.exp(log_var) - log_var).sum()
        return (jax.nn.softplus(logits) - x * logits).sum() + divergence / 2

    params = d.layers(784, 400, 40), d.layers(20, 400, 784)
    return jax.grad(loss), (params, d.uniform(0, 1, 100, 784), d.seed())


class UNet(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        skip = nn.silu(nn.GroupNorm(4)(nn.Conv(24, (3, 3), use_bias=False)(x)))
        x = nn.silu(nn.Conv(48, (3, 3), 2)(skip))
        x = nn.silu(nn.ConvTranspose(24, (4, 4), (2, 2))(x))
        return nn.Conv(3, (3, 3))(jnp.concatenate([x, skip], -1))


class MobileNet(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for stride in 1, 2:
            y = nn.silu(nn.Conv(96, (1, 1))(x))
            y = nn.silu(nn.Conv(96, (3, 3), stride, feature_group_count=96)(y))
            x = nn.Conv(24, (1, 1))(y)
        return x


class LeNet(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for features in 6, 16:
            x = nn.max_pool(nn.tanh(nn.Conv(features, (5, 5))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


class Gru(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.RNN(nn.GRUCell(100))(x)


workload("nn/unet_grad")(lambda d: module_gradient(d, UNet(), d.normal(4, 48, 48, 3)))
workload("nn/depthwise_grad")(
    lambda d: module_gradient(d, MobileNet(), d.normal(8, 28, 28, 24))
)
workload("nn/lenet_grad")(
    lambda d: module_gradient(d, LeNet(), d.normal(64, 28, 28, 1))
)
workload("nn/gru_grad")(lambda d: module_gradient(d, Gru(), d.normal(20, 75, 30)))


@workload("nn/vit_infer")
def vit_infer(d: Any) -> Workload:
    def infer(embed: Array, blocks: Tree, images: Array) -> Array:
        patches = images.reshape(4, 14, 8, 14, 24).swapaxes(2, 3).reshape(4, 196, -1)
        x = jnp.pad(patches @ embed, ((0, 0), (1, 0), (0, 0)), constant_values=0.5)
        for block in blocks:
            x = attention_block(block, x, 3)
        return x[:, 0]

    blocks = [transformer_block(d, 192) for _ in range(2)]
    return infer, (d.weight(192, 192), blocks, d.normal(4, 112, 112, 3))


@workload("nn/bf16_block")
def bf16_block(d: Any) -> Workload:
    args = transformer_block(d, 320), d.normal(2, 100, 320)
    narrow = jax.tree.map(lambda x: x.astype(jnp.bfloat16), args)
    return lambda p, x: attention_block(p, x, 5), narrow


@workload("nn/graph_attention_grad")
def graph_attention_grad(d: Any) -> Workload:
    nodes, edges = 3000, 40000

    def loss(p: Tree, x: Array, src: Array, dst: Array) -> Array:
        h = (x @ p[0]).reshape(nodes, 4, 12)
        score = nn.leaky_relu((h * p[1]).sum(-1)[src] + (h * p[2]).sum(-1)[dst])
        top = lax.stop_gradient(jax.ops.segment_max(score, dst, nodes))
        weight = jnp.exp(score - top[dst])
        weight /= jax.ops.segment_sum(weight, dst, nodes)[dst]
        return (jax.ops.segment_sum(weight[..., None] * h[src], dst, nodes) ** 2).mean()

    params = d.weight(50, 48), d.weight(4, 12), d.weight(4, 12)
    return jax.grad(loss), (params, d.normal(nodes, 50), *d.ints(nodes, 2, edges))


@workload("nn/pinn_grad")
def pinn_grad(d: Any) -> Workload:
    def loss(layers: Tree, points: Array) -> Array:
        hessian = jax.hessian(lambda x: mlp(layers, x, jnp.tanh)[0])
        return (jax.vmap(lambda x: jnp.trace(hessian(x)) - 1)(points) ** 2).mean()

    return jax.grad(loss), (d.layers(2, 50, 50, 50, 1), d.normal(1000, 2))


@workload("nn/conv_in_scan")
def conv_in_scan(d: Any) -> Workload:
    def run(kernel: Array, x: Array) -> Array:
        def step(x: Array, _: None) -> Tree:
            return x + 0.1 * jnp.tanh(lax.conv(x, kernel, (1, 1), "SAME")), None

        return lax.scan(step, x, length=20)[0]

    return run, (d.normal(12, 12, 3, 3, scale=0.1), d.normal(2, 12, 40, 40))


# Scientific computing


@workload("sci/lattice_boltzmann")
def lattice_boltzmann(d: Any) -> Workload:
    moves = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    weights = np.float32([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36

    def step(_: Array, f: Array) -> Array:
        density = f.sum(-1, keepdims=True)
        speed = f @ moves.astype(np.float32) / density
        along = 3 * speed @ moves.T.astype(np.float32)
        rest = 1 + along + along**2 / 2 - 1.5 * (speed**2).sum(-1, keepdims=True)
        f += 0.8 * (weights * density * rest - f)
        rolled = [jnp.roll(f[..., i], tuple(m), (0, 1)) for i, m in enumerate(moves)]
        return jnp.stack(rolled, -1)

    start = weights * d.uniform(0.95, 1.05, 200, 100, 9)
    return lambda f: lax.fori_loop(0, 20, step, f), (start,)


@workload("sci/ising")
def ising(d: Any) -> Workload:
    def run(spins: Array, seed: Array) -> Array:
        black = (jnp.arange(250)[:, None] + jnp.arange(250)) % 2

        def sweep(i: Array, s: Array) -> Array:
            near = sum(jnp.roll(s, k, axis) for k in (1, -1) for axis in (0, 1))
            key = jax.random.fold_in(jax.random.key(seed), i)
            draw = jax.random.randint(key, s.shape, 0, 6)
            return jnp.where((black == i % 2) & (s * near < draw), -s, s)

        return lax.fori_loop(0, 20, sweep, spins)

    return run, ((2 * d.ints(2, 250, 250) - 1).astype(np.int8), d.seed())


@workload("sci/particle_forces")
def particle_forces(d: Any) -> Workload:
    def energy(x: Array) -> Array:
        delta = x[:, None] - x
        squared = ((delta - 9 * jnp.round(delta / 9)) ** 2).sum(-1) + 0.8
        return jnp.where(squared < 6, squared**-6 - squared**-3, 0).sum()

    return jax.grad(energy), (d.uniform(0, 9, 700, 3),)


@workload("sci/hmm_forward_viterbi")
def hmm_forward_viterbi(d: Any) -> Workload:
    def run(moves: Array, emit: Array, seen: Array) -> Tree:
        def step(state: Tree, symbol: Array) -> Tree:
            total, best = (x[:, None] + moves for x in state)
            state = jax.nn.logsumexp(total, 0), best.max(0)
            return tuple(x + emit[:, symbol] for x in state), best.argmax(0)

        return lax.scan(step, (jnp.zeros(24),) * 2, seen)

    args = d.normal(24, 24), d.normal(24, 50), d.ints(50, 8, 500)
    return jax.vmap(run, (None, None, 0)), args


@workload("sci/batched_solves")
def batched_solves(d: Any) -> Workload:
    def run(a: Array, b: Array) -> Tree:
        spd = a @ a.mT + jnp.eye(6)
        return jnp.linalg.solve(spd, b), jnp.linalg.cholesky(spd), jnp.linalg.inv(spd)

    return run, (d.normal(5000, 6, 6), d.normal(5000, 6, 1))


@workload("sci/heat_3d")
def heat_3d(d: Any) -> Workload:
    def step(_: Array, u: Array) -> Array:
        inner = (slice(1, -1),) * 3
        shifted = (
            u[(*inner[:axis], part, *inner[axis + 1 :])]
            for axis in range(3)
            for part in (slice(2, None), slice(None, -2))
        )
        return u.at[inner].add(0.1 * (sum(shifted) - 6 * u[inner]))

    return lambda u: lax.fori_loop(0, 20, step, u), (d.normal(70, 70, 70),)


@workload("sci/kmeans")
def kmeans(d: Any) -> Workload:
    def run(x: Array) -> Array:
        def step(_: Array, centres: Array) -> Array:
            nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
            counts = jnp.bincount(nearest, length=20)[:, None]
            return jax.ops.segment_sum(x, nearest, 20) / counts

        return lax.fori_loop(0, 5, step, x[:20])

    clusters = np.tile(d.normal(20, 10, scale=9), (1000, 1))
    return run, (clusters + d.normal(20000, 10),)


@workload("sci/mandelbrot")
def mandelbrot(d: Any) -> Workload:
    def run(c: Array) -> Array:
        return abs(lax.fori_loop(0, 50, lambda _, z: z * z + c, c))

    c = d.uniform(-0.2, 0.2, 300, 300) + 1j * d.uniform(-0.2, 0.2, 300, 300)
    return run, (c.astype(np.complex64),)


@workload("sci/lorenz_rk4")
def lorenz_rk4(d: Any) -> Workload:
    def field(s: Array) -> Array:
        x, y, z = s
        return jnp.array([10 * (y - x), x * (9 - z) - y, x * y - 8 / 3 * z])

    def step(s: Array, _: None) -> Tree:
        a = field(s)
        b = field(s + 0.005 * a)
        c = field(s + 0.005 * b)
        return s + 0.01 / 6 * (a + 2 * b + 2 * c + field(s + 0.01 * c)), s

    return lambda s: lax.scan(step, s, length=10000)[1], (d.normal(3),)


@workload("sci/linear_recurrence")
def linear_recurrence(d: Any) -> Workload:
    def run(decay: Array, x: Array) -> Array:
        def combine(a: Tree, b: Tree) -> Tree:
            return a[0] * b[0], a[1] * b[0] + b[1]

        return lax.associative_scan(combine, (decay, x))[1]

    return run, (d.uniform(0.5, 1, 3000, 96), d.normal(3000, 96))


# Single operations


@workload("op/int8_matmul")
def int8_matmul(d: Any) -> Workload:
    a, b = (d.ints(256, *s).astype(np.int8) for s in [(300, 500), (500, 400)])
    return lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.int32), (a, b)


@workload("op/uint8_image")
def uint8_image(d: Any) -> Workload:
    def run(image: Array) -> Tree:
        grey = (image.astype(np.uint16) * np.uint16([77, 150, 29])).sum(-1) >> 8
        wide = lax.reduce_window(image, np.uint8(0), lax.max, (3, 3, 1), (1, 1, 1))
        return jnp.bincount(grey.ravel(), length=256), wide[:, ::-1]

    return run, (d.ints(256, 720, 1280, 3).astype(np.uint8),)


@workload("op/f16_softmax")
def f16_softmax(d: Any) -> Workload:
    return jax.nn.softmax, (d.normal(3000, 333).astype(np.float16),)


@workload("op/batched_scatter_add")
def batched_scatter_add(d: Any) -> Workload:
    add = jax.vmap(lambda x, at, y: x.at[at].add(y))
    return add, (d.normal(100, 1000), d.ints(1000, 100, 5000), d.normal(100, 5000))


@workload("op/searchsorted")
def searchsorted(d: Any) -> Workload:
    return jnp.searchsorted, (np.sort(d.normal(10000)), d.normal(100000))


single("matmul_odd", jnp.matmul, (333, 777), (777, 555))
single("matmul_tall", jnp.matmul, (50000, 30), (30, 7))
single("matmul_nt", lambda a, b: a @ b.T, (24, 3000), (700, 3000))
single("matvec", jnp.matmul, (2500, 1500), (1500,))
single("vecmat", jnp.matmul, (2500,), (2500, 1500))
single("gram", lambda x: x.T @ x, (100000, 12))
single("matmul_3x3", jnp.matmul, (50000, 3, 3), (50000, 3, 3))
single("cumsum_leading", lambda x: x.cumsum(0), (3001, 501))
single("cumsum_long", lambda x: (x * x).cumsum(), (1000003,))
single("sum_all", lambda x: (x * x).sum(), (3000017,))
single("sum_middle", lambda x: x.sum(1), (300, 301, 17))
single("sum_short_rows", lambda x: x.sum(1), (200000, 7))
single("argmax_rows", lambda x: x.argmax(1), (20000, 100))
single("sort_rows", jnp.sort, (3000, 100))
single("permute", lambda x: x.transpose(0, 3, 1, 2), (16, 57, 57, 35))
single("transpose_odd", jnp.transpose, (1001, 1503))
single("concatenate", lambda *xs: jnp.concatenate(xs, 1), (30000, 5), (30000, 27))
single("strided_slice", lambda x: x[::2, 1::3] * 2, (2000, 3000))
single("add", jnp.add, (1000003,), (1000003,))
single("convolve_1d", jnp.convolve, (200000,), (63,))
single("fft_odd", lambda x: abs(jnp.fft.fft(x)), (300, 1000))
single("resize", lambda x: jax.image.resize(x, (333, 333, 3), "linear"), (200, 200, 3))
single("erf_gamma", lambda x: lax.erf(x) + lax.lgamma(abs(x) + 1), (500000,))
single("svd", lambda x: jnp.linalg.svd(x, compute_uv=False), (300, 200))
single("qr", lambda x: abs(jnp.linalg.qr(x).R), (500, 300))
single("eigh", lambda x: jnp.linalg.eigh(x)[0], (300, 300))
