"""maturin's build backend, with a check for LLVM before anything is compiled.

build.rs makes the same check, but cargo may run it only after every dependency.
"""

import subprocess
import sys
from pathlib import Path

from maturin import *

if status := subprocess.call(Path(__file__).with_name("require-llvm.sh")):
    sys.exit(status)
