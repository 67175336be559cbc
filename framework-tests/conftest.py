import os
import subprocess
import sys
from pathlib import Path

import offline
import pytest

os.environ.setdefault("FERRULE_CPU_DEVICES", "2")


@pytest.fixture
def run_python(tmp_path):
    """Runs a file, or the text of one, in a new process that is off the network too."""

    def run(script, *arguments, **variables):
        if not isinstance(script, Path):
            (tmp_path / "script.py").write_text(script)
            script = tmp_path / "script.py"
        result = subprocess.run(
            [sys.executable, offline.__file__, script, *arguments],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def examples():
    return Path(__file__).parents[1] / "examples"
