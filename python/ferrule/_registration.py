"""Everything that JAX must be told about a platform."""

import functools
from collections.abc import Sequence

import jax

from ferrule import (
    _callbacks,
    _cublas,
    _jax_private,
    _linalg,
    _lowerings,
    _native,
    library_path,
)

_ALIAS = "ferrule"


def register(listed: Sequence[str]) -> None:
    """JAX opens every platform that it knows of, so a GPU's must be `listed` to count."""
    best = _native.best_driver() if _ALIAS in listed else "cpu"
    for driver in _native.drivers():
        if driver in ("cpu", best) or _platform(driver) in listed:
            _register_driver(driver, is_selected=any(listed))
    _jax_private.register_alias(_ALIAS, _platform(best))


def _platform(driver: str) -> str:
    return f"{_ALIAS}_{driver}"


def _register_driver(driver: str, is_selected: bool) -> None:
    platform = _platform(driver)
    options = functools.partial(_client_options, driver, is_selected)
    _jax_private.register_backend(platform, library_path(), options)
    _jax_private.enable_donation(platform)
    _jax_private.enable_persistent_cache(platform)
    _jax_private.honour_may_alias(platform, shares_memory=driver == "cpu")
    _jax_private.enable_text_view(platform)
    _jax_private.enable_dlpack_export(platform)
    _jax_private.forward_ffi_registrations(
        platform, _native.register_ffi_target, _native.register_ffi_type
    )
    _lowerings.register(platform)
    _linalg.register(platform)
    _callbacks.register(platform)


def _client_options(driver: str, is_selected: bool) -> dict[str, int | str]:
    # Opening would wait for every other process, and those may not have Ferrule.
    if jax.distributed.is_initialized() and not is_selected:
        raise RuntimeError("with jax.distributed, list Ferrule in JAX_PLATFORMS")
    if driver == "cuda":
        _cublas.preload()
    options: dict[str, int | str] = {"driver": driver}
    if jax.config.jax_num_cpu_devices > 0:
        options["cpu_devices"] = jax.config.jax_num_cpu_devices
    return options
