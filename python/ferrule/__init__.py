"""Ferrule, a PJRT plugin. JAX finds it by itself: set JAX_PLATFORMS=ferrule."""

from pathlib import Path


def library_path() -> Path:
    """The shared library, for any PJRT client to load."""
    return Path(__file__).with_name("_library") / "lib_library.so"
