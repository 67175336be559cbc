"""The C example, built against the PJRT header in TensorFlow's wheel."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=120, **options).strip()


def test_c_client(examples, tmp_path):
    include = Path(find_spec("tensorflow").origin).with_name("include")
    client = tmp_path / "client"
    output(
        "cc",
        "-Wall",
        "-Werror",
        "-I",
        include,
        examples / "c/client.c",
        "-o",
        client,
        "-ldl",
    )
    library = output(sys.executable, "-m", "ferrule", "path")
    assert output(client, library, examples / "c/axpy.mlirbc", env={}) == "12 24 36 48"
