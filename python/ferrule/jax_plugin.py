"""The `jax_plugins` entry point."""

from importlib import import_module

import jax

OLDEST_JAX = (0, 10, 2)
SUPPORTED_JAX = "0.10.2 through 0.12.2"


def initialize() -> None:
    """Called by JAX before it starts its backends, whether or not Ferrule is selected."""
    listed = (jax.config.jax_platforms or "").split(",")
    selected = any(name.partition("_")[0] == "ferrule" for name in listed)
    try:
        if jax.version.__version_info__ < OLDEST_JAX:
            raise ImportError("it is too old")
        import_module("ferrule._registration").register(listed)
    except (ImportError, AttributeError) as error:
        if selected:
            raise RuntimeError(
                f"Ferrule works with JAX {SUPPORTED_JAX}, "
                f"but not with JAX {jax.__version__}: {error}"
            ) from error
        return
    # JAX puts the arguments of callbacks, and DLPack imports, on its own CPU backend.
    if selected and "cpu" not in listed:
        jax.config.update("jax_platforms", ",".join([*listed, "cpu"]))
