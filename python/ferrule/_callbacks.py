"""Calls from a compiled program back into Python.

Each is one custom call, in which the plugin sends the operands down jaxlib's host
channels and receives the results. Unlike separate send and receive operations, two calls
of one callback can then never interleave, and an unused pure callback can be dropped.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from ferrule import _jax_private


def register(platform: str) -> None:
    _jax_private.replace_callback_emitter(platform, _emit)


def _emit(
    ctx: mlir.LoweringRuleContext,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    **placement: Any,
) -> tuple[Sequence[Any], Any, None]:
    count = len(operands)

    def call(*arguments: np.ndarray) -> tuple[np.ndarray, ...]:
        return _checked(callback(*arguments[:count]), result_avals)

    if not operands:  # Only the arrival of an operand starts the callback.
        operands = [mlir.ir_constant(np.uint8(0))]
        operand_avals = [jax.core.ShapedArray((), np.uint8)]
    channel = _jax_private.open_channels(ctx, call, operand_avals, result_avals)

    tokens = [token] if token else []
    token_avals = [_jax_private.abstract_token] * len(tokens)
    ctx = ctx.replace(
        avals_in=[*operand_avals, *token_avals], avals_out=[*result_avals, *token_avals]
    )
    lower = jax.ffi.ffi_lowering("ferrule.callback", has_side_effect=has_side_effect)
    results = list(lower(ctx, *operands, *tokens, first_channel=np.int64(channel)))
    token = results.pop() if tokens else None
    return results, token, None


def _checked(values: Sequence[Any], avals: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """The values as arrays. The messages are JAX's, which programs may match."""
    if len(values) != len(avals):
        raise RuntimeError(
            "Mismatched number of outputs from callback. "
            f"Expected: {len(avals)}, Actual: {len(values)}"
        )
    arrays = tuple(_jax_private.canonicalize_value(np.asarray(v)) for v in values)
    for index, (array, aval) in enumerate(zip(arrays, avals, strict=True)):
        for what in "shape", "dtype":
            if getattr(array, what) != getattr(aval, what):
                raise RuntimeError(
                    f"Incorrect output {what} for return value #{index}: "
                    f"Expected: {getattr(aval, what)}, Actual: {getattr(array, what)}"
                )
    return arrays
