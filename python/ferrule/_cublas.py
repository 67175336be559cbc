"""PyPI's cuBLAS lies where the system's loader does not look."""

import ctypes
import os
import sys
from pathlib import Path

_PLACES = ("nvidia/cu13/lib/libcublasLt.so.13", "nvidia/cublas/lib/libcublasLt.so.12")


def preload() -> None:
    """Once the library is loaded, the driver finds it by its name."""
    files = (Path(root, place) for place in _PLACES for root in sys.path)
    found = next(filter(Path.is_file, files), None)
    if found and not os.environ.get("FERRULE_GPU_BLAS"):
        ctypes.CDLL(str(found))
