"""Random programs under random shardings, against the same program on one device.

    FERRULE_CPU_DEVICES=12 python random_shardings.py --seed 0 --count 500

Values are small whole numbers, so the order of a sum does not matter and results are equal.
"""

import argparse
import math
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

EXTENTS = [1, 2, 3, 4, 4, 5, 6, 8, 8, 12]
MOST_ELEMENTS = 4000
OPERATIONS = []


def operation(function):
    OPERATIONS.append(function)
    return function


def some_axis(r, x):
    return r.randrange(x.ndim)


def numbers(r, shape, low=-3, high=4):
    return np.random.default_rng(r.getrandbits(32)).integers(low, high, shape, np.int32)


@operation
def elementwise(r, x, new):
    shape = [r.choice([n, n, 1]) for n in x.shape]
    return r.choice([jnp.add, jnp.multiply, jnp.maximum])(x, new(shape))


@operation
def counter(r, x, new):
    return x + lax.broadcasted_iota(x.dtype, x.shape, some_axis(r, x))


@operation
def constant(r, x, new):
    return x + numbers(r, x.shape).astype(x.dtype)


@operation
def transpose(r, x, new):
    return x.transpose(r.sample(range(x.ndim), x.ndim))


@operation
def reshape(r, x, new):
    shape, rest = [], x.size
    for _ in range(r.randrange(3)):
        shape.append(r.choice([n for n in range(1, rest + 1) if rest % n == 0][:6]))
        rest //= shape[-1]
    return x.reshape([*shape, rest])


@operation
def broadcast(r, x, new):
    return jnp.repeat(jnp.expand_dims(x, axis := some_axis(r, x)), 2, axis)


@operation
def cut(r, x, new):
    axis = some_axis(r, x)
    start = r.randrange(x.shape[axis])
    end = r.choice([x.shape[axis], r.randrange(start, x.shape[axis]) + 1])
    return lax.slice_in_dim(x, start, end, r.choice([1, 1, 2]), axis)


@operation
def reorder(r, x, new):
    axis = some_axis(r, x)
    return r.choice([jnp.flip(x, axis), jnp.roll(x, r.randrange(5), axis)])


@operation
def pad(r, x, new):
    padding = [(0, 0, 0)] * x.ndim
    padding[some_axis(r, x)] = (r.randrange(3), r.randrange(3), r.choice([0, 0, 1]))
    return lax.pad(x, x.dtype.type(2), padding)


@operation
def concatenate(r, x, new):
    axis, shape = some_axis(r, x), list(x.shape)
    shape[axis] = r.choice([shape[axis], r.choice(EXTENTS)])
    return jnp.concatenate([x, new(shape)], axis)


@operation
def reduce(r, x, new):
    axes = r.sample(range(x.ndim), r.randint(1, x.ndim))
    keepdims = len(axes) == x.ndim or r.random() < 0.3
    return r.choice([jnp.sum, jnp.max, jnp.any])(x, axes, keepdims=keepdims)


@operation
def argmax(r, x, new):
    return jnp.argmax(x, some_axis(r, x), keepdims=True)


@operation
def along_a_line(r, x, new):
    f = r.choice([jnp.cumsum, lax.cummax, jnp.sort, jnp.argsort])
    return f(x, axis=some_axis(r, x))


@operation
def cumulate_backwards(r, x, new):
    return lax.cumsum(x, some_axis(r, x), reverse=True)


@operation
def contract(r, x, new):
    axes = r.sample(range(x.ndim), r.randint(1, x.ndim))
    batch = r.randrange(len(axes))
    y = new([x.shape[axis] for axis in axes] + [r.choice(EXTENTS)])
    own = list(range(len(axes)))
    return lax.dot_general(
        x, y, ((axes[batch:], own[batch:]), (axes[:batch], own[:batch]))
    )


@operation
def two_products(r, x, new):
    weights = [x.shape[-1], r.choice(EXTENTS)]
    return x @ new(weights) + new(x.shape) @ new(weights) + (x * x).sum(-1)[..., None]


@operation
def convolve(r, x, new):
    image = x.reshape(x.shape[0], -1, x.shape[-1] if x.ndim > 1 else 1)
    kernel = new([r.choice([1, 2, 3]), image.shape[2], r.choice(EXTENTS)])
    return lax.conv_general_dilated(
        image,
        kernel,
        [r.choice([1, 2])],
        "SAME",
        dimension_numbers=("NWC", "WIO", "NWC"),
    )


@operation
def pool(r, x, new):
    window, strides = ([r.choice([1, 2]) for _ in x.shape] for _ in range(2))
    return lax.reduce_window(x, x.dtype.type(0), lax.add, window, strides, "SAME")


def indices(r, new, shape, extent):
    """Some are out of bounds."""
    return new(shape).astype(np.int32) * r.randint(1, 3) + extent // 2


@operation
def take(r, x, new):
    axis = some_axis(r, x)
    picks = indices(r, new, [r.choice(EXTENTS)], x.shape[axis])
    return jnp.take(x, picks, axis, mode=r.choice(["clip", "wrap"]))


@operation
def take_along(r, x, new):
    axis, shape = some_axis(r, x), list(x.shape)
    shape[axis] = r.choice(EXTENTS)
    picks = indices(r, new, shape, x.shape[axis])
    return jnp.take_along_axis(x, picks, axis, mode="fill", fill_value=1)


@operation
def scatter(r, x, new):
    axis, shape = some_axis(r, x), list(x.shape)
    shape[axis] = r.choice(EXTENTS)
    at = x.at[(slice(None),) * axis + (indices(r, new, [shape[axis]], x.shape[axis]),)]
    return r.choice([at.add, at.max, at.set])(new(shape), mode="drop")


@operation
def window(r, x, new):
    sizes = [r.choice([n, n, 1, r.randint(1, n)]) for n in x.shape]
    starts = [indices(r, new, [], n) for n in x.shape]
    if r.random() < 0.5:
        return lax.dynamic_slice(x, starts, sizes)
    return lax.dynamic_update_slice(x, new(sizes), starts)


@operation
def loop(r, x, new):
    def body(carry, row):
        return (carry + row - carry.max(0)) % 5, carry * row

    carry, stacked = lax.scan(body, x, new([r.choice([2, 4]), *x.shape]))
    return carry + stacked[1]


@operation
def until(r, x, new):
    return lax.while_loop(lambda x: x.max() < 9, lambda x: x[::-1] + 2, x)


@operation
def branch(r, x, new):
    other = new(x.shape)
    return lax.cond(x.sum() > 0, lambda: x + other, lambda: other - x.sum(0))


@operation
def noise(r, x, new):
    return x + jax.random.bits(jax.random.key(1), x.shape, np.uint8).astype(x.dtype)


def some_mesh(r):
    sizes = [n for n in (2, 4, 4, 4, 6, 8, 12) if n <= jax.device_count()]
    devices = r.sample(jax.devices(), r.choice(sizes))
    count = len(devices)

    def arranged():
        rows = r.choice([n for n in range(1, count + 1) if count % n == 0])
        return Mesh(np.array(devices).reshape(rows, -1), ("a", "b"))

    return [arranged() for _ in range(r.choice([1, 2]))]


def some_sharding(r, meshes, shape, even):
    mesh, spec = r.choice(meshes), [() for _ in shape]
    for name in r.sample(mesh.axis_names, 2):
        if shape and r.random() < 0.8:
            axis = r.randrange(len(shape))
            tiles = math.prod(mesh.shape[n] for n in (*spec[axis], name))
            if not even or shape[axis] % tiles == 0:
                spec[axis] += (name,)
    return NamedSharding(mesh, P(*spec))


def program(seed, new, constrain):
    r, names = random.Random(seed), []
    dtype = r.choice([np.float32, np.int32])
    fresh = lambda shape: new(numbers(r, shape).astype(dtype))
    x, results = fresh([r.choice(EXTENTS) for _ in range(r.randint(1, 3))]), []
    for _ in range(6):
        step = r.choice(OPERATIONS)
        y = step(r, x, fresh)
        if y.size <= MOST_ELEMENTS and y.ndim <= 4:
            x = constrain(lax.rem(y.astype(dtype), dtype(7)))
            names.append(step.__name__)
            results.append(x)
    return results, names


def check(seed):
    inputs, names = [], []

    def note(array):
        inputs.append(array)
        return jnp.asarray(array)

    def run(constrain, arrays):
        rest = iter(arrays)
        results, names[:] = program(seed, lambda _: next(rest), constrain)
        return results

    shapes = jax.eval_shape(lambda: program(seed, note, lambda x: x)[0])
    expected = jax.jit(lambda arrays: run(lambda x: x, arrays))(inputs)

    r = random.Random(-seed)
    meshes = some_mesh(r)

    def constrain(x):
        sharding = some_sharding(r, meshes, x.shape, even=False)
        return lax.with_sharding_constraint(x, sharding) if r.random() < 0.4 else x

    outputs = [some_sharding(r, meshes, s.shape, even=True) for s in shapes]
    # With two meshes, JAX may try to spell an open result's sharding in the wrong one.
    if len(set(meshes)) == 1:
        outputs = [r.choice([None, None, output]) for output in outputs]
    placed = [
        jax.device_put(x, some_sharding(r, meshes, x.shape, True)) for x in inputs
    ]
    actual = jax.jit(lambda arrays: run(constrain, arrays), out_shardings=outputs)(
        placed
    )
    for index, (array, wanted) in enumerate(zip(actual, expected, strict=True)):
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(
                shard.data,
                np.asarray(wanted)[shard.index],
                f"seed {seed}, after {names[: index + 1]}",
                strict=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    args = parser.parse_args()
    failed = 0
    for seed in range(args.seed, args.seed + args.count):
        try:
            check(seed)
        except Exception as error:  # noqa: BLE001 (any failure is a line of the report)
            failed += 1
            print(f"seed {seed}: {error!r:.400}", flush=True)
    print(f"{args.count - failed} sharded programs right, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
