"""The `ferrule` command."""

import sys

import numpy as np

import ferrule
from ferrule import __main__ as command
from ferrule import _check


def test_path(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ferrule", "path"])
    command.main()
    assert capsys.readouterr().out == f"{ferrule.library_path()}\n"


def test_check_passes_on_each_device(run_python):
    script = "import sys, ferrule.__main__ as command; sys.argv[1:] = ['check']; command.main()"
    lines = run_python(script, FERRULE_CPU_DEVICES="2").stdout.splitlines()
    assert {"ferrule_cpu:0  ok", "ferrule_cpu:1  ok"} <= set(lines)


def test_check_notices_a_wrong_value(monkeypatch, capsys):
    monkeypatch.setattr(_check, "_CHECKS", {"skewed": lambda xp, x: x + (xp is np)})
    assert _check.main()
    assert "FAILED; skewed: wrong values" in capsys.readouterr().out
