"""Ferrule, a PJRT plugin. JAX finds it by itself: set JAX_PLATFORMS=ferrule."""

from importlib import import_module
from pathlib import Path


def library_path() -> Path:
    """The shared library, for any PJRT client to load."""
    return Path(__file__).with_name("_library") / "lib_library.so"


def gpu_activity() -> tuple[int, int]:
    """How many launches, and round trips to the host, this process has made on GPUs."""
    return import_module("ferrule._native").gpu_activity()
