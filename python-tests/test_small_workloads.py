"""The benchmarks' workloads on the default backend against XLA's CPU backend, shrunk
until a simulated GPU can run them. SAMPLE takes that many, and SEED picks them."""

import ast
import math
import os
import random
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

if jax.default_backend() in ("cpu", "ferrule_cpu"):
    pytest.skip("the backend is not a GPU", allow_module_level=True)

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
check = runpy.run_path(str(BENCHMARKS / "side_by_side.py"))["check"]


class Shrink(ast.NodeTransformer):
    """Takes a cube root of each whole number past 8. Powers of two stay such."""

    def visit_Constant(self, node):
        if type(node.value) is not int or node.value <= 8:
            return node
        doublings = math.log2(node.value / 8) / 3
        is_power = node.value.bit_count() == 1
        return ast.Constant(round(8 * 2 ** (int(doublings) if is_power else doublings)))


def small_workloads():
    path, names = BENCHMARKS / "workloads.py", {"__name__": __name__}
    tree = ast.fix_missing_locations(Shrink().visit(ast.parse(path.read_text())))
    exec(compile(tree, path, "exec"), names)  # noqa: S102 (the project's own file)
    return names["WORKLOADS"]


WORKLOADS = small_workloads()
COUNT = min(int(os.environ.get("SAMPLE", len(WORKLOADS))), len(WORKLOADS))
NAMES = random.Random(os.environ.get("SEED", "0")).sample(list(WORKLOADS), COUNT)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_workload(name):
    function, arguments = WORKLOADS[name]()

    def outputs(device):
        with jax.default_matmul_precision("highest"):
            results = jax.jit(function)(*jax.device_put(arguments, device))
        return [np.asarray(leaf) for leaf in jax.tree.leaves(results)]

    check(outputs(jax.devices()[0]), outputs(jax.devices("cpu")[0]))
