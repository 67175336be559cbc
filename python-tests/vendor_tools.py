"""Hands every kernel of the workloads to ptxas or comgr, and reports registers and spills.

    ci/vendor-tools.sh python python-tests/vendor_tools.py

The workloads are compiled for each GPU on its stand-in driver, and never run. The exit
status is 1 if a tool refuses a kernel.
"""

import argparse
import ctypes
import os
import re
import runpy
import subprocess
import sys
import tempfile
from ctypes import CFUNCTYPE, byref, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SUITES = ("workloads.py", "more_workloads.py")
GPUS = {
    "sm_75": "gpu=7.5,units=40",
    "sm_80": "gpu=8.0,units=108",
    "sm_90": "gpu=9.0,units=132",
    "gfx90a": "gpu=gfx90a,units=104",
    "gfx942": "gpu=gfx942,units=304",
    "gfx1100": "gpu=gfx1100,units=48",
    "gfx1200": "gpu=gfx1200,units=16",
}


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int


class Refusal(Exception):
    pass


def assemble(path: Path, gpu: str) -> Usage:
    options = ["--verbose", "--warning-as-error", "--gpu-name", gpu]
    command = [os.environ["PTXAS"], *options, "-o", path.with_suffix(".cubin"), path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    registers = re.search(r"Used (\d+) registers", result.stderr)
    spills = re.search(r"(\d+) bytes spill stores", result.stderr)
    if result.returncode or not registers or not spills:
        raise Refusal(result.stderr.strip())
    return Usage(int(registers[1]), int(spills[1]))


@cache
def comgr_library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["COMGR"])


def comgr(name: str, *arguments: object) -> None:
    if status := getattr(comgr_library(), f"amd_comgr_{name}")(*arguments):
        raise Refusal(f"amd_comgr_{name} gave {status}")


def comgr_word(name: str, *arguments: object) -> c_uint64:
    """Calls a function whose last parameter receives a handle or a number."""
    word = c_uint64()
    comgr(name, *arguments, byref(word))
    return word


def comgr_text(name: str, handle: c_uint64) -> bytes:
    size = c_size_t()
    comgr(name, handle, byref(size), None)
    text = ctypes.create_string_buffer(size.value)
    comgr(name, handle, byref(size), text)
    return text.value


def disassemble(isa: bytes, code: bytes) -> None:
    @CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_uint64, c_void_p)
    def read(start, to, size, _):
        part = code[start : start + size]
        ctypes.memmove(to, part, len(part))
        return len(part)

    on_text = CFUNCTYPE(None, c_char_p, c_void_p)(lambda *_: None)
    on_target = CFUNCTYPE(None, c_uint64, c_void_p)(lambda *_: None)
    reader = comgr_word("create_disassembly_info", isa, read, on_text, on_target)
    place = 0
    while place < len(code):
        try:
            size = comgr_word("disassemble_instruction", reader, c_uint64(place), None)
        except Refusal:
            raise Refusal(f"{code[place:][:12].hex()} is no instruction") from None
        place += size.value
    comgr("destroy_disassembly_info", reader)


def inspect(path: Path, gpu: str) -> Usage:
    """Reads a code object as HIP does on loading it, and then each of its instructions."""
    executable, symbol_size, symbol_value = 8, 3, 5
    image, data = path.read_bytes(), comgr_word("create_data", executable)
    comgr("set_data", data, c_size_t(len(image)), image)
    isa = comgr_text("get_data_isa_name", data)
    if isa != f"amdgcn-amd-amdhsa--{gpu}".encode():
        raise Refusal(f"the code is for {isa}")
    metadata = comgr_word("get_data_metadata", data)
    kernels = comgr_word("metadata_lookup", metadata, b"amdhsa.kernels")
    kernel = comgr_word("index_list_metadata", kernels, c_size_t(0))

    def field(key: bytes) -> bytes:
        node = comgr_word("metadata_lookup", kernel, key)
        return comgr_text("get_metadata_string", node)

    comgr_word("symbol_lookup", data, field(b".symbol"))
    entry = comgr_word("symbol_lookup", data, field(b".name"))
    address = comgr_word("symbol_get_info", entry, symbol_value)
    size = comgr_word("symbol_get_info", entry, symbol_size).value
    start, rest, is_blank = c_uint64(), c_uint64(), ctypes.c_bool()
    places = map(byref, (start, rest, is_blank))
    comgr("map_elf_virtual_address_to_code_object_offset", data, address, *places)
    disassemble(isa, image[start.value :][:size])
    usage = map(field, (b".vgpr_count", b".private_segment_fixed_size"))
    return Usage(*map(int, usage))


def compile_workloads(pattern: str) -> None:
    import jax

    for suite in SUITES:
        workloads = runpy.run_path(str(ROOT / "benchmarks" / suite))["WORKLOADS"]
        for name in filter(re.compile(pattern).search, workloads):
            function, arguments = workloads[name]()

            def program(*arguments, function=function):
                return function(*arguments)

            program.__name__ = name.split("/")[-1]
            jax.jit(program).lower(*arguments).compile()


def check(gpu: str, pattern: str, folder: Path) -> bool:
    is_nvidia = gpu.startswith("sm_")
    environment = {
        **os.environ,
        "FERRULE_GPU_BLAS": "none",
        "STAND_IN": GPUS[gpu],
        "FERRULE_DUMP": str(folder),
    }
    stand_in = [ROOT / "ci" / "stand-in.sh", "cuda" if is_nvidia else "rocm"]
    command = [*stand_in, sys.executable, __file__, "--compile", "--only", pattern]
    subprocess.run(command, env=environment, check=True)
    files = sorted(folder.glob("*/*.ptx" if is_nvidia else "*/*.hsaco"), reverse=True)
    usages, refused = [], 0
    for path in {path.read_bytes(): path for path in files}.values():
        name = f"{gpu} {path.parent.name.split('-')[-1]} {path.stem}"
        try:
            usages.append(usage := (assemble if is_nvidia else inspect)(path, gpu))
        except Refusal as refusal:
            print(f"{name}: refused: {refusal}")
            refused += 1
            continue
        if usage.spilled_bytes:
            print(f"{name}: spills {usage.spilled_bytes} bytes")
    spilling = sum(usage.spilled_bytes > 0 for usage in usages)
    most = max((usage.registers for usage in usages), default=0)
    print(
        f"{gpu}: {len(usages)} kernels accepted, {refused} refused, {spilling} spill, "
        f"at most {most} registers",
        flush=True,
    )
    return bool(usages) and not refused


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--only", default="", help="a pattern of workloads' names")
    parser.add_argument("--keep", type=Path, help="a new directory for the kernels")
    parser.add_argument("--compile", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.compile:
        compile_workloads(options.only)
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        verdicts = [check(gpu, options.only, folder / gpu) for gpu in options.gpus]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
