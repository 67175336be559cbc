"""The `ferrule` command."""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import version

from ferrule import _native, library_path


def info() -> None:
    """list the devices, and why a driver is unavailable"""
    description = _native.describe()
    print(f"library: {library_path()}\njax: {version('jax')}\n{description}", end="")


def check() -> None:
    """run a quick self-test of each device"""
    failed = []
    for platform in re.findall(r"^(\w+):0 ", _native.describe(), re.MULTILINE):
        # In a process of its own, so that a driver that crashes hides no other.
        command = [sys.executable, "-m", "ferrule._check"]
        if subprocess.call(command, env={**os.environ, "JAX_PLATFORMS": platform}):
            failed.append(platform)
    if failed:
        raise RuntimeError(f"the self-test failed on {', '.join(failed)}")


def path() -> None:
    """print the path of the PJRT plugin"""
    print(library_path())


def main() -> None:
    parser = argparse.ArgumentParser(prog="ferrule")
    commands = parser.add_subparsers(dest="command", required=True)
    for run in info, check, path:
        commands.add_parser(run.__name__, help=run.__doc__).set_defaults(run=run)
    try:
        parser.parse_args().run()
    except (OSError, RuntimeError) as error:
        sys.exit(f"ferrule: {error}")


if __name__ == "__main__":
    main()
