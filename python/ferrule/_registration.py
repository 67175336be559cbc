"""Everything that JAX must be told about a platform."""

import jax

from ferrule import _callbacks, _jax_private, _linalg, _lowerings, _native, library_path


def register(platform: str, alias: str) -> None:
    _jax_private.register_backend(platform, alias, library_path(), _client_options)
    _jax_private.enable_donation(platform)
    _jax_private.enable_persistent_cache(platform)
    _jax_private.honour_may_alias(platform)
    _jax_private.enable_text_view(platform)
    _jax_private.enable_dlpack_export(platform)
    _jax_private.forward_ffi_registrations(
        platform, _native.register_ffi_target, _native.register_ffi_type
    )
    _lowerings.register(platform)
    _linalg.register(platform)
    _callbacks.register(platform)


def _client_options() -> dict[str, int]:
    devices = jax.config.jax_num_cpu_devices
    return {"cpu_devices": devices} if devices > 0 else {}
