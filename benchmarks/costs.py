"""Measure, beside XLA's CPU backend, what side_by_side.py does not.

python costs.py calls memory threads depth
"""

import argparse
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from side_by_side import Backend, first_run, list_names, state, steady_run, timed

SUITE = Path(__file__).with_name("workloads.py")
PLATFORMS = "cpu", "ferrule_cpu"
COMPUTE_BOUND = "gpt_block|resnet|cnn_sgd|nbody|asian|op/matmul|random_normal"


def backends() -> list[Backend]:
    return [Backend(platform, SUITE, 600) for platform in PLATFORMS]


def peak(action: Callable[[], object]) -> tuple[float, float]:
    """The process's most resident MiB during an action, and how far that is above the start."""

    def read(field: str) -> float:
        found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
        assert found
        return int(found[1]) / 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    action()
    return read("VmHWM"), read("VmHWM") - before


def time_calls() -> dict[str, float]:
    import jax

    add = jax.jit(lambda x: x + 1)
    eight = jax.device_put(np.zeros(8, np.float32))
    actions: dict[str, Callable[[], Any]] = {
        "jitted call on 8 floats": lambda: add(eight).block_until_ready(),
        "eager call on 8 floats": lambda: (eight * eight).block_until_ready(),
    }
    for count in 8, 100_003, 1 << 22:
        x = np.ones(count + 1, np.float32)[1:]
        y = jax.device_put(x)
        actions[f"device_put of {count}"] = lambda x=x: jax.device_put(
            x
        ).block_until_ready()
        actions[f"call and np.asarray of {count}"] = lambda y=y: np.asarray(add(y))
    strided = np.ones((1000, 1000), np.float32).T
    actions["device_put of a transpose"] = lambda: jax.device_put(
        strided
    ).block_until_ready()

    def median(action: Callable[[], Any]) -> float:
        action()
        state["call"] = action
        return steady_run()

    return {name: median(action) for name, action in actions.items()}


def calls() -> None:
    print(f"{'us':34}{'XLA':>10}{'Ferrule':>10}")
    both = backends()
    rounds = [[backend(time_calls) for backend in both] for _ in range(3)]
    for name in rounds[0][0]:
        best = [min(times[k][name] for times in rounds) for k in (0, 1)]
        print(f"{name:34}{best[0] * 1e6:10.1f}{best[1] * 1e6:10.1f}")


def memory_of(name: str) -> tuple[float, float]:
    import jax

    fn, args = state["WORKLOADS"][name]()
    args = jax.block_until_ready(jax.device_put(args))
    lowered = jax.jit(fn).lower(*args)

    def compile_and_run() -> None:
        compiled = lowered.compile()
        for _ in range(5):
            jax.block_until_ready(compiled(*args))
            time.sleep(0.01)

    return peak(compile_and_run)


def memory() -> None:
    print(
        f"{'MiB to compile and run':34}{'XLA':>10}{'rise':>8}{'Ferrule':>10}{'rise':>8}"
    )
    for name in backends()[0](list_names):
        if not name.startswith("eager/"):
            theirs, ours = (backend(memory_of, name) for backend in backends())
            cells = (f"{most:10.0f}{rise:8.0f}" for most, rise in (theirs, ours))
            print(f"{name:34}", *cells, sep="", flush=True)


def threads() -> None:
    print(f"{'ms on Ferrule':34}{'1 thread':>10}{'2 threads':>10}")
    both = []
    for count in "12":
        os.environ["FERRULE_THREADS"] = count
        both.append(Backend("ferrule_cpu", SUITE, 600))
        names = both[-1](list_names)
    del os.environ["FERRULE_THREADS"]
    ratios = []
    for name in filter(re.compile(COMPUTE_BOUND).search, names):
        for backend in both:
            backend(first_run, name)
        rounds = [[backend(steady_run) for backend in both] for _ in range(5)]
        one, two = map(min, zip(*rounds, strict=True))
        ratios.append(one / two)
        print(f"{name:34}{one * 1e3:10.3f}{two * 1e3:10.3f}{one / two:7.2f}x")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


def compile_transformer(layers: int) -> tuple[float, float]:
    """The seconds and the MiB that the gradient of an unrolled transformer takes to compile."""
    import jax

    layer_norm, mlp = state["layer_norm"], state["mlp"]

    def loss(blocks: Any, x: jax.Array) -> jax.Array:
        for p in blocks:
            qkv = layer_norm(x, p["gains"][0]) @ p["qkv"]
            q, k, v = jax.numpy.unstack(qkv.reshape(4, 128, 3, 4, -1), axis=2)
            x += (
                jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
                @ p["out"]
            )
            x += mlp(p["mlp"], layer_norm(x, p["gains"][1]), jax.nn.gelu)
        return (x**2).mean()

    data = state["Data"](0)
    blocks = [state["transformer_block"](data, 256)] * layers
    lowered = jax.jit(jax.grad(loss)).lower(blocks, data.normal(4, 128, 256))
    seconds = []
    _, growth = peak(lambda: seconds.append(timed(lowered.compile)[0]))
    return seconds[0], growth


def depth() -> None:
    print(f"{'layers':10}{'XLA, s':>10}{'MiB':>8}{'Ferrule, s':>12}{'MiB':>8}")
    for layers in 2, 12, 24, 48:
        theirs, ours = (backend(compile_transformer, layers) for backend in backends())
        print(
            f"{layers:<10}{theirs[0]:10.2f}{theirs[1]:8.0f}{ours[0]:12.3f}{ours[1]:8.0f}",
            flush=True,
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (calls, memory, threads, depth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    for chosen in parser.parse_args().tables:
        tables[chosen]()
