"""Every private name of JAX that Ferrule uses, and the differences between releases."""

import functools
import os
import pickle
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.interpreters.mlir
import numpy as np
from jax._src import (
    array,
    callback,
    checkify,
    compilation_cache,
    core,
    debugging,
    dtypes,
    xla_bridge,
)
from jax._src.export import _export
from jax._src.interpreters import mlir, pxla
from jax._src.lax import linalg, parallel, special
from jax._src.lax.control_flow import conditionals
from jax._src.lib import _profiler, xla_client
from jax._src.random import threefry2x32

abstract_token = core.abstract_token
broadcast_in_dim = mlir.broadcast_in_dim
canonicalize_value = dtypes.canonicalize_value
platform_index_p = conditionals.platform_index_p
# Its public home, `jax.extend`, takes longer to import than all of Ferrule to load.
threefry2x32_p = threefry2x32.threefry2x32_p
callback_primitives = (
    checkify.check_p,
    debugging.debug_callback_p,
    debugging.debug_print_p,
)
# Below the priority of JAX's own CPU backend, so that only a selection makes us default.
_PRIORITY = -100
# The platforms that inherit the CPU's lowering rules.
_heirs: list[str] = []


def register_backend(
    platform: str, library: Path, options: Callable[[], Mapping[str, int | str]]
) -> None:
    """As `xla_bridge.register_plugin`, but silent where the platform is not selected."""
    c_api = xla_client.load_pjrt_plugin_dynamically(platform, str(library))
    _profiler.register_plugin_profiler(c_api)

    def make_topology(name: str = "", **given: Any) -> Any:
        return xla_client.make_c_api_device_topology(
            c_api, name, **{**options(), **given}
        )

    xla_bridge.register_backend_factory(
        platform,
        functools.partial(xla_bridge.make_pjrt_c_api_client, platform, options),
        priority=_PRIORITY,
        make_topology=make_topology,
    )


def register_alias(alias: str, platform: str) -> None:
    xla_bridge._alias_to_platforms[alias] = [platform]


def enable_donation(platform: str) -> None:
    mlir._platforms_with_donation.append(platform)


def enable_persistent_cache(platform: str) -> None:
    # Before JAX 0.12, the list of platforms is local to this function.
    is_cache_used = compilation_cache.is_cache_used

    def is_used(backend: Any) -> bool:
        if backend.platform != platform:
            return is_cache_used(backend)
        # JAX would otherwise hash every program for a cache that is not there.
        return bool(jax.config.jax_compilation_cache_dir) and is_cache_used(
            types.SimpleNamespace(platform="cpu", runtime_type=backend.runtime_type)
        )

    compilation_cache.is_cache_used = is_used


def honour_may_alias(platform: str, shares_memory: bool) -> None:
    """JAX lends NumPy's memory to the backend even when told `may_alias=False`."""
    upload = pxla.shard_arg_handlers[np.ndarray]
    always_copy = xla_client.ArrayCopySemantics.ALWAYS_COPY

    def owned(source: np.ndarray, result: Any) -> Any:
        if not shares_memory:  # The loan ends with the transfer.
            ours = any(device.platform == platform for device in result.devices())
            return result.block_until_ready() if ours else result
        start, end = np.lib.array_utils.byte_bounds(source)
        lent = any(
            shard.device.platform == platform
            and start <= shard.data.unsafe_buffer_pointer() < end
            for shard in result.addressable_shards
        )
        return (
            jax.device_put(result, result.sharding, may_alias=False) if lent else result
        )

    def upload_owned(xs: Any, shardings: Any, layouts: Any, semantics: Any) -> Any:
        results = upload(xs, shardings, layouts, semantics)
        if always_copy not in semantics:
            return results
        return [
            owned(np.asarray(x), result) if how == always_copy else result
            for x, result, how in zip(xs, results, semantics, strict=True)
        ]

    for kind, handler in pxla.shard_arg_handlers.items():
        if handler is upload:
            pxla.shard_arg_handlers[kind] = upload_owned


def enable_text_view(platform: str) -> None:
    """jaxlib shows a compiled program as HLO, which fails if it names a mesh.

    Any program with a PRNG key does. Those are shown as StableHLO instead.
    """
    compile_lowered = jax.stages.Lowered.compile

    @functools.wraps(compile_lowered)
    def compile_keeping_text(lowered: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_lowered(lowered, *args, **kwargs)
        if getattr(lowered._lowering, "_platforms", None) == (platform,):
            executable = compiled._executable
            loaded, module = executable.xla_executable, lowered.compiler_ir()

            def as_text() -> str:
                try:
                    return loaded.get_hlo_text()
                except jax.errors.JaxRuntimeError:
                    return str(module)

            executable.as_text = as_text
        return compiled

    jax.stages.Lowered.compile = compile_keeping_text


def enable_dlpack_export(platform: str) -> None:
    """jaxlib exports only its own backends' arrays, so ours go through a CPU alias."""

    def through_cpu(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def export(x: Any, **options: Any) -> Any:
            if [device.platform for device in x.devices()] == [platform]:
                x = jax.device_put(np.asarray(x), jax.devices("cpu")[0], may_alias=True)
            return method(x, **options)

        return export

    for name in "__dlpack__", "__dlpack_device__":
        setattr(array.ArrayImpl, name, through_cpu(getattr(array.ArrayImpl, name)))


def forward_ffi_registrations(
    platform: str,
    register_target: Callable[[str, object, int], None],
    register_type: Callable[[object], None],
) -> None:
    """Passes on what is registered for `platform`, or by a user for JAX's own CPU."""

    def target(name: str, handler: object, _: str, version: int, *traits: int) -> None:
        register_target(os.fsdecode(name), handler, version)

    def custom_type(name: str, registration: object) -> None:
        register_type(registration)

    xla_client.register_custom_call_handler(platform, target)
    xla_client.register_custom_type_handler(platform, custom_type)

    # jaxlib's own handlers (LAPACK and the like) are never ours to call.
    def cpu_target(name: str, handler: object, *rest: Any) -> None:
        xla_client._xla.register_custom_call_target(name, handler, *rest)
        if not os.fsdecode(name).startswith(("lapack_", "blas_", "cpu_")):
            target(name, handler, *rest)

    def cpu_type(name: str, registration: object) -> None:
        xla_client._xla.register_custom_type(name, registration)
        register_type(registration)

    xla_client.register_custom_type_handler("cpu", cpu_type)
    xla_client.register_custom_call_handler("cpu", cpu_target)


def inherit_cpu_rules(platform: str, wanted: Callable[[core.Primitive], bool]) -> None:
    """Gives `platform` the CPU's lowering rules for the primitives that are wanted.

    A module imported later may add a primitive that has a CPU rule and no general one,
    such as `spsolve`. Those are inherited too.
    """
    rules = mlir._platform_specific_lowerings
    _heirs.append(platform)

    class Watched(dict[core.Primitive, Any]):
        def __setitem__(self, primitive: core.Primitive, entry: Any) -> None:
            super().__setitem__(primitive, entry)
            if primitive not in mlir._lowerings:
                for heir in _heirs:
                    rules[heir].setdefault(primitive, entry)

    rules[platform].update({p: entry for p, entry in rules["cpu"].items() if wanted(p)})
    rules["cpu"] = Watched(rules["cpu"])


def linalg_primitive(name: str) -> core.Primitive:
    return getattr(linalg, f"{name}_p")


def allow_export(target: str) -> None:
    """Promises that later releases of Ferrule read the custom call as this one does."""
    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.add(target)


def general_rule(primitive: core.Primitive) -> Callable[..., Any]:
    return mlir._lowerings[primitive].rule


def portable_cpu_rules() -> dict[core.Primitive, Callable[..., Any]]:
    """What the CPU falls back on where it normally calls into jaxlib (JAX 0.12 on)."""
    rules = {
        special.lgamma_p: getattr(special, "_cpu_lgamma_lowering", None),
        special.digamma_p: getattr(special, "_cpu_digamma_lowering", None),
    }
    return {primitive: rule for primitive, rule in rules.items() if rule}


def broadcast_rules() -> dict[core.Primitive, Callable[..., Any]]:
    """The rules for `pbroadcast`, which JAX registers only for GPUs."""
    names = ["pbroadcast", "pbroadcast_dynamic"]
    return {
        getattr(parallel, f"{name}_p"): getattr(parallel, f"_{name}_lowering")
        for name in names
        if hasattr(parallel, f"{name}_p")
    }


def replace_callback_emitter(platform: str, emit: Callable[..., Any]) -> None:
    """Has `emit` stand in for `emit_python_callback` when lowering for `platform`."""
    original = callback.emit_python_callback

    def emit_python_callback(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ours = tuple(ctx.module_context.platforms) == (platform,)
        return (emit if ours else original)(ctx, *args, **kwargs)

    callback.emit_python_callback = emit_python_callback
    jax.interpreters.mlir.emit_python_callback = emit_python_callback


def open_channels(
    ctx: Any,
    function: Callable[..., Any],
    operands: Sequence[core.ShapedArray],
    results: Sequence[core.ShapedArray],
) -> int:
    """Binds `function` to consecutive channels, operands first, and returns the first.

    jaxlib calls it when every operand has been sent, and then offers the results.
    """
    module = ctx.module_context
    sends = [module.new_channel() for _ in operands]
    receives = [module.new_channel() for _ in results]
    module.add_host_callback(
        module.get_backend().make_python_callback_from_host_send_and_recv(
            function,
            [callback._aval_to_xla_shape(aval) for aval in operands],
            [callback._aval_to_xla_shape(aval) for aval in results],
            sends,
            receives,
            pickle.dumps,
        )
    )
    return sends[0]
