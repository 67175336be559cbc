import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("JAX_PLATFORMS", "ferrule_cpu,cpu")
os.environ.setdefault("FERRULE_CPU_DEVICES", "4")


@pytest.fixture
def run_python():
    """Runs a script in a new process, where a variable set to None is unset."""

    def run(script, check=True, **variables):
        environment = {
            name: value
            for name, value in {**os.environ, **variables}.items()
            if value is not None
        }
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    return run
