"""A quick self-test of the devices of JAX's default platform, against NumPy."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _softmax(xp: Any, x: Any) -> Any:
    grown = xp.exp(x - x.max(1, keepdims=True))
    return grown / grown.sum(1, keepdims=True)


def _loop(xp: Any, x: Any) -> Any:
    if xp is np:
        return np.sin(np.sin(np.sin(x)))
    return jax.lax.fori_loop(0, (x[0, 0] < 9) * 3, lambda _, x: xp.sin(x), x)


_CHECKS: dict[str, Callable[[Any, Any], Any]] = {
    "transfer": lambda xp, x: x,
    "elementwise": lambda xp, x: xp.tanh(x) * x + 1,
    "reduction": _softmax,
    "product": lambda xp, x: x @ x.T,
    "indexing": lambda xp, x: x[x[:, :60].argmax(1)],
    "sort": lambda xp, x: xp.sort(x, 1),
    "loop": _loop,
}


def _fault(check: Callable[[Any, Any], Any], device: Any) -> str | None:
    x: Any = np.random.default_rng(0).uniform(-1, 1, (67, 129)).astype(np.float32)
    try:
        with jax.default_matmul_precision("highest"):
            got = np.asarray(
                jax.jit(lambda x: check(jnp, x))(jax.device_put(x, device))
            )
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    return None if np.allclose(got, check(np, x), 1e-4, 1e-4) else "wrong values"


def main() -> int:
    failed = False
    for device in jax.local_devices():
        faults = {name: _fault(check, device) for name, check in _CHECKS.items()}
        failures = [f"{name}: {fault}" for name, fault in faults.items() if fault]
        outcome = "; ".join(["FAILED", *failures]) if failures else "ok"
        print(f"{device.platform}:{device.id}  {outcome}", flush=True)
        failed |= bool(failures)
    return failed


if __name__ == "__main__":
    sys.exit(main())
