"""Sends JAX's linear algebra to Ferrule's library whole, as custom calls."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import mlir

from ferrule import _jax_private

# Each primitive's boolean parameters that bear on its result. The others only choose
# among algorithms. Cholesky, QR and triangular solves arrive whole as they are.
_FLAGS = {
    "cholesky_update": (),
    "eig": ("compute_left_eigenvectors", "compute_right_eigenvectors"),
    "eigh": ("lower",),
    "geqp3": (),
    "hessenberg": (),
    "lu": (),
    "lu_pivots_to_permutation": (),
    "ormqr": ("left", "transpose"),
    "schur": ("compute_schur_vectors",),
    "svd": ("compute_uv", "full_matrices"),
    "tridiagonal": ("lower",),
    "tridiagonal_solve": ("perturb_singular",),
}


def register(platform: str) -> None:
    for name, flags in _FLAGS.items():
        primitive = _jax_private.linalg_primitive(name)
        mlir.register_lowering(primitive, _rule(name, flags), platform=platform)
        _jax_private.allow_export(f"ferrule.{name}")


def _rule(name: str, flags: Sequence[str]) -> Callable[..., Any]:
    def rule(ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
        # JAX's own CPU backend refuses these two as well.
        if params.get("sort_eig_vals"):
            raise NotImplementedError("Ferrule cannot sort a Schur form")
        subset = params.get("subset_by_index")
        if subset and tuple(subset) != (0, min(ctx.avals_in[0].shape[-2:])):
            raise NotImplementedError(f"Ferrule's {name} does not take subset_by_index")
        attributes = {flag: bool(params[flag]) for flag in flags}
        return jax.ffi.ffi_lowering(f"ferrule.{name}")(ctx, *operands, **attributes)

    return rule
