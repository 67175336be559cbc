"""Orders to the stand-in that ci/stand-in.sh put in place, and its counts."""

import ctypes
import functools
import os

import jax
import numpy as np

IS_SIMULATED = "STAND_IN" in os.environ
IS_CUDA = jax.default_backend() == "ferrule_cuda"


@functools.cache
def library():
    loaded = ctypes.CDLL("libcuda.so" if IS_CUDA else "libamdhip64.so.7")
    loaded.stand_in_count.restype = ctypes.c_int64
    return loaded


def order(orders):
    library().stand_in_set(orders.encode())


def count(name, device=0):
    return library().stand_in_count(device, name.encode())


def counter(*names):
    """Gives a function that says how far each count has risen."""
    starts = {name: count(name) for name in names}
    return lambda: [count(name) - start for name, start in starts.items()]


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)
