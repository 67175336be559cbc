"""The `ferrule` command."""

import argparse
import sys
from importlib.metadata import version

from ferrule import _native, library_path


def main() -> None:
    parser = argparse.ArgumentParser(prog="ferrule")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "info", help="list the devices, and why a driver is unavailable"
    )
    commands.add_parser("path", help="print the path of the PJRT plugin")
    if parser.parse_args().command == "path":
        print(library_path())
        return
    try:
        description = _native.describe()
    except (OSError, RuntimeError) as error:
        sys.exit(f"ferrule: {error}")
    print(f"library: {library_path()}\njax: {version('jax')}\n{description}", end="")


if __name__ == "__main__":
    main()
