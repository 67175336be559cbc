"""Where Ferrule's lowering of a primitive differs from JAX's general one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir

from ferrule import _jax_private

# The CPU's rules for these give other results, or accept more, than the general ones.
_AS_ON_CPU = {
    "conv_general_dilated",
    "dot_general",
    "dot_general_ext",
    "erfc",
    "select_and_scatter_add",
}

_THREEFRY = "ferrule.threefry2x32"

_Branches = Sequence[tuple[str, ...] | None]


def register(platform: str) -> None:
    _jax_private.inherit_cpu_rules(
        platform,
        lambda p: p.name in _AS_ON_CPU or p in _jax_private.callback_primitives,
    )
    rules = {
        # These compute float32 in float64, which on most GPUs is slow or absent.
        **(_jax_private.portable_cpu_rules() if platform == "ferrule_cpu" else {}),
        **_jax_private.broadcast_rules(),
        _jax_private.threefry2x32_p: _threefry2x32,
        lax.cumlogsumexp_p: mlir.lower_fun(_cumlogsumexp, multiple_results=False),
        lax.cond_p: _taking_cpu_branch(lax.cond_p, "branches_platforms", platform),
        _jax_private.platform_index_p: _taking_cpu_branch(
            _jax_private.platform_index_p, "platforms", platform
        ),
    }
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, rule, platform=platform)
    _jax_private.allow_export(_THREEFRY)


def _threefry2x32(ctx: mlir.LoweringRuleContext, *operands: Any) -> Any:
    result = ctx.avals_out[0]
    operands = tuple(
        _jax_private.broadcast_in_dim(
            ctx,
            operand,
            result,
            broadcast_dimensions=range(result.ndim - aval.ndim, result.ndim),
        )
        for operand, aval in zip(operands, ctx.avals_in, strict=True)
    )
    call = jax.ffi.ffi_lowering(_THREEFRY)
    return call(ctx.replace(avals_in=[result] * len(operands)), *operands)


def _cumlogsumexp(x: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
    return lax.associative_scan(jnp.logaddexp, x, reverse=reverse, axis=axis)


def _taking_cpu_branch(primitive: Any, key: str, platform: str) -> Callable[..., Any]:
    """A rule under which `lax.platform_dependent` runs the branch written for `cpu`.

    A branch that names `platform` itself still comes first.
    """

    def widen(branches: _Branches) -> _Branches:
        if any(platform in names for names in branches if names):
            return branches
        return tuple(
            (*names, platform) if names and "cpu" in names else names
            for names in branches
        )

    general = _jax_private.general_rule(primitive)

    @functools.wraps(general)
    def rule(ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
        if params.get(key):
            params[key] = widen(params[key])
        return general(ctx, *operands, **params)

    return rule
